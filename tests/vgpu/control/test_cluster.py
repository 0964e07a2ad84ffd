"""The real API server and scheduler, with the chart's own accounts, webhooks and policies."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import yaml
from typer.testing import CliRunner

from gpuhour.cli.commands import app
from gpuhour.model.errors import BadInput
from gpuhour.model.vgpu import BURST_LABEL, CARD, CARDS, GATE, NODE, POLICY
from tests.lab import network
from tests.lab.api import Api
from tests.manual import example
from tests.vgpu.control.installed import (
    HOOKS,
    NAMESPACE,
    PASS_SECONDS,
    SWITCH_PATH,
    deployment,
    installed,
    pod,
)
from tests.vgpu.control.world import judge

IN_DEFAULT = "/api/v1/namespaces/default/pods"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SLICED = {"nvidia.com/gpu.shared": "4"}
HASTY = f"""
from gpuhour.cli import main
from gpuhour.vgpu.control import running
running._RENEW_SECONDS = running._PASS_SECONDS = {PASS_SECONDS}
main()
"""


@pytest.fixture(scope="module")
def chart(control_plane, tmp_path_factory):
    control_plane.reset()
    with installed(control_plane, tmp_path_factory.mktemp("vgpu"), patience=0.5) as it:
        yield it


@pytest.fixture
def it(chart):
    yield chart
    plane = chart.plane

    def emptied():
        for path in ("/apis/apps/v1/namespaces/default/" + kind for kind in ("deployments", "replicasets")):
            plane.delete(path)
        return not plane.delete(IN_DEFAULT)["items"] and not plane.delete("/api/v1/nodes")["items"]

    plane.wait_for(emptied, "an empty cluster")
    plane.wait_for(lambda: chart.turn(False) or True, "the switch")


def refused(call, *arguments):
    with pytest.raises(httpx2.HTTPStatusError) as caught:
        call(*arguments)
    return caught.value.response.json()["message"]


def burst(it, *words):
    flags = ["vgpu", "burst", *words, f"--kubeconfig={it.plane.kubeconfig}"]
    return CliRunner().invoke(app, flags, catch_exceptions=False)


def card(one):
    return one["metadata"]["annotations"][CARD]


def plain(name, **spec):
    return pod(name, 0, limits={"nvidia.com/gpu.shared": "1"}, **spec)


def unschedulable(it, name):
    def said():
        conditions = it.plane.get(f"{IN_DEFAULT}/{name}")["status"].get("conditions", ())
        return next((one["message"] for one in conditions if one.get("reason") == "Unschedulable"), None)

    return it.plane.wait_for(said, f"the scheduler's word on {name}")


def test_two_deployments_share_a_card_and_hold_the_switch(it):
    plane = it.plane
    it.add_node("a", 2)
    assert burst(it, "on").stdout == "Burst is now on.\n"
    plane.create(deployment(pod("large", 40, 20, burst=True, schedulerName="volcano")))
    plane.create(deployment(pod("small", 8, 5, burst=True), replicas=2))
    pods = plane.run_pods("default", 3)
    assert {(card(one), one["metadata"]["annotations"][POLICY]) for one in pods} == {("GPU-a-0", "6")}
    assert (
        it.told(pods[0], "CardChosen") == "It has 5,120 MiB and 20% under policy 6 on the card GPU-a-0 of a."
    )

    assert "needs the label" in it.rehearse(pod("unlabelled", 1, 5)).headers["Warning"]
    assert BURST_LABEL in it.told(plane.create(pod("unlabelled", 1, 5)), "BurstLabelMissing")
    plane.create(pod("memory", 1))
    assert card(it.bound("memory")) == "GPU-a-1"

    listing = "default/Deployment/large (1 pod), default/Deployment/small (2 pods)."
    with pytest.raises(BadInput, match=re.escape(listing)):
        burst(it, "off")
    assert listing in refused(it.turn, False)
    assert listing in refused(plane.patch, SWITCH_PATH, {"data": None})
    assert listing in refused(plane.request, "PUT", SWITCH_PATH, plane.get(SWITCH_PATH) | {"data": {}})
    assert listing in refused(plane.delete, SWITCH_PATH)
    assert listing in refused(plane.delete, SWITCH_PATH.rpartition("/")[0])
    assert 'Write "true" or "false"' in refused(
        plane.patch, SWITCH_PATH, {"data": {"enabled_xgpu_burst": "on"}}
    )
    status = burst(it, "status", "--format=json", "--require-empty")
    assert (status.exit_code, json.loads(status.stdout)["workloads"][1]) == (
        1,
        {"workload": "default/Deployment/small", "policy": 6, "pods": 2, "cards": 1}
        | {"memory_mib": 2048, "compute_percent": 10},
    )
    assert "cannot be switched off" in burst(it, "status").stdout

    for name in ("large", "small"):
        plane.patch(f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": 0}})
    for one in pods:
        path = f"{IN_DEFAULT}/{one['metadata']['name']}"
        plane.wait_for(lambda path=path: plane.get(path)["metadata"].get("deletionTimestamp"), "scaling")
        assert "cannot be switched off" in refused(it.turn, False)  # while it is still stopping
        plane.delete(path)
    it.turn(False)
    assert it.bound("unlabelled")["metadata"]["annotations"][POLICY] == "1"
    assert "on while these run under policy 1: default/Pod/unlabelled" in refused(it.turn, True)


def test_the_manuals_workload_and_a_wrong_namespace(it):
    it.add_node("a")
    it.plane.create(yaml.safe_load(example("vgpu-installing.md", "yaml")))
    assert card(it.plane.run_pods("default", 1)[0]) == "GPU-a-0"
    with pytest.raises(BadInput, match="no ConfigMap gpuhour-vgpu in the namespace 'default'"):
        burst(it, "on", "--namespace=default")


def test_a_pod_keeps_volcano_once_its_api_is_served(it):
    def scheduler():
        return it.rehearse(pod("p", schedulerName="volcano")).json()["spec"]["schedulerName"]

    assert scheduler() == "default-scheduler"
    version = {"name": "v1beta1", "served": True, "storage": True}
    spec = {
        "group": "scheduling.volcano.sh",
        "scope": "Cluster",
        "names": {"plural": "queues", "kind": "Queue"},
        "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object"}}}],
    }
    kind, name = "CustomResourceDefinition", "queues.scheduling.volcano.sh"
    it.plane.create(
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    )
    it.plane.wait_for(lambda: scheduler() == "volcano", "Volcano")
    it.plane.delete(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
    it.plane.wait_for(lambda: scheduler() == "default-scheduler", "no Volcano")


def test_the_pin_narrows_the_pods_own_affinity(it):
    for name in "abc":
        it.add_node(name, labels={"zone": name}, capacity={"cpu": 1 if name == "b" else 8})
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "bc"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}, *terms]}}}
    it.plane.create(pod("p", limits={"cpu": "2"}, affinity=affinity))
    assert (it.bound("p")["spec"]["nodeName"], card(it.bound("p"))) == ("c", "GPU-c-0")


def test_plain_shared_pods_and_burst_keep_to_their_own_nodes(it):
    plane = it.plane
    it.turn(True)
    it.add_node("both", capacity=SLICED)
    plane.create(plain("first"))
    assert it.bound("first")["spec"]["nodeName"] == "both"
    it.told(plane.create(pod("burst", 1, 5, burst=True)), "NoCardFits", "another device plugin offers")
    it.add_node("ours")
    assert it.bound("burst")["spec"]["nodeName"] == "ours"

    # The other plugin now starts on that node too.
    plane.patch("/api/v1/nodes/ours/status", {"status": {"capacity": SLICED, "allocatable": SLICED}})
    here = {"nodeSelector": {"kubernetes.io/hostname": "ours"}}
    plane.create(pod("no-gpu", 0, **here))
    plane.create(plain("second", **here))
    plane.wait_for(lambda: "anti-affinity" in unschedulable(it, "second"), "the scheduler's refusal")
    it.bound("no-gpu")
    plane.delete(f"{IN_DEFAULT}/burst")
    plane.create(plain("third", **here))  # the scheduler takes minutes to try the second again
    it.bound("third")


def test_only_the_controller_gives_out_cards(it):
    plane = it.plane
    it.add_node("a")
    plane.create(pod("placed", 1, 5, burst=True))
    plane.create(pod("waiting", 999))
    it.bound("placed")
    assert "without volcano.sh/gpu-mem.128Mi" in refused(plane.create, pod("p", 0, 5))
    for part, key in (
        ("annotations", CARD),
        ("annotations", NODE),
        ("annotations", POLICY),
        ("labels", POLICY),
    ):
        copy = pod("copy")
        copy["metadata"][part] = {key: "0"}
        assert "are set when a pod is given its card" in refused(plane.create, copy)
        for path, value in (("placed", "0"), ("placed", None), ("placed/status", "0"), ("waiting", "0")):
            change = {"metadata": {part: {key: value}}}
            assert "only the controller sets them" in refused(plane.patch, f"{IN_DEFAULT}/{path}", change)
    assert GATE in refused(plane.patch, f"{IN_DEFAULT}/waiting", {"spec": {"schedulingGates": None}})
    relabel = {"metadata": {"labels": {BURST_LABEL: "false"}}}
    assert "cannot change once" in refused(plane.patch, f"{IN_DEFAULT}/placed", relabel)
    plane.patch(f"{IN_DEFAULT}/waiting", relabel)
    plane.patch(f"{IN_DEFAULT}/placed", {"metadata": {"labels": {"team": "x"}, "annotations": {"a": "b"}}})
    intent = dict.fromkeys(("namespace", "name", "uid", "version", "node", "card"), "x") | {"policy": 0}
    notes = {"metadata": {"annotations": {"gpuhour.io/vgpu-placing": json.dumps([intent])}}}
    assert "is the controller's" in refused(plane.patch, SWITCH_PATH, notes)


def test_a_virtual_gpu_that_the_webhook_missed_is_refused_and_not_left_to_wait_on_a_node(it):
    plane, missed = it.plane, pod("missed", labels={"missed": "yes"})
    hooks = plane.get(HOOKS[0])["webhooks"]
    narrowed = {"objectSelector": {"matchExpressions": [{"key": "missed", "operator": "DoesNotExist"}]}}
    plane.patch(HOOKS[0], {"webhooks": [one | narrowed for one in hooks]})
    try:
        plane.wait_for(lambda: "without the scheduling gate" in it.rehearse(missed).text, "the refusal")
        assert it.rehearse(pod("none", "0", "0", labels={"missed": "yes"})).is_success
    finally:
        plane.patch(HOOKS[0], {"webhooks": hooks})


def test_the_accounts_can_do_no_more_than_their_jobs(it):
    plane = it.plane
    it.add_node("a")
    it.add_node("b")
    plane.create(pod("other", 0, nodeName="a"))
    control = Api(plane.url, plane.ca_file, plane.token(NAMESPACE, "gpuhour-vgpu-control"))
    with control.http:
        assert "forbidden" in refused(control.get, f"/api/v1/namespaces/{NAMESPACE}/secrets")
        change = {"metadata": {"labels": {"a": "b"}}}
        assert "may only pin" in refused(control.patch, f"{IN_DEFAULT}/other", change)

    own = pod("plugin", 0, nodeName="a", serviceAccountName="gpuhour-vgpu-node")
    own["metadata"]["namespace"] = NAMESPACE
    plane.create(own)
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "plugin"}}}
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/gpuhour-vgpu-node/token"
    node = Api(plane.url, plane.ca_file, plane.request("POST", path, request)["status"]["token"])
    cards = {"metadata": {"annotations": {CARDS: "[]"}}}
    with node.http:
        assert node.patch("/api/v1/nodes/a", cards)["metadata"]["annotations"][CARDS] == "[]"
        assert "on its own node" in refused(node.patch, "/api/v1/nodes/b", cards)
        for change in ({"spec": {"unschedulable": True}}, {"metadata": {"annotations": {"a": "b"}}}):
            assert "may change only" in refused(node.patch, "/api/v1/nodes/a", change)
    plane.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/plugin")


def test_a_pod_that_the_scheduler_cannot_bind_is_replaced_on_another_node(it):
    plane = it.plane
    it.add_node("a", units=64)
    it.add_node("b")
    # The engine cannot tell which nodes have a free volume of a class that makes none.
    near_b = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In"}]}]
    }
    near_b["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] = ["b"]
    size, common = {"storage": "1Gi"}, {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    volume = {"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": near_b}}
    storage = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    for version, kind, body in (
        ("storage.k8s.io/v1", "StorageClass", storage),
        ("v1", "PersistentVolume", {"spec": common | volume}),
        ("v1", "PersistentVolumeClaim", {"spec": common | {"resources": {"requests": size}}}),
    ):
        plane.create({"apiVersion": version, "kind": kind, "metadata": {"name": "local"}} | body)
    plane.create(
        deployment(pod("web", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "local"}}]))
    )
    assert [card(one) for one in plane.run_pods("default", 1)] == ["GPU-b-0"]
    [event] = plane.get("/api/v1/namespaces/default/events?fieldSelector=reason=Replaced")["items"]
    assert event["message"].startswith("It has a card on a, where default-scheduler has not bound it.")


def test_with_the_webhook_down_only_virtual_gpus_and_the_switch_wait(it):
    plane = it.plane
    it.add_node("a")
    plane.add_node("sliced", SLICED)
    plane.create(pod("before", 100))
    it.bound("before")
    it.stop()
    try:
        assert "failed calling webhook" in refused(plane.create, pod("virtual"))
        assert "failed calling webhook" in refused(it.turn, True)
        for one in (pod("no-gpu", 0), plain("plain"), pod("limited", "0", limits={"cpu": "1"})):
            it.bound(plane.create(one)["metadata"]["name"])
        plane.patch(SWITCH_PATH, {"metadata": {"labels": {"upgraded": "yes"}}})
        plane.patch(f"{IN_DEFAULT}/before", {"metadata": {"labels": {"team": "x"}}})
        change = {"metadata": {"annotations": {CARD: "other"}}}
        assert "only the controller" in refused(plane.patch, f"{IN_DEFAULT}/before", change)
    finally:
        it.start(patience=0.5)
    it.told(plane.create(pod("after", 100)), "NoCardFits", "too little of the card's memory")
    plane.delete(f"{IN_DEFAULT}/before")
    it.bound("after")


def test_a_second_replica_takes_over_in_a_rush_and_overfills_nothing(it):
    plane = it.plane
    it.add_node("a", 4)
    port, health = network.free_ports(2)
    flags = [f"--tls={it.folder}", f"--port={port}", f"--health-port={health}"]
    command = [sys.executable, "-c", HASTY, "vgpu", "control", f"--kubeconfig={it.kubeconfig('control')}"]

    def metrics(port):
        return httpx2.get(f"http://{network.LOOPBACK}:{port}/metrics", trust_env=False).text

    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as second:
        try:
            plane.wait_for(lambda: "control_leader 0.0" in metrics(health), "the second replica")
            assert httpx2.get(f"http://{network.LOOPBACK}:{health}/healthz", trust_env=False).is_success
            assert 'admissions_total{answer="allowed",hook="pods"}' in metrics(it.health_port)
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(plane.create, (pod(f"p{n}", 8, 30) for n in range(16))))
            it.stop()
            for one in plane.run_pods("default", 3)[:2]:
                plane.delete(f"{IN_DEFAULT}/{one['metadata']['name']}")
            plane.wait_for(lambda: 'waiting_pods{reason="NoCardFits"} 2.0' in metrics(health), "its pass")
            assert len(plane.run_pods("default", 12)) == 12
            assert judge(plane.get("/api/v1/nodes")["items"], plane.get(IN_DEFAULT)["items"]) == {"1"}
        finally:
            second.send_signal(signal.SIGTERM)
            said = second.communicate(timeout=60)[1]
            it.stop()
            it.start(patience=0.5)
    assert second.returncode == 0 and "Leading." in said and "Traceback" not in said, said
