"""`make bench` plays every schedule. Here are as many as fit, and proof that the judge can fail."""

import logging
from collections import Counter

import pytest
from msgspec.structs import replace

from gpuhour.burst.controller import borders, core, draining, errands, providing, removing
from gpuhour.burst.controller.sight import Sight
from gpuhour.burst.joining.joiner import ClusterJoiner
from gpuhour.burst.simulated import scenery
from gpuhour.kube.resource import PODS
from gpuhour.model.burst.machines import Machine, MachineSpec
from gpuhour.model.burst.meta import Meta
from gpuhour.model.burst.policies import Limits
from tests.burst.schedules.faults import LISTED, WEIGHTS, Run, Storm, crash_once, play, race
from tests.burst.schedules.judge import Broken

SEEDS = 75


@pytest.fixture(autouse=True)
def no_fault_of_ours(caplog):
    """The controller survives its own exceptions, and logs them with a traceback."""
    caplog.set_level(logging.WARNING, "gpuhour")
    yield
    assert [one.exc_text for one in caplog.get_records("call") if one.exc_info] == []


def test_no_invariant_breaks_under_faults():
    struck = sum(map(play, range(SEEDS)), Counter())
    kinds = {name.replace("_", " ") for name in WEIGHTS} | {"crash", "lost", "stall", "two controllers"}
    assert kinds - struck.keys() <= {"approval replayed"}
    assert struck["launches"] > SEEDS


def test_a_crash_before_each_write_of_a_whole_cycle():
    """Events are left out, since nothing rests on them."""
    for at in range(1, crash_once(None).writes + 1):
        assert crash_once(at).faults["crash"] == 1


@pytest.mark.parametrize(("max_nodes", "pods"), [(1, 2), (2, 1)])
def test_a_second_controller_before_each_call_of_a_purchase(max_nodes, pods):
    calls, _ = race(None, max_nodes, pods)
    assert calls > 20
    assert {race(at, max_nodes, pods)[1] for at in range(1, calls + 1)} == {1}


def approves_itself(patch):
    def review(tools, sight, policy, plan, need):
        tools.store.set(plan, phase="Approved")

    patch(providing, "_review", review)
    patch(borders, "unauthorised", lambda *_: "")


def ignores_reviewers(patch):
    patch(core, "take_decisions", lambda *_: None)


def shops_anywhere(patch):
    everywhere = tuple(one.id for one in scenery.locations())
    for name in ("compare", "recheck"):

        def widened(view, policy, rest, real=getattr(providing, name)):  # noqa: B008
            return real(view, replace(policy, spec=replace(policy.spec, locations=everywhere)), rest)

        patch(providing, name, widened)
    patch(borders, "outside", lambda *_: "")


def forgets_machines_on_their_way(patch):
    patch(Sight, "_as_seen", lambda _, one: replace(one, status=replace(one.status, phase="Terminating")))
    patch(providing, "_REPEAT_SECONDS", 0)


def does_not_drain(patch):
    patch(draining, "drain", lambda *_: draining.Progress(empty=True))


def drains_by_force(patch):
    def drain(tools, node, *_):
        pods = tools.api.list(PODS, fields=f"spec.nodeName={node}")
        for pod in pods:
            tools.api.delete(PODS, pod["metadata"]["name"], pod["metadata"]["namespace"])
        return draining.Progress(empty=not pods)

    patch(draining, "drain", drain)


def keeps_tokens(patch):
    patch(ClusterJoiner, "revoke", lambda *_: None)


def keeps_peers(patch):
    patch(ClusterJoiner, "remove", lambda *_: True)


@pytest.mark.parametrize(
    ("breakage", "rules"),
    [
        (approves_itself, {"approval"}),
        (ignores_reviewers, {"liveness"}),
        (shops_anywhere, {"unlisted", "price"}),
        (forgets_machines_on_their_way, {"doubled"}),
        (does_not_drain, {"budget"}),
        (drains_by_force, {"budget"}),
        (keeps_tokens, {"token"}),
        (keeps_peers, {"leak"}),
    ],
)
def test_the_schedules_catch_a_controller_that(breakage, rules, monkeypatch):
    breakage(monkeypatch.setattr)
    with pytest.raises(Broken) as caught:
        for seed in range(SEEDS):
            play(seed)
    assert caught.value.rule in rules


def test_the_races_catch_a_controller_that_trusts_its_lease(monkeypatch):
    def buy(tools, records, policy, plan, quote, pods):
        """With no place to take, no second look, and a plan that is written over whatever it says."""
        node = f"burst-{tools.new_id()}"
        spec = MachineSpec(
            policy=policy.name, policy_uid=policy.metadata.uid, plan=plan.name, node=node, quote=quote
        )
        records.machines[node] = tools.store.create(Machine(metadata=Meta(name=node), spec=spec))
        return tools.store.amend(
            plan, lambda one: tools.store.set(one, machines=(*one.status.machines, node))
        )

    monkeypatch.setattr(providing, "buy", buy)
    with pytest.raises(Broken, match="maxNodes"):
        for at in range(1, 60):
            race(at, 1, 2)


def given_up_unlisted():
    """The machine is given up before its location lists it, and its place is wanted at once."""
    run = Run(0)
    run.chat.replicas, run.world.places[LISTED[0]].listing_delay = 1, 280
    run.apply(mode="Automatic", locations=LISTED[:1], limits=Limits(max_nodes=1, max_gpu_hour=4.5))
    run.until(run.world.boxes, "liveness", list)
    run.apply(locations=LISTED[1:2])
    run.until(run.running, "liveness", list)


def record_forced_away():
    run = Run(0)
    run.apply(locations=LISTED[:1])
    run.until(run.running, "liveness", list)
    Storm(run).record_forced_away()
    run.settle("scaled down")


@pytest.mark.parametrize(
    ("story", "module", "name", "value", "rule"),
    [
        (given_up_unlisted, removing, "LATE_SECONDS", -1, "maxNodes"),
        (record_forced_away, errands, "sweep_location", lambda *_: None, "leak"),
    ],
    ids=["late listing", "the sweep"],
)
def test_the_judge_catches_a_controller_without(story, module, name, value, rule, monkeypatch):
    story()
    monkeypatch.setattr(module, name, value)
    with pytest.raises(Broken, match=rule):
        story()
