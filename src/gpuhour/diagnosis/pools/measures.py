"""A pool's figures that take more than a sum."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpuhour.diagnosis.bodies import once
from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.free.outages import Outages
from gpuhour.diagnosis.pools.verdicts import ENOUGH_MEASURED
from gpuhour.ledger.idle import Idle, Use
from gpuhour.model.cluster import History, Host, held_span
from gpuhour.model.demand import shares
from gpuhour.model.facts import Demand
from gpuhour.model.times import Span
from gpuhour.placement.room import WHOLE, Floats


def present_use(idle: Idle, pool: str) -> Use:
    """The last observed hour is steadier than the latest readings, if enough of it is measured."""
    hour, latest = idle.last_hour.get(pool, Use()), idle.present.get(pool, Use())
    if not latest.allocated:
        return latest
    return hour if hour.coverage >= min(ENOUGH_MEASURED, latest.coverage) and hour.measured else latest


def memory_utilization(case: Case, hosts: Sequence[Host]) -> float | None:
    readings = [reading for host in hosts if (reading := case.telemetry.memory_mib.get(host.name))]
    total = sum(total for _, total in readings)
    return round(sum(used for used, _ in readings) / total, 9) if total else None


def free_blocks(case: Case) -> Floats:
    """By node: the most that one pod could be given of its healthy, schedulable cards."""
    engine, outages = case.engine, Outages(case)
    usable = engine.free_gpus.copy()
    for node in np.flatnonzero(usable).tolist():
        held = engine.held_gpus.item(node)
        lost = outages.on(engine.hosts[node], engine.offered_gpus.item(node), held, case.state.at)
        usable[node] = min(usable[node], engine.gpus[node] - held - sum(gpus for _, gpus in lost))
    # Parts of several cards do not add up to a card.
    cards = engine.room.cards
    whole, part = (cards == WHOLE).sum(axis=1), cards.max(axis=1, initial=0) / WHOLE
    block = np.where(whole > 0, whole, np.where(usable - part < 10 / WHOLE, usable, part))
    return np.clip(block, 0, np.maximum(0, usable))


def peak_gpus(history: History, pool: str) -> float:
    """The most GPUs that were held at once."""
    layouts = {host.name: host.layout for host in history.hosts if host.pool == pool}
    sizes: dict[tuple[int, int], float] = {}
    times, amounts = [history.window.start], [0.0]
    for node, layout in layouts.items():
        for demand, span in _held_by_node(history).get(node, ()):
            if (key := (id(demand), id(layout))) not in sizes:
                sizes[key] = sum(share.cards for share in shares(demand, layout))
            times += span
            amounts += sizes[key], -sizes[key]
    moments = np.unique(np.clip(times, *history.window), return_inverse=True)[1]
    return round(float(np.bincount(moments, amounts).cumsum().max()), 6)


@once
def _held_by_node(history: History) -> dict[str | None, list[tuple[Demand, Span]]]:
    found = defaultdict(list)
    for pod in history.pods:
        if pod.demand and (span := held_span(pod)):
            found[pod.node].append((pod.demand, span))
    return found
