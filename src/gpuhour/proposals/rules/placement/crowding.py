"""The backtest of letting waiting pods onto other nodes: whom would they have crowded out there?"""

from collections.abc import Collection, Sequence

import numpy as np

from gpuhour.model.cluster import held_span
from gpuhour.model.facts import Pod
from gpuhour.model.proposals import Backtest
from gpuhour.model.times import Span
from gpuhour.proposals.dossier import Dossier

_TRACE = 1e-6


def moved_backtest(dossier: Dossier, moved: Sequence[tuple[Pod, int]], nodes: Collection[str]) -> Backtest:
    """Each moved pod starts at its time. A pod that came while those nodes were overfull waits that out."""
    history, engine = dossier.case.history, dossier.case.engine
    hosts = [(one.span, one.layout.cards) for one in history.hosts if one.name in nodes]
    uids = {pod.uid for pod, _ in moved}
    others = [
        (span, engine.gpus_of(pod))
        for pod in history.pods
        if pod.node in nodes and pod.demand and pod.uid not in uids and (span := held_span(pod))
    ]
    guests = [(_run(pod, at), engine.gpus_of(pod)) for pod, at in moved]
    spans = [*others, *guests, *((span, -cards) for span, cards in hosts)]
    times, at = np.unique([time for span, _ in spans for time in span], return_inverse=True)

    def level(first: int, last: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
        changes = [change for _, cards in spans[first:last] for change in (cards, -cards)]
        return np.cumsum(np.bincount(at[2 * first : 2 * last], changes, len(times)), dtype=np.float64)

    excess, visited = level(0, len(spans)), level(len(others), len(others) + len(guests)) > _TRACE
    delays = np.zeros(len(others), np.int64)
    for row, (span, cards) in enumerate(others):
        if visited[first := at[2 * row]] and excess[first] > _TRACE:
            # Past the time at which it really ended, it would still want its cards.
            crowded = visited[first:] & (excess[first:] + cards * (times[first:] >= span.end) > _TRACE)
            delays[row] = times[first + crowded.argmin()] - span.start
    return Backtest(
        days=round(dossier.observed_days, 2),
        pods=len(others) + len(guests),
        delayed_pods=int(np.count_nonzero(delays)),
        extra_wait_seconds=float(delays.sum()),
        longest_delay_seconds=int(delays.max(initial=0)),
        notes=[
            "Each waiting pod was checked against the nodes as they were. Delays to others count GPUs only."
        ],
    )


def _run(pod: Pod, start: int) -> Span:
    """One that had not ended keeps its end."""
    held = held_span(pod)
    if held and pod.finished is not None:
        return Span(start, start + held.seconds)
    return Span(start, max(start, pod.finished or pod.last_seen))
