"""The node's turn daemon. The shares' folders are all its state, so it can be killed at any time."""

import fcntl
import logging
import select
import threading
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import Policy
from gpuhour.vgpu import meter
from gpuhour.vgpu.link import Link, Links
from gpuhour.vgpu.turns import Card, Seat

log = logging.getLogger(__name__)

_ALIVE = ".alive"
_SILENCE = 3.0
_BUSY_TICK_MS = 2  # bells make handovers prompt, so this only times the end of a turn
_QUIET_TICK_MS = 20
_CHORES_NS = 50_000_000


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
        self._stepped_ns: dict[str, int] = defaultdict(int)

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

    def _step(self, name: str) -> None:
        card, seats = self._cards[name], self._seats[name]
        now_ns = self._stepped_ns[name] = time.monotonic_ns()
        for link, seat in seats.items():
            seat.seen = link.look(now_ns)
        card.step(now_ns / 1e9)
        for link, seat in seats.items():
            link.set_gate(card.gate(seat))

    def wait_and_step(self) -> None:
        ticks = {
            name: _BUSY_TICK_MS if card.contended else _QUIET_TICK_MS for name, card in self._cards.items()
        }
        rung = set()
        for descriptor, _ in self._poll.poll(min(ticks.values(), default=_QUIET_TICK_MS)):
            link = self._bells[descriptor]
            link.hush()
            rung.add(link.share.limits.card)
        now_ns = time.monotonic_ns()
        for name, tick in ticks.items():
            if name in rung or now_ns - self._stepped_ns[name] >= tick * 1_000_000:
                self._step(name)


def serve(root: Path, stop: threading.Event, readings: meter.Readings | None = None) -> None:
    root.mkdir(parents=True, exist_ok=True)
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
