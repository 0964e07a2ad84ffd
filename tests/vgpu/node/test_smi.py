import json
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from typer.testing import CliRunner

from gpuhour.cli.commands import app
from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.model.errors import AccessRefused, BadInput, Unavailable
from gpuhour.model.vgpu_status import ContainerStatus, NodeStatus
from gpuhour.services import health
from gpuhour.vgpu.node import surveying
from tests.lab import network
from tests.vgpu.node.builders import FIRST, SECOND

WEB = ContainerStatus("ml", "web", "main", "GPU-a", 0, 6, 0.2, 0.8, 0.5, 1 << 30, 5 << 30, 1)
NOTEBOOK = ContainerStatus("ml", "nb\x1b[2J", "main", "GPU-b", 1, 0, None, None, None, 0, 1 << 30, 0)


def status(age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    cards = [FIRST, replace(SECOND, fault="Xid 79")]
    return msgspec.json.encode(NodeStatus("gpu-1", at, False, cards, [WEB, NOTEBOOK]))


def smi(*flags):
    return CliRunner().invoke(app, ["vgpu", "smi", *flags], catch_exceptions=False)


def test_on_a_node(tmp_path):
    (tmp_path / surveying.STATUS_FILE).write_bytes(status())
    lines = [" ".join(line.split()) for line in smi(f"--state={tmp_path}").stdout.splitlines()]
    assert {
        "The turn daemon is down: compute is not limited, and no container can start.",
        "0 Simulated GPU-a 20% 5,120 / 10,240",
        "GPU 1 is unhealthy: Xid 79.",
        "0 ml/web/main 6 burst 80% / 20% 1,024 / 5,120",
        r"1 ml/nb\x1b[2J/main 0 memory unknown / - 0 / 1,024",
    } <= set(lines)
    (node,) = json.loads(smi(f"--state={tmp_path}", "--format=json").stdout)["nodes"]
    assert [(one["compute_use"], one["policy"]) for one in node["containers"]] == [(0.8, 6), (None, 0)]


@pytest.mark.parametrize(
    ("content", "error", "said"),
    [
        (None, BadInput, "No such file"),
        (b"[]", BadInput, "not written by"),
        (status(600), Unavailable, "s old"),
    ],
    ids=["missing", "foreign", "old"],
)
def test_old_or_missing_figures_are_not_shown(tmp_path, content, error, said):
    if content:
        (tmp_path / surveying.STATUS_FILE).write_bytes(content)
    with pytest.raises(error, match=said):
        smi(f"--state={tmp_path}")


def add_plugin(cluster, node, port, running=True):
    labels = dict(pair.split("=") for pair in surveying.SELECTOR.split(","))
    container = {"name": "node", "image": "none", "ports": [{"name": "http", "containerPort": port}]}
    metadata, spec = {"name": node, "labels": labels}, {"nodeName": node, "containers": [container]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    if running:
        state = {"phase": "Running", "podIP": network.alias()}
        cluster.patch(f"/api/v1/namespaces/default/pods/{node}/status", {"status": state})


def test_from_a_laptop_a_silent_node_is_named_and_hides_no_other(cluster, monkeypatch, tmp_path):
    flag = f"--kubeconfig={cluster.kubeconfig}"
    with pytest.raises(BadInput, match="no pod of gpuhour-vgpu"):
        smi(flag)
    with pytest.raises(BadInput, match="--namespace: 'a/b' is not"):
        smi(flag, "--namespace=a/b")
    good, stuck, closed = network.free_ports(3, network.alias())
    for number, port in enumerate((good, stuck, closed, closed), 1):
        add_plugin(cluster, f"gpu-{number}", port, running=number < 4)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", network.alias())  # as in a pod, it is not on loopback alone
    with (
        health.serving(good, {}, documents={surveying.STATUS_PATH: status}),
        health.serving(stuck, {}, documents={surveying.STATUS_PATH: lambda: b"null"}),
    ):
        every, one = smi(flag, "--format=json"), smi(flag, "--node=gpu-1", "--namespace=default")
    found = json.loads(every.stdout)
    assert (every.exit_code, [node["node"] for node in found["nodes"]]) == (1, ["gpu-1"])
    assert [node["reason"] for node in found["unreachable"]] == [
        "default/gpu-2 has no current reading from NVML",
        "default/gpu-3 was not reached (HTTP 503)",
        "default/gpu-4 is not running",
    ]
    assert (one.exit_code, "ml/web/main" in one.stdout) == (0, True)

    nobody = cluster.write_kubeconfig(tmp_path / "nobody", {"token": cluster.token("default", "default")})
    with (
        closing(KubeClient(load_target(str(nobody), None))) as client,
        pytest.raises(AccessRefused, match="pods/proxy"),
    ):
        surveying.survey_cluster(client, None, None)
