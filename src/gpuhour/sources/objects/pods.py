"""Pod objects to facts."""

from gpuhour.model import demand, groups, vgpu, workloads
from gpuhour.model.cluster import FINISHED
from gpuhour.model.facts import Container, NamedContainer, Pod
from gpuhour.model.resources import extended
from gpuhour.model.scheduling import MIRROR
from gpuhour.model.times import Span
from gpuhour.model.workloads import Owner, Owners
from gpuhour.sources.objects.constraints import read_scheduling
from gpuhour.sources.objects.dra import Allocations
from gpuhour.sources.objects.schema import (
    Metadata,
    PodObject,
    PodSpec,
    PodStatus,
    Resources,
    StateDetail,
    quantities,
    seconds,
    text,
    texts,
)
from gpuhour.sources.objects.servers import launch_of, server_of

POD_ANNOTATIONS = (
    *demand.DEMAND_ANNOTATIONS,
    *workloads.QUEUE_ANNOTATIONS,
    *groups.GROUP_ANNOTATIONS,
    MIRROR,
    vgpu.POLICY,
    "kueue.x-k8s.io/workload",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-size",
    "kueue.x-k8s.io/podset-group-name",
    "volcano.sh/numa-topology-policy",
    "volcano.sh/preemptable",
    "nvidia.com/use-gputype",
    "nvidia.com/nouse-gputype",
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "nvidia.com/numa-bind",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
    "karpenter.sh/do-not-disrupt",
)
_OWN_PREFIX = "gpuhour.io/"
_MOST_RESTARTS = 2**31 - 1
_OUTCOMES = {
    "Evicted": "evicted",
    "EvictionByEvictionAPI": "evicted",
    "TerminationByKubelet": "evicted",
    "WorkloadEvicted": "evicted",
    "WorkloadEvictedDueToPreempted": "preempted",
    "WorkloadEvictedDueToNodeFailures": "node-lost",
    "Preempting": "preempted",
    "PreemptionByScheduler": "preempted",
    "OOMKilled": "out-of-memory",
    "DeadlineExceeded": "deadline-exceeded",
    "UnexpectedAdmissionError": "failed-to-start",
    "NodeAffinity": "failed-to-start",
    "NodeLost": "node-lost",
    "Shutdown": "node-lost",
    "Terminated": "node-lost",
    "DeletionByPodGC": "node-lost",
    "DeletionByTaintManager": "node-lost",
}


def controller(metadata: Metadata) -> Owner | None:
    ranked = sorted(metadata.owner_references, key=lambda reference: not reference.controller)
    return Owner(ranked[0].kind, ranked[0].name) if ranked else None


def outcome(phase: str | None, reasons: list[str]) -> str | None:
    """How a pod ended or is ending; None while it has not."""
    if phase == "Succeeded":
        return "succeeded"
    return next(filter(None, map(_named, reasons)), "failed" if phase == "Failed" else None)


def _named(reason: str) -> str | None:
    if reason.startswith("OutOf"):
        return "failed-to-start"
    return _OUTCOMES.get(reason) or _OUTCOMES.get(reason.partition("DueTo")[0])


def pod_fact(pod: PodObject, span: Span, owners: Owners, allocations: Allocations) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    namespace = metadata.home
    labels = texts(metadata.labels)
    annotations = _annotations(metadata)
    containers = _containers(spec)
    overhead = quantities(spec.overhead)
    requests = demand.effective_requests(containers, overhead)
    for name, amount in quantities(spec.resources.requests).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            requests[name] = amount + overhead.get(name, 0)
    devices, unseen = allocations.held_by(pod)
    workload = workloads.top_workload(namespace, metadata.name, controller(metadata), labels, owners)
    created = seconds(metadata.creation_timestamp)
    bound = _bound(pod, created)
    finished, last_seen = _end(status, bound or created or span.start, span.end)
    reason, message = _waiting(status)
    asked = demand.read_demand(namespace, labels, annotations, containers, overhead, devices, unseen)
    return Pod(
        uid=metadata.uid or f"{namespace}/{metadata.name}",
        namespace=namespace,
        name=metadata.name,
        first_seen=span.start if spec.node_name else None,
        last_seen=last_seen,
        created=created,
        bound=bound,
        started=_started(status),
        finished=finished,
        node=spec.node_name or None,
        phase=status.phase or None,
        outcome=outcome(status.phase, _end_reasons(status))
        or ("deleted" if metadata.deletion_timestamp else None),
        waiting_reason=reason,
        waiting_message=message,
        restarts=_restarts(status),
        workload_kind=workload.kind,
        workload_name=workload.name,
        labels=labels,
        annotations=_derived(spec, asked is not None) | annotations,
        requests=requests,
        demand=asked,
        scheduling=read_scheduling(pod),
        containers=_named_containers(spec) if asked else None,
    )


def _containers(spec: PodSpec) -> list[Container]:
    def asked(resources: Resources) -> dict[str, float]:
        # A limit alone becomes the request. Of a device's two figures, HAMi reads the limit.
        devices = {name: amount for name, amount in resources.limits.items() if "/" in name}
        return quantities({**resources.limits, **resources.requests, **devices})

    return [
        *(
            Container("sidecar" if c.restart_policy == "Always" else "init", asked(c.resources))
            for c in spec.init_containers
        ),
        *(Container("app", asked(c.resources)) for c in spec.containers),
    ]


def _named_containers(spec: PodSpec) -> list[NamedContainer]:
    return [
        NamedContainer(
            text(c.name), texts(c.resources.requests), texts(c.resources.limits), init, launch_of(c)
        )
        for init, containers in ((True, spec.init_containers), (False, spec.containers))
        for c in containers
    ]


def _derived(spec: PodSpec, has_demand: bool) -> dict[str, str]:
    local = (v.name for v in spec.volumes if v.host_path or (v.empty_dir and v.empty_dir.medium != "Memory"))
    with_gpus = [c for c in spec.containers if has_demand and extended(quantities(c.resources.limits))]
    servers = map(server_of, with_gpus or spec.containers) if has_demand else ()
    found = {workloads.LOCAL_STORAGE: ",".join(local), workloads.SERVER: next(filter(None, servers), "")}
    return {key: value for key, value in found.items() if value}


def is_listed_annotation(key: str) -> bool:
    return key in POD_ANNOTATIONS or key.startswith(_OWN_PREFIX)


def _annotations(metadata: Metadata) -> dict[str, str]:
    kept = {key: text(value) for key, value in metadata.annotations.items() if is_listed_annotation(key)}
    if any(owner.kind == "Node" for owner in metadata.owner_references):
        kept.setdefault(MIRROR, "true")
    return kept


def _started(status: PodStatus) -> int | None:
    """A container that is waiting to restart, or has restarted, shows an earlier start as its last state."""
    states = (
        one
        for entry in status.container_statuses
        for one in (*entry.state.values(), *entry.last_state.values())
    )
    return min(filter(None, (seconds(state.started_at) for state in states)), default=None)


def _restarts(status: PodStatus) -> int | None:
    counts = [entry.restart_count for entry in (*status.container_statuses, *status.init_container_statuses)]
    return None if all(count is None for count in counts) else min(_MOST_RESTARTS, sum(filter(None, counts)))


def _states(status: PodStatus, name: str) -> list[StateDetail]:
    statuses = status.container_statuses + status.init_container_statuses
    return [entry.state[name] for entry in statuses if name in entry.state]


def _bound(pod: PodObject, created: int | None) -> int | None:
    if not pod.spec.node_name:
        return None
    scheduled = (
        seconds(condition.last_transition_time)
        for condition in pod.status.conditions
        if condition.type == "PodScheduled" and text(condition.status).lower() == "true"
    )
    return next(scheduled, None) or seconds(pod.status.start_time) or created


def _end(status: PodStatus, began: int, at: int) -> tuple[int | None, int]:
    """When it finished, if that is stated, and the last time it is known not to have."""
    if status.phase not in FINISHED:
        return None, at
    if exits := list(filter(None, (seconds(state.finished_at) for state in _states(status, "terminated")))):
        return (max(began, *exits),) * 2
    # Evicted, lost or refused by the kubelet: the last change of condition is all there is.
    changes = (seconds(condition.last_transition_time) for condition in status.conditions)
    return None, max([began, *filter(None, changes)])


def _end_reasons(status: PodStatus) -> list[str]:
    """Kueue sets TerminationTarget. Karpenter and Cluster Autoscaler evict, which sets DisruptionTarget."""
    disruptions = [
        condition.reason
        for condition in status.conditions
        if condition.type in ("DisruptionTarget", "TerminationTarget")
        and text(condition.status).lower() == "true"
    ]
    if "TerminationByKubelet" in disruptions:
        disruptions.insert(0, status.reason)  # tells a node's shutdown from an eviction under pressure
    exits = [state.reason for state in _states(status, "terminated")] if status.phase == "Failed" else []
    return [*disruptions, status.reason, *exits]


def _waiting(status: PodStatus) -> tuple[str | None, str | None]:
    for condition in status.conditions:
        if condition.type == "PodScheduled" and text(condition.status).lower() == "false":
            return condition.reason or None, condition.message or None
    return next((state.reason for state in _states(status, "waiting") if state.reason), None), None
