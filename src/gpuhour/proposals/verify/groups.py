"""Which applied proposals are measured together, so that no saving is counted twice.

Those whose months overlap on one pool are a group, measured against the set-up before the first of them.
Within it, those applied less than a week apart are a wave, whose savings cannot be told apart.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuhour.model.times import DAY, HOUR, Span
from gpuhour.model.tracking import Tracked
from gpuhour.model.units import HOURS_PER_MONTH

MONTH = HOURS_PER_MONTH * HOUR
WEEK = 7 * DAY


def month_of(one: Tracked) -> Span:
    return Span(one.applied_at or 0, (one.applied_at or 0) + MONTH)


def groups(applied: Iterable[Tracked]) -> list[list[Tracked]]:
    """Each in the order of applying."""
    found: dict[tuple[str, str], list[list[Tracked]]] = defaultdict(list)
    for one in sorted(applied, key=lambda one: (one.applied_at, one.key)):
        own = found[one.promise.cluster, one.promise.pool or one.id]
        group = [one]
        while own and (
            month_of(group[0]).start < month_of(own[-1][-1]).end
            or min(other.evidence.start for other in group) < month_of(own[-1][-1]).start
        ):
            group = own.pop() + group
        own.append(group)
    return [group for own in found.values() for group in own]


def waves(group: Sequence[Tracked]) -> list[tuple[list[Tracked], Span]]:
    """With the time that each is measured in: the month after its last, or until the next wave."""
    found: list[list[Tracked]] = []
    for one in group:
        if not found or month_of(one).start >= month_of(found[-1][-1]).start + WEEK:
            found.append([])
        found[-1].append(one)
    ends = [*(month_of(wave[0]).start for wave in found[1:]), month_of(group[-1]).end]
    return [(wave, month_of(wave[-1]).within(Span(0, end))) for wave, end in zip(found, ends, strict=True)]


def baseline(group: Sequence[Tracked]) -> Span:
    """The earliest history that any of them rests on, and none of it after the first was applied."""
    first = min((one.evidence for one in group), key=lambda span: span.end)
    end = min(first.end, month_of(group[0]).start)
    return Span(end - first.seconds, end)


def can_measure(group: Sequence[Tracked], kept_from: int) -> bool:
    """Whether retention has left the whole days of its baseline."""
    return not kept_from or baseline(group).start // DAY * DAY >= kept_from


def shares(wave: Sequence[Tracked], undone: Sequence[bool]) -> list[tuple[float, float]]:
    """Of cash and of capacity, by what each promised. One that was undone has none, unless all were."""
    lasting = [float(not gone or all(undone)) for gone in undone]
    promises = [(one.promise, kept) for one, kept in zip(wave, lasting, strict=True)]
    cash = [kept * (one.monthly_saving or 0) for one, kept in promises]
    capacity = [kept * (one.monthly_capacity_value or 0) for one, kept in promises]
    return list(zip(_parts(cash, capacity, lasting), _parts(capacity, cash, lasting), strict=True))


def _parts(*choices: Sequence[float]) -> list[float]:
    """By the first weights that are not all 0."""
    weights = next(one for one in choices if any(one))
    total = sum(weights)
    return [weight / total for weight in weights]
