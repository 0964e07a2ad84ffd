"""A workload's memory quota and guaranteed percentage, from its history.

The guarantee is for its usual load. Its bursts borrow, which works only while the others do not burst too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuhour.model import vgpu
from gpuhour.model.cluster import Host
from gpuhour.proposals.dossier import Dossier, Work
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.needs import HEADROOM, footprint_of, gib, need_of
from gpuhour.proposals.rules.time_slice.sizing import budgeted, is_light, usable_mib
from gpuhour.proposals.sharing.methods import Candidate
from gpuhour.proposals.sharing.sharers import Sharer, is_passing, require_allowed, sharer_of

MOST_LATE = 0.05  # of the sharers' work, that may find the cards full in its hour
_LARGEST = 0.5  # of a card: above it, two alike would not fit
_UNITS_STEP, _PERCENT_STEP = 4, 5
_SERVER_FRACTION = 0.9  # of its quota, which is all the memory that it sees


@dataclass(frozen=True)
class Overlap:
    """Of some workloads' work, hour by hour."""

    cards: int  # that leave no more than MOST_LATE of it waiting
    busiest: float  # cards at work in their busiest hour


def is_live_service(work: Work) -> bool:
    return (work.owned.work_class, work.owned.environment) == ("online-inference", "production")


def usable_units(host: Host) -> int:
    return int(usable_mib(host) // vgpu.UNIT_MIB)


def sized(dossier: Dossier, one: Candidate) -> Sharer | None:
    """None if it makes good use of its card, or none at all, which is for `reclaim`. Raises Decline."""
    work, used = one.work, footprint_of(dossier, one.work)
    if is_passing(dossier, work) or not is_light(dossier, one) or used.peak_activity == 0:
        return None
    need = need_of(dossier, work)
    found = budgeted(sharer_of(dossier, work.name, [one], need, ""))
    fraction = _SERVER_FRACTION if need.reserves else None
    units = _up(need.memory_mib / (fraction or 1) / vgpu.UNIT_MIB, _UNITS_STEP)
    if units > _LARGEST * usable_units(work.host):
        raise Decline(
            f"It needs a quota of {gib(units * vgpu.UNIT_MIB)} with 30% headroom, which is over half of the "
            f"{gib(usable_mib(work.host))} that a card can share out."
        )
    percent = _up(100 * HEADROOM * usual_load(dossier, found), _PERCENT_STEP)
    if percent > 100 * _LARGEST:
        raise Decline(
            f"It serves in production, and kept {usual_load(dossier, found):.0%} of a card busy for a whole "
            "hour. A guarantee of that with 30% headroom is over half a card."
        )
    require_allowed(dossier, work)
    return _asking(replace(found, memory_fraction=fraction), units, percent)


def usual_load(dossier: Dossier, one: Sharer) -> float:
    """A service cannot put its work off, so its busiest hour must not depend on its neighbours."""
    work, mean = one.works[-1], one.need.mean_compute
    if not is_live_service(work):
        return mean
    hour = footprint_of(dossier, work).busiest_hour_activity
    return max(mean, one.need.compute if hour is None else hour)


def overlap_of(dossier: Dossier, sharers: Sequence[Sharer]) -> Overlap | None:
    series = [footprint_of(dossier, one.works[-1]).work_by_hour for one in sharers]
    if not (known := [one for one in series if one is not None]):
        return None
    total, cards = np.sum(known, axis=0, dtype=np.float64), 1
    while np.maximum(0, total - cards).sum() > MOST_LATE * total.sum():
        cards += 1
    return Overlap(cards, float(total.max(initial=0)))


def spread(dossier: Dossier, sharers: Sequence[Sharer]) -> tuple[list[Sharer], dict[str, str]]:
    """Cards are filled up to 100%, so only larger guarantees keep those apart that work at the same hours."""
    overlap = overlap_of(dossier, sharers)
    if overlap is None or overlap.cards == 1:
        return list(sharers), {}
    scale = 100 * overlap.cards / sum(one.amounts[vgpu.CORES] * one.peak for one in sharers)
    kept, reasons = [], {}
    for one in sharers:
        least = one.amounts[vgpu.CORES]
        most = _up(100 * HEADROOM * one.need.compute, _PERCENT_STEP)
        percent = max(least, min(most, int(least * scale + 1e-6) // _PERCENT_STEP * _PERCENT_STEP))
        if percent <= 100 * _LARGEST:
            kept.append(_asking(one, one.amounts[vgpu.MEMORY], percent))
        else:
            reasons[one.target] = (
                f"It works in the same hours as the pool's other light workloads, which then keep "
                f"{overlap.busiest:.1f} cards busy together, so there would be little to borrow. Run them at "
                "different times, and it can share."
            )
    return kept, reasons


def _asking(one: Sharer, units: int, percent: int) -> Sharer:
    return replace(
        one,
        asks=f"{units} {vgpu.MEMORY} and {percent} {vgpu.CORES}",
        amounts={vgpu.MEMORY: units, vgpu.CORES: percent},
        labels={vgpu.BURST_LABEL: "true"},
        memory_mib=units * vgpu.UNIT_MIB,
        part=max(percent / 100, units / usable_units(one.host)),
    )


def _up(amount: float, step: int) -> int:
    return max(1, math.ceil(round(amount / step, 6))) * step
