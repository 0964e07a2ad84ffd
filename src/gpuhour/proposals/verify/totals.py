"""What the applied proposals save together, beside what they promised."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuhour.model.tracking import Tracked, Tracking


class Total(NamedTuple):
    """Of the changes whose saving is known and that were not undone."""

    currency: str
    changes: int
    realised: float
    promised: float
    so_far: float
    provisional: bool


def realised_totals(result: Tracking) -> Iterator[Total]:
    saving = list(filter(_saves, result.proposals))
    for currency in sorted({one.currency for one in saving}):
        own = [one for one in saving if one.currency == currency]
        found = [one.verification for one in own if one.verification]
        realised = sum(one.realised_monthly_saving or 0 for one in found)
        so_far = sum(one.realised_so_far or 0 for one in found)
        yield Total(
            currency, len(own), realised, promised(own), so_far, any(one.provisional for one in found)
        )


def _saves(one: Tracked) -> bool:
    found = one.verification
    if found is None or found.realised_monthly_saving is None:
        return False
    return all(flagged.code != "reverted" for flagged in found.regressions)


def promised(rounds: Iterable[Tracked]) -> float:
    """Monthly cash. Of two that overlap, only the larger counts."""
    counted, total = set[str](), 0.0
    for promise in sorted((one.promise for one in rounds), key=lambda one: -(one.monthly_saving or 0)):
        if counted.isdisjoint(promise.overlaps):
            counted.add(promise.id)
            total += promise.monthly_saving or 0
    return total
