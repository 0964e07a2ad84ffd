"""Going home, and every other way in which a machine leaves."""

import pytest
from msgspec.structs import replace

from gpuhour.burst.resources import LOCATIONS, MACHINES, POLICIES
from gpuhour.burst.simulated.cluster import GPU
from gpuhour.burst.simulated.world import NAMESPACE
from gpuhour.kube.resource import NAMESPACES, NODES, PODS
from gpuhour.model.burst.policies import Limits, Workloads
from tests.burst.controller.conftest import AWS, GCP
from tests.burst.schedules.faults import POLICY, TIMING


def cordoned(story, machine):
    return story.api.item(NODES, machine.spec.node)["spec"].get("unschedulable", False)


def homes(story):
    return [pod["spec"].get("nodeName", "")[:4] for pod in story.cluster.pods_of(story.chat)]


def test_a_placeholder_finds_the_capacity_that_the_autoscaler_does_not_announce(story):
    story.serve()
    (placeholder,) = story.reach(lambda: story.api.list(PODS, NAMESPACE))
    spec = placeholder["spec"]
    assert (spec["containers"][0]["resources"]["limits"][GPU], "tolerations" in spec) == ("1", False)
    story.wait(990)
    assert (story.api.list(PODS, NAMESPACE), story.condition("Probing").reason) == ([], "Resting")
    story.cluster.home_stock = 1
    story.reach(lambda: not story.judge.leftovers())
    assert (homes(story), len(story.launched())) == (["home"], 1)


def test_a_placeholder_gives_its_node_up_to_a_real_pod(story):
    story.serve(timing=replace(TIMING, hold_seconds=600))
    story.cluster.home_stock = 1
    story.reach(lambda: story.events("HomeHasRoom"))
    story.homebody.replicas = 2
    story.wait(90)
    assert all(pod["spec"].get("nodeName") for pod in story.cluster.pods_of(story.homebody))


def test_a_budget_holds_the_drain_and_is_named_with_the_cost(story):
    story.cluster.set_budget(story.chat, 1)
    machine = story.serve()
    story.cluster.add_node("home-gpu-b", 1)
    blocked = story.reach(lambda: story.condition("Blocked"))
    assert "budget chat needs 1" in blocked.message
    assert f"${machine.spec.quote.price_per_gpu_hour:.2f} an hour" in blocked.message
    story.wait(960)
    assert (story.running(), cordoned(story, machine)) == (1, True)
    assert sum("budget chat" in one for one in story.world.inbox.warnings) == 1
    story.cluster.set_budget(story.chat, 0)
    story.reach(lambda: not story.judge.leftovers())
    assert homes(story) == ["home"]


def test_room_that_comes_and_goes_moves_nothing(story):
    story.serve(timing=replace(TIMING, hold_seconds=150))
    for _ in range(3):
        story.cluster.add_node("home-gpu-b", 1)
        story.wait(120)
        story.api.delete(NODES, "home-gpu-b")
        story.wait(60)
    assert (len(story.events("HomeHasRoom")), story.judge.counts["evictions"]) == (3, 0)


def test_a_pod_that_finds_its_room_gone_gets_the_same_machine_back(story):
    machine = story.serve()
    story.cluster.add_node("home-gpu-b", 1)
    story.reach(lambda: story.judge.counts["evictions"])
    story.api.delete(NODES, "home-gpu-b")
    story.reach(story.running)
    story.cluster.add_node("home-gpu-b", 1)
    story.wait(TIMING.cooldown_seconds - 90)
    assert (homes(story), cordoned(story, machine), len(story.launched())) == (["burs"], False, 1)


def test_without_return_home_a_machine_stays_until_it_is_empty(story):
    story.serve(return_home=False)
    story.cluster.add_node("home-gpu-b", 1)
    story.wait(420)
    assert (homes(story), story.events("Probing")) == (["burs"], [])
    story.chat.replicas = 0
    story.reach(lambda: not story.judge.leftovers())
    assert story.events("Empty")


def test_an_administrators_cordon_is_left_alone(story):
    machine = story.serve(return_home=False)
    story.api.patch(NODES, machine.spec.node, {"spec": {"unschedulable": True}})
    story.wait(60)
    assert cordoned(story, machine)


@pytest.mark.parametrize(("seconds", "machines"), [(120, 1), (3600, 2)])
def test_a_cut_tunnel_is_waited_out_but_not_for_ever(story, seconds, machines):
    story.serve(return_home=False)
    story.world.boxes()[0].cut_until = story.world.now + seconds
    story.wait(60)
    story.reach(lambda: story.running() and len(story.world.boxes()) == 1)
    assert (len(story.launched()), len(story.events("Unreachable"))) == (machines, machines - 1)


def test_a_spot_machine_that_is_taken_back_is_cleared_away_and_replaced_elsewhere(story):
    story.cluster.set_budget(story.chat, 1)
    lost = story.serve(spot=True, return_home=False)
    story.world.boxes()[0].stopped = story.world.now
    story.wait(60)
    story.reach(lambda: story.running() and len(story.world.boxes()) == 1)
    assert lost.spec.quote.offer.spot
    assert story.machines()[0].spec.quote.offer.key != lost.spec.quote.offer.key
    assert story.api.item(NODES, lost.spec.node) is None


@pytest.mark.parametrize(
    ("edit", "said", "left"),
    [
        ({"locations": (GCP,)}, f"does not list {AWS}", 0),
        ({"limits": Limits(max_nodes=4, max_gpu_hour=1)}, "over the policy's $1.00", 0),
        ({"limits": Limits(max_nodes=1, max_gpu_hour=4.5)}, "maxNodes is now 1", 1),
        ({"spot": False}, "does not allow spot", 0),
        (
            {"workloads": Workloads(namespace_selector={"matchLabels": {"burst": "no"}})},
            "namespace serving",
            0,
        ),
    ],
)
def test_an_edit_drains_what_the_policy_no_longer_allows(story, edit, said, left):
    story.chat.replicas = 2
    story.serve(spot=True, return_home=False)
    story.apply(mode="Approve", **edit)
    story.wait(240)
    assert said in story.events("NotAllowed")[0]
    assert (len(story.world.boxes()), story.running()) == (left, left)


def test_a_namespace_that_loses_its_label_is_drained_unless_it_gets_it_back(story):
    story.cluster.set_budget(story.chat, 1)
    machine = story.serve(
        return_home=False, workloads=Workloads(namespace_selector={"matchLabels": {"burst": "yes"}})
    )
    for label in ("no", "yes"):
        story.api.patch(NAMESPACES, "serving", {"metadata": {"labels": {"burst": label}}})
        story.wait(60)
        assert cordoned(story, machine) == (label == "no")


@pytest.mark.parametrize("resource", [POLICIES, LOCATIONS, MACHINES], ids=lambda one: one.kind)
def test_a_deletion_waits_for_the_budget_and_the_location_and_leaves_nothing(story, resource):
    story.cluster.set_budget(story.chat, 1)
    machine = story.serve(return_home=False)
    name = {POLICIES: POLICY.name, LOCATIONS: "aws-eu-central-1", MACHINES: machine.name}[resource]
    story.api.delete(resource, name)
    story.wait(90)
    assert story.running() == 1
    story.chat.replicas, story.places[AWS].trouble = 0, "down"
    story.wait(1080)
    assert story.api.item(resource, name)
    assert any(
        "may still be running" in one and "does not answer" in one for one in story.world.inbox.warnings
    )
    story.places[AWS].trouble = ""
    story.reach(lambda: not story.api.item(resource, name))
    assert story.judge.leftovers() == {}
    story.judge.check_receipts()


def test_a_machine_whose_record_was_forced_away_still_counts_and_is_drained_by_the_sweep(story):
    story.cluster.set_budget(story.chat, 1)
    machine = story.serve(return_home=False, limits=Limits(max_nodes=1, max_gpu_hour=4.5))
    story.api.force(MACHINES, machine.written(), None)
    story.chat.replicas = 2
    story.wait(660)
    assert (story.running(), len(story.launched()), cordoned(story, machine)) == (1, 1, True)
    story.chat.replicas = 0
    story.reach(lambda: not story.judge.leftovers())


def test_a_machine_is_not_forgotten_because_the_secret_is_now_of_another_account(story):
    story.serve(return_home=False)
    (box,) = story.world.boxes()
    box.listed_from, story.chat.replicas = float("inf"), 0
    story.wait(1200)
    assert any("another account" in one for one in story.world.inbox.warnings)
    box.listed_from = 0
    story.reach(lambda: not story.judge.leftovers())


@pytest.mark.parametrize(
    ("part", "said"), [("_run_gateway", "keeps its place"), ("state", "idle machines keep running")]
)
def test_people_are_told_when_the_gateway_or_a_watch_holds_up_a_removal(story, part, said, monkeypatch):
    story.serve(return_home=False, workloads=Workloads(namespace_selector={"matchLabels": {"burst": "yes"}}))
    story.chat.replicas = 0
    with monkeypatch.context() as patch:
        patch.setattr(story.world, part, lambda: None)
        story.wait(1500)
    assert [said in one for one in story.world.inbox.warnings] == [True]
    story.reach(lambda: not story.judge.leftovers())
