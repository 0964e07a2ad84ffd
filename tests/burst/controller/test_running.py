"""The controller as a process, on a real API server, with the chart's kinds, rights and admission."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

import httpx2
import pytest
import yaml
from msgspec.structs import replace

from gpuhour.burst.config import read_config
from gpuhour.burst.controller import running
from gpuhour.burst.controller.probing import PLACEHOLDER
from gpuhour.burst.joining.joiner import AUTHORITY
from gpuhour.burst.joining.peers import Peers, Report
from gpuhour.burst.resources import LOCATIONS, MACHINES, POLICIES
from gpuhour.burst.simulated import scenery
from gpuhour.burst.simulated.cluster import GPU, MODEL, PRODUCT
from gpuhour.burst.simulated.places import Place
from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.kube.leader import LEASES
from gpuhour.kube.resource import CONFIG_MAPS, EVENTS, PODS, SECRETS
from gpuhour.kube.write import Writer
from gpuhour.model.burst.meta import TAINT
from gpuhour.model.burst.policies import Timing
from gpuhour.model.errors import BadInput
from tests.burst.controller.conftest import AWS, GCP
from tests.lab import helm, manifests, network
from tests.lab.programs import REPO

NAMESPACE = "burst-running"
NETWORK = {"api_server": "https://192.0.2.10:6443", "gateway": "192.0.2.11:51820"}
SETTINGS = yaml.safe_dump({"namespace": NAMESPACE, "network": NETWORK})


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    """The settings, the controller's kubeconfig, and an administrator's client."""
    folder = tmp_path_factory.mktemp("burst")
    control_plane.reset()
    control_plane.add_namespace(NAMESPACE)
    objects = helm.template("gpuhour-burst", {"network": NETWORK}, "--include-crds", namespace=NAMESPACE)
    kept = [one for one in objects if one["kind"] not in ("Deployment", "DaemonSet", "Job", "Service")]
    control_plane.kubectl("apply", "--server-side", "--filename=-", stdin=yaml.safe_dump_all(kept))
    control_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    token = control_plane.token(NAMESPACE, "gpuhour-burst-controller")
    (folder / "burst.yaml").write_text(SETTINGS)
    with closing(KubeClient(load_target(str(control_plane.kubeconfig), None))) as client:
        api = Writer(client)
        control_plane.wait_for(
            lambda: api.get(CONFIG_MAPS, AUTHORITY, NAMESPACE), "the cluster's certificate"
        )
        yield folder / "burst.yaml", control_plane.write_kubeconfig(folder / "account", {"token": token}), api
        for kind in (MACHINES, POLICIES, LOCATIONS):
            for item in api.list(kind):
                api.patch(kind, item["metadata"]["name"], {"metadata": {"finalizers": None}})
        for item in api.list(SECRETS, "kube-system", fields="type=bootstrap.kubernetes.io/token"):
            api.delete(SECRETS, item["metadata"]["name"], "kube-system")
    control_plane.reset()


@contextmanager
def replica(site):
    (port,), stop = network.free_ports(1), threading.Event()
    with closing(KubeClient(load_target(str(site[1]), None))) as client:
        thread = threading.Thread(target=running.run, args=(client, read_config(str(site[0])), port, stop))
        thread.start()
        try:
            yield lambda path: httpx2.get(f"http://{network.LOOPBACK}:{port}/{path}")
        finally:
            stop.set()
            thread.join()


class Hung(Place):
    freed = threading.Event()

    def instances(self):
        self.freed.wait()
        return []


def test_a_standby_goes_on_from_the_records_and_a_hung_location_holds_up_no_other(
    site, control_plane, monkeypatch
):
    api, wait_for = site[2], control_plane.wait_for
    places = {AWS: Place(id=AWS, clock=time.time), GCP: Hung(id=GCP, clock=time.time)}
    monkeypatch.setattr(running, "open_provider", lambda location, *_: places[location.id])
    monkeypatch.setattr(running, "_PARTING_SECONDS", 0.1)
    monkeypatch.setattr(running, "_RENEW_SECONDS", 0.5)
    Peers(api, NAMESPACE).publish(Report(public_key="A" * 43 + "=", at=datetime.now(UTC)))
    for location in scenery.locations()[:2]:
        api.create(SECRETS, manifests.resource("Secret", namespace=NAMESPACE, name=location.name))
        api.create(
            LOCATIONS,
            replace(location, spec=replace(location.spec, credentials_secret=location.name)).written(),
        )
    policy, timing = scenery.policy(), Timing(wait_seconds=0, hold_seconds=1, cooldown_seconds=1)
    api.create(
        POLICIES, replace(policy, spec=replace(policy.spec, mode="Automatic", timing=timing)).written()
    )
    control_plane.add_node("home", {})
    container = {
        "name": "main",
        "image": "none",
        "resources": {"limits": {GPU: 1, "cpu": "500m", "memory": "1Gi"}},
    }
    spec = {"containers": [container], "tolerations": [{"key": TAINT["key"], "operator": "Exists"}]}
    template = {"metadata": {"labels": {"app": "chat"}}, "spec": spec | {"nodeSelector": {PRODUCT: MODEL}}}
    control_plane.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "chat"},
            "spec": {"selector": {"matchLabels": {"app": "chat"}}, "template": template},
        }
    )
    with ExitStack() as stack:
        stack.callback(Hung.freed.set)
        with replica(site) as first:
            (box,) = wait_for(lambda: places[AWS].boxes, "a launch")
            second = stack.enter_context(replica(site))
            wait_for(lambda: second("readyz").is_success, "the standby")
            assert (first("healthz").status_code, first("other").status_code) == (200, 404)
            machines = r'_machines{phase="(Launching|Joining)",policy="inference-burst-eu"} 1.0'
            wait_for(lambda: re.search(machines, first("metrics").text), "the leader's metrics")
            assert f'gpuhour_burst_job_seconds{{job_name="{GCP}"}}' in first("metrics").text
            assert "gpuhour_burst_leader 0.0" in second("metrics").text
            assert "gpuhour_burst_machines" not in second("metrics").text
        node = manifests.node(
            box.order.name, {GPU: 1}, {PRODUCT: MODEL}, {}, f"gpuhour-burst:///{box.order.name}"
        )
        node["spec"]["taints"] = [TAINT]
        control_plane.create(node)
        control_plane.run_pods("default", 1)
        (placeholder,) = wait_for(lambda: api.list(PODS, NAMESPACE, labels=PLACEHOLDER), "a placeholder")
        assert "gpuhour_burst_errors_total{" not in second("metrics").text
    assert placeholder["spec"]["containers"][0]["resources"]["requests"] == {
        GPU: "1",
        "cpu": "500m",
        "memory": "1073741824",
    }
    assert (
        len(places[AWS].boxes),
        api.list(SECRETS, "kube-system", fields="type=bootstrap.kubernetes.io/token"),
    ) == (1, [])
    assert {"Planned", "Buying", "Registered", "Ready"} <= {
        one["reason"] for one in api.list(EVENTS, "default", fields="source=gpuhour-burst")
    }
    assert "Ready" in control_plane.kubectl("get", "burstmachines")
    for kind in (MACHINES, LOCATIONS):
        for item in api.list(kind):
            api.patch(kind, item["metadata"]["name"], {"metadata": {"finalizers": None}})
            api.delete(kind, item["metadata"]["name"])


def test_sigterm_ends_it_cleanly_and_frees_the_lease(site, control_plane):
    def holder():
        return (site[2].get(LEASES, running.LEASE, NAMESPACE) or {}).get("spec", {}).get("holderIdentity")

    assert site[2].list(LOCATIONS) == [], "this process would open real providers"
    command = [
        sys.executable,
        "-m",
        "gpuhour",
        "burst",
        "run",
        f"--burst-config={site[0]}",
        f"--kubeconfig={site[1]}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            control_plane.wait_for(lambda: holder() or process.poll() is not None, "a leader")
        finally:
            process.send_signal(signal.SIGTERM)
        said = process.communicate()[1]
    assert (process.returncode, bool(holder())) == (0, False), said
    assert "Leading." in said
    assert "Traceback" not in said


def test_the_settings_in_the_manual_are_read(tmp_path):
    text = (REPO / "docs" / "burst.md").read_text()
    (tmp_path / "burst.yaml").write_text(text[text.index("namespace: gpuhour-burst") :].partition("```")[0])
    config = read_config(str(tmp_path / "burst.yaml"))
    assert (config.network.home_ranges, config.read_rates()) == (("10.0.0.0/16",), [])
    assert [name for name in config.__struct_fields__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rates: a.csv", "network"),
        ("- a", "one mapping"),
        (SETTINGS + "rate: a.csv", "no setting `rate`"),
        (SETTINGS + "alerts: [{url: https://example.com/secret}]", "no setting `url`"),
        (SETTINGS + "hub: {url: 'http://hub.example.com', token_file: t}", "in the clear"),
        (SETTINGS.replace(NAMESPACE, "Not a name"), "not a namespace's name"),
        (SETTINGS.replace(":51820", ""), "gateway"),
    ],
)
def test_wrong_settings_are_named(tmp_path, text, said):
    (tmp_path / "burst.yaml").write_text(text)
    with pytest.raises(BadInput, match=said) as caught:
        read_config(str(tmp_path / "burst.yaml"))
    assert "/secret" not in str(caught.value)
