"""What bad placement cost a pool, and when that is enough to act on."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from gpuhour.diagnosis.free.findings import notable_hours
from gpuhour.diagnosis.words import count, duration, listed
from gpuhour.model.cluster import workload_of
from gpuhour.model.facts import Pod
from gpuhour.model.times import HOUR
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline

LEAST_DAYS = 3
_LONG_WAIT, _LONG_WAIT_NOW = 4 * HOUR, HOUR
_LEAST_NODE_HOURS, _LEAST_NODE_SHARE = 24, 0.05


def require_history(dossier: Dossier) -> None:
    if dossier.observed_days < LEAST_DAYS:
        raise Decline(
            f"Only {count(round(dossier.observed_days, 1), 'day')} of history cannot tell a habit from a bad "
            f"day. Collect {LEAST_DAYS} days or more."
        )


@dataclass
class Waits:
    """Pods that one cause kept waiting."""

    pods: dict[str, Pod] = field(default_factory=dict)  # by UID
    seconds: float = 0  # of all of them together
    current: bool = False  # it still did at the end

    @property
    def matter(self) -> bool:
        return self.seconds >= (_LONG_WAIT_NOW if self.current else _LONG_WAIT)

    def __str__(self) -> str:
        names = listed(sorted({workload_of(pod) for pod in self.pods.values()}))
        return f"{count(len(self.pods), 'pod')} waited {duration(self.seconds)} in all ({names})"


@dataclass
class Strain:
    """Of one pool, by one cause."""

    gpu_hours: float = 0  # stranded
    extra_node_hours: float = 0  # of whole nodes that were in use only for this cause
    waits: Waits = field(default_factory=Waits)

    @property
    def evidence(self) -> dict[str, Any]:
        return {
            "stranded_gpu_hours": round(self.gpu_hours, 1),
            "extra_node_hours": round(self.extra_node_hours, 1),
            "waiting_pods": len(self.waits.pods),
            "waited_hours": round(self.waits.seconds / HOUR, 1),
        }


@dataclass
class Taker:
    """A workload that took more of its hosts than of their cards, while cards were stranded there."""

    pod: Pod  # the last one seen
    node: str
    gpu_hours: float = 0


@dataclass
class PoolSurvey:
    gpu_hours: float = 0
    node_hours: float = 0
    scattered: Strain = field(default_factory=Strain)
    host_taken: Strain = field(default_factory=Strain)
    takers: dict[str, Taker] = field(default_factory=dict)  # by workload

    def kept_waiting(self, strain: Strain) -> bool:
        """By the measure at which `explain` reports it, so that ordinary churn does not count."""
        notable = strain.waits.current or strain.gpu_hours >= notable_hours(self.gpu_hours)
        return notable and strain.waits.matter

    def kept_nodes(self, strain: Strain) -> bool:
        return strain.extra_node_hours >= max(_LEAST_NODE_HOURS, _LEAST_NODE_SHARE * self.node_hours)


@dataclass
class Pinned:
    """A workload's waits for nodes that had room, and that only these labels kept it from."""

    waits: Waits = field(default_factory=Waits)
    # By pod UID, then node: when that node first had room for it.
    room: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))


@dataclass
class Survey:
    seconds: int = 0
    pools: dict[str, PoolSurvey] = field(default_factory=lambda: defaultdict(PoolSurvey))
    pinned: dict[tuple[str, frozenset[str]], Pinned] = field(default_factory=lambda: defaultdict(Pinned))

    @property
    def period(self) -> str:
        return f"the last {duration(self.seconds)}"
