"""The chart's values, its pods, and its life under the real Helm."""

import base64
import re
import shutil
import tomllib

import pytest
import yaml
from typer.main import get_command

from gpuhour.cli.commands import app
from gpuhour.placement.virtual import OTHER_PLUGINS
from gpuhour.vgpu.control import running, switch
from tests.deploy.test_chart import ODD, grants, named
from tests.lab import helm, network
from tests.lab.programs import REPO
from tests.vgpu.control.installed import HOOKS, NAMESPACE, SWITCH_PATH, Installed, pod

CHART = helm.CHARTS / "gpuhour-vgpu"
AUTHORITY = "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n"
EVERYTHING = {
    "enabled_xgpu_burst": True,
    "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": ["registry"]},
    "volcano": "absent",
    "tls": {"secret": "own", "ca": AUTHORITY},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "control": {"replaceAfterSeconds": 0, "podAnnotations": {"note": ODD}},
    "node": {"kubeletDir": "/data/kubelet", "runtimeClassName": "nvidia", "excludeCards": [0, "GPU-a"]},
}


@pytest.fixture(scope="module")
def everything():
    return helm.template("gpuhour-vgpu", EVERYTHING, namespace=NAMESPACE)


def test_its_commands_take_its_flags_and_the_plugin_has_its_folders(everything):
    specs = [one["spec"]["template"]["spec"] for one in everything if "template" in one.get("spec", {})]
    given = {}
    for container in (one for spec in specs for one in spec["containers"]):
        command, words = get_command(app), container["args"]
        while not words[0].startswith("--"):
            command, words = command.commands[words[0]], words[1:]
        given[command.name] = command.make_context(command.name, list(words)).params
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]
    assert given.keys() == {"control", "daemon", "node", "status"}
    spec, node = named(everything, "DaemonSet")["spec"]["template"]["spec"], given["node"]
    on_host = {one["name"]: one.get("hostPath", {}).get("path") for one in spec["volumes"]}
    same = {
        m["mountPath"] for m in spec["containers"][1]["volumeMounts"] if on_host[m["name"]] == m["mountPath"]
    }
    sockets = {f"{node['kubelet']}/{name}" for name in ("device-plugins", "pod-resources")}
    assert same == {node["state"], node["install_dir"], *sockets}
    assert str(given["daemon"]["root"]) == f"{node['state']}/shares" and spec["hostPID"]
    daemon = spec["containers"][0]["resources"]
    assert daemon["requests"]["cpu"] and "cpu" not in daemon["limits"]
    assert spec["priorityClassName"] == "system-node-critical"
    assert list(node["excluded"]) == ["0", "GPU-a"] and spec["runtimeClassName"] == "nvidia"
    image = (REPO / "Dockerfile").read_text().partition(" AS build-vgpu")[2].partition("FROM ${BASE}\n")[0]
    built, _, final = image.partition(" AS vgpu")
    assert f"vgpu build --out {node['library'].rpartition('/')[0]}" in built and "RUN" not in final


def test_values_reach_their_objects(everything):
    template = named(everything, "Deployment")["spec"]["template"]
    assert template["metadata"]["annotations"]["note"] == ODD
    assert template["spec"]["volumes"][0]["secret"] == {"secretName": "own"}
    assert named(everything, "ConfigMap")["data"] == {"enabled_xgpu_burst": "true"}
    assert named(everything, "PodMonitor")["metadata"]["labels"]["release"] == "prometheus"
    hooks = [hook for one in everything for hook in one.get("webhooks", ())]
    assert {base64.b64decode(hook["clientConfig"]["caBundle"]).decode() for hook in hooks} == {AUTHORITY}
    assert f"'{OTHER_PLUGINS.pattern}'" in hooks[1]["matchConditions"][0]["expression"]
    assert "Secret" not in {one["kind"] for one in everything}
    version = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_controller_may_watch_what_it_needs_and_little_else(everything):
    watched = {(need.resource.group, need.resource.plural, None) for need in running.NEEDS}
    more = {("", "pods", None, "get"), ("", "pods", None, "patch"), ("", "events", None, "create")}
    listing = {(*one, verb) for one in watched for verb in ("list", "watch")}
    assert grants(named(everything, "ClusterRole", "control")) == listing | more


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"enabled_xgpu_burst": "yes"}, "enabled_xgpu_burst"),
        ({"node": {"reserveMib": 1}}, "reserveMib"),
        ({"tls": {"secret": "own"}}, "go together"),
        ({"node": {"daemonResources": {"limits": {"cpu": 1}}}}, "no CPU limit"),
    ],
)
def test_a_wrong_value_is_refused(values, said):
    with pytest.raises(helm.Refused, match=said):
        helm.template("gpuhour-vgpu", values)


def test_the_manual_has_every_value_and_event():
    text = "".join((REPO / f"docs/vgpu-{name}.md").read_text() for name in ("installing", "placement"))
    assert [
        name for name in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{name}" not in text
    ] == []
    source = "".join(path.read_text() for path in (REPO / "src/gpuhour/vgpu/control").glob("*.py"))
    reasons = set(re.findall(r'Remark\(\s*one,\s*"(\w+)"', source))
    assert len(reasons) > 5 and [reason for reason in reasons if f"`{reason}`" not in text] == []


def test_install_upgrade_and_uninstall(cluster, tmp_path):
    def release(*arguments, **values):
        own = (
            f"--kubeconfig={cluster.kubeconfig}",
            f"--namespace={NAMESPACE}",
            "--qps=500",
            "--burst-limit=1000",
        )
        quick = () if "uninstall" in arguments else ("--disable-openapi-validation",)  # the server validates
        return helm.run(*arguments, *own, *quick, values=values)

    it, secret = Installed(cluster, tmp_path), f"/api/v1/namespaces/{NAMESPACE}/secrets/gpuhour-vgpu-tls"
    # Helm owns the webhooks' port, and would put 443 back.
    chart = shutil.copytree(CHART, tmp_path / "chart")
    template = chart / "templates" / "_webhooks.tpl"
    template.write_text(template.read_text().replace("port: 443", f"port: {it.port}"))

    def is_on():
        return switch.is_on(cluster.get(SWITCH_PATH))

    cluster.add_namespace(NAMESPACE)
    try:
        assert "experimental" in release("install", "vgpu", chart)
        first = cluster.get(secret)["data"]
        it.save_certificate(first)
        service = {"type": "ExternalName", "externalName": network.LOOPBACK}
        cluster.patch(f"/api/v1/namespaces/{NAMESPACE}/services/gpuhour-vgpu-control", {"spec": service})
        it.start()
        assert not is_on()
        it.turn(True)
        it.add_node("a")
        cluster.create(pod("lent", 1, 5, burst=True))
        it.bound("lent")

        it.stop()
        release("upgrade", "vgpu", chart, volcano="absent")
        assert is_on() and cluster.get(secret)["data"] == first
        hooks = [hook for path in HOOKS for hook in cluster.get(path)["webhooks"]]
        assert {hook["clientConfig"]["caBundle"] for hook in hooks} == {first["ca.crt"]}

        it.start()
        with pytest.raises(helm.Refused, match=r"cannot be switched off while .* default/Pod/lent"):
            release("upgrade", "vgpu", chart, "--force-conflicts", enabled_xgpu_burst=False)
        cluster.delete("/api/v1/namespaces/default/pods/lent")
        with pytest.raises(helm.Refused, match=r"conflict .*enabled_xgpu_burst"):
            release("upgrade", "vgpu", chart, enabled_xgpu_burst=False)
        assert is_on()
        release("upgrade", "vgpu", chart, "--force-conflicts", enabled_xgpu_burst=False)
        assert cluster.get(SWITCH_PATH)["data"] == {"enabled_xgpu_burst": "false"}
        it.stop()
        release("upgrade", "vgpu", chart, "--reset-values")
        assert "data" not in cluster.get(SWITCH_PATH)
        release("uninstall", "vgpu", "--no-hooks")
        assert {cluster.http.get(path).status_code for path in (*HOOKS, SWITCH_PATH, secret)} == {404}
    finally:
        it.remove()
