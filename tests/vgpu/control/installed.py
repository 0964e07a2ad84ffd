"""The chart on a lab control plane, with the webhook and the controller run as its Deployment would."""

import base64
import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.model.vgpu import BURST_LABEL, CARD, CARDS, CORES, MEMORY, UNIT_MIB
from gpuhour.vgpu.control import running
from tests.lab import helm, network
from tests.lab.control_plane import ControlPlane

NAMESPACE = "gpuhour-vgpu"
SWITCH_PATH = f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpuhour-vgpu"
PASS_SECONDS = 0.2  # a new node, or a turn of the switch, is noticed only by a regular pass
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
HOOKS = [f"{_ADMISSION}/{kind}webhookconfigurations/gpuhour-vgpu" for kind in ("mutating", "validating")]


def pod(name, memory=40, cores=0, burst=False, **spec) -> dict:
    limits = {key: str(amount) for key, amount in ((MEMORY, memory), (CORES, cores)) if amount}
    container = {"name": "main", "image": "none", "resources": {"limits": limits | spec.pop("limits", {})}}
    labels = spec.pop("labels", {}) | ({BURST_LABEL: "true"} if burst else {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": name, "labels": labels},
        "spec": {"containers": [container], **spec},
    }


def deployment(template: dict, replicas=1) -> dict:
    name = template["metadata"]["name"]
    labels = template["metadata"]["labels"] | {"app": name}
    spec = {"metadata": {"labels": labels}, "spec": template["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": spec},
    }


def offered(node: str, cards=1, units=128, unhealthy=()) -> tuple[dict, dict]:
    """The capacity and the annotations that the device plugin would give a node."""
    listed = [
        {"uuid": f"GPU-{node}-{n}", "index": n, "model": "Tesla T4", "memoryMiB": units * UNIT_MIB}
        | {"healthy": n not in unhealthy}
        for n in range(cards)
    ]
    return {MEMORY: cards * units, CORES: cards * 100}, {CARDS: json.dumps(listed)}


class Installed:
    """Use `installed`. The chart's workloads are left out, as no image is built."""

    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        self.plane, self.folder = plane, folder
        self.port, self.health_port = network.free_ports(2)
        self.objects: list[dict] = []
        self._running = ExitStack()

    def install(self, values: dict | None) -> None:
        self.plane.add_namespace(NAMESPACE)
        self.objects = helm.template("gpuhour-vgpu", values, namespace=NAMESPACE)
        for one in self.objects:
            if one["kind"] == "Secret":
                self.save_certificate(one["data"])
            elif one["kind"] == "Service":
                # The API server then comes to loopback, and still checks for the Service's name.
                one["spec"] = {"type": "ExternalName", "externalName": network.LOOPBACK}
            for hook in one.get("webhooks", ()):
                hook["clientConfig"]["service"]["port"] = self.port
        skipped = ("Secret", "Deployment", "DaemonSet", "Job", "PodDisruptionBudget", "PodMonitor")
        for one in sorted(self.objects, key=lambda one: "webhooks" in one):
            if one["kind"] not in skipped:
                self.plane.create(one)

    def save_certificate(self, secret: dict) -> None:
        for name, content in secret.items():
            (self.folder / name).write_bytes(base64.b64decode(content))

    def remove(self) -> None:
        """What `ControlPlane.reset` would leave."""
        self.stop()
        lease = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{running.LEASE}"
        service = f"/api/v1/namespaces/{NAMESPACE}/services/gpuhour-vgpu-control"
        for path in (*HOOKS, SWITCH_PATH, lease, service):
            self.plane.http.delete(path)

    def kubeconfig(self, part: str) -> Path:
        """As the chart's service account for `control` or `node`."""
        token = self.plane.token(NAMESPACE, f"gpuhour-vgpu-{part}")
        return self.plane.write_kubeconfig(self.folder / f"{part}.yaml", {"token": token})

    def client(self) -> KubeClient:
        return KubeClient(load_target(str(self.kubeconfig("control")), None))

    def start(self, **options) -> None:
        stop, client = threading.Event(), self._running.enter_context(closing(self.client()))
        self.plane.wait_for(lambda: client.get(SWITCH_PATH), "the controller's permissions")
        self._running.enter_context(mock.patch.object(running, "_PASS_SECONDS", PASS_SECONDS))
        settings = running.Options(NAMESPACE, self.folder, self.port, self.health_port, **options)
        thread = threading.Thread(target=running.run, args=(client, settings, stop), daemon=True)
        thread.start()
        self._running.callback(thread.join)
        self._running.callback(stop.set)
        self.plane.wait_for(self._admits, "the webhook and the admission policies")

    def stop(self) -> None:
        self._running.close()

    def _admits(self) -> bool:
        noted = pod("probe", memory=0)
        noted["metadata"]["annotations"] = {CARD: "x"}
        gated, refused = (self.rehearse(one) for one in (pod("probe"), noted))
        turned = self.plane.http.patch(
            f"{SWITCH_PATH}?dryRun=All",
            json={"data": {"enabled_xgpu_burst": "?"}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        return (
            "schedulingGates" in gated.json().get("spec", ()) and refused.is_error and "Write" in turned.text
        )

    def rehearse(self, one: dict):
        """The API server's reply to a pod, which is not stored."""
        return self.plane.http.post("/api/v1/namespaces/default/pods?dryRun=All", json=one)

    def add_node(self, name: str, cards=1, units=128, unhealthy=(), capacity=None, labels=None) -> None:
        amounts, annotations = offered(name, cards, units, unhealthy)
        self.plane.add_node(name, amounts | (capacity or {}), labels, annotations)

    def turn(self, on: bool) -> None:
        """Raises HTTPStatusError if it is refused."""
        self.plane.patch(SWITCH_PATH, {"data": {"enabled_xgpu_burst": str(on).lower()}})

    def bound(self, name: str, namespace: str = "default") -> dict:
        def found():
            one = self.plane.get(f"/api/v1/namespaces/{namespace}/pods/{name}")
            return one if one["spec"].get("nodeName") else None

        return self.plane.wait_for(found, f"a node for {name}")

    def events(self, one: dict, reason: str) -> list[str]:
        meta = one["metadata"]
        fields = f"involvedObject.uid={meta['uid']},reason={reason}"
        found = self.plane.get(f"/api/v1/namespaces/{meta['namespace']}/events?fieldSelector={fields}")
        return [event["message"] for event in found["items"]]

    def told(self, one: dict, reason: str, text: str = "") -> str:
        """Waits for such an event on a pod as the server returned it."""
        return self.plane.wait_for(
            lambda: next((message for message in self.events(one, reason) if text in message), None),
            f"the event {reason} {text!r} on {one['metadata']['name']}",
        )


@contextmanager
def installed(
    plane: ControlPlane, folder: Path, values: dict | None = None, **options
) -> Iterator[Installed]:
    """Do not `reset` the plane meanwhile, which would take the chart's accounts away."""
    it = Installed(plane, folder)
    try:
        it.install(values)
        it.start(**options)
        yield it
    finally:
        it.remove()
