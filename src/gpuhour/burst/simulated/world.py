"""The cluster, its gateway and the locations, on one clock. The controller, planner and joiner are real."""

import random
from collections.abc import Callable
from datetime import UTC, datetime

from gpuhour.burst.controller.conditions import moment
from gpuhour.burst.controller.core import Controller
from gpuhour.burst.controller.tools import Tools
from gpuhour.burst.joining import credentials
from gpuhour.burst.joining.joiner import AUTHORITY, ClusterJoiner
from gpuhour.burst.joining.peers import REPORT_SECONDS, Peers, Report
from gpuhour.burst.joining.settings import Network
from gpuhour.burst.providers.base import Provider
from gpuhour.burst.resources import APPROVALS, LOCATIONS, PLANS
from gpuhour.burst.simulated.api import MemoryApi
from gpuhour.burst.simulated.cluster import Cluster
from gpuhour.burst.simulated.places import Box, Place
from gpuhour.burst.simulated.scenery import authority
from gpuhour.kube.client import Object
from gpuhour.kube.resource import CONFIG_MAPS, NAMESPACES, NODES, PODS, SECRETS
from gpuhour.kube.write import Api
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.meta import PROVIDER_SCHEME, TAINT, Meta
from gpuhour.model.burst.plans import Approval, ApprovalSpec, Plan
from gpuhour.model.cluster import State
from gpuhour.services.mirror import Key, Mirror, key_of

NAMESPACE = "gpuhour-burst"
BOOT_SECONDS = 90
DRIVER_SECONDS = 60
_NETWORK = Network(
    api_server="https://192.0.2.10:6443", gateway="192.0.2.11:51820", home_ranges=("192.0.2.0/24",)
)
_GATEWAY_KEY = "A" * 43 + "="
_OBSERVED = (NAMESPACES, NODES, PODS)


class Inbox:
    """Stands in for the people who are alerted."""

    def __init__(self) -> None:
        self.plans: set[str] = set()
        self.warnings: list[str] = []

    def plan_waits(self, plan: Plan) -> None:
        self.plans.add(plan.name)

    def warn(self, subject: str, message: str) -> None:
        self.warnings.append(f"{subject}: {message}")

    def sync(self) -> None: ...


class World:
    def __init__(self, seed: int = 0) -> None:
        self.now = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
        self.api = MemoryApi(self.clock)
        self.cluster = Cluster(self.api, self.clock)
        self.places: dict[str, Place] = {}
        self.inbox = Inbox()
        self._ids = random.Random(seed)
        self._peers = Peers(self.api, NAMESPACE)
        self._gateway_saw = -1
        self._report_due = 0.0
        self._mirror = Mirror()
        self._mirrored: dict[Key, Object] = {}
        for name in ("kube-system", NAMESPACE):
            self.cluster.add_namespace(name)
        meta = {"namespace": NAMESPACE, "name": AUTHORITY}
        self.api.create(
            CONFIG_MAPS,
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"ca.crt": authority()}},
        )
        self._run_gateway()

    def clock(self) -> float:
        return self.now

    def add_location(self, location: Location) -> Place:
        self.api.create(LOCATIONS, location.written())
        place = Place(id=location.id, clock=self.clock, owned=location.spec.provider == "onprem")
        return self.places.setdefault(location.id, place)

    def controller(
        self,
        api: Api | None = None,
        provider: Callable[[Location], Provider] | None = None,
        observe: Callable[[], State | None] | None = None,
    ) -> Controller:
        """A new one knows nothing but what is in the cluster."""
        api = api or self.api
        tools = Tools(
            api=api,
            clock=self.clock,
            joiner=ClusterJoiner(api, NAMESPACE, _NETWORK, self.clock),
            provider=provider or (lambda location: self.places[location.id]),
            reporter=self.inbox,
            namespace=NAMESPACE,
            new_id=lambda: f"{self._ids.getrandbits(32):08x}",
        )
        return Controller(tools, observe or self.state)

    def state(self) -> State:
        """Kept in step as the real watches keep it."""
        items = {key_of(item): item for kind in _OBSERVED for item in self.api.items(kind)}
        for key in self._mirrored.keys() - items.keys():
            self._mirror.remove(key)
        for key, item in items.items():
            if self._mirrored.get(key) is not item:
                self._mirror.put(item, int(self.now))
        self._mirrored = items
        return self._mirror.state(int(self.now))

    def plans(self, phase: str = "") -> list[Plan]:
        items = self.api.items(PLANS)
        return [Plan.read(one) for one in items if phase in ("", one.get("status", {}).get("phase"))]

    def decide(self, plan: Plan, by: str, approve: bool = True, seconds: int = 3600) -> Approval:
        spec = ApprovalSpec(
            plan=plan.name,
            plan_uid=plan.metadata.uid,
            policy_generation=plan.spec.policy_generation,
            location=plan.spec.location,
            nodes=plan.spec.nodes,
            decision="Approve" if approve else "Reject",
            by=by,
            expires_at=moment(self.now + seconds),
        )
        name = f"{plan.name}-{self._ids.getrandbits(16):04x}"
        return Approval.read(
            self.api.create(APPROVALS, Approval(metadata=Meta(name=name), spec=spec).written())
        )

    def boxes(self) -> list[Box]:
        return [box for place in self.places.values() for box in place.present()]

    def step(self, seconds: float) -> None:
        self.now += seconds
        self._run_gateway()
        for place in self.places.values():
            for box in place.boxes:
                self._run_box(box)
        self.cluster.step()

    def _run_gateway(self) -> None:
        if self._gateway_saw != self.api.changes[CONFIG_MAPS.kind] or self.now >= self._report_due:
            peers = self._peers.read()
            dropped = tuple(node for node, peer in peers.items() if peer.state == "leaving")
            self._routed = {node for node in peers if node not in dropped}
            self._peers.publish(Report(public_key=_GATEWAY_KEY, at=moment(self.now), dropped=dropped))
            self._gateway_saw = self.api.changes[CONFIG_MAPS.kind]
            self._report_due = self.now + REPORT_SECONDS

    def _run_box(self, box: Box) -> None:
        name, offer = box.order.name, box.order.offer
        connected = box.runs and name in self._routed and self.now >= box.cut_until
        if node := self.api.item(NODES, name):
            self.cluster.set_ready(node, connected)
            due = connected and box.has_driver and self.now >= (box.registered or 0) + DRIVER_SECONDS
            if due and "nvidia.com/gpu" not in node["status"]["allocatable"]:
                self.cluster.advertise(node, offer.gpus)
        elif (
            connected
            and not box.registered
            and self.now >= box.created + BOOT_SECONDS
            and self._has_token(box)
        ):
            box.registered = self.now
            self.cluster.add_node(
                name, 0, offer.labels, taints=[TAINT], providerID=f"{PROVIDER_SCHEME}/{name}"
            )

    def _has_token(self, box: Box) -> bool:
        item = self.api.item(SECRETS, credentials.token_name(box.order.name), credentials.TOKEN_NAMESPACE)
        token = credentials.decoded(item)
        in_date = bool(token) and datetime.fromisoformat(token["expiration"]).timestamp() > self.now
        return in_date and token["token-secret"] in box.order.script
