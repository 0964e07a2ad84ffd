"""Against a real API server, scheduler and Prometheus."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed
from typer.testing import CliRunner

from gpuhour.burst import config
from gpuhour.burst.planning.hosts import future_host
from gpuhour.burst.transfer import METRIC, open_meter
from gpuhour.cli.burst import app
from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.model.burst.meta import TAINT
from gpuhour.model.burst.policies import Timing
from gpuhour.model.errors import BadInput
from gpuhour.services.mirror import Mirror, key_of
from gpuhour.services.observing import Observer, state_of
from tests.builders import node, pod, series
from tests.burst.planning.builders import (
    A100,
    AWS,
    NOW,
    OPT_IN,
    PRODUCT,
    compared,
    kind,
    location,
    policy,
    verdicts,
    view,
    waiting,
)  # fmt: skip
from tests.lab import manifests


def real_pod(name, **spec):
    container = {
        "name": "main",
        "image": "none",
        "resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "6"}},
    }
    wishes = {"containers": [container], "nodeSelector": {PRODUCT: A100}, "tolerations": [OPT_IN], **spec}
    return manifests.resource("Pod", name=name, namespace="ml") | {"spec": wishes}


def test_the_scheduler_bears_a_plan_out(cluster, books):
    rules, place = policy(), location(AWS, kind(6, 2))
    rules = changed(rules, spec=changed(rules.spec, timing=Timing(wait_seconds=0)))
    cluster.add_namespace("ml")
    cluster.add_node("home", {"nvidia.com/gpu": 1}, {PRODUCT: A100})
    with closing(KubeClient(load_target(str(cluster.kubeconfig), None))) as client:
        observer = Observer(client)
        assert observer.state() is None

        def seen_with(reasons):
            def look():
                state = observer.state()
                return (
                    state
                    and sorted(one.waiting_reason or one.node or "" for one in state.pods) == reasons
                    and state
                )

            return replace(view([], place), state=cluster.wait_for(look, f"pods that are {reasons}"))

        observer.start()
        try:
            cluster.create(real_pod("resident", tolerations=[]))
            seen_with(["home"])
            for one in (
                real_pod("a"),
                real_pod("b"),
                real_pod("c", schedulingGates=[{"name": "a.io/queue"}]),
            ):
                cluster.create(one)
            seen = seen_with(["SchedulingGated", "Unschedulable", "Unschedulable", "home"])
            assert verdicts(seen, rules) == {"a": "burst", "b": "burst", "c": "queued"}

            file = books.file([rules.written(), place.written()])
            arguments = ["plan", str(file), "--kubeconfig", str(cluster.kubeconfig), "--format", "json"]
            shown = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
            [step] = next(one for one in shown["policies"] if one["name"] == rules.name)["steps"]
            assert (step["location"], step["nodes"]) == (AWS, 1)

            offer = compared(seen, rules).plan.quote.offer
            amounts = {name: int(n) for name, n in future_host(seen, offer).node.allocatable.items()}
            cluster.create(
                manifests.node("burst-1", amounts, offer.labels, {}, "") | {"spec": {"taints": [TAINT]}}
            )
            cluster.delete("/api/v1/namespaces/ml/pods/c")
            assert verdicts(seen_with(["burst-1", "burst-1", "home"]), rules) == {}
        finally:
            observer.stop()
        assert observer.state() is None


def test_transfer_is_measured_for_each_gpu_hour(prometheus):
    def sending(name, gb_an_hour, start=0, **labels):
        labels = {"namespace": "ml", "pod": name, "interface": "eth0", "cluster": "eu"} | labels
        return series(METRIC, lambda hour: (hour - start) * gb_an_hour * 1e9, start, 1.01, **labels)

    server = prometheus(
        sending("old", 6, -0.2)
        + sending("old", 6, -0.2, container="main")  # the same counter again
        + sending("old", 900, interface="lo")
        + sending("old", 900, cluster="us")
        + sending("newer", 3, 0.5)
        + sending("loading", 0, 0.9)
        + sending("silent", 0)
    )
    pods = [
        waiting("old", 2, node="n1"),
        waiting("newer", node="n1", start=0.5),
        waiting("loading", node="n1", start=0.9),
        pod("silent"),
        pod("unscraped"),
    ]
    with ExitStack() as stack:
        meter = open_meter(config.Prometheus(url=server.url, filters=("cluster=eu",)), None, stack)
        found = meter.measure(state_of([node(), *pods], NOW))
        assert found == {"ml/Deployment/chat": pytest.approx(3, abs=0.2), "ml/Pod/silent": 0.01}
        assert meter.measure(state_of([waiting()], NOW)) == {
            "ml/Deployment/chat": found["ml/Deployment/chat"]
        }


def test_the_mirror_follows_dra_and_forgets_what_it_cannot_read():
    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": "n1",
        "pool": {"name": "n1"},
        "devices": [{"name": "gpu-0"}],
    }
    published = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "s"},
        "spec": spec,
    }
    mirror = Mirror()
    for item in (node(gpus=0), pod(), published):
        mirror.put(item, NOW)
    assert mirror.state(NOW).hosts[0].layout.cards == 1
    mirror.remove(key_of(published))
    with pytest.raises(BadInput, match="not a Kubernetes quantity"):
        mirror.put(pod(requests={"cpu": "lots"}), NOW)
    state = mirror.state(NOW)
    assert (state.hosts[0].layout.cards, state.pods, state.objects) == (0, [], [])
