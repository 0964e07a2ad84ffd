"""What is kept of Kueue's and Volcano's objects, and of the PodGroups that make gangs."""

from typing import Any

from gpuhour.kube.resource import Resource
from gpuhour.model.resources import extended
from gpuhour.sources.objects.kept.pruning import CONDITIONS, Json, Kept, below, found_at, quantities_at
from gpuhour.sources.objects.pods import POD_ANNOTATIONS

_NO_KUEUE = "jobs that Kueue holds are not explained"
_NO_VOLCANO = "jobs that Volcano holds are not explained"
_NO_GANGS = "gangs are judged one pod at a time"

_AMOUNTS = tuple(
    f"{part}.{name}"
    for part in ("containers.resources", "initContainers.resources", "resources")
    for name in ("requests", "limits")
)
_POD_SPEC = (
    *_AMOUNTS,
    "initContainers.restartPolicy",
    "overhead",
    "resourceClaims",
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "schedulerName",
    "priority",
    "priorityClassName",
)
_QUOTAS = " ".join(
    f"spec.resourceGroups.flavors.resources.{name}"
    for name in ("nominalQuota", "borrowingLimit", "lendingLimit")
)


def _template(parts: str) -> str:
    spec = below(f"{parts}.template.spec", *_POD_SPEC)
    return f"{spec} {below(f'{parts}.template.metadata', 'labels', 'annotations')}"


def _changed(value: Any, path: list[str], keep: tuple[str, ...]) -> Any:
    """A copy in which the mappings at the path have only these keys."""
    if isinstance(value, list):
        return [_changed(item, path, keep) for item in value]
    if not path:
        return {key: value[key] for key in keep if key in value} if isinstance(value, dict) else {}
    if isinstance(value, dict) and path[0] in value:
        return {**value, path[0]: _changed(value[path[0]], path[1:], keep)}
    return value


def _with_listed_annotations(item: Json, parts: str) -> Json:
    return dict(_changed(item, ["spec", parts, "template", "metadata", "annotations"], POD_ANNOTATIONS))


def _workload(item: Json) -> Json:
    """The message of a finished Workload is its job's, which may quote the job's log."""
    conditions = [
        {**one, "message": None} if one.get("type") == "Finished" else one
        for one in found_at(item, "status.conditions")
        if isinstance(one, dict)
    ]
    status = item["status"] if isinstance(item.get("status"), dict) else {}
    return {**_with_listed_annotations(item, "podSets"), "status": {**status, "conditions": conditions}}


def _matters(workload: Json) -> bool:
    """A finished Workload holds no quota, so it is only of interest if it waited for accelerators."""
    if "Finished" not in found_at(workload, "status.conditions.type"):
        return True
    amounts = (one for path in _AMOUNTS for one in found_at(workload, f"spec.podSets.template.spec.{path}"))
    names = {str(name): 1.0 for one in amounts if isinstance(one, dict) for name in one}
    return bool(extended(names)) or any(found_at(workload, "spec.podSets.template.spec.resourceClaims"))


def _not_started(job: Json) -> bool:
    """Its tasks say what its pods will ask for; later the pods do."""
    return all(phase == "Pending" for phase in found_at(job, "status.state.phase"))


def _kueue(kind: str, plural: str, *older: str) -> Resource:
    return Resource(kind, plural, "kueue.x-k8s.io", ("v1beta2", "v1beta1", *older))


KEPT: tuple[Kept, ...] = (
    Kept(
        _kueue("Workload", "workloads"),
        _NO_KUEUE,
        f"""{below("spec", "queueName", "active", "priority", "priorityClassName", "priorityClassRef")}
        {below("spec.podSets", "name", "count", "minCount", "topologyRequest")} {_template("spec.podSets")}
        {CONDITIONS} status.resourceRequests status.reclaimablePods status.requeueState status.clusterName
        status.schedulingStats status.admission.clusterQueue
        {below("status.admission.podSetAssignments", "name", "count", "flavors", "resourceUsage")}
        {below("status.admissionChecks", "name", "state", "message", "lastTransitionTime")}""",
        wanted=_matters,
        check=quantities_at(below("spec.podSets.template.spec", *_AMOUNTS)),
        prepare=_workload,
    ),
    Kept(
        _kueue("ClusterQueue", "clusterqueues"),
        _NO_KUEUE,
        f"""{below("spec", "resourceGroups", "cohort", "cohortName", "namespaceSelector", "stopPolicy")}
        {below("spec", "queueingStrategy", "preemption", "flavorFungibility", "fairSharing")}
        {below("spec", "admissionChecks", "admissionChecksStrategy", "admissionScope")} {CONDITIONS}
        {below("status", "flavorsReservation", "flavorsUsage", "pendingWorkloads", "admittedWorkloads")}""",
        check=quantities_at(_QUOTAS),
    ),
    Kept(_kueue("LocalQueue", "localqueues"), _NO_KUEUE, f"spec.clusterQueue spec.stopPolicy {CONDITIONS}"),
    Kept(
        _kueue("ResourceFlavor", "resourceflavors"),
        _NO_KUEUE,
        below("spec", "nodeLabels", "nodeTaints", "tolerations", "topologyName"),
    ),
    Kept(
        _kueue("Cohort", "cohorts", "v1alpha1"),
        _NO_KUEUE,
        below("spec", "parent", "parentName", "resourceGroups", "fairSharing"),
        check=quantities_at(_QUOTAS),
    ),
    Kept(_kueue("Topology", "topologies", "v1alpha1"), _NO_KUEUE, "spec.levels.nodeLabel"),
    Kept(
        Resource("PodGroup", "podgroups", "scheduling.volcano.sh", ("v1beta1",)),
        _NO_VOLCANO,
        f"""{below("spec", "minMember", "minTaskMember", "minResources", "queue", "priorityClassName")}
        spec.networkTopology status.phase status.running {CONDITIONS}""",
        check=quantities_at("spec.minResources"),
    ),
    Kept(
        Resource("Queue", "queues", "scheduling.volcano.sh", ("v1beta1",)),
        _NO_VOLCANO,
        f"""{below("spec", "capability", "deserved", "guarantee", "weight", "parent", "reclaimable")}
        spec.priority status.state status.allocated""",
        check=quantities_at("spec.capability spec.deserved spec.guarantee.resource status.allocated"),
    ),
    Kept(
        Resource("Job", "jobs", "batch.volcano.sh", ("v1alpha1",)),
        "the pods of a job that Volcano holds are taken to be alike",
        f"spec.minAvailable spec.queue spec.tasks.name spec.tasks.replicas {_template('spec.tasks')}",
        wanted=_not_started,
        check=quantities_at(below("spec.tasks.template.spec", *_AMOUNTS)),
        prepare=lambda job: _with_listed_annotations(job, "tasks"),
        by_default=False,
    ),
    Kept(
        Resource("PodGroup", "podgroups", "scheduling.x-k8s.io", ("v1alpha1",)),
        _NO_GANGS,
        "spec.minMember spec.minResources status.phase",
        by_default=False,
    ),
    Kept(
        Resource("PodGroup", "podgroups", "scheduling.run.ai", ("v2alpha2",)),
        _NO_GANGS,
        "spec.minMember spec.queue spec.priorityClassName spec.topologyConstraint status.phase",
        by_default=False,
    ),
)
