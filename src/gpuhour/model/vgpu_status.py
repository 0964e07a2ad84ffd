"""What a node and the switch say of virtual GPUs. Commands print these fields, so they can only grow."""

from dataclasses import dataclass
from datetime import datetime

from gpuhour.model.vgpu import Policy

RECENT_SECONDS = 5
AVERAGE_SECONDS = 60


@dataclass(frozen=True)
class CardStatus:
    uuid: str
    index: int
    model: str
    memory_mib: int  # what can be shared out
    fault: str | None = None


@dataclass(frozen=True)
class ContainerStatus:
    """Compute is a part of the whole card, from 0 to 1, and None when unknown."""

    namespace: str
    pod: str
    container: str
    uuid: str
    gpu: int | None  # None once its card is no longer offered
    policy: int
    compute_request: float | None  # None under policy 0
    compute_use: float | None  # over RECENT_SECONDS
    compute_use_average: float | None  # over AVERAGE_SECONDS
    memory_used_bytes: int
    memory_quota_bytes: int
    processes: int


@dataclass(frozen=True)
class NodeStatus:
    node: str
    at: datetime
    daemon_alive: bool
    cards: list[CardStatus]
    containers: list[ContainerStatus]


@dataclass(frozen=True)
class Silent:
    node: str
    reason: str


@dataclass(frozen=True)
class Survey:
    nodes: list[NodeStatus]
    unreachable: list[Silent]


@dataclass(frozen=True)
class Workload:
    """Amounts are the sums over its pods."""

    workload: str
    policy: Policy
    pods: int
    cards: int
    memory_mib: int
    compute_percent: int | None


@dataclass(frozen=True)
class Standing:
    burst: bool
    workloads: list[Workload]

    @property
    def holding(self) -> list[str]:
        """The workloads that keep the switch as it is."""
        policy = Policy.BURST if self.burst else Policy.ISOLATED
        return [one.workload for one in self.workloads if one.policy is policy]
