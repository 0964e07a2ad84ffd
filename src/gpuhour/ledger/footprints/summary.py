"""The tally as each workload's footprint, and each pod's use."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import overload

import numpy as np

from gpuhour.ledger.arrays import Flags, Floats, Ints, ratio, sums
from gpuhour.ledger.footprints.holders import Holders
from gpuhour.ledger.footprints.tally import LEVELS, Tally
from gpuhour.ledger.intervals import LINE, Intervals
from gpuhour.model.footprints import Footprint, PodUse, Server
from gpuhour.model.times import DAY, Span

_RISE, _LEAST_RISE_MIB = 1.05, 256


def summarise(
    holders: Holders,
    tally: Tally,
    measured: Intervals,
    observed: Sequence[Span],
    servers: Mapping[int, Server],
) -> Iterator[Footprint]:
    count, workload = len(tally.levels), holders.workload

    def total(values: Floats | Ints) -> Floats:
        return sums(workload, values, count)

    def highest(values: Floats | Flags) -> Floats:
        found = np.full(count, -1.0)
        np.maximum.at(found, workload, values.astype(np.float64))
        return found

    watched = Intervals.of(np.zeros(len(observed), np.int64), *np.array(observed, np.int64).reshape(-1, 2).T)
    held = total(np.maximum(watched.seconds_inside(workload * 0, holders.start, holders.end), tally.seconds))
    last = highest(measured.last(len(holders)).astype(np.float64)).clip(0).astype(np.int64)
    first = last.copy()
    np.minimum.at(first, workload, measured.first(len(holders)))
    seconds, memory_seconds, peak = total(tally.seconds), total(tally.memory_seconds), highest(tally.peak)
    columns = {
        "measured_share": ratio(seconds, held),
        "memory_measured_share": np.minimum(1, ratio(memory_seconds, held)),
        "days": watched.seconds_inside(first * 0, first, last) / DAY,
        "memory_mib": highest(tally.memory),
        "mean_memory_mib": np.where(memory_seconds > 0, ratio(total(tally.mib_seconds), memory_seconds), -1),
        "mean_activity": np.where(seconds > 0, ratio(total(tally.active_seconds), seconds), -1),
        "p95_activity": np.minimum(peak, _percentile(tally.levels, 0.95)),
        "p99_activity": np.minimum(peak, _percentile(tally.levels, 0.99)),
        "peak_activity": peak,
        "busiest_hour_activity": highest(tally.busiest_hour),
    }
    figures = {name: _known(values) for name, values in columns.items()}
    conflict, impossible, shared = (
        highest(one) > 0 for one in (tally.conflict, tally.impossible, holders.shared)
    )
    sizes = highest(tally.device_cards)
    for index in range(count):
        yield Footprint(
            **{name: values[index] for name, values in figures.items()},  # type: ignore[arg-type]
            memory_growing=is_growing([mib for mib in tally.daily_memory[index].tolist() if mib >= 0]),
            conflict=bool(conflict[index]),
            memory_impossible=bool(impossible[index]),
            shared=bool(shared[index]),
            device_cards=float(sizes[index]) if sizes[index] > 0 else 1,
            server=servers.get(index),
            work_by_hour=tally.hourly_work[index].ravel(),
        )


def is_growing(peaks: Sequence[float]) -> bool:
    """Daily peaks that rose through all three thirds of the window, or on each of its last three days."""
    third = len(peaks) // 3
    if len(peaks) < 4 or max(peaks) - min(peaks) < _LEAST_RISE_MIB:
        return False
    if _rises(peaks[-4:]) and peaks[-1] == max(peaks):
        return True
    parts = peaks[:third], peaks[third:-third], peaks[-third:]
    return _rises([max(part) for part in parts]) and _rises([sum(part) / len(part) for part in parts])


def _rises(values: Sequence[float]) -> bool:
    return all(later > earlier * _RISE for earlier, later in pairwise(values))


def _percentile(levels: Ints, share: float) -> Floats:
    """Rounded up to a level."""
    running = np.cumsum(levels, axis=1)
    found: Floats = (running < share * running[:, -1:] - 1e-9).sum(axis=1) / LEVELS
    return found


def _known(values: Floats) -> list[float | None]:
    return [None if value < 0 else value for value in np.round(values, 6).tolist()]


def pod_uses(holders: Holders, tally: Tally, measured: Intervals) -> dict[str, PodUse]:
    rows = zip(
        holders.pods,
        _by_pod(measured, len(holders)),
        _by_pod(tally.spans("working"), len(holders)),
        _known(tally.memory),
        tally.devices("measured").tolist(),
        tally.devices("used").tolist(),
        strict=True,
    )
    return {
        pod.uid: PodUse(measured=seen, working=working, memory_mib=mib, cards_measured=cards, cards_used=used)
        for pod, seen, working, mib, cards, used in rows
        if seen or mib is not None
    }


def _by_pod(spans: Intervals, count: int) -> Iterator[Sequence[Span]]:
    edges = np.searchsorted(spans.opens, np.arange(count + 1) * LINE).tolist()
    times = np.column_stack([spans.start, spans.end])
    return (_Spans(times[first:last]) for first, last in pairwise(edges))


class _Spans(Sequence[Span]):
    """Made as they are read: a fleet's bursty servers have millions, and rules look at few."""

    __slots__ = ("_times",)

    def __init__(self, times: Ints) -> None:
        self._times = times

    def __len__(self) -> int:
        return len(self._times)

    def __iter__(self) -> Iterator[Span]:
        return map(Span._make, self._times.tolist())

    @overload
    def __getitem__(self, index: int) -> Span: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Span]: ...
    def __getitem__(self, index: int | slice) -> Span | Sequence[Span]:
        return _Spans(self._times[index]) if isinstance(index, slice) else Span(*self._times[index].tolist())

    def __repr__(self) -> str:
        return repr(list(self))
