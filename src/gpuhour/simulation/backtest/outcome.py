"""What a backtest found: who waited longer than without the change, and how many nodes were paid for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuhour.model.classes import HELD_OPEN
from gpuhour.model.cluster import Owned
from gpuhour.model.proposals import Backtest
from gpuhour.model.times import HOUR
from gpuhour.simulation.backtest.run import Trace
from gpuhour.simulation.backtest.tasks import Tasks
from gpuhour.simulation.replay.difference import NOTICEABLE

BATCH_PATIENCE = 900  # seconds


@dataclass(frozen=True, kw_only=True)
class Bearable:
    """What a change may do without doing harm."""

    max_waits: Mapping[str, int] = field(default_factory=dict)  # as declared, by class
    restartable: frozenset[str] = frozenset()  # classes

    def wait(self, work_class: str) -> int:
        if work_class in HELD_OPEN:
            return min(NOTICEABLE, self.max_waits.get(work_class, NOTICEABLE))
        return self.max_waits.get(work_class, BATCH_PATIENCE)

    def may_move(self, work_class: str) -> bool:
        return work_class == "online-inference" or work_class in self.restartable


How = Literal["memory", "never-placed", "evicted", "delayed", "cold-start"]


class Harm(NamedTuple):
    how: How
    workload: str
    work_class: str
    pods: int
    worst: float  # seconds, or MiB
    limit: float


@dataclass(frozen=True, kw_only=True)
class Outcome:
    backtest: Backtest
    harms: Sequence[Harm] = ()  # the worst first
    seconds_at: Mapping[float, int] = field(default_factory=dict)  # by the number of nodes that were on
    leaving: Sequence[str] = ()  # the nodes that a smaller size takes away
    moved_pods: int = 0
    cost: float | None = None

    @property
    def node_hours(self) -> float:
        """In an autoscaled pool, a node of another size counts by its price."""
        return sum(nodes * seconds for nodes, seconds in self.seconds_at.items()) / HOUR

    def mean_nodes(self, above: float = 0) -> float:
        counted = sum(max(0, nodes - above) * seconds for nodes, seconds in self.seconds_at.items())
        return counted / max(1, sum(self.seconds_at.values()))


def seconds_at(
    switches: Iterable[tuple[int, int, int]], weights: Sequence[float], end: int
) -> dict[float, int]:
    found: dict[float, int] = defaultdict(int)
    nodes, since = 0.0, 0
    for time, row, change in (*switches, (end, 0, 0)):
        if time > since:
            found[round(nodes, 6)] += time - since
        nodes, since = nodes + change * weights[row], time
    return dict(found)


def delays(before: Trace, after: Trace) -> dict[int, int]:
    """By task, for those that anyone would notice."""

    def wait(trace: Trace, task: int) -> int:
        return trace.queued.get(task, 0) + trace.booted.get(task, 0)

    extras = {
        task: wait(after, task) - wait(before, task) for task in after.queued.keys() | after.booted.keys()
    }
    return {task: extra for task, extra in extras.items() if extra >= NOTICEABLE}


def lost(before: Trace, after: Trace) -> list[int]:
    """A pod that lived for less than anyone would notice is not missed."""
    return [task for task in after.never - before.never if after.queued[task] >= NOTICEABLE]


def harms(tasks: Tasks, before: Trace, after: Trace, bearable: Bearable, retuned: bool) -> list[Harm]:
    """Waiting for a new node is an autoscaled pool's ordinary life, unless the autoscaler is `retuned`."""
    found: dict[tuple[How, Owned], list[int]] = defaultdict(list)
    for task in lost(before, after):
        found["never-placed", tasks.owned[task]].append(after.queued[task])
    for task in after.evicted:
        if not bearable.may_move(tasks.owned[task].work_class):
            found["evicted", tasks.owned[task]].append(0)
    for task, wait in after.queued.items():
        extra = wait - before.queued.get(task, 0)
        if extra > bearable.wait(tasks.owned[task].work_class) and task not in after.never:
            found["delayed", tasks.owned[task]].append(extra)
    old, new = (Counter(tasks.owned[task].work_class for task in one.booted) for one in (before, after))
    for task in after.booted.keys() - before.booted.keys():
        owned = tasks.owned[task]
        minds = retuned or owned.work_class in bearable.max_waits
        more = new[owned.work_class] > old[owned.work_class]
        if minds and more and after.booted[task] > bearable.wait(owned.work_class):
            found["cold-start", owned].append(after.booted[task])
    listed = [
        Harm(how, owned.workload, owned.work_class, len(own), max(own), bearable.wait(owned.work_class))
        for (how, owned), own in found.items()
    ]
    return sorted(listed, key=lambda one: (one.how != "never-placed", -one.worst, one.workload, one.how))
