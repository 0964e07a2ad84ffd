"""One walk through the history with the classifier of `explain`, keeping who and what its findings name."""

from dataclasses import replace

import numpy as np

from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.free import reasons
from gpuhour.diagnosis.free.division import Division
from gpuhour.diagnosis.free.emptiness import Emptiness
from gpuhour.diagnosis.free.sweep import A_MOMENT, Sweep
from gpuhour.diagnosis.free.takers import NOTABLE, excess_of
from gpuhour.diagnosis.free.wants import Want
from gpuhour.model.cluster import History, workload_of
from gpuhour.model.facts import ANY_NODE, Pod
from gpuhour.model.times import HOUR, Span, clip
from gpuhour.placement.room import Flags, Floats
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.rules.placement.pins import pin_kind
from gpuhour.proposals.rules.placement.strain import Survey, Taker, Waits

MOST_PODS = 12_000  # that have ended. Binding each in the engine is most of the cost
_UNITS = 600
_MOST_NODES = 10  # looked into at one moment


def take_survey(dossier: Dossier) -> Survey:
    history = dossier.case.history
    elastic = any(pool.autoscaled for pool in dossier.pools.values())
    if not (history.hosts and (elastic or any(map(_waited, history.pods)))):
        return Survey()
    history = recent(history)
    if any(pod.node == ANY_NODE for pod in history.pods):
        return Survey()
    return _Walk(replace(dossier.case, history=history)).run()


def _waited(pod: Pod) -> bool:
    if pod.demand is None or pod.created is None:
        return False
    return pod.node is None or (pod.bound or 0) - pod.created >= A_MOMENT


def recent(history: History, most: int = MOST_PODS) -> History:
    """All of it, or the latest part that has few enough pods."""
    if len(history.pods) <= most:
        return history
    ends = np.array([pod.finished or pod.last_seen for pod in history.pods])
    last = history.observed[-1].end
    ended = np.sort(ends[ends < last - HOUR])
    if len(ended) <= most:
        return history
    window = Span(int(ended[-most]), history.window.end)
    return replace(
        history,
        window=window,
        observed=[span for span in clip(history.observed, window) if span.seconds],
        hosts=[host for host in history.hosts if host.node.end > window.start],
        pods=[history.pods[one] for one in np.flatnonzero(ends >= window.start).tolist()],
    )


class _Walk:
    def __init__(self, case: Case) -> None:
        self._case, self._sweep = case, Sweep(case, Emptiness(case))
        self._fleet, self._end = self._sweep.fleet, case.history.observed[-1].end
        self._survey = Survey(sum(span.seconds for span in case.history.observed))
        self._greedy: dict[str, bool] = {}

    def run(self) -> Survey:
        for span, division in self._sweep.steps(_UNITS):
            self._count(span.seconds / HOUR, division)
            self._find_takers(span.seconds / HOUR, division)
            names = list(self._fleet.pools)
            for reason, want, pools in division.kept_waiting:
                if reason == reasons.MISMATCHED:
                    self._find_pins(span, want)
                for own in (self._survey.pools[names[pool]] for pool in pools):
                    if reason == reasons.BY_NODE:
                        self._wait(own.scattered.waits, span, want.pods)
                    elif reason == reasons.HOST_TAKEN:
                        self._wait(own.host_taken.waits, span, want.pods)
        return self._survey

    def _wait(self, waits: Waits, span: Span, pods: tuple[Pod, ...]) -> None:
        waits.pods.update((pod.uid, pod) for pod in pods)
        # A sampled moment can stand for longer than a pod waited.
        ends = (min(span.end, pod.bound or pod.finished or pod.last_seen) for pod in pods)
        waits.seconds += sum(max(0, end - span.start) for end in ends)
        waits.current |= span.end == self._end and any(not (pod.bound or pod.finished) for pod in pods)

    def _count(self, hours: float, division: Division) -> None:
        fleet = self._fleet

        def by_pool(amounts: Floats) -> Floats:
            return np.bincount(fleet.pool, amounts, len(fleet.pools)).astype(np.float64)

        cards, nothing = fleet.engine.gpus * fleet.present, np.zeros(len(fleet.pool))
        used = fleet.present & (fleet.load.held_gpus > reasons.TRACE)
        taken = division.gpus.get(reasons.HOST_TAKEN, nothing)
        lost = sum(fleet.lost.values(), nothing)
        largest = np.ones(len(fleet.pools))
        np.maximum.at(largest, fleet.pool, cards)
        loose = np.maximum(0, cards - fleet.load.held_gpus - taken - lost) * used
        scattered = division.gpus.get(reasons.BY_NODE, nothing)
        sums = [by_pool(one) * hours for one in (cards, np.sign(cards), scattered, taken)]
        extra = [np.floor(by_pool(one) / largest + reasons.TRACE) * hours for one in (loose, taken * used)]
        for name, row in zip(fleet.pools, np.transpose([*sums, *extra]).tolist(), strict=True):
            own = self._survey.pools[name]
            own.gpu_hours += row[0]
            own.node_hours += row[1]
            own.scattered.gpu_hours += row[2]
            own.host_taken.gpu_hours += row[3]
            own.scattered.extra_node_hours += row[4]
            own.host_taken.extra_node_hours += row[5]

    def _find_takers(self, hours: float, division: Division) -> None:
        taken = division.gpus.get(reasons.HOST_TAKEN)
        if taken is None:
            return
        for node in np.argsort(-taken, kind="stable")[: min(_MOST_NODES, np.count_nonzero(taken))].tolist():
            host = self._fleet.engine.hosts[node]
            for pod in self._fleet.load.pods_on(node):
                if pod.uid not in self._greedy:
                    self._greedy[pod.uid] = excess_of(pod, host)[0] >= NOTABLE or _crowds(pod)
                if self._greedy[pod.uid]:
                    takers = self._survey.pools[host.pool].takers
                    taker = takers.setdefault(workload_of(pod), Taker(pod, host.name))
                    taker.pod, taker.node = pod, host.name
                    taker.gpu_hours += taken.item(node) * hours

    def _find_pins(self, span: Span, want: Want) -> None:
        engine, settings = self._fleet.engine, self._case.settings
        possible, pins = self._fleet.present & (engine.gpus > 0), dict[str, Flags]()
        for obstacle, flags in engine.check(want.pod).refused.items():
            if obstacle.rule in ("selector", "node-affinity") and pin_kind(obstacle.key, settings):
                pins[obstacle.key] = pins.get(obstacle.key, False) | flags
            else:
                possible = possible & ~flags
        if not (pins and possible.any()):
            return
        misses = np.sum(list(pins.values()), axis=0)
        nearest = np.flatnonzero(possible & (misses == misses[possible].min()))
        keys = frozenset(key for key, flags in pins.items() if flags[nearest[0]])
        nodes = [node for node in nearest.tolist() if all(pins[key][node] for key in keys)]
        for pod in want.pods if keys else ():
            pinned = self._survey.pinned[workload_of(pod), keys]
            self._wait(pinned.waits, span, (pod,))
            for node in nodes[:_MOST_NODES]:
                pinned.room[pod.uid].setdefault(engine.hosts[node].name, span.start)


def _crowds(pod: Pod) -> bool:
    """Many small pods without GPUs can fill a host, though none of them is large."""
    return pod.demand is None and pod.workload_kind != "DaemonSet"
