"""A pool's cards, cost and demand in five-minute steps. Only steps that were observed whole count."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, median

import numpy as np
from numpy.typing import NDArray

from gpuhour.model.cluster import Host, held_span
from gpuhour.model.facts import Pod
from gpuhour.model.times import BUCKET, HOUR, LATEST, Span
from gpuhour.model.tracking import Tracked
from gpuhour.proposals.verify.sightings import Seen, cards_held

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
STEP_HOURS = BUCKET / HOUR


class Grid:
    def __init__(self, window: Span, observed: Sequence[Span]) -> None:
        self._edges = np.arange(window.start // BUCKET, -(-window.end // BUCKET) + 1) * BUCKET
        self.observed: Flags = self.level((span, 1) for span in observed) > 1 - 1e-6

    def level(self, items: Iterable[tuple[Span, float]]) -> Floats:
        """The mean, in each step, of the sum of the amounts whose spans cover it."""
        rows = np.array([(*span, amount) for span, amount in items], np.float64).reshape(-1, 3)
        steps = len(self._edges) - 1
        whole, partial = np.zeros(steps + 2), np.zeros(steps + 2)
        for times, amounts in ((rows[:, 0], rows[:, 2]), (rows[:, 1], -rows[:, 2])):
            step, into = np.divmod(np.clip(times - self._edges[0], 0, steps * BUCKET), BUCKET)
            np.add.at(whole, step.astype(np.int64), amounts)
            np.add.at(partial, step.astype(np.int64), amounts * into / BUCKET)
        return np.round(np.cumsum(whole) - partial, 9)[:steps]

    def during(self, span: Span) -> Flags:
        return self.observed & (self._edges[:-1] >= span.start) & (self._edges[1:] <= span.end)


@dataclass(frozen=True, kw_only=True)
class Course:
    """Cost is by the hour, and counts unpriced cards as nothing."""

    cards: Floats
    unpriced: Floats  # cards
    cost: Floats
    kept_cost: Floats  # of nodes that are owned or committed
    elsewhere: Floats  # what the changed workloads cost in other pools
    held: Floats  # cards
    demand: Floats  # the cards that the same work would have held in the old set-up
    node_cards: int
    old_price: float | None  # of a card-hour of the old mix of nodes, at the later prices
    old_kept_cost: float  # the same mix's owned and committed nodes


def read_course(
    seen: Seen, grid: Grid, group: Sequence[Tracked], before: Span, after: Span, kept: Collection[str]
) -> Course:
    pool = group[0].promise.pool
    hosts = seen.pools.get(pool, [])
    priced = [
        (host, host.layout.cards * host.cost_per_gpu_hour)
        for host in hosts
        if host.cost_per_gpu_hour is not None
    ]
    old = [host for host in hosts if _seconds(host, before)]
    prices = _later_prices(old, [host for host in hosts if _seconds(host, after)])
    earlier = grid.during(before)

    def usual(items: Iterable[tuple[Host, float]]) -> float:
        return (
            float(grid.level((host.span, amount) for host, amount in items)[earlier].mean())
            if earlier.any()
            else 0
        )

    repriced = [(host, host.layout.cards * price) for host, price in prices.items()]
    old_cards = usual((host, host.layout.cards) for host in prices)
    held, demand, elsewhere = _demand(seen, grid, group, before)
    return Course(
        cards=grid.level((host.span, host.layout.cards) for host in hosts),
        unpriced=grid.level(
            (host.span, host.layout.cards) for host in hosts if host.cost_per_gpu_hour is None
        ),
        cost=grid.level((host.span, cost) for host, cost in priced),
        kept_cost=grid.level((host.span, cost) for host, cost in priced if host.name in kept),
        elsewhere=elsewhere,
        held=held,
        demand=demand,
        node_cards=int(median(host.layout.cards for host in old)) if old else 1,
        old_price=usual(repriced) / old_cards if old_cards else None,
        old_kept_cost=usual(one for one in repriced if one[0].name in kept),
    )


def _seconds(host: Host, span: Span) -> int:
    return host.span.within(span).seconds


def _later_prices(old: Sequence[Host], new: Sequence[Host]) -> dict[Host, float]:
    """A node that went has its own price, moved as far as that of the nodes of its type that stayed."""
    was, now = _prices(old), _prices(new)
    drift = {}
    for kind, earlier in was.items():
        later = now.get(kind, {})
        stayed = earlier.keys() & later.keys()
        base = mean(earlier[name] for name in stayed or earlier)
        drift[kind] = mean(later[name] for name in stayed or later) / base if later and base else 1
    return {
        host: host.cost_per_gpu_hour * drift[_kind(host)]
        for host in old
        if host.cost_per_gpu_hour is not None
    }


def _kind(host: Host) -> tuple[object, ...]:
    return host.platform.instance_type, host.platform.capacity_type, host.layout.cards


def _prices(hosts: Sequence[Host]) -> dict[tuple[object, ...], dict[str, float]]:
    """Each node's mean over time, by type."""
    sums: dict[tuple[tuple[object, ...], str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for host in hosts:
        if host.cost_per_gpu_hour is not None:
            total = sums[_kind(host), host.name]
            total[0] += host.cost_per_gpu_hour * host.span.seconds
            total[1] += host.span.seconds
    found: dict[tuple[object, ...], dict[str, float]] = defaultdict(dict)
    for (kind, name), (cost, seconds) in sums.items():
        found[kind][name] = cost / seconds
    return found


def _demand(seen: Seen, grid: Grid, group: Sequence[Tracked], before: Span) -> tuple[Floats, Floats, Floats]:
    """Each pod of a changed workload counts as one of its old pods, whatever it holds now, and wherever."""
    pool, changed = group[0].promise.pool, {name for one in group for name in one.promise.workloads}
    stopped = _stopped(group)
    nodes = {host.name for host in seen.pools.get(pool, ())}
    held, asked, away = [], [], []
    missed = grid.level(())
    for name, pods in seen.workloads.items():
        if not any(pod.node in nodes for pod in pods):
            continue
        found = _holdings(seen, pods if name in changed else [pod for pod in pods if pod.node in nodes])
        own = [(span, cards) for span, cards, host in found if host.pool == pool]
        held += own
        old = [(span.within(before).seconds, cards) for span, cards in own if span.within(before).seconds]
        if name in changed and old:
            each = sum(seconds * cards for seconds, cards in old) / sum(seconds for seconds, _ in old)
            moved = [(span, cards, host) for span, cards, host in found if host.pool != pool]
            # What it always ran elsewhere is not demand that left this pool.
            moved = [] if any(span.start < before.end for span, _, _ in moved) else moved
            away += moved
            own = [(span, cards if span.start < before.end else max(cards, each)) for span, cards in own]
            own += [(span, each) for span, _, _ in moved]
            if name in stopped:
                missed += _missed(grid, own, before)
        asked += own
    return grid.level(held), grid.level(asked) + missed, grid.level(_cost_away(seen, away, before))


def _cost_away(
    seen: Seen, away: Sequence[tuple[Span, float, Host]], before: Span
) -> list[tuple[Span, float]]:
    """Their share of a pool that was there before, and all of one that was made for them."""
    pools = {name: seen.pools.get(name, []) for name in {host.pool for _, _, host in away}}
    made = {name for name, hosts in pools.items() if not any(_seconds(host, before) for host in hosts)}
    parts = [one for one in away if one[2].pool not in made]
    parts += [(host.span, host.layout.cards, host) for name in made for host in pools[name]]
    return [(span, cards * (host.cost_per_gpu_hour or 0)) for span, cards, host in parts]


def _holdings(seen: Seen, pods: Sequence[Pod]) -> list[tuple[Span, float, Host]]:
    found = ((pod, held_span(pod), seen.host_of(pod)) for pod in pods if pod.demand)
    return [(span, cards_held(pod, host), host) for pod, span, host in found if span and host]


def _stopped(group: Sequence[Tracked]) -> set[str]:
    """The workloads that a change stops, for good or at times."""
    return {
        name
        for one in group
        if any(sign.kind == "pods-gone" for sign in one.promise.signs) or one.promise.kind == "off-hours"
        for name in one.promise.workloads
    }


def _missed(grid: Grid, own: Sequence[tuple[Span, float]], before: Span) -> Floats:
    """Left alone, a stopped workload would have gone on holding what it did."""
    level = grid.level(own)
    lived = grid.during(Span(max(before.start, min(span.start for span, _ in own)), before.end))
    usual = level[lived].mean() if lived.any() else 0
    return np.where(grid.during(Span(before.end, LATEST)), np.maximum(usual - level, 0), 0)
