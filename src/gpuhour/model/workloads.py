"""From a pod to the workload a person would name."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuhour.model.names import Labels


class Owner(NamedTuple):
    kind: str
    name: str


# (namespace, object) to its controller, or to None for an object that is known to have none.
Owners = Mapping[tuple[str, Owner], Owner | None]

# Labels that operators put on their pods, for when the objects in between cannot be read.
# Each applies only when the chain of owners stopped at one of the kinds listed with it.
_BY_LABEL = (
    ("serving.kserve.io/inferenceservice", "InferenceService", {"Deployment", "Revision", "Service"}),
    ("serving.knative.dev/service", "Service", {"Deployment", "Revision"}),
    ("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet", {"StatefulSet", "Pod"}),
    ("jobset.sigs.k8s.io/jobset-name", "JobSet", {"Job"}),
    ("notebook-name", "Notebook", {"StatefulSet"}),
    ("training.kubeflow.org/job-name", "MPIJob", {"Job"}),
    ("ray.io/cluster", "RayCluster", {"Pod"}),
)
_RAY_PARENT = ("ray.io/originated-from-crd", "ray.io/originated-from-cr-name")
OWNER_LABELS = (*(label for label, _, _ in _BY_LABEL), *_RAY_PARENT)
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
_DEEPEST = 16

RECURRING_KINDS = ("CronJob", "CronWorkflow", "ScheduledWorkflow")
ENDLESS_KINDS = ("Deployment", "StatefulSet", "ReplicaSet")

CLASS_LABEL = "gpuhour.io/class"
QUEUE_LABELS = (
    "kueue.x-k8s.io/queue-name",
    "kueue.x-k8s.io/local-queue-name",
    "kai.scheduler/queue",
    "runai/queue",
    "volcano.sh/queue-name",
)
QUEUE_ANNOTATIONS = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
# Our own note on a pod fact: a job names its queue, and its pods may not.
OWNERS_QUEUE = "gpuhour.io/owners-queue"
# The model server that a pod runs, unless its author says: vLLM, SGLang, TGI, NIM or TensorRT-LLM.
SERVER = "gpuhour.io/server"
# The names, with commas between, of its hostPath volumes and of its emptyDir volumes on disk.
LOCAL_STORAGE = "gpuhour.io/local-storage"


def top_workload(
    namespace: str, pod: str, owner: Owner | None, labels: Mapping[str, str] | None, owners: Owners
) -> Owner:
    noted = Labels(labels)
    top = owner if owner and owner.kind != "Node" else Owner("Pod", pod)
    chain = [top]
    while len(chain) < _DEEPEST:
        if (namespace, top) in owners:
            parent = owners[namespace, top]
        else:
            parent = _parent_by_label(top, noted) or _parent_by_name(top, noted)
        if parent is None:
            break
        if parent in chain:
            return min(chain[chain.index(parent) :])  # the same one, wherever a pod enters the cycle
        top = parent
        chain.append(top)
    return top


def _parent_by_label(child: Owner, labels: Labels) -> Owner | None:
    if child.kind == "RayCluster" and all(labels.get(label) for label in _RAY_PARENT):
        return Owner(*(labels.get(label) for label in _RAY_PARENT))
    found = (
        Owner(kind, name)
        for key, kind, below in _BY_LABEL
        if child.kind in below and (name := labels.get(key))
    )
    return next(found, None)


def _parent_by_name(child: Owner, labels: Labels) -> Owner | None:
    if child.kind == "ReplicaSet":
        suffix = re.escape(labels.get("pod-template-hash")) or _GENERATED + "{6,10}"
        if match := re.fullmatch(f"(.+)-{suffix}", child.name):
            return Owner("Deployment", match[1])
    # A CronJob names its jobs after the scheduled time, in minutes since 1970.
    if child.kind == "Job" and (match := re.fullmatch(r"(.+)-(2[5-9]|3\d)\d{6}", child.name)):
        return Owner("CronJob", match[1])
    return None
