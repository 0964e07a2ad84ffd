"""Nodes that gpuhour's own device plugin shares out, and the pods on their cards."""

import json

import pytest

from gpuhour.model import vgpu
from tests.builders import series
from tests.inventory.shapes import GPU, T4, asking, doubts, gfd, held, hour, machine, stored


def listing(*memories, name="n1"):
    cards = [
        {"uuid": f"GPU-{name}-{n}", "index": n, "model": "Tesla T4", "memoryMiB": mib, "healthy": True}
        for n, mib in enumerate(memories)
    ]
    return {vgpu.CARDS: json.dumps(cards)}


def virtual_node(*memories, labels=None, name="n1"):
    capacity = {vgpu.MEMORY: sum(memories) // 128, vgpu.CORES: 100 * len(memories)}
    return machine(capacity, labels, listing(*memories, name=name), name)


def sharer(name, units, percent=0, card=0, policy=6, labels=None, **options):
    asked = {vgpu.MEMORY: units} | ({vgpu.CORES: percent} if percent else {})
    noted = {vgpu.CARD: f"GPU-n1-{card}", vgpu.POLICY: policy if percent else 0}
    marked = {vgpu.BURST_LABEL: "true"} if percent and policy == 6 else {}
    return asking(asked, name, annotations=noted, labels=marked | (labels or {}), **options)


@pytest.mark.parametrize("labels", [{}, gfd(T4, 2, 1, 15360)])
def test_a_share_is_the_larger_of_memory_and_compute(books, labels):
    pods = sharer("memory", 40, 5), sharer("compute", 10, 30), sharer("quota", 25, card=1)
    assert hour(books, virtual_node(12800, 12800, labels=labels), *pods) == (2, 0.95)
    assert held(books) == {"ml/memory": 0.4, "ml/compute": 0.3, "ml/quota": 0.25}
    assert list(books.rows("gpu_model")) == [T4]
    assert not doubts(books)


def test_a_share_is_of_the_pods_own_card(books):
    hour(books, virtual_node(12800, 51200), sharer("small", 40, 5), sharer("large", 40, 5, card=1))
    assert held(books) == {"ml/small": 0.4, "ml/large": 0.1}


def test_the_containers_of_a_pod_add_up_on_one_card(books):
    both = sharer("p", 40, 5)
    limits = {vgpu.MEMORY: "5", vgpu.CORES: "45"}
    both["spec"]["containers"].append({"name": "second", "resources": {"limits": limits}})
    assert hour(books, virtual_node(12800), both) == (1, 0.5)


def test_a_card_that_the_plugin_leaves_out_is_counted_and_does_not_shrink_the_others(books):
    assert hour(books, virtual_node(12800, labels=gfd(T4, 2)), sharer("p", 40, 5)) == (2, 0.4)


@pytest.mark.parametrize(("capacity", "cards"), [({}, 2), ({GPU: 4}, 4)])
def test_a_list_that_outlives_the_plugin(books, capacity, cards):
    assert hour(books, machine(capacity, annotations=listing(12800, 12800))) == (cards, 0)


@pytest.mark.parametrize("text", ["", "[", "{}", "[1]", '[{"uuid": "a", "memoryMiB": -1}]', "[" * 5000])
def test_an_unreadable_list_leaves_the_resources_to_count_the_cards(books, text):
    node = machine({vgpu.MEMORY: 200, vgpu.CORES: 200}, annotations={vgpu.CARDS: text})
    assert hour(books, node, sharer("p", 40, 5)) == (2, 0.4)


def test_dumps_keep_the_annotations_and_the_label(books):
    books.dump(virtual_node(12800), sharer("p", 40, 5))
    [node], [pod] = stored(books, "nodes"), stored(books, "pods")
    assert json.loads(node["annotations"]) == listing(12800)
    assert json.loads(pod["annotations"]) == {vgpu.CARD: "GPU-n1-0", vgpu.POLICY: "6"}
    assert json.loads(pod["labels"]) == {vgpu.BURST_LABEL: "true"}


def test_prometheus_alone_gives_the_same_share(books):
    pod = {"namespace": "ml", "pod": "p", "uid": "u", "node": "n1"}
    memory, cores = "volcano_sh_gpu_mem_128Mi", "volcano_sh_gpu_core_percentage"
    cards = listing(12800, 51200)[vgpu.CARDS]
    noted = {"annotation_gpuhour_io_vgpu_card": "GPU-n1-1", "annotation_gpuhour_io_vgpu_policy": 6}
    books.metrics(
        series("kube_node_status_capacity", 500, node="n1", resource=memory),
        series("kube_node_status_capacity", 200, node="n1", resource=cores),
        series("kube_node_annotations", 1, node="n1", annotation_gpuhour_io_vgpu_cards=cards),
        series("kube_pod_info", 1, **pod),
        series("kube_pod_annotations", 1, **pod, **noted),
        series("kube_pod_container_resource_requests", 40, **pod, container="c", resource=memory),
        series("kube_pod_container_resource_requests", 5, **pod, container="c", resource=cores),
    )
    assert held(books) == {"ml/p": 0.1}
    assert json.loads(stored(books, "pods")[0]["annotations"])[vgpu.POLICY] == "6"
