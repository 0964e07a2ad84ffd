"""Series in five-minute buckets: the one form that queries and files are both brought to.

A sample speaks for the time from itself to the next, so it belongs to the bucket it falls in.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhour.model.times import BUCKET, HOUR, Span

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
LabelSet = dict[str, str]

# DCGM's stand-ins for "no reading": int32, float and int64, each with three more codes after it.
_BLANKS = (2147483632.0, 140737488355328.0)
_BLANK_INT64 = 9.2e18


@dataclass(slots=True)
class Samples:
    """A series as a file or a reply has it. A time is NaN where the file gives none."""

    name: str
    labels: LabelSet
    times: Floats
    values: Floats


@dataclass(slots=True)
class Series:
    labels: LabelSet
    starts: Ints
    mean: Floats
    peak: Floats
    count: Ints

    def label(self, name: str) -> str:
        """Prometheus moves a scraped label to `exported_NAME` when the target has one of that name."""
        return self.labels.get("exported_" + name) or self.labels.get(name, "")

    def inside(self, window: Span | None) -> NDArray[np.bool_]:
        """By bucket. A single scrape has no window."""
        start, end = window or (-np.inf, np.inf)
        return (self.starts >= start) & (self.starts < end)

    def where(self, keep: NDArray[np.bool_] | Ints) -> "Series":
        return Series(self.labels, self.starts[keep], self.mean[keep], self.peak[keep], self.count[keep])


Metrics = dict[str, list[Series]]


def is_blank(values: Floats) -> NDArray[np.bool_]:
    blank = ~np.isfinite(values) | (values >= _BLANK_INT64)
    for code in _BLANKS:
        blank |= (values >= code) & (values <= code + 3)
    return blank


def bucketize(labels: LabelSet, times: Floats, values: Floats, step: float) -> Series:
    """`times` must be sorted and distinct; `step` is the usual time between two samples."""
    if BUCKET < step <= HOUR:  # a coarse export: each point holds until the next
        held = np.arange(0, step, BUCKET)
        times, values = (times[:, None] + held).ravel(), np.repeat(values, len(held))
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
    starts, first, count = np.unique(
        (times // BUCKET).astype(np.int64) * BUCKET, return_index=True, return_counts=True
    )
    return Series(
        labels, starts, np.add.reduceat(values, first) / count, np.maximum.reduceat(values, first), count
    )


def combine(copies: Sequence[Series]) -> Series:
    """Replicas of one series as one. Each bucket comes from the copy that saw most of it: nothing adds."""
    if len(copies) == 1:
        return copies[0]
    starts, mean, peak, count = (
        np.concatenate([getattr(copy, name) for copy in copies])
        for name in ("starts", "mean", "peak", "count")
    )
    order = np.lexsort((-mean, -count, starts))
    distinct, first = np.unique(starts[order], return_index=True)
    best = order[first]
    return Series(
        copies[0].labels, distinct, mean[best], np.maximum.reduceat(peak[order], first), count[best]
    )


def highest(parts: Sequence[Series]) -> Series:
    """The highest value that any of them has in each bucket."""
    merged = combine(parts)
    return Series(merged.labels, merged.starts, merged.peak, merged.peak, merged.count)


def aligned(series: Series, values: Floats, starts: Ints) -> Floats:
    """The series' `values` in these buckets, and NaN where it has none."""
    at = np.minimum(np.searchsorted(series.starts, starts), len(series.starts) - 1)
    return np.where(series.starts[at] == starts, values[at], np.nan)


def total(parts: Sequence[Series]) -> Series:
    """Series that take turns, such as a pod's phases, as one whose sample counts add up."""
    starts, count = parts[0].starts, parts[0].count
    if len(parts) > 1:
        starts, index = np.unique(np.concatenate([part.starts for part in parts]), return_inverse=True)
        count = np.bincount(index, np.concatenate([part.count for part in parts])).astype(np.int64)
    return Series(parts[0].labels, starts, np.ones(len(starts)), np.ones(len(starts)), count)


class Presence:
    """When a series existed. At its edges, the count of samples tells how much of a bucket that was."""

    def __init__(self, heartbeat: Series | None, moment: Span | None = None) -> None:
        """With `moment`, the series are a single scrape, which speaks for that whole span."""
        self._moment = moment
        counts = heartbeat.count if heartbeat else np.ones(1, np.int64)
        self._interval = BUCKET / max(1.0, float(np.median(counts) if len(counts) >= 5 else counts.max()))
        # Scrapes need not fall evenly into buckets, so a bucket watched throughout is its own measure.
        scrapes = dict(zip(heartbeat.starts.tolist(), counts.tolist(), strict=True)) if heartbeat else {}
        self._scrapes = {
            start: count
            for start, count in scrapes.items()
            if {start - BUCKET, start + BUCKET} <= scrapes.keys()
        }

    def runs(self, series: Series, not_before: int = 0) -> list[Span]:
        if self._moment:
            return [self._moment]
        if series.starts[-1] - series.starts[0] == (len(series.starts) - 1) * BUCKET:
            return [self._run(series, 0, len(series.starts) - 1, not_before)]
        breaks = np.flatnonzero(np.diff(series.starts) > BUCKET)
        edges: Iterable[tuple[int, int]] = zip(
            [0, *(breaks + 1)], [*breaks, len(series.starts) - 1], strict=True
        )
        return [self._run(series, first, last, not_before) for first, last in edges]

    def _run(self, series: Series, first: int, last: int, not_before: int) -> Span:
        def seen(index: int) -> int:
            scrapes = self._scrapes.get(int(series.starts[index]))
            return min(
                BUCKET, round(int(series.count[index]) * (BUCKET / scrapes if scrapes else self._interval))
            )

        opening, closing = int(series.starts[first]), int(series.starts[last])
        if first < last:
            return Span(opening + BUCKET - seen(first), closing + seen(last))
        start = min(max(opening, not_before), opening + BUCKET)
        return Span(start, min(start + seen(first), opening + BUCKET))
