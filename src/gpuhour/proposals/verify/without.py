"""The cards that a pool's old set-up would have had, for the demand that came after a change."""

import numpy as np

from gpuhour.proposals.scalers import Sizing
from gpuhour.proposals.verify.courses import Course, Flags, Floats

# An autoscaler that no fact names still shows in nodes that come and go.
_MOST_RISES_WHEN_FIXED = 2


def cards_without(
    course: Course, before: Flags, after: Flags, sizing: Sizing, promised_cards: float
) -> Floats:
    size = course.node_cards
    need = np.ceil(course.demand / size - 1e-6) * size
    old = course.cards[before]
    rising = np.diff(old) > 1e-6
    if sizing == "fixed" and np.count_nonzero(rising[1:] & ~rising[:-1]) <= _MOST_RISES_WHEN_FIXED:
        return _fixed(course, need, float(old[-1]), before, after, promised_cards)
    floor = 0 if sizing == "dynamic" else float(old.min())
    need = np.maximum(need, floor)
    # What lay beyond the need, such as nodes not yet scaled down, goes with the amount of work.
    spare, usual = float((old - need[before]).mean()), float(course.demand[before].mean())
    cards: Floats = np.maximum(need + spare * (course.demand / usual if usual else 1), floor)
    return cards


def _fixed(course: Course, need: Floats, size: float, before: Flags, after: Flags, promised: float) -> Floats:
    """Its cost does not follow demand until it is full, and then it would have grown as this one did."""
    peak = float(need[after].max())
    cards = np.maximum(np.maximum(size, need), np.minimum(course.cards, peak))
    # Nodes that went beyond the promise because the work left are not the change's doing.
    fall = max(0.0, float(need[before].max()) - peak)
    return cards - np.clip(cards - course.cards - promised, 0, fall)
