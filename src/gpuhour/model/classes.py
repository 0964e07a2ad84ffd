"""Classes of work: which one a workload is and why, and what a user may declare of each."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, get_args

WorkClass = Literal[
    "online-inference",
    "interactive",
    "single-gpu-batch",
    "distributed-training",
    "opportunistic",
    "maintenance",
]
CLASSES: tuple[WorkClass, ...] = get_args(WorkClass)
HELD_OPEN = ("online-inference", "interactive")  # these hold their GPUs whether or not they work


@dataclass(frozen=True)
class ClassPolicy:
    """What is not declared is not checked, and work is not restartable unless it says so."""

    pools: tuple[str, ...] = ()
    gpu_models: tuple[str, ...] = ()
    sharing: bool | None = None
    max_wait: str | None = None  # a duration, such as 30m
    max_duration: str | None = None
    checkpoints: bool = False
    checkpoint_every: str = "1h"
    preemptible: bool | None = None
    priority: int | str | None = None  # a number or the name of a PriorityClass
    headroom: float | dict[str, float] = field(default_factory=dict)  # GPUs: by pool, or over `pools`

    @property
    def restartable(self) -> bool:
        return self.checkpoints if self.preemptible is None else self.preemptible

    @property
    def headrooms(self) -> list[tuple[tuple[str, ...], float]]:
        """Each amount of GPUs, with the pools that may hold it."""
        if isinstance(self.headroom, dict):
            return [((pool,), gpus) for pool, gpus in self.headroom.items()]
        return [(self.pools, self.headroom)]


class Signs(NamedTuple):
    """What a pod shows of its class."""

    kind: str  # of its top workload
    many_cards: bool
    declared: str = ""  # by a label
    notebook: bool = False
    system: bool = False
    lowly: bool = False
    gang: bool = False


NOTEBOOK_LABELS = ("notebook-name", "hub.jupyter.org/username")
GROUP_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "kueue.x-k8s.io/pod-group-name",
)
GANG_LABELS = (*GROUP_LABELS, "training.kubeflow.org/replica-type")
SYSTEM_NAMESPACES = ("kube-system", "gpu-operator", "nvidia-gpu-operator", "gpu-operator-resources")
LOWLY_PRIORITY_CLASS = "opportunistic|best-?effort|scavenger|backfill|preemptible"
NOT_LOWLY = "non-?preemptible"
_KINDS: dict[WorkClass, str] = {
    "online-inference": "Deployment StatefulSet ReplicaSet Rollout InferenceService Service RayService "
    "LeaderWorkerSet InferenceWorkload LLMInferenceService NIMService SeldonDeployment DynamoGraphDeployment",
    "interactive": "Notebook InteractiveWorkload",
    "distributed-training": "PyTorchJob TFJob MPIJob XGBoostJob PaddleJob JAXJob TrainJob JobSet RayJob "
    "RayCluster DistributedWorkload",
    "maintenance": "DaemonSet",
}
_CLASS_OF_KIND = {kind: name for name, kinds in _KINDS.items() for kind in kinds.split()}


def classify(signs: Signs) -> tuple[str, str]:
    """The class, and the reason."""
    by_kind = _CLASS_OF_KIND.get(signs.kind)
    rules = (
        (
            signs.declared in CLASSES,
            signs.declared,
            "a gpuhour.io/class label on it or its namespace says so",
        ),
        (signs.notebook, "interactive", "it has a notebook's labels"),
        (signs.system, "maintenance", "it runs in a system namespace"),
        (signs.lowly, "opportunistic", "its priority is negative, or its priority class gives way to others"),
        (by_kind, by_kind, f"it is of the kind {signs.kind}"),
        (signs.gang, "distributed-training", "its pods start as a group"),
        (signs.many_cards, "distributed-training", f"it is a {signs.kind} with more than one GPU"),
        (True, "single-gpu-batch", f"it is a {signs.kind} with one GPU or less"),
    )
    name, reason = next((str(name), reason) for applies, name, reason in rules if applies)
    if signs.declared and signs.declared not in CLASSES:
        reason += "; its gpuhour.io/class label names no class"
    return name, reason


def overridden(workload: str, rules: dict[str, WorkClass]) -> tuple[str, str] | None:
    """A rule is namespace/Kind/name or namespace/name, and may have wildcards."""
    namespace, _, rest = workload.partition("/")
    names = workload, f"{namespace}/{rest.partition('/')[2]}"
    exact = (name for name in names if name in rules)
    matching = (rule for rule in rules if any(fnmatchcase(name, rule) for name in names))
    rule = next(exact, None) or next(matching, None)
    return (rules[rule], f"the setting workload_classes has {rule}") if rule else None
