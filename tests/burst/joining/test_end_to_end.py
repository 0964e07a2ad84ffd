"""Real kubeadm, kubelets, containerd, OpenSSH and WireGuard, on machines in their own network namespaces."""

import json
import re
from contextlib import ExitStack

import httpx2
import pytest

from gpuhour.burst.joining import credentials
from gpuhour.burst.joining.methods import FOLDER
from gpuhour.kube.resource import SECRETS
from gpuhour.model.burst.locations import EksHybrid
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import TAINT
from gpuhour.model.burst.plans import Plan
from tests.burst.joining.builders import LABELS
from tests.burst.joining.site import NAMESPACE, PAGE_BYTES, Site, web_pod
from tests.burst.manifest import POLICY
from tests.lab.kubeadm import kube_proxy
from tests.lab.process import wait_for

BURST = "/apis/gpu.kubeon.io/v1"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        site = Site(stack, tmp_path_factory.mktemp("site"))
        # At once, so that the policy's minute of waiting passes while the other tests run.
        site.add_deployment("inference", web_pod(tolerations=[{"key": TAINT["key"], "operator": "Exists"}]))
        site.add_deployment("stay-at-home", web_pod())
        site.build()
        site.fill_home()
        yield site


def test_kubeadm_joins_once_however_often_the_bootstrap_runs_and_leaves_no_trace(site):
    before, location = site.traces(), site.location()
    script = site.attach("burst-first", location)
    node = site.cluster.wait_for(lambda: site.cluster.ready_node("burst-first"), "the node")
    site.joiner.revoke("burst-first")
    assert TAINT in node["spec"]["taints"]
    assert node["spec"]["providerID"] == "gpuhour-burst:///burst-first"
    assert LABELS.items() <= node["metadata"]["labels"].items()
    assert {"type": "InternalIP", "address": "100.96.0.2"} in node["status"]["addresses"]
    site.add_pod("visitor", web_pod(nodeName="burst-first", gpus=0))
    visitor, training = site.ready_pod("app=visitor", "burst-first"), site.ready_pod("app=training", "home")

    # As after a reboot, but for the kubelet.
    kubelet = site.server.sh("pidof kubelet")
    site.server.sh(f"sh {FOLDER}/tunnel down")
    site.server.sh(script)
    rules = site.server.sh("ip rule; iptables-save | grep ^-A")
    site.server.sh(script)
    assert site.server.sh("ip rule; iptables-save | grep ^-A; pidof kubelet") == rules + kubelet
    assert "-A PREROUTING -d 169.254.169.254/32 -p tcp" in rules
    assert site.fetched_by(visitor, training) == site.fetched_by(training, visitor) == PAGE_BYTES
    # A network plugin's pod, on the machine's own network, finds the API server through a Service.
    service = site.serve(training)
    with kube_proxy(site.server, "burst-first", site.directory / "kubeadm.conf"):
        site.cluster.wait_for(lambda: service in site.server.sh("iptables-save -t nat"), "kube-proxy")
        assert site.server.sh(f"timeout 20 busybox wget -qO- http://{service}") == "training\n"
        assert site.cluster.kubectl("exec", "visitor", "--", "wget", "-qO-", service) == "training\n"
    with pytest.raises(RuntimeError, match="is the node burst-first"):
        site.server.sh(script.replace("burst-first", "burst-other"))

    site.detach("burst-first", location)
    site.cluster.delete("/api/v1/namespaces/default/pods/visitor")
    site.cluster.delete("/api/v1/nodes/burst-first")
    site.cluster.wait_for(lambda: site.traces() == before, f"no trace but {before}")


@pytest.fixture
def stand_ins(site):
    """They only record how they were called, in the log that systemctl's stand-in keeps."""
    for name in ("k3s", "nodeadm"):
        site.server.write(
            f"/usr/local/bin/{name}", f'#!/bin/sh\necho "{name} $*" >>/var/log/systemctl.log', 0o755
        )
    site.server.sh("mkdir -p /run/systemd/system; : >/var/log/systemctl.log")
    yield site.server.path("/var/log/systemctl.log")
    site.server.sh("rm -r /run/systemd/system")


@pytest.mark.parametrize("method", ["custom", "k3s", "eks-hybrid"])
def test_the_other_joins_scripts_start_their_program_and_undo_it(site, stand_ins, method):
    tls, node, before = site.cluster.tls, f"burst-{method}", site.traces()
    signer = {"tls.crt": tls.ca.read_text(), "tls.key": tls.ca_key.read_text()}
    site.api.create(SECRETS, credentials.secret(method, NAMESPACE, "kubernetes.io/tls", signer))
    arns = dict.fromkeys(("trust_anchor_arn", "profile_arn", "role_arn"), "arn")
    location = site.location(
        method=method,
        script='echo "it\'s $NODE_NAME $NODE_IP $NODE_TAINT" >>/var/log/systemctl.log',
        leave_script='#!/bin/bash\necho "$NODE_NAME left" >>/var/log/systemctl.log',
        eks=EksHybrid(cluster="c", region="r", authority_secret=method, **arns),
    )
    site.attach(node, location)
    assert site.server.sh(f"stat -c %a {FOLDER} {FOLDER}/wireguard.conf").split() == ["700", "600"]
    site.detach(node, location)
    started = {
        "custom": f"it's {node} 100.96.0.2 gpu.kubeon.io/burst=true:NoSchedule",
        "k3s": "enable --now k3s-agent.service",
        "eks-hybrid": f"nodeadm init --config-source file://{FOLDER}/nodeadm.json",
    }
    calls = stand_ins.read_text().splitlines()
    assert calls[0] == "enable gpuhour-tunnel.service"
    assert calls.index(started[method]) < calls.index(f"{node} left")
    site.cluster.wait_for(lambda: site.traces() == before, f"no trace but {before}")


@pytest.fixture
def controller(site):
    location = site.location().written()
    location["spec"]["credentialsSecret"] = "dc1"
    site.api.create(SECRETS, credentials.secret("dc1", NAMESPACE, "kubernetes.io/ssh-auth", site.credentials))
    site.cluster.create(location)
    process = site.start_controller()
    yield process
    process.stop()


def test_a_pending_pod_bursts_to_an_owned_server_and_comes_home(site, controller):
    cluster, before = site.cluster, site.traces()

    def every(kind):
        return [kind.read(one) for one in cluster.get(f"{BURST}/{kind.PLURAL}")["items"]]

    def until(what, predicate):
        return wait_for(predicate, f"{what} (logs in {site.directory})", [controller], timeout=180)

    def condition(name):
        found = (one for machine in every(Machine) for one in machine.status.conditions)
        return next((one for one in found if (one.type, one.status) == (name, "True")), None)

    training, (homebody,) = site.ready_pod("app=training", "home"), site.pods("app=stay-at-home")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "inference"}}}
    cluster.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep-one"},
            "spec": budget,
        }
    )
    cluster.apply_yaml(POLICY)
    checks = json.loads(site.burst("check", f"--burst-config={site.directory}/burst.yaml", "--format=json"))
    assert [one["name"] for one in checks["checks"] if one["status"] != "ok"] == ["device plugin"]

    (plan,) = until("a plan", lambda: [one for one in every(Plan) if one.status.conditions])
    assert (plan.status.phase, plan.spec.location, plan.spec.nodes) == ("AwaitingApproval", "onprem/dc1", 1)
    assert [pod.name for pod in plan.spec.pods] == [site.pods("app=inference")[0]["metadata"]["name"]]
    assert (every(Machine), site.traces()) == ([], before)
    site.burst("approve", plan.name, "--yes", account="reviewer")

    until("the node to register", lambda: condition("Registered"))
    (machine,) = every(Machine)
    node = machine.spec.node
    assert machine.status.phase == "Joining"
    assert site.api.get(SECRETS, credentials.token_name(node), "kube-system") is None
    cluster.advertise(node, 2)
    until("its GPUs to count", lambda: condition("Ready"))
    inference = site.ready_pod("app=inference", node)
    answer = until("its answer", lambda: httpx2.get(f"http://{inference['status']['podIP']}").text)
    assert answer.strip() == inference["metadata"]["name"]
    assert site.fetched_by(inference, training) == site.fetched_by(training, inference) == PAGE_BYTES
    assert int(site.home.sh("wg show gpuhour0 transfer").split()[1]) > PAGE_BYTES
    assert "nodeName" not in site.pods("app=stay-at-home")[0]["spec"]  # though a GPU is free out there

    # The only change to the manifest: by default, the way home takes half an hour.
    timing = {"holdSeconds": 1, "cooldownSeconds": 1}
    cluster.patch(f"{BURST}/gpupolicies/inference-burst-eu", {"spec": {"timing": timing}})
    cluster.advertise("home", 3)
    held = until("the budget to hold the drain", lambda: condition("Blocked"))
    assert "keep-one" in held.message
    assert "an hour" in held.message
    (still,) = site.pods("app=inference")
    assert (still["metadata"]["uid"], still["metadata"].get("deletionTimestamp")) == (
        inference["metadata"]["uid"],
        None,
    )
    assert site.fetched_by(training, still) == PAGE_BYTES

    cluster.patch(
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets/keep-one", {"spec": {"minAvailable": 0}}
    )
    site.ready_pod("app=inference", "home")
    until("the machine to go", lambda: not every(Machine))
    assert [one["metadata"]["name"] for one in cluster.get("/api/v1/nodes")["items"]] == ["home"]
    assert (site.joiner.known(), site.traces()) == (set(), before)
    assert [one for one in site.api.list(SECRETS) if node in str(credentials.decoded(one))] == []
    (plan,) = every(Plan)
    assert plan.status.approved_by.endswith(":reviewer")
    assert [(one.node, bool(one.terminated_at)) for one in plan.status.receipts] == [(node, True)]
    for pod in (training, homebody):
        assert (
            site.ready_pod(f"app={pod['metadata']['labels']['app']}", "home")["metadata"]["uid"]
            == pod["metadata"]["uid"]
        )
    assert not re.search("Traceback|may not", controller.log.read_text())
