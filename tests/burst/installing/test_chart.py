"""The chart's values, and the pods and settings that come of them."""

import json
import re

import pytest
import yaml
from typer.main import get_command

from gpuhour.burst.config import read_config
from gpuhour.burst.joining.settings import Network
from gpuhour.cli.commands import app
from gpuhour.services.observing import WATCHED
from tests.burst.installing.support import CHART, NAMESPACE, NETWORK, examples, said, tried
from tests.deploy.test_chart import ODD, grants, named
from tests.lab import helm
from tests.lab.programs import REPO

EVERYTHING = {
    "network": NETWORK | {"home_ranges": ["192.0.2.0/24"], "pod_range": "10.244.0.0/16", "mtu": 1400},
    "rates": [{"gpu_model": "A100", "price_per_gpu_hour": 2.5}],
    "prometheus": {"url": "https://metrics.invalid", "token": {"secret": "metrics"}, "tenant": ODD},
    "alerts": [{"secret": "chat", "format": "slack"}, {"secret": "pager"}],
    "hub": {"url": "https://hub.invalid", "ca": {"secret": "hub"}},
    "controller": {"podAnnotations": {"note": ODD}, "extraEnv": [{"name": "NOTE", "value": ODD}]},
}


def is_controllers_role(item):
    return (item["kind"], item["metadata"]["name"]) == ("ClusterRole", "gpuhour-burst-controller")


@pytest.fixture(scope="module")
def everything():
    return helm.template("gpuhour-burst", EVERYTHING, namespace=NAMESPACE)


def test_the_controller_reads_the_settings_and_finds_each_file_that_they_name(everything, tmp_path):
    files = named(everything, "ConfigMap")["data"]
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace("/etc/gpuhour/settings", str(tmp_path)))
    config = read_config(str(tmp_path / "burst.yaml"))
    assert (config.namespace, config.network.mtu, config.prometheus.tenant) == (NAMESPACE, 1400, ODD)
    assert len(config.read_rates()) == 1 and [one.format for one in config.alerts] == ["slack", "json"]
    volume = named(everything, "Deployment", "controller")["spec"]["template"]["spec"]["volumes"][-1]
    mounted = [one["secret"]["items"][0]["path"] for one in volume["projected"]["sources"]]
    assert sorted(re.findall(r"/etc/gpuhour/secrets/(\S+)", files["burst.yaml"])) == sorted(mounted)
    assert len(mounted) == 5
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]["network"]["properties"]) == set(Network.__struct_fields__)


def test_its_commands_exist_and_all_pods_but_the_gateways_are_restricted(everything, installed):
    installed.add_namespace("strict", {"pod-security.kubernetes.io/enforce": "restricted"})
    assert named(everything, "Deployment", "controller")["spec"]["replicas"] == 2
    refused = {}
    for one in (one for one in everything if "template" in one.get("spec", {})):
        spec = one["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
        [container] = spec["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]
        if "args" in container:
            group, name, *flags = container["args"]
            get_command(app).commands[group].commands[name].make_context(name, flags)
        body = {"metadata": {"name": "p"}, "spec": spec}
        words = said(tried(installed, "/api/v1/namespaces/strict/pods", body))
        refused[container["name"]] = "violates PodSecurity" in words or words
    assert refused == {"controller": "", "pause": "", "status": "", "gateway": True}


def test_the_controller_may_watch_what_it_observes_and_nothing_else(everything):
    [role] = filter(is_controllers_role, everything)
    watched = {(need.resource.group, need.resource.plural, need.resource.name or None) for need in WATCHED}
    assert {one[:3] for one in grants(role) if one[3] == "watch"} == watched


def test_the_notes_name_the_daemon_sets_that_a_selector_would_keep_off(release):
    assert "kubectl label namespace logs gpu.kubeon.io/system=true" in release


def test_the_values_of_the_manual_render_and_without_a_hub_the_controller_cannot_approve(everything):
    def approves(objects):
        [role] = filter(is_controllers_role, objects)
        return ("gpu.kubeon.io", "burstapprovals", None, "create") in grants(role)

    [values] = [one for one in examples("burst-installing.md") if "network" in one]
    assert approves(everything) and not approves(helm.template("gpuhour-burst", values))
    text = (REPO / "docs/burst-installing.md").read_text()
    assert [key for key in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{key}" not in text] == []


@pytest.mark.parametrize(
    ("values", "namespace", "cause"),
    [
        ({"network": {"gateway": "a:1"}}, "a", "network.api_server is needed"),
        ({"network": NETWORK | {"homeRanges": []}}, "a", "homeRanges"),
        ({"network": NETWORK, "hub": {"url": "http://hub"}}, "a", "in the clear"),
        ({"network": NETWORK, "admission": {"systemNamespaces": ["a')"]}}, "a", "systemNamespaces"),
        ({"network": NETWORK}, "kube-system", "one of its own"),
    ],
)
def test_values_that_cannot_work_are_refused(values, namespace, cause):
    with pytest.raises(helm.Refused, match=cause):
        helm.template("gpuhour-burst", values, namespace=namespace)
