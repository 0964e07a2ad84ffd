"""The choice of turns, on a model of a card with no processes and no clock."""

from dataclasses import dataclass, field
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhour.vgpu import turns
from gpuhour.vgpu.pages import Gate
from gpuhour.vgpu.turns import Card, Seen

STEP = 0.001


@dataclass
class Work:
    """Keeps two kernels in flight whenever its gate is open."""

    percent: int
    kernel: int = 2  # steps
    capped: bool = False
    during: range = range(10**9)
    queue: list = field(default_factory=list)
    ran: list = field(default_factory=list)


def play(works, steps):
    card = Card()
    seats = [card.add(work.percent, work.capped) for work in works]
    for step in range(steps):
        gates = [card.gate(seat) for seat in seats]
        assert sum(gate is not Gate.WAIT for gate in gates) <= 1
        for work, gate in zip(works, gates, strict=True):
            if gate is not Gate.WAIT and step in work.during:
                work.queue += [work.kernel] * (2 - len(work.queue))
        running = [work for work in works if work.queue]
        for work, seat in zip(works, seats, strict=True):
            busy = bool(work.queue)
            if busy and work is running[step % len(running)]:
                work.ran.append(step)
                work.queue[0] -= 1
                work.queue = [left for left in work.queue if left]
            seat.seen = Seen(step in work.during, bool(work.queue), busy, busy * STEP)
        card.step(1 + step * STEP)
    return [100 * len(work.ran) / steps for work in works]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(5, 25), st.sampled_from([1, 3, 20])), min_size=1, max_size=4))
def test_busy_containers_divide_the_whole_card_by_their_requests(asked):
    got = play([Work(percent, kernel) for percent, kernel in asked], 4000)
    total = sum(percent for percent, _ in asked)
    assert got == pytest.approx([100 * percent / total for percent, _ in asked], abs=2)


@pytest.mark.parametrize("percents", [(20,), (1,), (50, 50), (10, 90), (30, 30, 30)])
def test_a_ceiling_is_reached_and_never_passed(percents):
    assert play([Work(percent, capped=True) for percent in percents], 5000) == pytest.approx(
        percents, abs=1.5
    )


def test_borrowing_an_idle_share_is_not_paid_back():
    borrower, owner = Work(5), Work(20, during=range(3000, 5000))
    play([borrower, owner], 5000)
    assert sum(step >= 3000 for step in borrower.ran) == pytest.approx(400, abs=40)
    assert owner.ran[0] - 3000 < 10


def test_a_kernel_that_never_ends_is_overlapped_and_its_container_still_gets_turns():
    card = Card()
    stuck, other = card.add(5, False), card.add(90, False)
    held = {stuck: [], other: []}
    for step in range(1200):
        stuck.seen = Seen(waiting=True, in_flight=step > 0)
        other.seen = Seen(waiting=step > 0)
        card.step(1 + step / 100)
        if card.holder:
            held[card.holder].append(step / 100)
    assert held[other][0] < turns.DRAIN + 0.1
    assert any(1 < at < turns.STARVED + 1 for at in held[stuck])


def test_a_card_is_lent_alone_or_beside_the_idle_and_taken_in_turns_beside_the_busy():
    card = Card()
    first = card.add(20, False)
    card.step(1)
    assert card.gate(first) is Gate.LENT
    second = card.add(5, False)
    card.step(2)
    assert (card.gate(first), card.gate(second)) == (Gate.LENT, Gate.WAIT)
    second.seen = Seen(waiting=True)
    first.seen = Seen(in_flight=True)
    card.step(3)
    assert Gate.LENT not in (card.gate(first), card.gate(second))
    card.remove(first)
    card.step(4)
    assert card.gate(second) is Gate.LENT


def test_a_container_back_from_idle_does_not_wait_for_a_deep_queue_on_the_lent_card():
    card = Card()
    borrower, owner = card.add(5, False), card.add(20, False)
    for step in range(1000):
        borrower.seen = Seen(waiting=True, in_flight=step > 0)
        owner.seen = Seen(waiting=step >= 500)
        card.step(1 + step * STEP)
        if card.holder is owner:
            break
    assert 550 < step < 570


def test_once_the_lent_queue_has_drained_turns_do_not_overlap():
    borrower, owner = Work(5, kernel=10), Work(20, during=range(500, 1000))
    play([borrower, owner], 1000)
    gaps = {later - step for step, later in pairwise(borrower.ran) if step > 500}
    assert 2 not in gaps, "the model runs two that overlap by alternate steps"
