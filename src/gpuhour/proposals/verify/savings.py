"""Realised savings: a pool's cost after its changes, against the old set-up's at the same demand and prices.

Each wave of a group is credited with what it adds to the waves before it, so the parts sum to the whole.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpuhour.diagnosis.words import count, listed
from gpuhour.model.times import DAY, HOUR, Span, format_time
from gpuhour.model.tracking import Regression, Tracked, Verification
from gpuhour.model.units import HOURS_PER_MONTH
from gpuhour.proposals.scalers import Sizing
from gpuhour.proposals.verify import groups, signs
from gpuhour.proposals.verify.courses import STEP_HOURS, Course, Flags, Floats, Grid, read_course
from gpuhour.proposals.verify.groups import MONTH, WEEK, month_of
from gpuhour.proposals.verify.harm import Harm
from gpuhour.proposals.verify.sightings import Seen
from gpuhour.proposals.verify.totals import promised
from gpuhour.proposals.verify.without import cards_without

_ENOUGH_OBSERVED = 0.5
_FAR_SHORT = 0.5
_COST_UP = 0.05


@dataclass(frozen=True, kw_only=True)
class Facts:
    seen: Seen  # the hosts of its history have their prices
    currency: str
    sizing: Mapping[str, Sizing] = field(default_factory=dict)  # by pool
    kept: Collection[str] = ()  # nodes that are owned or committed
    estimated: Collection[tuple[str, int]] = ()  # pools and days

    @property
    def until(self) -> int:
        return max((span.end for span in self.seen.history.observed), default=0)


@dataclass(frozen=True)
class _Rates:
    """By the hour, in each step."""

    course: Course
    without: Floats
    cash: Floats
    capacity: Floats


def verify(group: Sequence[Tracked], facts: Facts) -> Iterator[tuple[Tracked, Verification]]:
    seen, pool, before = facts.seen, group[0].promise.pool, groups.baseline(group)
    after = _until(Span(month_of(group[0]).start, month_of(group[-1]).end), facts.until)
    grid = Grid(Span(before.start, after.end), seen.history.observed)
    course = read_course(seen, grid, group, before, after, facts.kept)
    earlier, later = grid.during(before), grid.during(after) & (course.unpriced == 0)
    comparable = earlier.any() and later.any() and course.old_price is not None
    rates = _rates(group, course, earlier, later, facts.sizing.get(pool, "fixed")) if comparable else None
    undone = {one.key: when for one in group if (when := signs.undone(one, seen))}
    harm, credited = Harm(seen, pool, before), list[tuple[Tracked, Verification]]()
    for wave, span in groups.waves(group):
        steps = grid.during(span) & later
        whole = _observed(facts, pool, span, float(grid.during(span).sum() * STEP_HOURS))
        standing = [one for one in credited if undone.get(one[0].key, (span.end,))[0] > span.start]
        if rates and steps.any():
            whole = _priced(whole, rates, earlier, steps, [found for _, found in standing])
        gone = [undone.get(one.key, (span.end,))[0] < span.end for one in wave]
        in_force = [one for one, _ in standing]
        lasting = [one for one, left in zip(wave, gone, strict=True) if not left or all(gone)]
        short = _shortfall(whole, promised([*in_force, *lasting]) - promised(in_force))
        for one, share in zip(wave, groups.shares(wave, gone), strict=True):
            reverted = [Regression("reverted", undone[one.key][1])] if one.key in undone else []
            found = replace(
                _share(whole, share, one, facts.currency, bool(earlier.any())),
                shared_with=[other.id for other in wave if other is not one],
                regressions=[*reverted, *short, *harm.of(one.promise.workloads, month_of(one))],
            )
            if in_force:
                others = listed(other.id for other in in_force)
                found = replace(found, remarks=[*found.remarks, f"This is on top of what {others} saved."])
            credited.append((one, found))
    return iter(credited)


def _until(span: Span, end: int) -> Span:
    return Span(span.start, max(span.start, min(span.end, end)))


def _rates(group: Sequence[Tracked], course: Course, before: Flags, after: Flags, sizing: Sizing) -> _Rates:
    promises, price = [one.promise for one in group], course.old_price or 0
    promised_cards = sum(one.nodes_freed for one in promises) * course.node_cards
    without = cards_without(course, before, after, sizing, promised_cards) * price
    saved = without - course.cost
    worth = sum(one.monthly_capacity_value or 0 for one in promises) / HOURS_PER_MONTH
    if worth and not course.old_kept_cost and not any(one.monthly_saving for one in promises):
        gone = np.maximum(saved, 0)
    else:
        gone = np.clip(course.old_kept_cost - course.kept_cost, 0, np.maximum(saved, 0))
    # Cards that a change frees on a node that stays are capacity too, as far as that was promised.
    # Nodes that were spare already, and went by a change to the pool itself, took none of those with them.
    spare = sum(one.monthly_saving or 0 for one in promises if not one.workloads) / HOURS_PER_MONTH
    freed = np.clip((course.demand - course.held) * price - np.maximum(saved - gone - spare, 0), 0, worth)
    return _Rates(course, without, saved - gone - course.elsewhere, np.maximum(gone, freed))


def _observed(facts: Facts, pool: str, span: Span, hours: float) -> Verification:
    past, left = _until(span, facts.until), span.start + MONTH - facts.until
    enough = hours >= _ENOUGH_OBSERVED * span.seconds / HOUR
    remarks = []
    if not hours:
        remarks.append(
            "Nothing was observed after it was applied. Run `gpuhour scan`, or import later history."
        )
    elif left > 0:
        remarks.append(f"The month has {count(round(left / DAY, 1), 'day')} to run.")
    elif not enough:
        remarks.append("Less than half of the month was observed. To verify it, scan or import the rest.")
    if hours and (missed := round(past.seconds / HOUR - hours)):
        remarks.append(f"{count(missed, 'hour')} went unobserved, and no saving is counted there.")
    if span.seconds < MONTH:
        remarks.append(f"It is measured until {format_time(span.end)}, when the pool was changed again.")
    return Verification(
        start=past.start,
        end=past.end,
        observed_hours=hours,
        complete=left <= 0 and enough,
        estimated=any((pool, day) in facts.estimated for day in past.days()),
        remarks=remarks,
    )


def _priced(
    found: Verification, rates: _Rates, before: Flags, steps: Flags, standing: Sequence[Verification]
) -> Verification:
    def monthly(rate: Floats, when: Flags = steps) -> float:
        return _rounded(rate[when].mean() * HOURS_PER_MONTH)

    course, hours = rates.course, float(steps.sum() * STEP_HOURS)
    cash = sum(one.realised_monthly_saving or 0 for one in standing)
    capacity = sum(one.realised_monthly_capacity_value or 0 for one in standing)
    unpriced = round(found.observed_hours - hours, 2)
    remarks = [f"For {count(unpriced, 'hour')} a node had no price, which is left out."] * bool(unpriced)
    return replace(
        found,
        estimated=found.estimated or bool(unpriced),
        realised_monthly_saving=monthly(rates.cash) - cash,
        realised_monthly_capacity_value=monthly(rates.capacity) - capacity,
        realised_so_far=(monthly(rates.cash) - cash) * hours / HOURS_PER_MONTH,
        monthly_cost_before=monthly(course.cost, before),
        monthly_cost_without=_rounded(monthly(rates.without) - cash - capacity),
        monthly_cost_after=monthly(course.cost + course.elsewhere),
        demand_before=_rounded(course.demand[before].mean()),
        demand_after=_rounded(course.demand[steps].mean()),
        remarks=[*found.remarks, *remarks],
    )


def _rounded(amount: float) -> float:
    return round(float(amount), 4) + 0.0


def _shortfall(found: Verification, due: float) -> list[Regression]:
    """It takes a week to tell, since nights and weekends cost less."""
    saving, without = found.realised_monthly_saving, found.monthly_cost_without or 0
    if saving is None or found.observed_hours * HOUR < WEEK:
        return []
    if -saving > _COST_UP * without > 0:
        more = f"{-saving / without:.0%} more"
        return [Regression("cost-up", f"The pool costs {more} than the old set-up would for this demand.")]
    if due > 0 and saving < _FAR_SHORT * due:
        return [Regression("saving-short", f"It saves {max(saving, 0) / due:.0%} of what was promised.")]
    return []


def _share(
    whole: Verification, shares: tuple[float, float], one: Tracked, currency: str, has_before: bool
) -> Verification:
    cash, capacity = shares
    if whole.realised_monthly_saving is not None and one.currency == currency:
        return replace(
            whole,
            realised_monthly_saving=_rounded(cash * whole.realised_monthly_saving),
            realised_monthly_capacity_value=_rounded(capacity * (whole.realised_monthly_capacity_value or 0)),
            realised_so_far=_rounded(cash * (whole.realised_so_far or 0)),
        )
    if not whole.observed_hours:
        return whole
    if not one.promise.pool:
        return replace(whole, remarks=[*whole.remarks, "It changes no one pool, so no cost is compared."])
    if one.currency != currency:
        reason = f"It was promised in {one.currency}, not {currency}. Give --currency {one.currency}."
    elif not has_before:
        reason = "The workspace lacks the history from before the change. Import it."
    else:
        reason = "The pool's nodes have no price. Import a rate card or a bill."
    return Verification(
        start=whole.start,
        end=whole.end,
        observed_hours=whole.observed_hours,
        remarks=[*whole.remarks, reason],
    )
