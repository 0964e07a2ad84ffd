"""What Kubernetes does around the controller: replicas, scheduling, kubelets, and home's autoscaler."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from gpuhour.burst.simulated.api import MemoryApi, is_ready
from gpuhour.kube.client import Object
from gpuhour.kube.resource import BUDGETS, NAMESPACES, NODES, PODS
from gpuhour.model.burst.meta import TAINT
from gpuhour.model.times import format_time

GPU, PRODUCT, MODEL = "nvidia.com/gpu", "nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB"
_TOLERATED_SECONDS = 300  # for which a pod stays on a node that is not ready
_SCALE_UP_SECONDS = 120
_SCALE_DOWN_SECONDS = 600


@dataclass(kw_only=True)
class Workload:
    """A Deployment whose pods each ask for one GPU."""

    name: str
    namespace: str = "serving"
    replicas: int = 1
    opts_in: bool = True


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def gpus_asked(pod: Object) -> int:
    return int(pod["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


class Cluster:
    def __init__(self, api: MemoryApi, clock: Callable[[], float]) -> None:
        self.api, self._clock = api, clock
        self.workloads: list[Workload] = []
        self.home_stock = 0  # the GPU nodes that home's cloud could still give its autoscaler
        self.admitted: Callable[[str], bool] = lambda namespace: True  # to burst nodes
        self._numbers = count(1)
        self._wanted_since: float | None = None
        self._idle_since: dict[str, float | None] = {}  # of the nodes that the autoscaler added

    def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        meta = {"name": name, "labels": dict(labels or {})}
        self.api.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": meta})

    def add_node(self, name: str, gpus: int, labels: Mapping[str, str] | None = None, **spec: object) -> None:
        amounts = {"cpu": "16", "memory": "128Gi", "pods": "110"}
        meta = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
        status = {"capacity": amounts, "allocatable": amounts, "conditions": [self._condition("Ready", True)]}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": meta, "spec": spec, "status": status}
        self.api.create(NODES, node)
        if gpus:
            self.advertise(node, gpus)

    def advertise(self, node: Object, gpus: int) -> None:
        labels = {PRODUCT: MODEL, "nvidia.com/gpu.count": str(gpus), "nvidia.com/gpu.memory": "81920"}
        status = {"capacity": {GPU: str(gpus)}, "allocatable": {GPU: str(gpus)}}
        self.api.force(NODES, node, {"metadata": {"labels": labels}, "status": status})

    def set_ready(self, node: Object, ready: bool) -> None:
        if is_ready(node) != ready:
            self.api.force(NODES, node, {"status": {"conditions": [self._condition("Ready", ready)]}})

    def set_budget(self, workload: Workload, min_available: int) -> None:
        self.api.delete(BUDGETS, workload.name, workload.namespace)
        if min_available:
            meta = {"namespace": workload.namespace, "name": workload.name}
            spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": workload.name}}}
            kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
            self.api.create(BUDGETS, {**kind, "metadata": meta, "spec": spec})

    def pods_of(self, workload: Workload) -> list[Object]:
        pods = (pod for pod in self.api.items(PODS) if not is_leaving(pod))
        return [pod for pod in pods if pod["metadata"].get("labels", {}).get("app") == workload.name]

    def step(self) -> None:
        self._run_pods()
        self._replicate()
        self._autoscale(self._schedule())

    def _condition(self, type: str, status: bool, **more: str) -> Object:
        now = format_time(int(self._clock()))
        return {"type": type, "status": str(status), "lastTransitionTime": now, **more}

    def _run_pods(self) -> None:
        now = self._clock()
        for pod in self.api.items(PODS):
            meta, name = pod["metadata"], pod["spec"].get("nodeName")
            if not name:
                continue
            node = self.api.item(NODES, name)
            ready = bool(node and is_ready(node))
            if node is None or (ready and is_leaving(pod) and _seconds(meta["deletionTimestamp"]) <= now):
                self.api.force(PODS, pod, None)
            elif is_ready(pod) != ready and not is_leaving(pod):
                conditions = [pod["status"]["conditions"][0], self._condition("Ready", ready)]
                self.api.force(PODS, pod, {"status": {"phase": "Running", "conditions": conditions}})
            elif not ready:
                since = _seconds(node["status"]["conditions"][0]["lastTransitionTime"])
                if now - since >= _TOLERATED_SECONDS:
                    self.api.delete(PODS, meta["name"], meta["namespace"])

    def _replicate(self) -> None:
        for workload in self.workloads:
            pods = sorted(self.pods_of(workload), key=lambda pod: not is_ready(pod))
            for pod in pods[workload.replicas :]:
                self.api.delete(PODS, pod["metadata"]["name"], workload.namespace)
            for _ in range(workload.replicas - len(pods)):
                self.api.create(PODS, self._pod(workload))

    def _pod(self, workload: Workload) -> Object:
        amounts = {"cpu": "4", "memory": "16Gi", GPU: "1"}
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": f"{workload.name}-5d8f7c",
            "controller": True,
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": workload.namespace,
                "name": f"{workload.name}-{next(self._numbers)}",
                "labels": {"app": workload.name, "pod-template-hash": "5d8f7c"},
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeSelector": {PRODUCT: MODEL},
                "tolerations": [{"key": TAINT["key"], "operator": "Exists"}] * workload.opts_in,
                "containers": [{"name": "main", "resources": {"requests": amounts, "limits": amounts}}],
            },
        }

    def _held(self) -> Counter[str]:
        held: Counter[str] = Counter()
        for pod in self.api.items(PODS):
            held[pod["spec"].get("nodeName", "")] += gpus_asked(pod)
        return held

    def _schedule(self) -> bool:
        """Whether a pod is left waiting."""
        waiting = [pod for pod in self.api.items(PODS) if not pod["spec"].get("nodeName")]
        held, left = self._held() if waiting else Counter(), False
        nodes = sorted(self.api.items(NODES), key=lambda node: bool(node["spec"].get("taints")))
        for pod in waiting:
            name = next((node["metadata"]["name"] for node in nodes if self._takes(node, pod, held)), None)
            if name:
                held[name] += gpus_asked(pod)
                status = {"conditions": [self._condition("PodScheduled", True)]}
                self.api.force(PODS, pod, {"spec": {"nodeName": name}, "status": status})
            elif "conditions" not in pod["status"]:
                message = f"0/{len(nodes)} nodes are available: {len(nodes)} Insufficient {GPU}."
                condition = self._condition("PodScheduled", False, reason="Unschedulable", message=message)
                self.api.force(PODS, pod, {"status": {"conditions": [condition]}})
            left |= not name
        return left

    def _takes(self, node: Object, pod: Object, held: Counter[str]) -> bool:
        spec, meta = pod["spec"], node["metadata"]
        free = int(node["status"]["allocatable"].get(GPU, 0)) - held[meta["name"]]
        if free < gpus_asked(pod) or node["spec"].get("unschedulable") or not is_ready(node):
            return False
        tolerated = {one["key"] for one in spec.get("tolerations", ())}
        taints = {one["key"] for one in node["spec"].get("taints", ())}
        if not taints <= tolerated or (taints and not self.admitted(pod["metadata"]["namespace"])):
            return False
        return bool(spec.get("nodeSelector", {}).items() <= meta["labels"].items())

    def _autoscale(self, wanted: bool) -> None:
        """Like the real ones, it tries only while a pod waits, and never says that stock is back."""
        now = self._clock()
        self._wanted_since = (self._wanted_since or now) if wanted and self.home_stock > 0 else None
        if self._wanted_since and now - self._wanted_since >= _SCALE_UP_SECONDS:
            name = f"home-gpu-{next(self._numbers)}"
            self.add_node(name, 1)
            self._schedule()
            self.home_stock, self._wanted_since, self._idle_since[name] = self.home_stock - 1, None, None
        held = self._held() if self._idle_since else Counter()
        for name, since in list(self._idle_since.items()):
            self._idle_since[name] = None if held[name] else since or now
            if since and not held[name] and now - since >= _SCALE_DOWN_SECONDS:
                self.api.delete(NODES, name)
                self.home_stock += 1
                del self._idle_since[name]
