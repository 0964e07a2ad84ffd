"""What `propose` offers. The fields are the JSON's and are stored, so they may be added to but not changed.

GPUs are physical cards, and a month is 730 hours. A saving is None when it is not priced.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from gpuhour.model.report import Notice

Kind = Literal[
    "mig",
    "time-slice",
    "elastic-share",
    "pool-size",
    "consolidation",
    "instance-size",
    "smaller-gpu",
    "off-hours",
    "reclaim",
    "bin-pack",
    "requests",
    "unpin",
    "taint",
    "scale-down",
    "queues",
]
Risk = Literal["low", "medium", "high"]
Status = Literal["open", "approved", "dismissed", "snoozed", "applied", "verified"]
Terms = Literal["on-demand", "committed", "owned"]  # only the first turns a freed node into cash


@dataclass(frozen=True)
class Ref:
    """A Kubernetes object."""

    api_version: str
    kind: str
    name: str
    namespace: str = ""


@dataclass(frozen=True, kw_only=True)
class Patch:
    """One edit. `apply` has a whole object as its body; `merge`, `strategic` and `json` are kubectl's patch
    types; `delete` has none; `file` is configuration that no API takes; `command` runs a tool.
    """

    name: str  # for a file name, without its ending
    summary: str
    how: Literal["apply", "merge", "strategic", "json", "delete", "file", "command"]
    target: Ref | None = None  # for all but `file` and `command`
    body: Any = None  # JSON data; for a `file`, also plain text
    command: list[str] = field(default_factory=list)  # a program and its arguments, unquoted


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """The history replayed with the change, against the same replay without it."""

    days: float
    pods: int
    delayed_pods: int = 0
    never_placed_pods: int = 0
    extra_wait_seconds: float = 0  # of all pods together
    longest_delay_seconds: int = 0
    memory_overruns: int | None = 0  # pods; None when no memory was measured
    interrupted_pods: int = 0  # stopped, and seen to work again later
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Canary:
    """A trial under real load, for what a backtest cannot predict."""

    scope: str
    duration: str
    criteria: list[str]


@dataclass(frozen=True)
class Isolation:
    isolated: list[str]
    not_isolated: list[str]


SignKind = Literal[
    "pool-nodes",  # subject: a pool. It has at most `value` nodes
    "pool-dips",  # subject: a pool. It had at most `value` nodes at some time since
    "node-label",  # subject: a pool. A node has the label `key`, with `value`
    "node-taint",  # subject: a pool. Every node has a taint of `key`
    "pod-request",  # subject: a workload. Its newest pods ask for `value` of the resource `key`
    "pod-cards",  # subject: a workload. Its newest pods hold at most `value` of a card each
    "pod-model",  # subject: a workload. Its newest pods run on the GPU model `value`
    "pod-field",  # subject: a workload. `path` in its newest pods' facts has `value`; None for absent
    "pods-gone",  # subject: a workload. It holds no GPU
    "object",  # subject: Kind/name or Kind/namespace/name. It exists and, if given, `path` has `value`
]


@dataclass(frozen=True)
class Sign:
    """Something in the cluster that shows a change was applied. A workload is namespace/Kind/name."""

    kind: SignKind
    subject: str
    key: str = ""
    value: Any = None
    path: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Proposal:
    id: str
    kind: Kind
    cluster: str
    target: str  # a pool, or a workload as namespace/Kind/name
    title: str
    risk: Risk
    status: Status = "open"
    monthly_saving: float | None  # cash
    monthly_capacity_value: float | None = 0  # of freed GPUs that stay paid for; never part of a saving
    monthly_cost_addressed: float | None = None
    gpus_freed: float
    nodes_freed: float = 0  # on average
    terms: Terms = "on-demand"
    pool: str = ""
    workloads: list[str] = field(default_factory=list)
    teams: list[str] = field(default_factory=list)
    change: dict[str, Any] = field(default_factory=dict)
    why: list[str] = field(default_factory=list)  # the evidence, in sentences
    evidence: dict[str, Any] = field(default_factory=dict)
    pricing: str = ""  # how the saving was worked out
    backtest: Backtest | None = None
    canary: Canary | None = None
    isolation: Isolation | None = None
    steps: list[str] = field(default_factory=list)
    patch: list[Patch] = field(default_factory=list)  # in the order of applying
    rollback: list[str] = field(default_factory=list)
    rollback_patch: list[Patch] = field(default_factory=list)
    together_with: list[str] = field(default_factory=list)  # ids that its saving or its patch needs
    overlaps: list[str] = field(default_factory=list)  # ids that save some of the same money
    counted: bool = True  # False when the total has one that it overlaps in its place, or it adds cost
    signs: list[Sign] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Declined:
    kind: Kind
    cluster: str
    target: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Proposals:
    start: datetime
    end: datetime
    time_zone: str
    currency: str
    estimated: bool
    simulated: bool
    clusters: list[str]
    proposals: list[Proposal]  # largest saving first
    declined: list[Declined]
    total_monthly_saving: float
    total_monthly_capacity_value: float
    total_gpus_freed: float
    monthly_cost_addressed: float
    set_aside: list[str] = field(default_factory=list)  # ids left out: dismissed, snoozed or already applied
    warnings: list[Notice] = field(default_factory=list)
