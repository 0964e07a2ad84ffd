"""Pods that wait behind the gate of virtual GPUs."""

import pytest

from gpuhour.model import vgpu
from tests.builders import Books, node
from tests.inventory.shapes import asking
from tests.inventory.test_virtual_gpus import sharer, virtual_node

BURST = {vgpu.BURST_LABEL: "true"}


def gated(name, units, percent=0, labels=BURST, gates=(vgpu.GATE,), start=0, requests=None, **spec):
    asked = {vgpu.MEMORY: units} | ({vgpu.CORES: percent} if percent else {}) | (requests or {})
    spec["schedulingGates"] = [{"name": gate} for gate in gates]
    return asking(asked, name, node=None, labels=labels, spec=spec, start=start)


def tainted(key, **more):
    return lambda one: one["spec"].update(taints=[{"key": key, "effect": "NoSchedule", **more}])


def explained(books, *objects):
    books.dump(*objects)
    return {one.pod: one for one in books.explain().pending}


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    return explained(
        Books(tmp_path_factory.mktemp("gate")),
        virtual_node(12800),
        sharer("runs", 60, 60),
        gated("unlabelled", 10, 10, None),
        gated("memory", 50, 10),
        gated("compute", 10, 50),
        gated("huge", 101, 10),
        gated("quota-only", 10),
        gated("pinned", 10, 10, nodeSelector={"zone": "b"}),
        gated("wordy", 10, 10, nodeSelector={"nvidia.com/device-plugin.config": "a"}),
        gated("hungry", 10, 10, requests={"cpu": 100}),
        gated("queued", 10, 10, gates=(vgpu.GATE, "example.com/wait")),
        gated("first", 30, 10, start=0.5),
        gated("second", 30, 10, start=0.6),
    )


@pytest.mark.parametrize(
    ("pod", "cause", "topic", "detail", "fix"),
    [
        ("unlabelled", "gated", "burst-label", "Burst is on", vgpu.BURST_LABEL),
        ("memory", "no-capacity", "vgpu", "6,400 MiB", f"less {vgpu.MEMORY}"),
        ("compute", "no-capacity", "vgpu", "50%", f"less {vgpu.CORES}"),
        ("huge", "too-large", "vgpu", "12,928 MiB", "larger cards"),
        ("quota-only", "affinity", "co-location", "policy 6", "never share a card"),
        ("pinned", "affinity", "vgpu", "zone", "Relax"),
        ("wordy", "affinity", "vgpu", "device-plugin", "Relax"),
        ("hungry", "cpu-or-memory", "vgpu", "lacks", "Lower its requests"),
        ("queued", "gated", "", "example.com/wait", "controller that set the gate"),
        ("first", "gated", "vgpu", "n1 has room", "gpuhour-vgpu-control"),
        ("second", "no-capacity", "vgpu", "memory is free", "free a share"),
    ],
)
def test_the_cause_and_the_fix(waiting, pod, cause, topic, detail, fix):
    found = waiting[pod]
    assert (found.cause, found.topic) == (cause, topic)
    assert detail in found.detail
    assert fix in found.fix


def test_with_burst_off_the_label_is_not_blamed(books):
    found = explained(books, virtual_node(12800), sharer("runs", 10, 10, policy=1), gated("p", 10, 10, None))
    assert (found["p"].topic, "label" in found["p"].detail) == ("vgpu", False)


def test_a_switch_that_no_pod_shows_is_not_guessed(books):
    found = explained(books, virtual_node(12800), gated("p", 10, 10, None))["p"]
    assert (found.topic, found.fix.startswith("If `gpuhour vgpu burst status` says on")) == (
        "burst-label",
        True,
    )


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (lambda one: one["spec"].update(unschedulable=True), "cordoned", "Uncordon"),
        (tainted("k"), "taint", "toleration"),
        (tainted("state", value="unhealthy"), "taint", "toleration"),
        (tainted("gpu-unhealthy"), "unhealthy", "Repair"),
        (tainted("node.kubernetes.io/disk-pressure"), "unhealthy", "Mend the node"),
        (tainted("node.kubernetes.io/unschedulable"), "cordoned", "Uncordon"),
        (tainted("ToBeDeletedByClusterAutoscaler", value="1"), "cordoned", "being removed"),
        (
            lambda one: one["status"].update(conditions=[{"type": "Ready", "status": "False"}]),
            "unhealthy",
            "Mend the node",
        ),
        (
            lambda one: one["status"]["capacity"].update({"nvidia.com/gpu": "1"}),
            "gated",
            "other device plugin",
        ),
        (lambda one: one.update(node()), "no-capacity", "Label a node"),
    ],
)
def test_a_node_that_cannot_take_it(books, change, cause, words):
    change(host := virtual_node(12800))
    found = explained(books, host, gated("p", 10, 10))["p"]
    assert (found.cause, words in found.fix) == (cause, True)
