"""Facts: immutable observations, each with its source and the time it speaks for.

The fields are the stored Parquet columns (docs/workspace.md), so they may be added to but not changed.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from gpuhour.model.times import Span

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Source = Literal["trace", "prometheus", "dump", "watch"]
SOURCE_RANK: dict[Source, int] = {"trace": 0, "prometheus": 1, "dump": 2, "watch": 3}

# An annotation on a node fact from Prometheus: the DRA claims of its pods were in view.
CLAIMS_SEEN = "gpuhour.io/claims-seen"
# The node of a pod that a trace shows running without saying where.
ANY_NODE = "*"


class Device(Struct, frozen=True, omit_defaults=True):
    """A GPU or MIG instance that a DRA driver publishes."""

    name: str
    card: str
    model: str = ""
    profile: str = ""
    memory_mib: float = 0


class Node(Struct, kw_only=True):
    """A node as it was from `start` to `end`. `labels` is None when the source exports none."""

    name: str
    start: int
    end: int
    created: int | None = None
    provider_id: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] = {}
    capacity: dict[str, float] = {}
    allocatable: dict[str, float] = {}
    devices: list[Device] = []
    taints: list[dict[str, str]] = []
    unschedulable: bool = False
    ready: bool | None = None
    conditions: list[dict[str, Any]] = []  # those that report trouble: type, reason, message and since
    addresses: list[str] = []
    machines: int = 1  # above 1 for a trace's identical machines, whose pods name none of them


class Container(Struct, frozen=True):
    role: Literal["app", "init", "sidecar"]
    resources: dict[str, float]


class Launch(Struct, frozen=True, omit_defaults=True):
    """The shape of a container's command line and environment, without their words."""

    args: int = 0
    variables: int = 0
    shell: bool = False
    direct: bool = False  # a further argument would reach a model server
    sets_memory: bool = False  # it gives that server's share of GPU memory


class NamedContainer(Struct, frozen=True, omit_defaults=True):
    """A container as a patch must address it, with its quantities as they are written."""

    name: str
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}
    init: bool = False
    launch: Launch | None = None


class ClaimedDevice(Struct, frozen=True, omit_defaults=True):
    """A device allocated through DRA; `memory_mib` is set when only part of it was."""

    name: str
    memory_mib: float = 0
    shared: bool = False


class Demand(Struct, omit_defaults=True):
    """Everything a pod says about accelerators. What it comes to in cards depends on the node."""

    containers: list[Container] = []
    overhead: dict[str, float] = {}
    annotations: dict[str, str] = {}
    devices: list[ClaimedDevice] = []
    group: str = ""  # KAI and Run:ai: pods of one group share one card
    reservation: bool = False  # holds a card on behalf of such a group
    unseen: bool = False  # the source cannot show the claims or fractions behind this pod


class Pod(Struct, kw_only=True, gc=False):  # in no cycle, and so many that walking them takes seconds
    """None always means that the source does not say.

    `bound` and `finished` are times that the source states. Without them, the pod is only known to
    have held its node from `first_seen` until `last_seen`, and another observation may show more.
    """

    uid: str
    namespace: str
    name: str
    last_seen: int
    first_seen: int | None = None
    created: int | None = None
    bound: int | None = None
    started: int | None = None
    finished: int | None = None
    node: str | None = None
    phase: str | None = None
    outcome: str | None = None
    waiting_reason: str | None = None
    waiting_message: str | None = None
    restarts: int | None = None
    workload_kind: str = "Pod"
    workload_name: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    requests: dict[str, float] = {}
    demand: Demand | None = None
    scheduling: dict[str, Any] = {}
    containers: list[NamedContainer] | None = None  # of a pod with a demand


class Namespace(Struct, kw_only=True):
    name: str
    labels: dict[str, str] = {}


class Object(Struct, kw_only=True):
    """Another object that bears on scheduling. `body` has the kept fields, in its API's own shape."""

    kind: str
    group: str = ""
    namespace: str = ""
    name: str
    uid: str = ""
    created: int | None = None
    seen: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owners: list[dict[str, str]] = []  # kind and name
    body: dict[str, Any] = {}

    def get(self, path: str, default: Any = None) -> Any:
        """The field at a dotted path. With a default, only a value of the same type is returned."""
        value: Any = self.body
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value if default is None or isinstance(value, type(default)) else default


USAGE_TEXT = ("hosts", "card", "card_index", "instance", "profile", "model", "namespace", "pod")
USAGE_READINGS = (
    "engine_mean",
    "engine_peak",
    "gpu_util_mean",
    "gpu_util_peak",
    "memory_mib_mean",
    "memory_mib_peak",
    "memory_total_mib",
    "power_watts_mean",
)
SERVING_TIMES = ("counted_start", "counted_end")
SERVING_READINGS = (
    *SERVING_TIMES,
    "prompt_tokens",
    "generation_tokens",
    "kv_cache_peak",
    "kv_cache_mib",
    "kv_cache_tokens",
)


@dataclass(kw_only=True, slots=True)
class Usage:
    """One device under one holder, in five-minute buckets. A missing reading is NaN."""

    hosts: str  # every name the exporter gives its node, separated by spaces
    card: str
    card_index: str = ""
    instance: str = ""  # MIG instance id
    profile: str = ""
    model: str = ""
    namespace: str = ""
    pod: str = ""
    per_pod: bool = False  # this pod's own part of a shared card, not the card's value
    driver: str = ""
    starts: "NDArray[np.int64]"
    samples: "NDArray[np.int64]"
    readings: "dict[str, NDArray[np.float64]]"


@dataclass(kw_only=True, slots=True)
class Xids:
    """The highest code that one card, under one holder, showed as its last error in each bucket; 0 for none.

    Apart from `Usage`, since exporters may list only the cards with a code, which would miscount a node's.
    """

    hosts: str
    card: str
    namespace: str = ""
    pod: str = ""
    starts: "NDArray[np.int64]"
    codes: "NDArray[np.int64]"


@dataclass(kw_only=True, slots=True)
class Serving:
    """One pod's model server, in five-minute buckets. A missing reading is NaN.

    The tokens are those of the part of the bucket from `counted_start` to `counted_end`.
    """

    namespace: str
    pod: str
    server: str = "vLLM"
    starts: "NDArray[np.int64]"
    readings: "dict[str, NDArray[np.float64]]"


@dataclass(kw_only=True)
class Batch:
    """What one source saw of one cluster during `span`.

    `complete` holds the spans, or instants, for which it lists every node and pod. A user may
    assert that of nodes and pods in two commands; `lists` says which of the two this batch has.
    """

    source: Source
    observed_at: int
    span: Span
    complete: list[Span] = field(default_factory=list)
    lists: tuple[Literal["nodes", "pods"], ...] = ("nodes", "pods")
    cluster_uid: str | None = None
    nodes: list[Node] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    namespaces: list[Namespace] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    xids: list[Xids] = field(default_factory=list)
    serving: list[Serving] = field(default_factory=list)
