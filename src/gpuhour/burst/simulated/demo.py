"""The whole cycle, played once. The story's turns are ours; the other lines are the controller's events."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from gpuhour.burst.controller.conditions import holds
from gpuhour.burst.controller.retiring import hourly_cost
from gpuhour.burst.joining.peers import Peers
from gpuhour.burst.resources import MACHINES, POLICIES
from gpuhour.burst.simulated import scenery
from gpuhour.burst.simulated.api import is_ready
from gpuhour.burst.simulated.cluster import Workload
from gpuhour.burst.simulated.world import NAMESPACE, World
from gpuhour.kube.resource import EVENTS, NODES, SECRETS
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import NODE_PREFIX
from gpuhour.model.burst.plans import Plan, Quote
from gpuhour.model.errors import GpuhourError
from gpuhour.model.times import HOUR

_STEP_SECONDS = 15
_SPEC = scenery.policy().spec
POLICY = (
    f"The policy {scenery.policy().name} allows {_SPEC.limits.max_nodes} nodes in "
    f"{', '.join(_SPEC.locations)}, at up to ${_SPEC.limits.max_gpu_hour:.2f} a GPU-hour with transfer. "
    "Each plan needs a reviewer's approval."
)
_REVIEWS = (
    ("Approve", "The idle server that we own comes first. Nothing happens until a reviewer runs {command}."),
    ("Attach", "The other pod needs a cloud, and so an approval of its own: {command}."),
)


@dataclass(frozen=True)
class Act:
    title: str
    story: str


@dataclass(frozen=True)
class Happening:
    at: datetime
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Figures:
    """A table whose first row is its heading."""

    rows: list[tuple[str, ...]]
    set_off: bool = True


Line = Act | Happening | Figures


class _Stage:
    def __init__(self) -> None:
        self.world = World(seed=7)
        self._controller = self.world.controller()
        self._told = 0

    def advance(self) -> Iterator[Happening]:
        self.world.step(_STEP_SECONDS)
        self._controller.run_pass()
        events = self.world.api.items(EVENTS)
        for event in events[self._told :]:
            yield self.now(event["reason"], event["message"], event["type"] == "Warning")
        self._told = len(events)

    def until(self, done: Callable[[], object]) -> Iterator[Happening]:
        deadline = self.world.now + 3 * HOUR
        while not done():
            if self.world.now > deadline:
                raise GpuhourError("The simulated cycle stopped short. This is a fault in gpuhour.")
            yield from self.advance()

    def now(self, reason: str, message: str, warning: bool = False) -> Happening:
        return Happening(datetime.fromtimestamp(self.world.now, UTC), reason, message, warning)

    def machines(self) -> list[Machine]:
        return [Machine.read(one) for one in self.world.api.items(MACHINES)]

    def where(self, workload: Workload) -> Iterator[Happening]:
        for pod in self.world.cluster.pods_of(workload):
            node = pod["spec"].get("nodeName")
            yield self.now("Pod", f"{pod['metadata']['name']} {f'runs on {node}' if node else 'waits'}.")


def play() -> Iterator[Line]:
    stage = _Stage()
    world, cluster = stage.world, stage.world.cluster
    chat, ranker = Workload(name="chat", replicas=2), Workload(name="ranker", opts_in=False)
    cluster.add_namespace(chat.namespace)
    cluster.add_node("home-gpu-a", 1)
    for location in scenery.locations():
        world.add_location(location)
    world.api.create(POLICIES, scenery.policy().written())
    cluster.workloads.append(ranker)
    world.step(0)
    cluster.workloads.append(chat)
    cluster.set_budget(chat, 2)
    aws = world.places["aws/eu-central-1"]
    aws.trouble, aws.troubled_zone = "sold-out", "subnet-a"

    def running() -> int:
        return sum(map(is_ready, cluster.pods_of(chat)))

    yield Act(
        "Detect and compare",
        "Home's only A100 is taken by ranker, which did not opt in, and home's cloud is sold out. "
        "Two pods of chat tolerate gpu.kubeon.io/burst, and wait.",
    )
    for title, story in _REVIEWS:
        yield from stage.until(lambda: world.plans("AwaitingApproval"))
        (plan,) = world.plans("AwaitingApproval")
        yield _comparison(plan)
        yield Act(title, story.format(command=f"`gpuhour burst approve {plan.name}`"))
        world.step(60)
        world.decide(plan, "reviewer")
        yield from stage.advance()
    yield from stage.until(lambda: running() == 2)
    yield from stage.where(chat)
    yield Act(
        "Find room at home",
        "Home's cloud has A100s again. Its autoscaler does not say so, since no pod waits.",
    )
    cluster.home_stock = 2
    yield from stage.until(lambda: sum(holds(one.status.conditions, "Blocked") for one in stage.machines()))
    yield Act(
        "Return",
        "The budget of chat asks for both its pods, so nothing is forced. Its owner lowers it to one.",
    )
    cluster.set_budget(chat, 1)
    yield from stage.until(lambda: not stage.machines() and running() == 2)
    yield from stage.where(chat)
    yield from stage.where(ranker)
    nodes = sum(one["metadata"]["name"].startswith(NODE_PREFIX) for one in world.api.items(NODES))
    yield Act(
        "What it cost",
        f"Left behind: {len(world.boxes())} machines, {nodes} Nodes, {len(world.api.items(SECRETS))} tokens "
        f"and {len(Peers(world.api, NAMESPACE).read())} tunnel peers.",
    )
    yield _receipts(world.plans())


def _priced(quote: Quote | None) -> tuple[str, str]:
    if quote is None or quote.price_per_gpu_hour is None:
        return "", ""
    transfer = quote.transfer
    return f"${quote.price_per_gpu_hour:.2f}", f"{transfer.gb_per_gpu_hour:g} GB, {transfer.basis}"


def _comparison(plan: Plan) -> Figures:
    spec = plan.spec
    rows = {spec.location: (*_priced(spec.quote), "Chosen")}
    for quote in spec.alternatives:
        rows.setdefault(quote.offer.location, (*_priced(quote), "Dearer"))
    for one in spec.rejected:
        rows.setdefault(one.location, (*_priced(one.quote), one.reason))
    return Figures(
        [("Location", "GPU-hour", "Transfer in it", "Verdict"), *((id, *row) for id, row in rows.items())]
    )


def _receipts(plans: list[Plan]) -> Figures:
    rows: list[tuple[str, ...]] = [("Node", "Location", "Minutes", "Cost with transfer")]
    for receipt in (one for plan in plans for one in plan.status.receipts if one.terminated_at):
        assert receipt.terminated_at
        seconds = (receipt.terminated_at - receipt.launched_at).total_seconds()
        cost = hourly_cost(receipt.quote) * seconds / HOUR
        rows.append((receipt.node, receipt.quote.offer.location, f"{seconds / 60:.0f}", f"${cost:.2f}"))
    return Figures(rows, set_off=False)
