"""The node's turn daemon. The shares' folders are all its state, so it can be killed at any time."""

import fcntl
import logging
import resource
import select
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import closing
from pathlib import Path

from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import Policy
from gpuhour.vgpu import meter
from gpuhour.vgpu.link import Link, Links
from gpuhour.vgpu.turns import Card, Seat, Seen

log = logging.getLogger(__name__)

_ALIVE = ".alive"
_SILENCE = 3.0
_BUSY_TICK_MS = 2  # bells make handovers prompt, so this only times the end of a turn
_QUIET_TICK_MS = 20
_CHORES_NS = 50_000_000
_GLANCE_NS = 100_000_000  # a container that does not ring is looked at this often
_MOST_RINGS = 50  # between chores; past it, a container's bell goes unheard until the next


def alive(root: Path) -> bool:
    try:
        return abs(time.time() - (root / _ALIVE).stat().st_mtime) < _SILENCE
    except OSError:
        return False


class _Turns:
    def __init__(self, root: Path) -> None:
        self._links = Links(root, self._leave)
        self._cards: dict[str, Card] = defaultdict(Card)
        self._seats: dict[str, dict[Link, Seat]] = defaultdict(dict)
        self._bells: dict[int, Link] = {}
        self._poll = select.poll()
        self._due_ns: dict[str, int] = {}
        self._rings: Counter[int] = Counter()

    def close(self) -> None:
        self._links.close()

    def _leave(self, link: Link) -> None:
        link.set_free()
        card = link.share.limits.card
        if seat := self._seats[card].pop(link, None):
            self._cards[card].remove(seat)
            self._poll.unregister(link.bell)
            del self._bells[link.bell]

    def chores(self, now_ns: int) -> None:
        for bell, rings in self._rings.items():
            if rings >= _MOST_RINGS:
                self._poll.modify(bell, select.POLLIN)
        self._rings.clear()
        for link in self._links.refresh():
            holder, limits = link.share.holder, link.share.limits
            log.info("Serving %s/%s/%s on %s.", holder.namespace, holder.pod, holder.container, limits.card)
            if limits.policy is not Policy.MEMORY_ONLY:
                capped = limits.policy is Policy.ISOLATED
                self._seats[limits.card][link] = self._cards[limits.card].add(limits.percent, capped)
                self._poll.register(link.bell, select.POLLIN)
                self._bells[link.bell] = link
                self._step(limits.card)
        for link in self._links:
            link.beat(now_ns)

    def _step(self, name: str, rung: Container[Link] = ()) -> None:
        card, seats = self._cards[name], self._seats[name]
        now_ns = time.monotonic_ns()
        for link, seat in seats.items():
            if link in rung or card.may_launch(seat) or now_ns - link.looked_ns >= _GLANCE_NS:
                seat.seen = link.look(now_ns)
            elif seat.seen.launched or seat.seen.busy:
                seat.seen = Seen(seat.seen.waiting)
        card.step(now_ns / 1e9)
        for link, seat in seats.items():
            link.set_gate(card.gate(seat))
        # On a beat that all cards share, so that one waking serves them all.
        tick_ns = (_BUSY_TICK_MS if card.contended else _QUIET_TICK_MS) * 1_000_000
        self._due_ns[name] = now_ns - now_ns % tick_ns + tick_ns

    def wait_and_step(self) -> None:
        now_ns = time.monotonic_ns()
        wait_ms = min(((due - now_ns) / 1e6 for due in self._due_ns.values()), default=_QUIET_TICK_MS)
        rung = set()
        for bell, _ in self._poll.poll(max(wait_ms, 0)):
            rung.add(link := self._bells[bell])
            link.hush()
            self._due_ns[link.share.limits.card] = 0
            self._rings[bell] += 1
            if self._rings[bell] >= _MOST_RINGS:
                self._poll.modify(bell, 0)
        now_ns = time.monotonic_ns()
        for name in [name for name, due in self._due_ns.items() if due <= now_ns]:
            self._step(name, rung)


def serve(root: Path, stop: threading.Event, readings: meter.Readings | None = None) -> None:
    root.mkdir(parents=True, exist_ok=True)
    # A share takes six files, and a container often starts with a limit of 1,024.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (root / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(f"Another daemon serves {root}. Stop it first.") from None
        metering = threading.Thread(
            target=meter.run, args=(root, stop, readings or meter.Nvml()), daemon=True
        )
        metering.start()
        try:
            with closing(_Turns(root)) as turns:
                _loop(root, stop, turns, metering)
        finally:
            stop.set()
            (root / _ALIVE).unlink(missing_ok=True)


def _loop(root: Path, stop: threading.Event, turns: _Turns, metering: threading.Thread) -> None:
    chores_at = touched_at = 0
    while not stop.is_set():
        now_ns = time.monotonic_ns()
        if now_ns >= chores_at:
            turns.chores(now_ns)
            chores_at = now_ns + _CHORES_NS
        if now_ns >= touched_at:
            if not metering.is_alive() and not stop.is_set():
                raise Unavailable("The memory meter has stopped, for the reason logged above.")
            (root / _ALIVE).touch()
            touched_at = now_ns + 1_000_000_000
        turns.wait_and_step()
