"""The controller's rules, on a cluster in memory."""

import random

import pytest

from gpuhour.kube.client import Forbidden
from gpuhour.kube.resource import CONFIG_MAPS, NODES, PODS
from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import CARDS, CORES, MEMORY, POLICY
from gpuhour.vgpu.control.switch import NAME, read_switch
from tests.vgpu.control.installed import NAMESPACE, offered, pod
from tests.vgpu.control.world import World, admitted, patched

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
REFUSED = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}


@pytest.fixture
def world():
    return World()


def owned(one, kind="ReplicaSet"):
    one["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "uid": "o", "controller": True}]
    return one


def test_memory_and_compute_are_counted_apart_and_exactly(world):
    world.node("a")
    assert world.place(pod("wide", 120, 10), pod("busy", 8, 90)) == {"wide": "a-0", "busy": "a-0"}
    assert "late" not in world.place(pod("late", 1, 1))


def test_room_on_two_cards_is_not_room_on_one(world):
    world.node("a", 2)
    assert world.place(pod("p", 1, 60), pod("q", 1, 60), pod("r", 1, 60)) == {"p": "a-0", "q": "a-1"}
    assert world.events("r") == [
        "No card takes 128 MiB and 60% under policy 1: too little of the card's compute is free (2 cards)."
    ]


def test_the_tightest_card_is_taken_and_empty_nodes_are_kept(world):
    world.node("a", 2)
    world.node("b", 2)
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    placed = world.place(pod("p", 70, **pinned), pod("q", 100), pod("r", 20), pod("s", 50))
    assert placed == {"p": "b-0", "q": "b-1", "r": "b-1", "s": "b-0"}


@pytest.mark.parametrize(("burst", "policy"), [(True, "6"), (False, "1")])
@pytest.mark.parametrize("order", [1, -1])
def test_policies_never_share_a_card_which_is_free_for_any_once_empty(burst, policy, order):
    world = World(burst)
    world.node("a")
    first, second = [pod("managed", 1, 5, burst=True), pod("memory", 1)][::order]
    [name] = world.place(first, second)
    assert "the card has containers of policy" in world.events(second["metadata"]["name"])[0]
    world.bind(name)
    world.api.delete(PODS, name, "default")
    assert list(world.place()) == [name]  # it may run until its grace period ends
    world.change(name, {"status": {"phase": "Succeeded"}})
    assert len(world.place()) == 2
    assert [world.pod(one)["metadata"]["labels"][POLICY] for one in ("managed", "memory")] == [policy, "0"]


def test_priority_then_age_and_a_pod_that_fits_nowhere_holds_up_none(world):
    world.node("a")
    pods = [
        pod("z-old", 1, 40),
        pod("a-young", 1, 40),
        pod("huge", 129, priority=9),
        pod("top", 1, 40, priority=5),
    ]
    assert set(world.place(*pods)) == {"top", "z-old"}


def test_each_kind_of_obstacle_is_named_once_with_its_cards(world):
    world.node("cordoned", spec={"unschedulable": True})
    world.node("tainted", 2, spec={"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]})
    world.node("sick", unhealthy=[0])
    world.node("small", units=16)
    world.node("busy", capacity={"cpu": 1})
    world.node("sliced", capacity={"nvidia.com/gpu.shared": 4})
    assert world.place(pod("p", limits={"cpu": "2"})) == {}
    assert world.events("p") == [
        "No card takes 5,120 MiB under policy 0: the node is cordoned (1 card); the pod does not tolerate "
        "team=x:NoSchedule (2 cards); another device plugin offers the node's cards as nvidia.com/gpu.shared "
        "(1 card); the card is unhealthy (1 card); the card's whole memory is too small (1 card); "
        "the node lacks 2 cpu (1 card)."
    ]


def test_pods_that_are_pinned_and_not_bound_take_cpu_and_repel(world):
    world.node("a", capacity={"cpu": 3})
    world.node("b", capacity={"cpu": 3})
    cpu = {"limits": {"cpu": "2"}}
    assert world.place(pod("p", 1, **cpu)) == {"p": "a-0"}
    world.controller = world.new_controller()
    assert world.place(pod("q", 1, **cpu), pod("r", 1, **cpu)) == {"p": "a-0", "q": "b-0"}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    apart = {"labels": {"app": "x"}, "affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    placed = world.place(*(pod(name, 1, **apart) for name in "xyz"))
    assert {placed["x"], placed["y"]} == {"a-0", "b-0"} and "z" not in placed


@pytest.mark.parametrize(
    "other",
    [
        {"spec": {"containers": pod("", 0, limits={"nvidia.com/gpu": "1"})["spec"]["containers"]}},
        {"spec": {"containers": pod("", 0, limits={"nvidia.com/gpumem": "1000"})["spec"]["containers"]}},
        {"metadata": {"annotations": {"gpu-fraction": "0.5"}}},
    ],
)
def test_a_pod_left_by_another_plugin_closes_its_node(world, other):
    world.node("a")
    world.add(pod("plain", 0, nodeName="a"))
    world.change("plain", other)
    assert world.place(pod("p")) == {} and "a pod with a GPU from another plugin" in world.events("p")[0]
    world.change("plain", None)
    assert world.place() == {"p": "a-0"}


def test_other_gates_go_first(world):
    world.node("a")
    assert world.place(pod("p", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])) == {}
    assert "kueue.x-k8s.io/admission" in world.events("p", "OtherGates")[0]
    world.change("p", {"spec": {"schedulingGates": [{"name": "gpuhour.io/vgpu"}]}})
    assert world.place() == {"p": "a-0"}


def test_an_event_is_not_repeated_by_passes_counts_or_the_next_leader_but_outlives_expiry(world):
    world.place(pod("p", 200))
    assert "No node offers" in world.events("p")[0]
    for name in "abc":
        world.node(name)
        world.place()
        world.controller = world.new_controller()
    assert len(world.events("p")) == 2
    world.now += 1800
    world.place()
    assert world.events("p")[2].endswith("too small (3 cards).")


def test_a_failed_card_takes_no_more_and_its_pods_are_told(world):
    world.node("a", 2)
    world.place(pod("p", 1))
    world.api.patch(NODES, "a", {"metadata": {"annotations": offered("a", 2, unhealthy=[0])[1]}})
    assert world.place(pod("q", 1)) == {"p": "a-0", "q": "a-1"}
    assert "GPU-a-0 is unhealthy" in world.events("p", "CardUnhealthy")[0]
    world.api.patch(NODES, "a", {"metadata": {"annotations": offered("a", 1)[1]}})
    world.controller.run_pass()
    assert "GPU-a-1 is no longer offered" in world.events("q", "CardUnhealthy")[0]


def test_a_node_whose_plugin_has_gone_takes_none_though_its_cards_are_still_listed(world):
    world.node("a", capacity={MEMORY: 0, CORES: 0})
    assert world.place(pod("p")) == {} and "the node lacks" in world.events("p", "NoCardFits")[0]


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [("env", [], "would not get its card"), ("securityContext", {"privileged": True}, "sees every card")],
)
def test_a_pod_that_a_later_webhook_spoiled_holds_no_card(world, field, value, said):
    world.node("a")
    change = {"path": f"/spec/containers/0/{field}", "value": value}
    world.api.create(PODS, patched(admitted(pod("p")), [change]))
    assert world.place() == {} and said in world.events("p", "InvalidRequest")[0]


def test_a_garbled_list_of_cards_closes_only_its_node(world):
    world.node("a", metadata={"annotations": {CARDS: '[{"uuid": 1}]'}})
    world.node("b")
    assert world.place(pod("p")) == {"p": "b-0"}


def test_a_pod_that_the_scheduler_refuses_is_replaced_elsewhere_if_that_is_free(world):
    world.node("a")
    world.node("b")
    kept = [pod("bare", 1), owned(pod("job", 1), "Job"), owned(pod("preempting", 1)), owned(pod("queued", 1))]
    assert set(world.place(owned(pod("web", 1)), *kept).values()) == {"a-0"}
    for name in ("web", "bare", "job", "preempting", "queued"):
        world.change(name, REFUSED)
    world.change("preempting", {"status": {"nominatedNodeName": "a"}})
    world.change("queued", {"spec": {"schedulerName": "volcano"}})
    world.now += 119
    assert len(world.place()) == 5 and "After 120 s" in world.events("web", "NotBound")[0]
    world.now += 1
    assert set(world.place()) == {"bare", "job", "preempting", "queued"} and world.events("web", "Replaced")
    assert "keeps the card" in world.events("job", "NotBound")[0]
    assert world.place(owned(pod("next", 1)))["next"] == "b-0"


@pytest.mark.parametrize(("error", "others"), [(Forbidden, {"q": "a-0"}), (Unavailable, {})])
def test_a_pin_that_fails_keeps_its_card_only_if_it_may_yet_happen(world, monkeypatch, error, others):
    def patch(resource, name, *rest, real=world.api.patch):
        if name == "p":
            raise error("Some other webhook said no.")
        return real(resource, name, *rest)

    world.node("a")
    monkeypatch.setattr(world.api, "patch", patch)
    assert world.place(pod("p", 100), pod("q", 100)) == others
    assert world.events("p", "PinRefused") == ["Some other webhook said no."]
    monkeypatch.undo()
    world.now += 30
    assert world.place() == (others or {"p": "a-0"})
    assert read_switch(world.api, NAMESPACE).intents == []


def test_without_the_switch_nothing_is_placed(world):
    world.node("a")
    world.api.delete(CONFIG_MAPS, NAME, NAMESPACE)
    assert world.place(pod("p")) == {} and "no ConfigMap gpuhour-vgpu" in world.events("p", "NoSwitch")[0]


def test_more_pods_than_one_pass_takes(world):
    world.node("a", 2)
    assert len(world.place(*(pod(f"p{n}", 1, 1) for n in range(112)))) == 110  # all that the node takes


@pytest.mark.parametrize("seed", range(10))
def test_no_pod_waits_that_some_card_could_take(seed):
    chance, world, sizes = random.Random(seed), World(burst=True), {}
    for name in "abc":
        world.node(name, 2, units := chance.choice([64, 128, 320]))
        sizes |= {f"{name}-{n}": units for n in range(2)}
    asked = {f"p{n}": (chance.randint(1, 150), chance.choice([0, 5, 30, 55, 100])) for n in range(30)}
    placed = world.place(*(pod(name, *amounts, burst=True) for name, amounts in asked.items()))
    assert 0 < len(placed) < len(asked)
    for name in asked.keys() - placed.keys():
        for card, units in sizes.items():
            memory, cores = zip(
                asked[name], *(asked[one] for one in placed if placed[one] == card), strict=True
            )
            assert sum(memory) > units or sum(cores) > 100 or (any(cores) and not all(cores))
