"""Each day's readings, reduced to running figures for every pod and workload."""

from collections import defaultdict

import numpy as np

from gpuhour.ledger.arrays import Flags, Floats, Ints, expand, offsets, sums
from gpuhour.ledger.footprints.holders import Holders
from gpuhour.ledger.footprints.sheet import Picks, Sheet
from gpuhour.ledger.intervals import LINE, Intervals
from gpuhour.model.times import BUCKET, DAY, HOUR, Span

LEVELS = 200  # of activity, for percentiles
IDLE_CONTEXT_MIB = 1024  # what a process holds of a card that it has only opened
_OVER_TOTAL = 1.05  # used and free are sampled apart
_HALF_HOUR = HOUR // BUCKET // 2


class _Cells:
    """One for each bucket of the day that a picked pod touches, in order of pod and time."""

    def __init__(self, holders: Holders, picks: Picks, day: Span) -> None:
        self.pods = np.unique(picks.pod)
        opens = np.maximum(holders.opens[self.pods], day.start) // BUCKET
        counts = np.minimum(holders.closes[self.pods], day.end) // BUCKET - opens
        index, bucket = expand(opens, counts)
        self.first = offsets(counts)
        self.pod, self.start = self.pods[index], bucket * BUCKET
        own = np.searchsorted(self.pods, picks.pod)
        self.of_row = expand(
            (self.first - opens)[own] + picks.start // BUCKET, (picks.end - picks.start) // BUCKET
        )[1]
        ends = np.minimum(self.start + BUCKET, holders.end[self.pod])
        self.seconds: Ints = ends - np.maximum(self.start, holders.start[self.pod])

    def highest(self, values: Floats) -> Floats:
        """Of readings by row; -1 where there is none."""
        found = np.full(len(self.pod), -1, values.dtype)
        np.maximum.at(found, self.of_row, np.fmax(values, -1))
        return found

    def by_pod(self, values: Floats | Ints) -> Floats:
        return np.add.reduceat(values, self.first, dtype=np.float64)

    def spans(self, flags: Flags) -> tuple[Ints, Ints]:
        """On the line of `Intervals`."""
        before, after = np.append(False, flags[:-1]), np.append(flags[1:], False)
        before[self.first], after[self.first - 1] = False, False
        opens, closes = np.flatnonzero(flags & ~before), np.flatnonzero(flags & ~after)
        return self.pod[opens] * LINE + self.start[opens], self.pod[closes] * LINE + self.start[
            closes
        ] + BUCKET


class Tally:
    """Arrays are by pod unless they say otherwise. A peak is -1 where nothing was read."""

    def __init__(self, holders: Holders, workloads: int, days: int) -> None:
        self._holders, count = holders, len(holders)
        self.seconds, self.active_seconds = np.zeros(count), np.zeros(count)
        self.memory_seconds, self.mib_seconds = np.zeros(count), np.zeros(count)
        self.memory, self.peak, self.busiest_hour = (np.full(count, -1.0) for _ in range(3))
        self.device_cards = np.zeros(count)
        self.conflict, self.impossible = np.zeros(count, bool), np.zeros(count, bool)
        self.levels = np.zeros((workloads, LEVELS + 1), np.int64)  # buckets at each, by workload
        self.daily_memory = np.full((workloads, days), -1.0)  # by workload
        self.hourly_work = np.zeros((workloads, days, DAY // HOUR), np.float32)  # by workload, in cards
        self._spans: dict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
        self._devices: dict[str, int] = {}
        self._pairs: dict[str, list[Ints]] = defaultdict(list)  # of pod and device

    def add(self, number: int, day: Span, sheet: Sheet, picks: Picks) -> None:
        if not len(picks.pod):
            return
        cells = _Cells(self._holders, picks, day)
        pick, row = picks.rows(sheet)
        first = offsets((picks.end - picks.start) // BUCKET)
        size = sheet.size[sheet.series[picks.run]]
        activity, memory, working = sheet.activity[row], sheet.memory[row], sheet.working[row]
        self._add_activity(cells, activity, size[pick], number)
        self._add_memory(cells, memory, number)
        self._spans["working"].append(
            cells.spans(np.bincount(cells.of_row[working], None, len(cells.pod)) > 0)
        )

        peak, total = np.fmax.reduceat(memory, first), np.fmax.reduceat(sheet.total_memory[row], first)
        total = np.where(np.isnan(total), self._holders.card_mib[picks.pod], total)
        self.impossible[picks.pod[(total > 0) & (peak > total * _OVER_TOTAL)]] = True
        self.conflict[picks.pod[np.logical_or.reduceat(sheet.stuck[row], first)]] = True
        np.maximum.at(self.device_cards, picks.pod, size)
        pairs = picks.pod * LINE + self._number_devices(sheet)[sheet.series[picks.run]]
        measured = ~np.isnan(np.fmax.reduceat(activity, first))
        self._pairs["measured"].append(pairs[measured])
        self._pairs["used"].append(pairs[np.logical_or.reduceat(working, first) | (peak > IDLE_CONTEXT_MIB)])

    def _add_activity(self, cells: _Cells, activity: Floats, size: Floats, number: int) -> None:
        count, reach = len(cells.pod), self._holders.reach[cells.pod]
        known = ~np.isnan(activity)
        measured = np.minimum(sums(cells.of_row, size * known, count), reach)
        work = np.minimum(sums(cells.of_row, size * np.fmax(activity, 0), count), measured)
        weight = cells.seconds / reach
        self.seconds[cells.pods] += cells.by_pod(measured * weight)
        self.active_seconds[cells.pods] += cells.by_pod(work * weight)
        today = self.hourly_work[:, number]
        hour = self._holders.workload[cells.pod] * today.shape[1] + cells.start % DAY // HOUR
        today += sums(hour, work * cells.seconds / HOUR, today.size).reshape(today.shape)

        busiest = cells.highest(activity)
        seen = busiest >= 0
        self._spans["measured"].append(cells.spans(seen))
        self.peak[cells.pods] = np.maximum(self.peak[cells.pods], np.maximum.reduceat(busiest, cells.first))
        level = np.ceil(np.minimum(busiest[seen], 1) * LEVELS - 1e-3).astype(np.int64)
        place = self._holders.workload[cells.pod[seen]] * (LEVELS + 1) + level
        self.levels += np.bincount(place, None, self.levels.size).reshape(self.levels.shape)

        opens = cells.start % HOUR == 0
        opens[cells.first] = True
        hours = np.flatnonzero(opens)
        buckets = np.add.reduceat(seen, hours, dtype=np.int64)
        means = np.add.reduceat(busiest * seen, hours, dtype=np.float64) / np.maximum(buckets, 1)
        np.maximum.at(self.busiest_hour, cells.pod[hours], np.where(buckets >= _HALF_HOUR, means, -1))

    def _add_memory(self, cells: _Cells, memory: Floats, number: int) -> None:
        fullest = cells.highest(memory)
        seconds = cells.seconds * (fullest >= 0)
        self.memory_seconds[cells.pods] += cells.by_pod(seconds)
        self.mib_seconds[cells.pods] += cells.by_pod(seconds * fullest)
        peak = np.maximum.reduceat(fullest, cells.first)
        self.memory[cells.pods] = np.maximum(self.memory[cells.pods], peak)
        np.maximum.at(self.daily_memory[:, number], self._holders.workload[cells.pods], peak)

    def _number_devices(self, sheet: Sheet) -> Ints:
        """By series, and the same on every day."""
        heads = sheet.heads.select(["card", "instance"]).take(np.unique(sheet.device, return_index=True)[1])
        names = map("{} {}".format, *(column.to_pylist() for column in heads.columns))
        numbers = np.array([self._devices.setdefault(name, len(self._devices)) for name in names])
        return numbers[sheet.device]

    def spans(self, kind: str) -> Intervals:
        """`measured` or `working`, within the time that each pod held its node."""
        none = np.zeros(0, np.int64)
        opens, closes = map(np.concatenate, zip((none, none), *self._spans.pop(kind, []), strict=True))
        pod = opens // LINE
        start, end = self._holders.start[pod], self._holders.end[pod]
        return Intervals.of(pod, np.maximum(opens % LINE, start), np.minimum(closes % LINE, end))

    def devices(self, kind: str) -> Ints:
        """`measured` or `used`. Unnamed series bring the node's idle cards too, so no more than it holds."""
        pairs = np.unique(np.concatenate([np.zeros(0, np.int64), *self._pairs[kind]]))
        held = np.ceil(self._holders.reach / np.where(self.device_cards > 0, self.device_cards, 1) - 1e-6)
        return np.minimum(np.bincount(pairs // LINE, None, len(self._holders)), held.astype(np.int64))
