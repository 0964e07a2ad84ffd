"""When work ran in a pool. A job works while it is there; a service or notebook, unless measured idle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuhour.model.classes import HELD_OPEN
from gpuhour.model.cluster import Owned
from gpuhour.model.facts import Pod
from gpuhour.model.times import BUCKET, DAY, Span, gaps
from gpuhour.placement.room import Ints
from gpuhour.proposals.demand import Requests
from gpuhour.proposals.dossier import Dossier

_BENCH_DAYS = 3
_ENDING = ("Job", "CronJob", "Workflow")  # without a GPU too, these lose their work with their node
_LONGEST_GAP = 3 * BUCKET  # of missing readings that are taken to be like those around them


def is_held_open(pod: Pod, owned: Owned) -> bool:
    """A bare pod or a Ray cluster that has stood for days is someone's workbench, and not a job."""
    days = ((pod.finished or pod.last_seen) - (pod.bound or pod.first_seen or pod.last_seen)) / DAY
    bench = pod.workload_kind in ("Pod", "RayCluster") and days >= _BENCH_DAYS
    return bool(pod.node) and (bench or owned.work_class in HELD_OPEN)


@dataclass(frozen=True)
class Clash:
    pod: Pod
    at: int
    measured: bool  # False if it counts as work only because nothing says otherwise


class Work:
    def __init__(self, dossier: Dossier, requests: Requests) -> None:
        self._pods, spells = requests.pods, list[tuple[int, int, int, int]]()
        self.held_open: dict[str, Span] = {}  # by UID
        owned, times = (
            dossier.case.history.owned,
            zip(requests.asked.tolist(), requests.end.tolist(), strict=True),
        )
        for row, (pod, (start, end)) in enumerate(zip(requests.pods, times, strict=True)):
            own = owned.get(pod.uid)
            if own and is_held_open(pod, own):
                self.held_open[pod.uid] = span = Span(start, end)
                spells += ((row, *one) for one in _spells(dossier, pod, own.workload, span))
            elif own or (pod.workload_kind in _ENDING and end - start > _LONGEST_GAP):
                spells.append((row, start, end, True))
        self._spells: Ints = np.array(spells, np.int64).reshape(-1, 4)

    def clashes(self, off: Sequence[Span]) -> list[Clash]:
        """The first of each pod, in order of time."""
        starts, ends = np.array([*off, (2**62, 2**62)], np.int64).T
        following = starts[np.searchsorted(ends, self._spells[:, 1], "right")]
        hit = (following < self._spells[:, 2]) & (self._spells[:, 1] < self._spells[:, 2])
        found: dict[int, Clash] = {}
        for (row, start, _, measured), since in zip(
            self._spells[hit].tolist(), following[hit].tolist(), strict=True
        ):
            found.setdefault(row, Clash(self._pods[row], max(start, since), bool(measured)))
        return sorted(found.values(), key=lambda one: one.at)


def _spells(dossier: Dossier, pod: Pod, workload: str, held: Span) -> list[tuple[int, int, int]]:
    use, footprint = dossier.footprints.pods.get(pod.uid), dossier.footprints.workloads.get(workload)
    if use is None or not use.measured or (footprint and footprint.conflict):
        return [(*held, False)]
    unobserved = gaps(dossier.case.history.observed, held)
    unknown = [span for span in gaps([*use.measured, *unobserved], held) if span.seconds > _LONGEST_GAP]
    return [*((*span, True) for span in use.working), *((*span, False) for span in unknown)]
