"""Whose turn it is on one card. Pure: the daemon brings the time and what it saw, and sets the gates.

One container launches at a time. It is charged for the time that it holds the card, until its work has
drained, divided by its percentage; the waiter that has been charged least goes next. Times are in seconds.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuhour.vgpu.pages import Gate

TURN = 0.020  # the least that a busy container keeps the card
GRACE = 0.005  # a pause up to this long counts as work
CREDIT = 2 * TURN  # the most that idleness earns
DEBT = 2.0  # the most card time that an overrun is paid back with
DRAIN = 0.5  # work that lasts longer is overlapped
RECLAIM = 0.06  # and so is work that was queued on a lent card, this long after a neighbour is back
QUIET = 0.1  # after this long, a neighbour's share is lent out
STARVED = 5.0  # nobody waits longer, whatever it owes: its running kernel may need its next one
PERIOD = 0.1  # a ceiling holds over about this long
_LONGEST_STEP = 0.25  # past it the daemon itself was stalled


class Seen(NamedTuple):
    """A container's processes together."""

    waiting: bool = False
    in_flight: bool = False
    launched: bool = False  # since the last step
    busy: float = 0.0  # with work in flight, since the last step


@dataclass(eq=False)
class Seat:
    share: float  # of the card
    capped: bool
    seen: Seen = field(default_factory=Seen)
    charged: float = 0.0
    active_at: float = -QUIET
    waiting_since: float | None = None
    ended_at: float = -DRAIN  # its last turn
    lent_at: float = -DRAIN  # forgotten once its queue has been empty
    budget: float = 0.0  # under a ceiling
    unbilled: float = 0.0
    spent: bool = False

    def bill(self, elapsed: float) -> None:
        """Its processes report in steps and may overlap, but use no more than the time there was."""
        used = min(elapsed, self.unbilled + self.seen.busy)
        self.unbilled = min(self.unbilled + self.seen.busy - used, GRACE)
        self.budget = max(-DEBT, min(self.budget + elapsed * self.share - used, CREDIT))
        self.spent = self.budget < (min(TURN, PERIOD * self.share) if self.spent else 0)

    def draining(self, now: float) -> bool:
        """Whether the next turn waits for its work."""
        overdue = now - self.ended_at >= DRAIN or RECLAIM < now - self.lent_at < DRAIN
        return self.seen.in_flight and not overdue

    def starved(self, now: float) -> bool:
        return self.waiting_since is not None and now - self.waiting_since > STARVED

    def asks(self, now: float) -> bool:
        return self.seen.waiting and (not self.spent or self.starved(now))


class Card:
    def __init__(self) -> None:
        self.seats: list[Seat] = []
        self.holder: Seat | None = None
        self._granted_at = 0.0
        self._now = 0.0
        self._clock = 0.0  # what the least charged of the busy seats has been charged

    def add(self, percent: int, capped: bool) -> Seat:
        seat = Seat(max(percent, 1) / 100, capped and percent < 100, charged=self._clock)
        self.seats.append(seat)
        return seat

    def remove(self, seat: Seat) -> None:
        self.seats.remove(seat)
        if self.holder is seat:
            self.holder = None

    @property
    def contended(self) -> bool:
        """Whether the next step is due soon, and not only when somebody rings."""
        return any(seat.seen.waiting and seat is not self.holder for seat in self.seats) or bool(
            self.holder and self.holder.capped and self._now - self.holder.active_at < QUIET
        )

    def may_launch(self, seat: Seat) -> bool:
        """Any other seat rings before it does anything new."""
        return seat is self.holder or seat.seen.in_flight or self._now - seat.ended_at < GRACE

    def gate(self, seat: Seat) -> Gate:
        if seat is not self.holder:
            return Gate.WAIT
        if seat.capped or any(one is not seat and self._now - one.active_at < QUIET for one in self.seats):
            return Gate.TURN
        return Gate.LENT

    def step(self, now: float) -> None:
        """Set each seat's `seen` first."""
        if self.holder and self.gate(self.holder) is Gate.LENT:
            self.holder.lent_at = now
        returning = [seat for seat in self.seats if seat.seen.waiting and now - seat.active_at > GRACE]
        returning = [seat for seat in returning if seat.waiting_since is None]
        self._charge(now)
        asking = [seat for seat in self.seats if seat is not self.holder and seat.asks(now)]
        if self.holder and self._turn_is_over(self.holder, asking, returning):
            self.holder.ended_at = now
            self.holder = None
        if self.holder:
            return
        if len(self.seats) == 1 and not self.seats[0].capped:
            self._grant(self.seats[0])
        elif asking:
            chosen = min(asking, key=lambda seat: (not seat.starved(now), seat.charged))
            if not any(seat.draining(now) for seat in self.seats if seat is not chosen):
                self._grant(chosen)

    def _grant(self, seat: Seat) -> None:
        self.holder, self._granted_at = seat, self._now
        if seat.spent:
            seat.budget, seat.spent = PERIOD * seat.share, False
        seat.waiting_since = None

    def _charge(self, now: float) -> None:
        elapsed, self._now = min(max(now - self._now, 0), _LONGEST_STEP), now
        for seat in self.seats:
            seen = seat.seen
            if seat is self.holder or seen.in_flight or seen.busy:
                seat.charged += elapsed / seat.share
            if seen.waiting or seen.in_flight or (seen.launched and seat is self.holder):
                seat.active_at = now
            if not seen.in_flight:
                seat.lent_at = -DRAIN
            if not seen.waiting or seat is self.holder:
                seat.waiting_since = None
            elif seat.waiting_since is None:
                seat.waiting_since = now
            if seat.capped:
                seat.bill(elapsed)
        busy = [seat.charged for seat in self.seats if now - seat.active_at <= GRACE and not seat.spent]
        self._clock = max(self._clock, min(busy, default=0))
        for seat in self.seats:
            if seat is self.holder and now - seat.active_at > GRACE:
                seat.charged -= elapsed / seat.share  # an idle holder keeps nobody waiting
            lowest, highest = self._clock - CREDIT / seat.share, self._clock + DEBT / seat.share
            seat.charged = min(max(seat.charged, lowest), highest)

    def _turn_is_over(self, holder: Seat, asking: list[Seat], returning: list[Seat]) -> bool:
        if holder.spent:
            return True
        if not asking:
            return False
        if self._now - holder.active_at > GRACE:
            return True
        served = self._now - self._granted_at >= TURN
        return any(
            (served and seat.starved(self._now))
            or (seat.charged < holder.charged and (served or seat in returning))
            for seat in asking
        )
