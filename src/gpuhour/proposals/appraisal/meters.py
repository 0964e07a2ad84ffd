"""What a pool would cost by the hour under some effects. Only nodes are paid for, so only nodes count."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from operator import add

from gpuhour.model.cluster import Host
from gpuhour.model.effects import Effect
from gpuhour.proposals.demand import requests_by_pool
from gpuhour.proposals.dossier import Dossier, Work
from gpuhour.proposals.pools import Pool
from gpuhour.simulation.backtest import Backtester, Outcome


@dataclass(frozen=True)
class Paid:
    """Nodes on average, and their cost by the hour."""

    nodes: float = 0
    cash: float = 0
    kept: float = 0  # for nodes that are owned or committed
    unpriced: float = 0  # of the nodes

    def __add__(self, other: "Paid") -> "Paid":
        return Paid(*map(add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Paid") -> "Paid":
        return self + other * -1

    def __mul__(self, times: float) -> "Paid":
        return Paid(self.nodes * times, self.cash * times, self.kept * times, self.unpriced * times)

    def within(self, most: "Paid") -> "Paid":
        pairs = zip(astuple(self), astuple(most), strict=True)
        return Paid(*(max(0, min(one, limit)) for one, limit in pairs))


class FixedMeter:
    """A pool keeps its size until someone changes it, so it pays for its busiest moment all month."""

    automatic = False

    def __init__(self, dossier: Dossier, pool: Pool, backtester: Backtester, base: Sequence[Effect]) -> None:
        """`base` is what the pool's own proposals do, before any workload changes."""
        self._dossier, self._pool, self._backtester, self._base = dossier, pool, backtester, base
        self._ladder = _ladder(dossier, pool, {name for one in base for name in one.removing})
        sizes = (one.nodes for one in base if one.nodes is not None)
        self._size = min([len(pool.hosts), *sizes])
        self.now = self._of(len(pool.hosts))

    def _of(self, size: int) -> Paid:
        return sum(self._ladder[:size], Paid())

    @cached_property
    def _spare(self) -> float:
        """GPUs that a change frees go to declared headroom and to pods that waited, before any node goes."""
        requests = requests_by_pool(self._dossier)[self._pool.name]
        waiting = requests.peak(requests.cards)[1] - self._backtester.needed_gpus()
        return self._pool.headroom_gpus + max(0, round(waiting, 3))

    @cached_property
    def _services(self) -> list[Work]:
        return [
            one
            for one in self._dossier.work.values()
            if self._pool.name in one.pools
            and (one.owned.work_class, one.owned.environment) == ("online-inference", "production")
        ]

    def _floor(self, effects: Sequence[Effect]) -> int:
        """A floor that nobody declared is there for the pool's services, and goes with the last of them."""
        if self._pool.name in self._dossier.settings.warm_nodes or not self._services:
            return self._pool.floor
        leaving = {name for one in effects for name in one.leaving}
        stopped = {uid for one in effects for uid in one.stops}
        gone = (
            one.name in leaving or (one.live and all(pod.uid in stopped for pod in one.live))
            for one in self._services
        )
        return 0 if all(gone) else self._pool.floor

    def _fewest(self, effects: Sequence[Effect], most: int) -> int:
        least = max(self._floor(effects), 0 if self._base else self._pool.minimum or 0)
        return self._backtester.fewest_nodes(
            *self._base, *effects, least=least, most=most, spare_gpus=self._spare
        )

    @cached_property
    def _needed(self) -> int:
        """Nodes that are spare already are not to the credit of a change to a workload."""
        return self._fewest((), self._size)

    def paid(self, effects: Sequence[Effect]) -> Paid | None:
        freed = self._needed - self._fewest(effects, self._needed) if effects else 0
        return self._of(self._size - freed)

    def when_off(self, effects: Sequence[Effect], before: Paid, off: Effect, share: float) -> Paid | None:
        """`before` is what `effects` leave, and `share` the part of a week for which it is off."""
        return before - (before - self._of(min(off.nodes_when_off, round(before.nodes)))) * share

    def outcome(self, effects: Sequence[Effect], paid: Paid) -> Outcome:
        return self._backtester.run(*self._base, *effects, Effect(pool="", nodes=round(paid.nodes)))


class ElasticMeter:
    """An autoscaler takes a node away as soon as it is empty, so every hour counts."""

    automatic = True

    def __init__(self, dossier: Dossier, pool: Pool, backtester: Backtester, base: Sequence[Effect]) -> None:
        self._pool, self._backtester, self._base = pool, backtester, base
        self.now = self._read(backtester.observed)
        # A replay is only compared with a replay, and scaled down where it costs more than history did.
        self._unchanged = self._read(backtester.baseline) if backtester.elastic else self.now
        self._scale = min(1, self.now.nodes / self._unchanged.nodes) if self._unchanged.nodes else 0

    def _read(self, outcome: Outcome) -> Paid:
        pool, nodes = self._pool, outcome.mean_nodes()
        cash = outcome.mean_nodes(len(pool.kept_terms)) if pool.terms == "on-demand" else 0
        if (price := pool.cost_per_node_hour) is None:
            return Paid(nodes, unpriced=nodes)
        return Paid(nodes, cash * price, (nodes - cash) * price)

    def outcome(self, effects: Sequence[Effect], paid: Paid | None = None) -> Outcome:
        return self._backtester.run(*self._base, *effects)

    def paid(self, effects: Sequence[Effect]) -> Paid | None:
        """None if they would do harm together."""
        if not (effects or self._base):
            return self.now
        if (outcome := self.outcome(effects)).harms:
            return None
        return self.now - (self._unchanged - self._read(outcome)) * self._scale

    def when_off(self, effects: Sequence[Effect], before: Paid, off: Effect, share: float) -> Paid | None:
        return self.paid([*effects, off])


Meter = FixedMeter | ElasticMeter


def meter_for(dossier: Dossier, pool: Pool, backtester: Backtester, base: Sequence[Effect]) -> Meter:
    elastic = backtester.elastic or any(one.scale_down_after_seconds is not None for one in base)
    return (ElasticMeter if elastic else FixedMeter)(dossier, pool, backtester, base)


def _ladder(dossier: Dossier, pool: Pool, going: Collection[str]) -> list[Paid]:
    """Each node's cost, in the order of keeping. Where the choice is open, the cheapest goes first."""
    prices = {
        host.name: host.cost_per_gpu_hour * host.layout.cards
        for host in dossier.case.history.hosts
        if host.pool == pool.name and host.cost_per_gpu_hour is not None
    }

    def paid(host: Host) -> Paid:
        if (price := prices.get(host.name)) is None:
            return Paid(1, unpriced=1)
        return replace(Paid(1), **{"kept" if host.name in pool.kept_terms else "cash": price})

    def rank(host: Host) -> tuple[bool, bool, float]:
        return host.name in going, host.name not in pool.kept_terms, -prices.get(host.name, 0)

    return [paid(host) for host in sorted(pool.hosts, key=rank)]
