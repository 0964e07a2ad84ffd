"""The event loop, in whole numbers. A task is due when it started in history, so any wait is an extra one."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import cast

import numpy as np

from gpuhour.simulation.backtest.ground import Ground, Shape
from gpuhour.simulation.backtest.room import OFF, Room, Setup
from gpuhour.simulation.backtest.tasks import GUEST, INTRICATE, KEEPS_END, Tasks

# An event is one number: its time, its sort and its subject. Arrivals come between ON and SCALE_DOWN.
_END, _OFF, _ON, _SCALE_DOWN, _TIDY, _DEADLINE = range(6)
_BITS = 28
_TIME, _SUBJECT = _BITS + 3, (1 << _BITS) - 1
_TIDY_EVERY, _TIDY_NODES = 900, 3
_Group = tuple[int, ...]


@dataclass
class Trace:
    """By task. Those that started on time are not named."""

    queued: dict[int, int] = field(default_factory=dict)  # seconds
    booted: dict[int, int] = field(default_factory=dict)  # seconds spent waiting for a new node
    never: set[int] = field(default_factory=set)
    evicted: set[int] = field(default_factory=set)
    moved: int = 0  # to empty a node
    switches: list[tuple[int, int, int]] = field(default_factory=list)  # time, row, and 1 for on or -1
    gave_up: bool = False


class Run:
    def __init__(
        self,
        ground: Ground,
        tasks: Tasks,
        setup: Setup,
        end: int,
        movable: Callable[[int], bool],
        patience: Callable[[int], int] | None,
    ) -> None:
        """With `patience`, it gives up as soon as a task has queued for longer than that."""
        self._ground, self._tasks, self._setup, self._until = ground, tasks, setup, end
        self._movable, self._patience = movable, patience
        self._room, self._trace = Room(ground, tasks, setup), Trace()
        self._shapes = cast(list[Shape], tasks.shape)
        self._due = tasks.start if setup.idle is None else tasks.asked
        self._starts, self._ends = tasks.start.tolist(), tasks.end.tolist()
        self._where = [-1] * len(self._ends)
        self._running: list[set[int]] = [set() for _ in ground.rows]
        self._empty_since = [0] * len(ground.rows)
        self._events: list[int] = []
        self._line: dict[Hashable, deque[_Group]] = {}
        self._since: dict[int, int] = {}
        self._on, self._is_off = 0, False
        self._may_boot = () if setup.idle is None else setup.rows

    def play(self) -> Trace:
        tasks, room, events, shapes, where = self._tasks, self._room, self._events, self._shapes, self._where
        order = np.argsort(self._due, kind="stable")
        opening = int(np.searchsorted(self._due[order], 0, "right"))
        self._open([task for task in order[:opening].tolist() if shapes[task]])
        homes, flags, gangs, levels, ready = tasks.home, tasks.flags, tasks.gangs, room.levels, room.ready
        homing = not self._setup.packs
        for task, now in zip(order[opening:].tolist(), self._due[order[opening:]].tolist(), strict=True):
            limit = now << _TIME | _SCALE_DOWN << _BITS
            if events and events[0] < limit and not self._advance(limit):
                return self._trace
            if (shape := shapes[task]) is None:
                continue
            row = homes[task]
            if task in gangs:
                members = tuple(one for one in gangs[task] if shapes[one])
                if task == members[-1]:
                    self._arrive(tuple(sorted(members, key=lambda one: -shapes[one].gpu)), now)
                continue
            guest = flags[task] & GUEST
            if row < 0 or levels[row] == OFF or ready[row] > now or not (homing or guest):
                row = -1
            if row < 0 or not room.at_home(task, shape, row):
                if guest:
                    continue
                if (row := room.choose(task, shape, now, not homing, None, self._may_boot)) < 0:
                    self._queue((task,), now)
                    continue
            room.take(task, shape, row)
            where[task] = row
            self._begin(
                task, row, now, now if levels[row] != OFF and ready[row] <= now else self._boot(row, now)
            )
        if self._advance(self._until << _TIME):
            for task in list(self._since):
                self._give_up_on(task, self._until)
        return self._trace

    def _at(self, time: int, sort: int, subject: int = 0) -> None:
        heappush(self._events, time << _TIME | sort << _BITS | subject)

    def _open(self, tasks: list[int]) -> None:
        """Pods stay where they were if the others fit around them. If not, all are packed afresh."""
        setup, rows, shapes, flags = self._setup, self._ground.rows, self._shapes, self._tasks.flags
        for row in setup.rows:
            if setup.idle is None or rows[row].starts_on or row in setup.divided:
                self._switch(row, 0, on=True)
        for row in setup.rows:
            if self._on < setup.minimum and self._room.levels[row] == OFF:
                self._switch(row, 0, on=True)
        for start, end in setup.off:
            self._at(start, _OFF)
            self._at(end, _ON)
        if setup.consolidate:
            self._at(0, _TIDY)
        guests = [task for task in tasks if flags[task] & GUEST]
        self._seat([task for task in guests if shapes[task].gpu])
        pods = [task for task in tasks if not flags[task] & GUEST]
        pods.sort(key=lambda task: (-shapes[task].gpu, not flags[task] & INTRICATE, -shapes[task].cpu))
        if left := self._pack(self._seat(pods)):
            self._lift(pods)
            if len(afresh := self._pack(pods)) < len(left):
                left = afresh
            else:
                self._lift(pods)
                self._pack(self._seat(pods))
        self._seat([task for task in guests if not shapes[task].gpu])
        for task in tasks:
            if (row := self._where[task]) >= 0:
                self._begin(task, row, 0, 0)
        for task in left:
            self._queue((task,), 0)
        for row in setup.rows if setup.idle is not None else ():
            # What is empty now has been so for a while, or the saving would grow with the window.
            self._emptied(row, -(setup.idle or 0))

    def _seat(self, tasks: Sequence[int]) -> list[int]:
        for task in tasks:
            row = self._tasks.home[task]
            if (
                row >= 0
                and self._room.levels[row] != OFF
                and self._room.at_home(task, self._shapes[task], row)
            ):
                self._put(task, row)
        return [task for task in tasks if self._where[task] < 0]

    def _pack(self, tasks: Sequence[int]) -> list[int]:
        for task in tasks:
            if (row := self._room.choose(task, self._shapes[task], 0, True, None, self._may_boot)) >= 0:
                if self._room.levels[row] == OFF:
                    self._switch(row, 0, on=True)
                self._put(task, row)
        return [task for task in tasks if self._where[task] < 0]

    def _put(self, task: int, row: int) -> None:
        self._room.take(task, self._shapes[task], row)
        self._where[task] = row

    def _lift(self, tasks: Sequence[int]) -> None:
        for task in tasks:
            if (row := self._where[task]) >= 0:
                self._room.take(task, self._shapes[task], row, -1)
                self._where[task] = -1
                self._running[row].discard(task)

    def _begin(self, task: int, row: int, now: int, began: int) -> None:
        flags, end = self._tasks.flags[task], self._ends[task]
        if not flags & GUEST:
            self._running[row].add(task)
        if began > now:
            self._trace.booted[task] = began - now
        if not flags & KEEPS_END:
            end = self._ends[task] = end + began - self._starts[task]
        heappush(self._events, end << _TIME | task)

    def _advance(self, limit: int) -> bool:
        """False if it gave up."""
        events, where, room, shapes = self._events, self._where, self._room, self._shapes
        idle, freed = self._setup.idle, False
        while events and events[0] < limit:
            event = heappop(events)
            now, sort, subject = event >> _TIME, event >> _BITS & 7, event & _SUBJECT
            if sort:
                if sort == _DEADLINE and subject in self._since:
                    self._trace.gave_up = True
                    return False
                freed |= self._happen(now, sort, subject)
            elif (row := where[subject]) >= 0 and self._ends[subject] == now:
                room.take(subject, shapes[subject], row, -1)
                where[subject], freed = -1, True
                running = self._running[row]
                running.discard(subject)
                if idle is not None and not running and not self._tasks.flags[subject] & GUEST:
                    self._emptied(row, now)
            elif subject in self._since and self._tasks.flags[subject] & KEEPS_END:
                self._give_up_on(subject, now)
            if freed and self._line and not (events and events[0] < now << _TIME | _SCALE_DOWN << _BITS):
                self._serve(now)
                freed = False
        return True

    def _happen(self, now: int, sort: int, row: int) -> bool:
        """Whether a task that waits may now fit."""
        setup = self._setup
        if sort == _SCALE_DOWN:
            empty = not self._running[row] and self._empty_since[row] + (setup.idle or 0) <= now
            if empty and self._room.levels[row] != OFF and self._on > self._least():
                self._switch(row, now, on=False)
        elif sort == _OFF:
            self._switch_off(now)
        elif sort == _ON:
            self._is_off, self._may_boot = False, () if setup.idle is None else setup.rows
            for one in setup.rows:
                if self._room.levels[one] == OFF and (setup.idle is None or self._on < setup.minimum):
                    self._switch(one, now, on=True)
        elif sort == _TIDY:
            self._tidy(now)
        return sort in (_OFF, _ON, _TIDY)

    def _least(self) -> int:
        setup = self._setup
        return min(setup.minimum, setup.nodes_when_off) if self._is_off else setup.minimum

    def _switch(self, row: int, now: int, on: bool) -> None:
        self._room.switch(row, on)
        self._on += 1 if on else -1
        self._trace.switches.append((now, row, 1 if on else -1))

    def _boot(self, row: int, now: int) -> int:
        if self._room.levels[row] == OFF:
            self._switch(row, now, on=True)
            self._room.ready[row] = now + self._setup.boot
        return max(now, self._room.ready[row])

    def _emptied(self, row: int, now: int) -> None:
        self._empty_since[row] = now
        self._at(now + (self._setup.idle or 0), _SCALE_DOWN, row)

    def _switch_off(self, now: int) -> None:
        """The busiest nodes stay. An autoscaler may still add one for a pod that comes."""
        self._is_off = True
        on = [row for row in self._setup.rows if self._room.levels[row] != OFF]
        going = sorted(on, key=lambda row: -len(self._running[row]))[self._setup.nodes_when_off :]
        if self._setup.idle is not None:
            going = [row for row in going if not self._running[row]]
        tasks = sorted(task for row in going for task in self._running[row])
        self._lift(tasks)
        for row in going:
            self._switch(row, now, on=False)
        for task in tasks:
            self._starts[task] = now
            if now:
                self._trace.evicted.add(task)
            self._arrive((task,), now)

    def _tidy(self, now: int) -> None:
        """Empty the least used nodes, where all their pods may be moved and fit on others in use."""
        self._at(now + max(_TIDY_EVERY, self._setup.idle or 0), _TIDY)
        room, full = self._room, self._ground.gpu
        used = sorted(
            (row for row in self._setup.rows if self._running[row]), key=lambda row: full[row] - room.gpu[row]
        )
        others = bytearray(map(bool, self._running))
        movable = (row for row in used if all(map(self._movable, self._running[row])))
        failures = 0
        for row in movable:
            if failures == _TIDY_NODES or sum(others) <= max(1, self._least()):
                return
            tasks = sorted(self._running[row], key=lambda task: (-self._shapes[task].gpu, task))
            self._lift(tasks)
            others[row] = False
            if self._fill(tuple(tasks), now, bytes(others), homing=False, packs=True, may_boot=()):
                self._trace.moved += len(tasks)
                if self._setup.idle is not None:
                    self._emptied(row, now)
            else:
                others[row], failures = True, failures + 1
                for task in tasks:
                    self._put(task, row)
            for task in tasks:
                self._running[self._where[task]].add(task)

    def _arrive(self, group: _Group, now: int) -> None:
        if not self._start(group, now):
            self._queue(group, now)

    def _queue(self, group: _Group, now: int) -> None:
        for task in group:
            self._since[task] = now
            if self._tasks.flags[task] & KEEPS_END:
                self._at(self._ends[task], _END, task)
            if self._patience:
                self._at(now + self._patience(task), _DEADLINE, task)
        # Equal tasks stand together, so that one refusal answers for them all.
        first = group[0]
        kind = self._tasks.owned[first].workload if self._tasks.flags[first] & INTRICATE else None
        sizes = frozenset(Counter(self._shapes[task] for task in group).items())
        self._line.setdefault((kind, sizes, self._tasks.same.get(first)), deque()).append(group)

    def _serve(self, now: int) -> None:
        heads = sorted((self._rank(own[0]), id(own), kind) for kind, own in self._line.items())
        while heads:
            _, number, kind = heappop(heads)
            own = self._line[kind]
            group = tuple(task for task in own[0] if task in self._since)
            if group and not self._start(group, now):
                continue
            for task in group:
                self._trace.queued[task] = self._trace.queued.get(task, 0) + now - self._since.pop(task)
            own.popleft()
            if own:
                heappush(heads, (self._rank(own[0]), number, kind))
            else:
                del self._line[kind]

    def _rank(self, group: _Group) -> tuple[float, int, int]:
        return -self._shapes[group[0]].sample.priority, self._starts[group[0]], group[0]

    def _start(self, group: _Group, now: int) -> bool:
        packs = self._setup.packs
        ways = (True, False) if len(group) > 1 and not packs else (not packs,)
        tries = ((domain, homing) for domain in self._room.domains(group[0]) for homing in ways)
        if not any(self._fill(group, now, domain, homing, packs, self._may_boot) for domain, homing in tries):
            return False
        began = max(self._boot(self._where[task], now) for task in group)
        for task in group:
            self._begin(task, self._where[task], now, began)
        return True

    def _fill(
        self,
        group: _Group,
        now: int,
        within: bytes | None,
        homing: bool,
        packs: bool,
        may_boot: Sequence[int],
    ) -> bool:
        """Put all of them on nodes, or none."""
        room = self._room
        for number, task in enumerate(group):
            row, shape = self._tasks.home[task], self._shapes[task]
            usable = homing and row >= 0 and room.levels[row] != OFF and (within is None or within[row])
            if not (usable and room.at_home(task, shape, row)):
                row = room.choose(task, shape, now, packs, within, may_boot)
            if row < 0:
                self._lift(group[:number])
                return False
            self._put(task, row)
        return True

    def _give_up_on(self, task: int, now: int) -> None:
        self._trace.queued[task] = self._trace.queued.get(task, 0) + now - self._since.pop(task)
        self._trace.never.add(task)
