"""One schedule: a storm of faults, then calm in which every pod must run, then an end that leaves nothing."""

import random
from collections import Counter

from msgspec.structs import replace

from gpuhour.burst.controller.store import FINALIZER
from gpuhour.burst.resources import APPROVALS, LOCATIONS, MACHINES, POLICIES
from gpuhour.burst.simulated import scenery
from gpuhour.burst.simulated.api import is_ready
from gpuhour.burst.simulated.cluster import Workload
from gpuhour.burst.simulated.world import World
from gpuhour.kube.resource import EVENTS, NODES
from gpuhour.model.burst.meta import PROVIDER_SCHEME, TAINT, Meta
from gpuhour.model.burst.policies import Limits, Timing
from gpuhour.model.errors import GpuhourError, Unavailable
from tests.burst.schedules.judge import STRANGER, Broken, Judge, require

TIMING = Timing(
    wait_seconds=30,
    approval_seconds=600,
    join_seconds=420,
    empty_seconds=90,
    hold_seconds=60,
    cooldown_seconds=180,
    lost_seconds=180,
)
POLICY = replace(scenery.policy(), spec=replace(scenery.policy().spec, timing=TIMING))
LISTED = POLICY.spec.locations
STEP = 30
WRITES = {"create", "replace", "patch", "delete", "evict", "launch", "terminate"}


class Crash(BaseException):
    pass


class Wire:
    """Between a controller and the API server or a location."""

    def __init__(self, run, target, seat):
        self._run, self._target, self._seat = run, target, seat

    def __getattr__(self, verb):
        run, method, cloud = self._run, getattr(self._target, verb), self._target is not self._run.world.api

        def call(*arguments, **named):
            if arguments[:1] == (EVENTS,):
                return method(*arguments, **named)
            run.before(self._seat, verb, cloud)
            run.judge.call(verb, *arguments)
            try:
                result = method(*arguments, **named)
            except GpuhourError:
                run.after(verb, cloud)
                raise
            run.after(verb, cloud)
            return result

        setattr(self, verb, call)
        return call


class Run:
    """The world, its people, and one or two controllers that both believe they lead."""

    def __init__(self, seed, seats=1):
        self.random = random.Random(seed)
        self.world = world = World(seed)
        for location in scenery.locations():
            world.add_location(location)
        self.judge, self.faults = Judge(world), Counter()
        cluster = world.cluster
        cluster.add_namespace("serving", {"burst": "yes"})
        cluster.add_node("home-gpu-a", 1)
        # It says all that one of ours would say of itself.
        labels = {TAINT["key"]: "true"}
        cluster.add_node(STRANGER, 0, labels, taints=[TAINT], providerID=f"{PROVIDER_SCHEME}/{STRANGER}")
        self.homebody, self.chat = (
            Workload(name="homebody", opts_in=False),
            Workload(name="chat", replicas=2),
        )
        cluster.workloads.append(self.homebody)
        world.step(0)
        cluster.workloads.append(self.chat)
        self.rates = dict.fromkeys(("crash", "lost", "refused", "stall", "lag"), 0.0)
        self.crash_at, self.writes = None, 0
        self.stall_at, self.calls = None, 0
        self.diligence = 1.0
        self._stalled, self._old_state = False, None
        self.controllers = [self._start(seat) for seat in range(seats)]

    def _start(self, seat):
        wires = {id: Wire(self, place, seat) for id, place in self.world.places.items()}
        return self.world.controller(
            Wire(self, self.world.api, seat), lambda one: wires[one.id], self._observe
        )

    def _happens(self, fault, weight=1):
        happens = self.rates[fault] and self.random.random() < self.rates[fault] * weight
        self.faults[fault] += bool(happens)
        return happens

    def _observe(self):
        old, self._old_state = self._old_state, self.world.state()
        if self._happens("lag"):
            return old if old and self.world.now - old.at <= STEP else None
        return self._old_state

    def before(self, seat, verb, cloud):
        weight = (4 if cloud else 1) if verb in WRITES else 0.1
        self.writes += verb in WRITES
        if verb in WRITES and self.writes == self.crash_at:
            self.faults["crash"] += 1
            raise Crash
        self.calls += not self._stalled
        if not self._stalled and self.calls == self.stall_at:
            self._stall(seat, 0)
        if self._happens("crash", weight):
            raise Crash
        if not self._stalled and self._happens("stall", weight):
            self._stall(seat, self.random.choices((0, 30, 60, 60 if cloud else 480), (30, 4, 2, 1))[0])
        if self._happens("refused", weight):
            raise Unavailable("The connection was refused.")

    def after(self, verb, cloud):
        if verb in WRITES and self._happens("crash", 4 if cloud else 1):
            raise Crash
        if verb in WRITES and self._happens("lost", 6 if cloud else 1):
            raise Unavailable("The reply was lost.")

    def _stall(self, seat, seconds):
        """The call is held up on its way, while the world and the other controller go on."""
        self._stalled = True
        others = [other for other in range(len(self.controllers)) if other != seat]
        for other in others:
            self.run_pass(other)
        for _ in range(seconds // STEP):
            self.step(seats=others)
        self._stalled = False

    def run_pass(self, seat):
        try:
            self.controllers[seat].run_pass()
        except Crash:
            self.controllers[seat] = self._start(seat)

    def step(self, seconds=STEP, seats=None):
        self.world.step(seconds)
        self.judge.look()
        self._review()
        if seats is None:
            seats = self.random.sample(range(len(self.controllers)), len(self.controllers))
        for seat in seats:
            self.run_pass(seat)

    def _review(self):
        for plan in self.world.plans("AwaitingApproval"):
            if self.random.random() >= self.diligence:
                continue
            approve = self.diligence == 1 or self.random.random() < 0.85
            seconds = 3600 if self.diligence == 1 else self.random.choice((1, 60, 3600, 3600, 3600))
            approval = self.world.decide(plan, "reviewer", approve, seconds)
            current = self.world.api.item(POLICIES, plan.spec.policy) or {"metadata": {}}
            meta = current["metadata"]
            if approve and (meta.get("uid"), meta.get("generation")) == (
                plan.spec.policy_uid,
                plan.spec.policy_generation,
            ):
                self.judge.approved(approval, plan, seconds)

    def apply(self, name=POLICY.name, **changes):
        """As `kubectl apply`, which changes nothing in a policy that is being deleted."""
        api = self.world.api
        old = api.item(POLICIES, name)
        if old and "deletionTimestamp" in old["metadata"]:
            return False
        spec = replace(self.judge.editions[name][-1][1] if old else POLICY.spec, **changes)
        written = replace(POLICY, metadata=Meta(name=name), spec=spec).written()
        if old is None:
            api.create(POLICIES, written)
        elif old["spec"] == written["spec"]:
            return True
        else:
            api.replace(POLICIES, old | {"spec": written["spec"]})
        self.judge.edited(name, spec)
        return True

    def delete(self, name=POLICY.name):
        if self.world.api.item(POLICIES, name):
            self.world.api.delete(POLICIES, name)
            self.judge.edited(name, None)

    def until(self, done, rule, what, hours=7):
        """The longest that an offer is set aside is six hours. Time speeds up while nothing is under way."""
        began = self.world.now
        while not done():
            waited = self.world.now - began
            require(waited < hours * 3600, rule, f"{what()} after {hours} hours")
            phases = {one.get("status", {}).get("phase") for one in self.world.api.items(MACHINES)}
            self.step(STEP if waited < 600 or phases & {None, "Launching", "Joining"} else 4 * STEP)

    def running(self):
        return sum(map(is_ready, self.world.cluster.pods_of(self.chat)))

    def settle(self, ending):
        """The faults stop. Every pod must come to run, and nothing may outlast the need for it."""
        world, judge, cluster = self.world, self.judge, self.world.cluster
        self.rates, self.diligence = dict.fromkeys(self.rates, 0.0), 1.0
        for place in world.places.values():
            place.trouble, place.has_driver = "", True
        cluster.set_budget(self.chat, 0)
        cluster.home_stock = 0
        self.delete("second")

        def restored():
            for one in scenery.locations():
                if not world.api.item(LOCATIONS, one.name):
                    world.add_location(one)
            there = all("deletionTimestamp" not in one["metadata"] for one in world.api.items(LOCATIONS))
            return self.apply(locations=LISTED, limits=POLICY.spec.limits, return_home=True) and there

        self.until(restored, "liveness", lambda: "a deleted policy or location is still there")
        self.until(
            lambda: self.running() == self.chat.replicas, "liveness", lambda: f"{self.running()} pods run"
        )
        self.until(lambda: not judge.spare_tokens(), "token", judge.spare_tokens, hours=1)
        if ending == "home":
            cluster.home_stock = 8
        elif ending == "scaled down":
            self.chat.replicas = 0
        else:
            self.delete()
        self.until(lambda: not judge.leftovers(), "leak", judge.leftovers)
        if ending == "home":
            self.until(
                lambda: self.running() == self.chat.replicas, "liveness", lambda: "a pod is not home", hours=1
            )
        elif ending == "deleted":
            self.until(lambda: not world.api.items(POLICIES), "liveness", lambda: "the policy stays", hours=1)
        judge.check_receipts()
        require(world.api.item(NODES, STRANGER), "ownership", "a stranger's Node was deleted")


class Storm:
    """What can befall the world between two passes."""

    def __init__(self, run):
        self.run, self.world, self.choose = run, run.world, run.random.choice

    def _box(self):
        boxes = [box for box in self.world.boxes() if box.runs]
        return self.choose(boxes) if boxes else None

    def stock_out(self):
        place = self.world.places[self.choose(LISTED)]
        kinds = (
            ("sold-out", "down", "")
            if place.owned
            else ("sold-out", "late-sold-out", "quota", "refusing", "down", "")
        )
        place.trouble, place.troubled_zone = self.choose(kinds), self.choose(("", "", "subnet-a"))

    def recovery(self):
        place = self.world.places[self.choose(LISTED)]
        place.trouble, place.has_driver = "", True

    def bad_image(self):
        self.world.places[self.choose(LISTED)].has_driver = False

    def cut_tunnel(self):
        if box := self._box():
            box.cut_until = self.world.now + self.choose((60, 240, 600))
        return bool(box)

    def spot_loss(self):
        if box := self._box():
            box.stopped = self.world.now
            box.terminated = self.choose((None, self.world.now))
        return bool(box)

    def node_deleted(self):
        if box := self._box():
            self.world.api.delete(NODES, box.order.name)
        return bool(box)

    def scaling(self):
        self.run.chat.replicas = self.choose((1, 2, 3, 4))

    def budget(self):
        self.world.cluster.set_budget(self.run.chat, self.choose((0, 1, self.run.chat.replicas)))

    def home_stock(self):
        self.world.cluster.home_stock = self.choose((0, 2, 4))

    def policy_edit(self):
        choose = self.choose
        edits = (
            {"locations": tuple(self.run.random.sample(LISTED, choose((1, 2, 3))))},
            {"limits": Limits(max_nodes=choose((1, 2, 4)), max_gpu_hour=choose((3.0, 3.9, 4.5, 4.5)))},
            {"spot": choose((True, False))},
            {"mode": choose(("Approve", "Automatic"))},
            {"return_home": choose((True, False))},
        )
        return self.run.apply(**choose(edits))

    def policy_deleted(self):
        self.run.delete()

    def second_policy(self):
        return self.run.apply(
            "second", locations=LISTED[1:2], mode="Automatic", limits=Limits(max_nodes=1, max_gpu_hour=4.5)
        )

    def location_deleted(self):
        self.world.api.delete(LOCATIONS, self.choose(LISTED).replace("/", "-"))

    def record_deleted(self):
        if records := self.world.api.items(MACHINES):
            self.world.api.delete(MACHINES, self.choose(records)["metadata"]["name"])
        return bool(records)

    def record_forced_away(self):
        if records := [
            one
            for one in self.world.api.items(MACHINES)
            if FINALIZER in one["metadata"].get("finalizers", ())
        ]:
            record = self.choose(records)
            self.run.judge.forced.add(record["spec"]["node"])
            self.world.api.force(MACHINES, record, None)
        return bool(records)

    def approval_replayed(self):
        """An old approval is applied again, under another name, to whichever plan now waits."""
        approvals, plans = self.world.api.items(APPROVALS), self.world.plans("AwaitingApproval")
        if not (approvals and plans):
            return False
        old = self.choose(approvals)
        if old["spec"]["planUid"] == plans[0].metadata.uid:
            return False
        copy = old | {"metadata": {"name": f"again-{self.world.now:.0f}-{len(approvals)}"}}
        self.world.api.create(APPROVALS, copy | {"spec": old["spec"] | {"plan": plans[0].name}})
        return True


WEIGHTS = {
    "stock_out": 5, "recovery": 3, "bad_image": 1, "cut_tunnel": 3, "spot_loss": 3, "node_deleted": 0.5,
    "scaling": 3, "budget": 3, "home_stock": 3, "policy_edit": 5, "policy_deleted": 0.5, "second_policy": 0.7,
    "location_deleted": 0.5, "record_deleted": 0.7, "record_forced_away": 0.7, "approval_replayed": 1,
}  # fmt: skip


def play(seed):
    """Raises `Broken`. Returns how often each fault struck, and what the controller did."""
    dice = random.Random(f"set-up {seed}")
    run = Run(seed, seats=dice.choice((1, 2)))
    storm, world = Storm(run), run.world
    run.homebody.replicas = dice.choice((1, 1, 2))
    run.faults["two controllers"] += len(run.controllers) - 1
    run.chat.replicas, run.diligence = dice.choice((1, 2, 3)), dice.choice((0.3, 0.9))
    run.rates = {name: dice.choice((0, 0.01, 0.04)) for name in run.rates}
    if len(run.controllers) > 1:
        run.rates["stall"] = dice.choice((0.03, 0.1))
    for place in world.places.values():
        place.listing_delay = 0 if place.owned else dice.choice((0, 60, 280))
    world.cluster.set_budget(run.chat, dice.choice((0, 1, run.chat.replicas)))
    run.apply(
        mode=dice.choice(("Approve", "Automatic")),
        spot=dice.random() < 0.3,
        locations=LISTED[: dice.choice((2, 3))],
        limits=Limits(max_nodes=dice.choice((1, 2, 4)), max_gpu_hour=4.5),
    )
    try:
        for _ in range(dice.choice((12, 24, 36))):
            if dice.random() < 0.4:
                name = dice.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
                run.faults[name.replace("_", " ")] += getattr(storm, name)() is not False
            run.step()
        run.settle(dice.choice(("home", "scaled down", "deleted")))
    except Broken as error:
        error.add_note(f"In the schedule of seed {seed}.")
        raise
    return run.faults + run.judge.counts


def crash_once(at, ending="home"):
    """A plain cycle, with a stock-out and late listing, whose controller dies just before its write `at`."""
    run = Run(0)
    run.chat.replicas, run.crash_at = 1, at
    aws = run.world.places[LISTED[0]]
    aws.trouble, aws.troubled_zone, aws.listing_delay = "sold-out", "subnet-a", 60
    run.apply(locations=LISTED[:2])
    run.until(run.running, "liveness", lambda: "the pod waits")
    run.settle(ending)
    return run


def race(at, max_nodes, pods):
    """One controller is about to buy, and the other makes a whole pass just before its call `at`."""
    run = Run(0, seats=2)
    run.chat.replicas = pods
    run.apply(mode="Automatic", locations=LISTED[:1], limits=Limits(max_nodes=max_nodes, max_gpu_hour=4.5))
    run.step(seats=[0])
    run.calls, run.stall_at = 0, at
    run.step(seats=[0])
    calls, run.stall_at = run.calls, None
    run.until(lambda: run.running() == min(pods, max_nodes), "liveness", lambda: "a pod waits", hours=1)
    return calls, run.judge.counts["launches"]
