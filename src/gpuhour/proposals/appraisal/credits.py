"""The nodes that a pool's changes let go, each credited once.

Changes are priced in turn, each on top of those before it: the pool's own size, its workloads, its hours, and
last what a rule priced by itself. So the credits of those that count add up to what they save together.
After all of those comes a change that needs an install which the cluster lacks, so that it lowers no other.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuhour.model.proposals import Backtest
from gpuhour.proposals.appraisal.changes import Change, effects_of, find_rivals
from gpuhour.proposals.appraisal.meters import Paid, meter_for
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.pools import Pool
from gpuhour.simulation.backtest import Backtester

_OF_THE_POOL = ("pool-size", "consolidation")
_HOURS_A_WEEK = 168
_NOTHING = 1e-6
_NOISE = 0.005  # nodes on average: a replay that places one pod differently can show as much
# Changes are replayed one by one until so many pods have been, and the smaller ones only together.
_PODS_REPLAYED, _FEWEST_ALONE, _MOST_ALONE = 60_000, 2, 40
_LARGEST_PARTY = 20


@dataclass(kw_only=True)
class Credit:
    freed: Paid = field(default_factory=Paid)
    added_cost: float = 0  # by the hour
    spare_gpus: float = 0  # freed, on nodes that stay
    spare_cost: float = 0  # of those, by the hour
    counted: bool = True
    rivals: Sequence[Change] = ()
    party: Sequence[Change] = ()  # those that free its nodes with it
    sharers: int = 0  # how many changes do, which may be more than a party names
    after: Sequence[Change] = ()  # those that it is priced on top of
    backtest: Backtest | None = None  # with the nodes gone
    tried: bool = True  # False for a rival that was not replayed alone

    @property
    def net(self) -> float:
        return self.freed.cash - self.added_cost


class Accounts:
    """Of one pool, for changes that are each harmless."""

    def __init__(
        self, dossier: Dossier, pool: Pool, backtester: Backtester, changes: Sequence[Change]
    ) -> None:
        self._dossier, self._pool, self._backtester = dossier, pool, backtester
        self._cards = pool.usual.layout.cards
        self._gpu_price = (pool.cost_per_node_hour or 0) / self._cards
        self.credits = {one: Credit(added_cost=one.added_cost) for one in changes}
        self._base: list[Change] = []
        self._effects = effects_of(())
        self.meter = meter_for(dossier, pool, backtester, ())
        self.now = self._left = self.meter.now
        stages = defaultdict(list)
        for one in changes:
            kind = one.first.kind
            own = "pool" if kind in _OF_THE_POOL else "hours" if kind == "off-hours" else "workloads"
            stages["optional" if one.first.optional else own if one.effects else "direct"].append(one)
        self._credit_pool(sorted(stages["pool"], key=lambda one: _OF_THE_POOL.index(one.first.kind)))
        self._credit_workloads(stages["workloads"])
        for one in stages["hours"]:
            self._credit_hours(one)
        self._credit_direct(stages["direct"])
        self._value_spare()
        if stages["optional"]:
            self._credit_optional(stages["optional"], [*stages["hours"], *stages["direct"]])

    def rivals_of(self, change: Change) -> list[Change]:
        """Whichever of the two named the other."""
        rivals = dict.fromkeys([*self.credits[change].rivals, *self._named_by[change]])
        return [one for one in rivals if one not in self.losing]

    @cached_property
    def losing(self) -> dict[Change, Credit]:
        """Moves to other nodes that cost more than those which they let go."""
        return {one: credit for one, credit in self.credits.items() if one.added_cost and credit.net < 0}

    @cached_property
    def _named_by(self) -> dict[Change, list[Change]]:
        found = defaultdict(list)
        for one, credit in self.credits.items():
            for rival in credit.rivals:
                found[rival].append(one)
        return found

    def _book(self, credit: Credit, freed: Paid) -> None:
        credit.freed = freed.within(self._left)
        if credit.counted:
            self._left -= credit.freed

    def _credit_pool(self, changes: Sequence[Change]) -> None:
        for one in changes:
            credit, base = self.credits[one], [*self._base, one]
            meter = meter_for(self._dossier, self._pool, self._backtester, effects_of(base))
            paid, credit.after = meter.paid(()), self._base
            if paid is None:
                credit.counted, credit.rivals = False, self._base
                continue
            # A pool whose empty nodes stayed is measured from history, which may have had more than now.
            freed = (self._left if self._base else meter.now.within(self.now)) - paid
            if freed.nodes < -_NOISE:
                credit.counted, credit.added_cost = False, -freed.cash
                continue
            self._book(credit, freed)
            self._base, self.meter = base, meter

    def _credit_workloads(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        changes = sorted(changes, key=lambda one: (one.added_cost - one.gpus * self._gpu_price, -one.gpus))
        self._before = self.meter.paid(()) or self._left
        self._alone = {one: self._freed([one]) or Paid() for one in changes[: self._most_alone]}
        self._rivals = find_rivals(changes)
        useful = [one for one in changes if one.gpus or self._alone.get(one, Paid()).nodes]
        best = max(self._alone, key=lambda one: self._alone[one].cash - one.added_cost)
        orders = (
            useful,
            [one for one in useful if not one.added_cost],
            sorted(useful, key=lambda one: bool(one.divides)),
            sorted(useful, key=lambda one: one is not best),
            [best] * (best in useful),
        )
        plans = [self._plan(list(own)) for own in dict.fromkeys(map(self._compatible, orders))]
        chosen = max(plans, key=lambda plan: _merit(plan[0]))
        credits, paid = chosen
        self._effects = effects_of(credits)
        joint = self.meter.outcome(self._effects, paid).backtest if paid != self._before else None
        for one in changes:
            credit = credits.get(one) or self._left_out(one, one in useful)
            credit.rivals, credit.after = self._rivals[one], self._base
            credit.backtest = joint if one in credits and credit.freed.nodes else None
            self.credits[one] = credit
        for credit in credits.values():
            self._book(credit, credit.freed)

    def _left_out(self, one: Change, useful: bool) -> Credit:
        freed = self._alone.get(one, Paid()).within(self._left)
        spare = max(0, one.gpus - freed.nodes * self._cards)
        return Credit(
            freed=freed,
            added_cost=one.added_cost,
            spare_gpus=spare,
            counted=not useful,
            tried=one in self._alone or not useful,
        )

    def _freed(self, changes: Sequence[Change]) -> Paid | None:
        paid = self.meter.paid(effects_of(changes)) if changes else self._before
        if paid is None:
            return None
        freed = self._before - paid
        return freed.within(self._before) if freed.nodes > _NOISE else Paid()

    def _compatible(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        found: set[Change] = set()
        for one in changes:
            if found.isdisjoint(self._rivals[one]):
                found.add(one)
        return tuple(one for one in self._rivals if one in found)

    def _plan(self, changes: list[Change], retry: bool = True) -> tuple[dict[Change, Credit], Paid]:
        """Their credits and what is then paid, without those that add more cost than they save."""
        alone = self._alone.get(changes[0]) if len(changes) == 1 else None
        if (freed := alone or self._freed(changes)) is None:
            return {}, self._before
        credits = self._share(changes, freed)
        if any(one.net < 0 for one in credits.values()):
            paying = [one for one in changes if not one.added_cost or (retry and credits[one].net > 0)]
            return self._plan(paying, retry=False)
        return credits, self._before - freed

    def _share(self, changes: Sequence[Change], freed: Paid) -> dict[Change, Credit]:
        """Each has the nodes that it frees alone. The rest go by the GPUs that each frees beyond those."""
        nodes, rest = dict[Change, float](), freed.nodes
        for one in changes:
            nodes[one] = min(rest, self._alone.get(one, Paid()).nodes)
            rest -= nodes[one]
        beyond = {one: max(0, one.gpus - nodes[one] * self._cards) for one in changes}
        sharers = ([one for one in changes if beyond[one] > _NOTHING] or changes) if rest > _NOTHING else []
        weight = sum(beyond[one] or 1 for one in sharers)
        for one in sharers:
            nodes[one] += rest * (beyond[one] or 1) / weight
        spare = {one: max(0, one.gpus - nodes[one] * self._cards) for one in changes}
        left = max(0, sum(one.gpus for one in changes) - freed.nodes * self._cards)
        scale = min(1, left / (sum(spare.values()) or 1))
        credits = {
            one: Credit(
                freed=freed * (nodes[one] / (freed.nodes or 1)),
                added_cost=one.added_cost,
                spare_gpus=spare[one] * scale,
            )
            for one in changes
        }
        for number, one in enumerate(sharers):
            start = number - number % _LARGEST_PARTY
            credits[one].party, credits[one].sharers = sharers[start : start + _LARGEST_PARTY], len(sharers)
        return credits

    def _credit_hours(self, one: Change) -> None:
        credit, (off,) = self.credits[one], one.effects
        share = one.first.change["off_hours_per_week"] / _HOURS_A_WEEK
        earlier = [other for other, own in self.credits.items() if own.counted and own.freed.nodes]
        paid = self.meter.when_off(self._effects, self._left, off, share)
        if earlier and (paid is None or (self._left - paid).nodes < _NOISE):
            meter = meter_for(self._dossier, self._pool, self._backtester, ())
            credit.freed = (self.now - (meter.when_off((), self.now, off, share) or self.now)).within(
                self.now
            )
            credit.counted, credit.rivals = False, earlier
        elif paid:
            credit.after = earlier
            self._book(credit, self._left - paid)

    def _credit_direct(self, changes: Sequence[Change]) -> None:
        """Two kinds of cure for nodes that stay up may name the same nodes, so only one kind counts."""
        kinds = defaultdict(list)
        for one in changes:
            if one.gpus and one.first.kind != "instance-size":
                kinds[one.first.kind].append(one)
        counted = max(kinds.values(), key=lambda own: sum(one.gpus for one in own), default=[])
        earlier = [one for one, own in self.credits.items() if own.counted and own.freed.nodes]
        for one in sorted(changes, key=lambda one: one.first.kind == "instance-size"):
            credit, freed = self.credits[one], self._as_priced(one)
            if one.first.kind == "instance-size":
                freed, credit.after = freed * (self._left.nodes / (self.now.nodes or 1)), earlier
            elif one.gpus and one not in counted:
                credit.counted, credit.rivals = False, counted
            self._book(credit, freed)

    def _credit_optional(self, changes: Sequence[Change], unreplayed: Sequence[Change]) -> None:
        """On top of all that counts, or alone and out of the total. No replay has the `unreplayed`."""
        rivals, waiting = find_rivals(list(self.credits)), set(changes)
        outside = [
            one for one in unreplayed if self.credits[one].counted and self.credits[one].freed != Paid()
        ]
        for number, one in enumerate(sorted(changes, key=lambda one: -one.gpus)):
            waiting.remove(one)
            credit = self.credits[one]
            counted = [other for other, own in self.credits.items() if own.counted and other not in waiting]
            credit.rivals = [*rivals[one], *outside]
            credit.counted = set(counted).isdisjoint(credit.rivals)
            credit.tried = number < self._most_alone
            below = self._effects if credit.counted else []
            if credit.counted:
                credit.after = [other for other in counted if self.credits[other].freed.nodes]
            before = self._left if credit.counted else self.meter.paid(())
            if credit.tried and before and (after := self.meter.paid([*below, *one.effects])):
                freed = (before - after).within(self._left if credit.counted else before)
                credit.freed = freed if freed.nodes > _NOISE else Paid()
            credit.spare_gpus = max(0, one.gpus - credit.freed.nodes * self._cards)
            if credit.counted:
                self._left -= credit.freed
                self._effects = [*self._effects, *one.effects]
            valued = sum(self.credits[other].spare_cost for other in counted) if credit.counted else 0
            room = max(0, self._left.cash + self._left.kept - valued)
            credit.spare_cost = min(credit.spare_gpus * self._gpu_price, room)

    @cached_property
    def _most_alone(self) -> int:
        return min(_MOST_ALONE, max(_FEWEST_ALONE, _PODS_REPLAYED // max(1, self._backtester.pods)))

    def _as_priced(self, one: Change) -> Paid:
        nodes, saving = one.gpus / self._cards, one.first.saving_per_hour
        if saving is None:
            unknown = self._pool.cost_per_node_hour is None and (nodes or one.first.kind == "instance-size")
            return Paid(nodes, unpriced=nodes or 1) if unknown else Paid()
        return Paid(nodes, saving) if self._pool.terms == "on-demand" else Paid(nodes, kept=saving)

    def _value_spare(self) -> None:
        """With the nodes that go, never more than the pool costs."""
        counted = sum(one.spare_gpus for one in self.credits.values() if one.counted) * self._gpu_price
        scale = min(1, (self._left.cash + self._left.kept) / (counted or 1))
        for one in self.credits.values():
            one.spare_cost = one.spare_gpus * self._gpu_price * (scale if one.counted else 1)


def _merit(credits: dict[Change, Credit]) -> tuple[float, float, float]:
    cash, nodes = sum(one.net for one in credits.values()), sum(one.freed.nodes for one in credits.values())
    return round(cash, 6), round(nodes, 6), round(sum(one.gpus for one in credits), 6)
