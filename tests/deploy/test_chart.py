"""The Helm chart, on a real API server. No kubelet is here, so its commands are run as one would."""

import base64
import json
import os
import re
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager

import httpx2
import pytest
import yaml

from gpuhour.hub import config_file
from gpuhour.services.doctor import rbac_manifest
from tests.builders import node
from tests.deploy.support import command
from tests.hub.support import Browser, eventually
from tests.lab import helm, network
from tests.lab.programs import REPO
from tests.manual import blocks, example

NAMESPACE = "gpuhour-chart"
ODD = "no: {{ yes }} #'\"\n- x"
EVERYTHING = {
    "image": {
        "repository": "images.invalid/gpuhour",
        "digest": f"sha256:{'0' * 64}",
        "pullSecrets": ["pull"],
    },
    "hub": {
        **{name: {"secret": "hub"} for name in ("adminPassword", "oidcClientSecret", "database", "tls")},
        "settings": {"namespace_teams": {"ml": "research"}},
        "s3": {"location": "s3://bucket/hub", "secret": "hub", "region": "us-east-1"},
        "ingress": {"enabled": True, "host": "gpuhour.example.com", "className": "any", "tlsSecret": "hub"},
        "dashboard": {"enabled": True},
        "podAnnotations": {"note": ODD},
        "podLabels": {"app.kubernetes.io/component": "overridden", "owner": "1"},
        "tolerations": [{"operator": "Exists"}],
        "extraEnv": [{"name": "NOTE", "value": ODD}],
    },
    "agent": {"hub": {"ca": {"secret": "hub"}}, "token": {"secret": "agent"}, "prometheus": {"url": "none"}},
}


def named(objects, kind, part=""):
    [found] = [one for one in objects if one["kind"] == kind and part in one["metadata"]["name"]]
    return found


def grants(role):
    return {
        (group, resource, name, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
        for verb in rule["verbs"]
    }


def test_the_agent_may_read_what_doctor_asks_for_and_nothing_else():
    objects = helm.template("gpuhour")
    asked, given = grants(yaml.safe_load(rbac_manifest())), grants(named(objects, "ClusterRole"))
    assert given == asked | {
        (*one[:3], verb) for one in asked if one[3] == "list" for verb in ("get", "watch")
    }
    assert {one[3] for one in given} == {"get", "list", "watch"}
    assert not any(one[1] in ("secrets", "*") or one[1:3] == ("configmaps", None) for one in given)
    assert [one["name"] for one in named(objects, "ClusterRoleBinding")["subjects"]] == ["gpuhour-agent"]
    direct = helm.template("gpuhour", {"agent": {"prometheus": {"url": "http://prometheus:9090"}}})
    assert "services/proxy" not in {one[1] for one in grants(named(direct, "ClusterRole"))}


def test_either_part_can_be_switched_off():
    def parts(values):
        return {
            one["metadata"]["labels"]["app.kubernetes.io/component"]
            for one in helm.template("gpuhour", values)
        }

    assert parts({"agent": {"enabled": False}}) == {"hub"}
    assert parts({"hub": {"enabled": False}, "agent": {"hub": {"url": "https://hub.example.com"}}}) == {
        "agent"
    }


def test_openshift_chooses_the_user_and_groups_and_the_extras_lead_to_the_hub():
    values = {
        "route": {"enabled": True, "host": "gpuhour.example.com"},
        "serviceMonitor": {"enabled": True, "token": {"secret": "viewer"}},
        "dashboard": {"enabled": True},
    }
    objects = helm.template("gpuhour", {"hub": values}, "--api-versions=security.openshift.io/v1")
    assert not re.search("runAsUser|runAsGroup|fsGroup", json.dumps(objects))
    service, route, monitor = (named(objects, kind) for kind in ("Service", "Route", "ServiceMonitor"))
    assert route["spec"]["to"]["name"] == service["metadata"]["name"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    port = service["spec"]["ports"][0]["name"]
    assert monitor["spec"]["endpoints"][0]["port"] == route["spec"]["port"]["targetPort"] == port
    config = named(objects, "ConfigMap", "-hub")["data"]["hub.yaml"]
    assert yaml.safe_load(config) == {"url": "https://gpuhour.example.com"}
    board = named(objects, "ConfigMap", "board")["data"]["gpuhour.json"]
    assert board == (helm.CHARTS / "gpuhour/dashboards/gpuhour.json").read_text()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"hub": {"persistance": {}}}, "persistance"),
        ({"hub": {"enabled": False}}, "agent.hub.url is needed"),
        ({"agent": {"hub": {"url": "http://hub.example.com"}}}, "in the clear"),
        ({"hub": {"s3": {"location": "s3://bucket"}}}, "needs hub.database.secret"),
        ({"hub": {"config": {"oidc": {"client_secret": "x"}}}}, "hub.oidcClientSecret"),
        ({"hub": {"serviceMonitor": {"enabled": True}}}, "viewer's token"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    with pytest.raises(helm.Refused, match=cause):
        helm.template("gpuhour", values)


def test_the_examples_of_the_manual_render():
    examples = blocks("deploying.md", "yaml")
    assert examples and all(helm.template("gpuhour", yaml.safe_load(text)) for text in examples)


@contextmanager
def running(cluster, pod, root, port, *flags, **more):
    """The pod's command, with its volumes under `root`, on a port of loopback."""

    def read(kind, name):
        data = cluster.get(f"/api/v1/namespaces/{NAMESPACE}/{kind}/{name}")["data"]
        return (
            {key: base64.b64decode(text).decode() for key, text in data.items()}
            if kind == "secrets"
            else data
        )

    [container], volumes = pod["spec"]["containers"], {one["name"]: one for one in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        volume, folder, files = volumes[mount["name"]], root / mount["mountPath"][1:], {}
        if "configMap" in volume:
            files = read("configmaps", volume["configMap"]["name"])
        if "secret" in volume:
            files = read("secrets", volume["secret"]["secretName"])
        for source in volume.get("projected", {}).get("sources", ()):
            for item in source.get("secret", {}).get("items", ()):
                files[item["path"]] = read("secrets", source["secret"]["name"])[item["key"]]
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)

    def here(text):
        moved = re.sub("(^|=)/", rf"\1{root}/", text)
        return moved.replace("0.0.0.0", network.LOOPBACK).replace("port=8080", f"port={port}")

    def value(one):
        reference = one.get("valueFrom", {}).get("secretKeyRef")
        return read("secrets", reference["name"])[reference["key"]] if reference else here(one["value"])

    environment = {one["name"]: value(one) for one in container["env"]} | more
    arguments = [sys.executable, "-m", *container["command"], *map(here, container["args"]), *flags]
    with (root / "log").open("w") as log:
        process = subprocess.Popen(arguments, env=environment, stdout=log, stderr=log, cwd=root)

    def answers(probe):
        assert process.poll() is None, (root / "log").read_text()
        url = f"{probe['scheme'].lower()}://{network.LOOPBACK}:{port}{probe['path']}"
        try:
            return cluster.http.get(url, headers={"Authorization": ""}).is_success
        except httpx2.TransportError:
            return False

    try:
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            eventually(lambda name=name: answers(container[name]["httpGet"]))
        yield environment
    finally:
        process.terminate()
        process.wait()


def test_its_pods_are_admitted_as_restricted_and_their_commands_feed_a_hub(
    cluster, postgres, bucket, tmp_path, monkeypatch
):
    def secret(name, **data):
        metadata = {"name": name, "namespace": NAMESPACE}
        cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})

    def pods():
        found = cluster.get(f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]
        return len(found) == 2 and {
            one["metadata"]["labels"]["app.kubernetes.io/component"]: one for one in found
        }

    hub_port, agent_port = network.free_ports(2)
    url, values = f"https://{network.LOOPBACK}:{hub_port}", json.loads(json.dumps(EVERYTHING))
    oidc = {"issuer": f"https://{network.LOOPBACK}:1", "client_id": 12345678, "groups": {"ops": "admin"}}
    values["hub"]["config"] = {"url": url, "oidc": oidc, "requests_per_minute": 10**6}
    values["hub"]["s3"] |= {"location": f"{bucket}/hub", "endpoint": os.environ["AWS_ENDPOINT_URL"]}
    values["agent"]["hub"]["url"], values["agent"]["interval"] = url, "1s"
    cluster.add_namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
    lax = {
        "metadata": {"name": "lax", "namespace": NAMESPACE},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    with pytest.raises(httpx2.HTTPStatusError, match="violates PodSecurity"):
        cluster.create({"apiVersion": "v1", "kind": "Pod", **lax})
    where = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={NAMESPACE}")
    notes = helm.run("install", "gpuhour", helm.CHARTS / "gpuhour", *where, values=values)
    assert f"The hub is at {url}" in notes
    hub, agent = map(cluster.wait_for(pods, "the chart's pods").get, ("hub", "agent"))
    assert "serviceAccountToken" not in json.dumps(hub["spec"]) and "serviceAccountToken" in json.dumps(
        agent["spec"]
    )
    assert "runAsUser" not in json.dumps([hub["spec"], agent["spec"]])
    assert hub["metadata"]["annotations"]["note"] == ODD
    for container in (*hub["spec"]["containers"], *agent["spec"]["containers"]):
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]

    tls = {"tls.crt": cluster.tls.cert, "tls.key": cluster.tls.key, "ca.crt": cluster.ca_file}
    keys = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "client-secret": "s"}
    files = {name: path.read_text() for name, path in tls.items()}
    secret("hub", password="a long enough password", url=postgres.database(), **keys, **files)
    cluster.create(node(gpus=8))
    with ExitStack() as stack:
        inside = stack.enter_context(
            running(cluster, hub, tmp_path / "hub", hub_port, AWS_EC2_METADATA_DISABLED="true")
        )

        def token(*flags):
            return command("hub", "token", "create", "test", *flags, **inside).out.decode()

        secret("agent", token=token("--cluster", "prod"))
        account = {"token": cluster.token(NAMESPACE, agent["spec"]["serviceAccountName"])}
        kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", account)
        stack.enter_context(
            running(cluster, agent, tmp_path / "agent", agent_port, KUBECONFIG=str(kubeconfig))
        )
        monkeypatch.setenv("GPUHOUR_TOKEN", token())
        assert "GPUHOUR_HUB_CA" in command("report", "--hub", url).err
        monkeypatch.setenv("GPUHOUR_HUB_CA", str(cluster.ca_file))
        report = json.loads(eventually(lambda: command("report", "--hub", url, "--format", "json").out))
        assert (report["clusters"], report["current"]["gpus"]) == (["prod"], 8)
        browser = Browser(
            base_url=url, verify=ssl.create_default_context(cafile=cluster.ca_file), timeout=120
        )
        assert "/sign-in/oidc" in browser.get("/sign-in").text
        browser.submit("/sign-in", password="a long enough password")
        assert browser.get("/tokens").status_code == 200


def test_the_image_is_made_of_what_exists_and_is_not_root():
    """It takes a daemon and a base image to build it, so this is what can be read off."""
    text, project = (
        (REPO / "Dockerfile").read_text(),
        tomllib.loads((REPO / "pyproject.toml").read_text())["project"],
    )
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.*) \S+$", text, re.MULTILINE) for name in line.split()
    }
    assert copied == set(re.findall("^!(.*)", (REPO / ".dockerignore").read_text(), re.MULTILINE))
    assert project["readme"] in copied and all((REPO / name).exists() for name in copied)
    assert set(re.search(r"'\.\[(.*)\]'", text)[1].split(",")) <= project["optional-dependencies"].keys()
    assert int(re.search(r"^USER (\d+)", text, re.MULTILINE)[1]) > 0  # a kubelet cannot check a name
    assert (
        yaml.safe_load((helm.CHARTS / "gpuhour/Chart.yaml").read_text())["appVersion"] == project["version"]
    )


def test_the_manual_has_every_setting_of_the_hub_and_its_example_is_read(tmp_path):
    text = (REPO / "docs/hub.md").read_text()
    (tmp_path / "hub.yaml").write_text(example("hub.md", "yaml"))
    config = config_file.read_config(str(tmp_path / "hub.yaml"), {})
    assert (config.bills_every_seconds, config.oidc.groups["search-leads"].teams) == (12 * 3600, ("search",))
    assert [name for name in config_file._File.model_fields if f"`{name}`" not in text] == []
