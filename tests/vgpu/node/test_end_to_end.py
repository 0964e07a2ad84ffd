"""The chart on a real control plane, kubelet and containerd. Only the cards are simulated.

The tests are one story, in order, on one cluster.
"""

import json
import os
import re
import sys
from contextlib import ExitStack

import httpx2
import pytest
from typer.testing import CliRunner

from gpuhour.cli.commands import app
from gpuhour.model import vgpu
from gpuhour.vgpu import daemon, shares
from gpuhour.vgpu.node.installing import LIBRARY_INSIDE
from tests.vgpu.node.site import IMAGE_LIBRARY, NODE, WORKLOAD, Site, container_ids

ROOT = "/run/gpuhour-vgpu/shares"
UPGRADED = f"tail -c 8 {LIBRARY_INSIDE} | grep -c upgraded"
FULL = "total 5120 MiB, got 4 GiB, then error 2\n"  # its context takes 300 MiB of the fifth


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        site = Site(stack, tmp_path_factory.mktemp("vgpu"))
        site.deploy("large", memory=40, cores=20, burst=True)
        site.deploy("small", memory=16, cores=5, burst=True)
        site.deploy("unlabelled", memory=40, cores=30)
        yield site


def inside(site, pod):
    """Its policy, percentage and MiB, once its card is seen to be the chosen one."""
    script = "cd /run/xgpu; cat policy percent memory_mib card; echo $NVIDIA_VISIBLE_DEVICES"
    *limits, card, visible = site.exec(pod, script).split()
    assert (card, visible, pod["spec"]["nodeName"]) == (card_of(pod), card_of(pod), NODE)
    return tuple(map(int, limits))


def served(node, page):
    return f"http://{node['status']['podIP']}:9410/{page}"


def card_of(pod):
    return pod["metadata"]["annotations"][vgpu.CARD]


def test_two_deployments_land_on_the_chosen_card_with_their_limits(site):
    large, small, node = site.running("large"), site.running("small"), site.node()
    assert (inside(site, large), inside(site, small)) == ((6, 20, 5120), (6, 5, 2048))
    assert card_of(large) == card_of(small)
    assert json.loads(node["metadata"]["annotations"][vgpu.CARDS]) == [
        {"uuid": card.uuid, "index": card.index, "model": "Simulated T4", "memoryMiB": 16384, "healthy": True}
        for card in site.gpus.cards[::2]
    ]
    assert [node["status"]["allocatable"][name] for name in (vgpu.MEMORY, vgpu.CORES)] == ["256", "200"]
    writable = "cd /run/xgpu; for one in *; do [ -f $one ] && (: >>$one) 2>/dev/null && echo $one; done; :"
    assert site.exec(large, writable) == "slots\n"


def test_a_program_meets_its_quota_on_that_card(site):
    large = site.running("large")
    assert site.exec(large, f"{WORKLOAD} fill") == FULL
    assert [card.uuid for card in site.gpus.cards if card.account().peak_bytes] == [card_of(large)]
    for pod in (large, site.running("small")):  # they compute for the rest of the story
        site.exec(pod, f"{WORKLOAD} spin >/dev/null 2>&1 &")


def test_memory_only_pods_keep_off_the_burst_card_and_the_switch_holds(site):
    large = site.running("large")
    site.deploy("notebook", memory=120)
    notebook = site.running("notebook")
    assert inside(site, notebook) == (0, 0, 15360)
    assert card_of(notebook) != card_of(large)
    site.deploy("crowded-out", memory=16)  # there is room only beside the burst containers
    site.control.told(site.cluster.wait_for(lambda: site.pod("crowded-out"), "its pod"), "NoCardFits")
    site.control.told(site.pod("unlabelled"), "BurstLabelMissing", vgpu.BURST_LABEL)
    assert not any(site.pod(name)["spec"].get("nodeName") for name in ("crowded-out", "unlabelled"))
    with pytest.raises(httpx2.HTTPStatusError, match="large"):
        site.control.turn(False)
    site.undeploy("crowded-out")


def test_the_plugin_is_upgraded_and_the_kubelet_restarted_under_running_containers(site):
    large, node = site.running("large"), site.running("node")
    with site.machine.path(IMAGE_LIBRARY).open("ab") as file:
        file.write(b"upgraded")
    site.signal(node, "plugin", "KILL")
    site.registered(2)
    site.machine.sh("systemctl restart kubelet")
    site.registered(4)
    site.cluster.wait_for(lambda: httpx2.get(served(node, "readyz")).is_success, "the kubelet to listen")
    for pod in (large, node):
        site.cluster.wait_for(lambda pod=pod: site.reaches(pod), "the kubelet to know its pods")
    assert container_ids(site.running("large")) == container_ids(large)
    assert site.exec(large, f"{UPGRADED}; pidof workload | wc -w").split() == ["0", "1"]


def test_smi_and_the_metrics_show_each_containers_use(site):
    large, small, node = site.running("large"), site.running("small"), site.running("node")

    def both_busy():
        flags = ["vgpu", "smi", f"--kubeconfig={site.cluster.kubeconfig}", "--format=json"]
        found = json.loads(CliRunner().invoke(app, flags, catch_exceptions=False).stdout)
        one, two = (each for each in found["nodes"][0]["containers"] if each["compute_request"])
        first, second = one["compute_use"] or 0, two["compute_use"] or 0
        return first + second > 0.5 and 0.75 < first / (first + second) < 0.85 and (one, two)

    one, two = site.cluster.wait_for(both_busy, "both to borrow, in proportion")
    assert (one["pod"], one["uuid"], one["policy"]) == (large["metadata"]["name"], card_of(large), 6)
    assert (two["compute_request"], two["memory_quota_bytes"], two["processes"]) == (0.05, 2 << 30, 1)
    assert 1 << 30 < two["memory_used_bytes"] < 2 << 30
    metrics = httpx2.get(served(node, "metrics")).text
    assert len(re.findall(f'^{vgpu.USE_METRIC}.*policy="6"', metrics, re.MULTILINE)) == 2
    on_the_node = site.exec(node, f"{sys.executable} -m gpuhour vgpu smi")
    assert f"default/{small['metadata']['name']}/main" in on_the_node


def test_a_restarted_container_has_the_new_library_and_its_whole_quota(site):
    before = site.running("large")
    site.signal(before, "main", "KILL")
    large = site.running("large", since=before)
    assert large["metadata"]["uid"] == before["metadata"]["uid"]
    assert site.exec(large, f"{UPGRADED}; {WORKLOAD} fill") == f"1\n{FULL}"


def test_a_container_starts_only_while_the_turn_daemon_runs(site):
    node, root = site.running("node"), site.machine.path(ROOT)
    site.signal(node, "daemon", "STOP")
    os.utime(root / daemon._ALIVE, (0, 0))  # spares the seconds of silence that it is allowed
    site.cluster.wait_for(lambda: not daemon.alive(root), "the daemon to fall silent")
    site.deploy("later", memory=40, cores=10, burst=True)
    later = site.cluster.wait_for(lambda: site.pod("later"), "its pod")
    site.control.told(later, "Failed", "turn daemon is not running")
    site.signal(node, "daemon", "CONT")
    site.cluster.wait_for(lambda: daemon.alive(root), "the daemon")
    # Any change spares the kubelet's wait before it tries again.
    path = f"/api/v1/namespaces/default/pods/{later['metadata']['name']}"
    site.cluster.patch(path, {"metadata": {"annotations": {"again": "now"}}})
    assert inside(site, site.running("later")) == (6, 10, 5120)


def test_with_burst_off_the_waiting_pod_is_isolated_on_the_emptied_card(site):
    card = card_of(site.running("large"))
    site.undeploy("large", "small", "later")
    site.control.turn(False)
    pod = site.running("unlabelled")
    assert (inside(site, pod), card_of(pod)) == ((1, 30, 5120), card)
    left = {share.holder.pod.partition("-")[0] for share in shares.find(site.machine.path(ROOT))}
    assert left == {"notebook", "unlabelled"}


def test_a_faulty_cards_unclaimed_part_is_withdrawn(site):
    faulty = card_of(site.running("notebook"))
    next(card for card in site.gpus.cards if card.uuid == faulty).fail(xid=48, lost=False)

    def offered():
        node = site.node()
        cards = json.loads(node["metadata"]["annotations"][vgpu.CARDS])
        amounts = (node["status"]["allocatable"][name] for name in (vgpu.MEMORY, vgpu.CORES))
        return [one["uuid"] for one in cards if not one["healthy"]], *amounts

    site.cluster.wait_for(lambda: offered() == ([faulty], "248", "100"), "the card to be withdrawn")


def test_after_a_reboot_containers_are_confined_again(site):
    before = site.running("unlabelled")
    site.undeploy("notebook")
    site.machine.sh(
        "systemctl stop kubelet\n"
        "for task in $(ctr -n k8s.io tasks ls -q); do ctr -n k8s.io tasks kill -s KILL $task || :; done\n"
        "while ctr -n k8s.io tasks ls | grep -q RUNNING; do sleep 0.05; done\n"
        "rm -r /run/gpuhour-vgpu; systemctl start kubelet"
    )
    site.registered(2, run=2)
    # The kubelet fails a pod that it admits before the plugin is back, and then takes 10 s to say so.
    if re.search(f"admission denied.*{before['metadata']['uid']}", site.kubelet_log()):
        site.cluster.delete(f"/api/v1/namespaces/default/pods/{before['metadata']['name']}")
    pod = site.running("unlabelled", since=before)
    assert (inside(site, pod), site.exec(pod, f"{WORKLOAD} fill")) == ((1, 30, 5120), FULL)
