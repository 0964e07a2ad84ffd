"""Whether pods fared worse after a change than before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from gpuhour.diagnosis.words import count, duration, listed
from gpuhour.model.cluster import held_span, waited_span, workload_of
from gpuhour.model.facts import Pod
from gpuhour.model.times import HOUR, Span
from gpuhour.model.tracking import Regression
from gpuhour.proposals.verify.sightings import Seen

_LONG_WAIT = 600
_WORSE = 2  # times the earlier rate
_FEWEST_RESTARTS = 3
# Among the many pods of a pool, a few always fare badly.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class _Fate:
    pods: int
    waited: list[tuple[Pod, int]]
    hours: float
    out_of_memory: list[Pod]


class Harm:
    """Any pod of a pool may wait because of a change, but only those that it changed can fail of it."""

    def __init__(self, seen: Seen, pool: str, before: Span) -> None:
        self._workloads, self._before = seen.workloads, before
        nodes = {host.name for host in seen.pools.get(pool, ())}
        everywhere = not pool or len(seen.pools) == 1
        # A pod that never got a node belongs where the rest of its workload ran.
        pooled = [
            pod
            for pods in seen.workloads.values()
            if everywhere or any(pod.node in nodes for pod in pods)
            for pod in pods
            if pod.demand and (everywhere or pod.node is None or pod.node in nodes)
        ]
        self._of_pool = cache(lambda after: list(_waiting(pooled, before, after)))

    def of(self, workloads: Sequence[str], after: Span) -> list[Regression]:
        pods = [pod for name in workloads for pod in self._workloads.get(name, ())]
        return [
            *(list(_waiting(pods, self._before, after)) or self._of_pool(after)),
            *_memory(pods, self._before, after),
            *_restarts(pods, self._before, after),
        ]


def _fate(pods: Sequence[Pod], span: Span) -> _Fate:
    waits = [
        (pod, wait)
        for pod in pods
        if (wait := waited_span(pod)) and wait.start < span.end and wait.end >= span.start
    ]
    seconds = [(pod, wait.within(span).seconds) for pod, wait in waits]
    held = [(pod, found) for pod in pods if (found := held_span(pod))]
    return _Fate(
        pods=len(waits),
        waited=[one for one in seconds if one[1] > _LONG_WAIT],
        hours=sum(found.within(span).seconds for _, found in held) / HOUR,
        out_of_memory=[
            pod
            for pod, found in held
            if pod.outcome == "out-of-memory" and span.start < found.end <= span.end
        ],
    )


def _waiting(pods: Sequence[Pod], before: Span, after: Span) -> Iterator[Regression]:
    old, new = _fate(pods, before), _fate(pods, after)
    if not new.waited:
        return
    share, was = len(new.waited) / new.pods, len(old.waited) / max(old.pods, 1)
    mean, usual = (sum(seconds for _, seconds in one.waited) / max(one.pods, 1) for one in (new, old))
    if share >= _LEAST_SHARE and (share > _WORSE * was or mean > _WORSE * usual):
        pod, longest = max(new.waited, key=lambda one: one[1])
        yield Regression(
            "waiting",
            f"{len(new.waited):,} of {count(new.pods, 'pod')} waited over {duration(_LONG_WAIT)} for a node, "
            f"against {len(old.waited):,} of {old.pods:,} before. "
            f"{pod.namespace}/{pod.name} waited {duration(longest)}.",
        )


def _memory(pods: Sequence[Pod], before: Span, after: Span) -> Iterator[Regression]:
    old, new = _fate(pods, before), _fate(pods, after)
    if (
        new.out_of_memory
        and len(new.out_of_memory) * max(old.hours, 1) > _WORSE * len(old.out_of_memory) * new.hours
    ):
        yield Regression(
            "out-of-memory",
            f"{count(len(new.out_of_memory), 'pod')} of {listed(map(workload_of, new.out_of_memory))} "
            f"ran out of memory, against {len(old.out_of_memory):,} before.",
        )


def _restarts(pods: Sequence[Pod], before: Span, after: Span) -> Iterator[Regression]:
    """A pod's count is for its whole life, so each pod is on one side of the proposal."""
    lives = [(pod, held) for pod in pods if pod.restarts is not None and (held := held_span(pod))]
    old = [(pod, held) for pod, held in lives if held.start < before.end]
    new = [
        (pod, held) for pod, held in lives if before.end <= held.start < after.end and held.end > after.start
    ]
    (was, earlier), (now, later) = (
        (sum(pod.restarts or 0 for pod, _ in side), sum(held.seconds for _, held in side))
        for side in (old, new)
    )
    if now >= _FEWEST_RESTARTS and now * max(earlier, 1) > _WORSE * was * later:
        names = listed(workload_of(pod) for pod, _ in new if pod.restarts)
        yield Regression(
            "restarts", f"The new pods of {names} restarted {now:,} times, and the old ones {was:,}."
        )
