"""The fewest nodes of a pool to divide, such that the sharers' pods would all be scheduled on them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuhour.diagnosis.bodies import once
from gpuhour.diagnosis.words import count, listed
from gpuhour.model import resources as res
from gpuhour.model.cluster import Host, held_span
from gpuhour.model.facts import Pod
from gpuhour.model.names import plain
from gpuhour.model.times import Span
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.sharing.methods import WHOLE
from gpuhour.proposals.sharing.sharers import Sharer, Wanted, busiest, wanted_by
from gpuhour.proposals.sharing.trial import Cut, Trial, offered

_ROUNDS = 3  # of leaving out those that cannot be placed


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to divide nodes of one kind."""

    # Ways for so many nodes to offer these resources, best first. With the flag, all nodes are alike.
    cuts: Callable[[Mapping[str, int], int, bool], Iterable[Sequence[Cut]]]
    takes: Callable[[Host], bool]
    new_pool: bool = False  # the nodes found only stand for those of a new pool
    slack: float = 1  # cards that may be divided for each that the sharers hold at their peak


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    pool: Pool
    sharers: Sequence[Sharer]
    wanted: Wanted
    cuts: Mapping[str, Cut]  # by node. None are needed where enough slices stand unused
    borrowed: Mapping[str, int]  # slices that exist already
    new_pool: bool

    @property
    def cards(self) -> int:
        return sum(cut.cards for cut in self.cuts.values())

    @property
    def templated(self) -> bool:
        """Its labels go on every node that the pool has or launches."""
        return self.pool.autoscaled and not self.new_pool

    @property
    def whole_cards_freed(self) -> float:
        parts = {one.asks: one.part for one in self.sharers}
        taken = self.cards + sum(parts[name] * slices for name, slices in self.borrowed.items())
        return sum(one.mean * one.held for one in self.sharers) - taken


def site(
    dossier: Dossier, pool: Pool, sharers: Sequence[Sharer], method: Method, taken: Collection[str]
) -> tuple[Plan | None, dict[Sharer, str]]:
    """A plan that leaves the `taken` nodes alone, and why any sharer is not in it."""
    reasons: dict[Sharer, str] = {}
    try:
        for _ in range(_ROUNDS):
            if not sharers:
                break
            found = _Search(dossier, pool, sharers, method, taken).run()
            if isinstance(found, Plan):
                return found, reasons
            reasons |= found
            sharers = [one for one in sharers if one not in found]
        raise Decline(f"Its pods could not be placed beside the other sharers in the pool {pool.name}.")
    except Decline as reason:
        return None, reasons | dict.fromkeys(sharers, str(reason))


class _Search:
    def __init__(
        self, dossier: Dossier, pool: Pool, sharers: Sequence[Sharer], method: Method, taken: Collection[str]
    ) -> None:
        self._dossier, self._pool, self._sharers, self._method = dossier, pool, sharers, method
        self._wanted = wanted_by(dossier, sharers)
        self._trial = Trial(dossier, self._wanted.pods)
        self._own = {pod.uid for one in sharers for work in one.works for pod in (*work.pods, *work.live)}
        self._templated = pool.autoscaled and not method.new_pool
        self._others: dict[str, tuple[float, float]] = {}
        self._held = busiest((span, one.held) for one in sharers for span in one.spans)[0]
        self._kept = [host for host in pool.hosts if host.name not in taken and in_service(host)]
        self._like = sharers[0].host
        self._sites = self._trial.ranked(list(filter(self._can_divide, self._kept)))

    def run(self) -> Plan | dict[Sharer, str]:
        """Without a plan, those to leave out. Raises Decline if leaving some out would not help."""
        if self._templated:
            self._require_uniform()
        best: dict[Sharer, str] | None = None
        allowed = math.ceil(self._method.slack * self._held + sum(self._wanted.headroom.values()) - 1e-6)
        for hosts, cuts, borrowed in self._options():
            plan = Plan(
                pool=self._pool,
                sharers=self._sharers,
                wanted=self._wanted,
                cuts={host.name: cut for host, cut in zip(hosts, cuts, strict=True)},
                borrowed=borrowed,
                new_pool=self._method.new_pool,
            )
            if plan.cards > allowed:
                if best is not None:
                    break
                raise Decline(
                    f"Sharing would take {count(plan.cards, 'card')} of the pool {self._pool.name}, where "
                    f"these workloads hold at most {count(self._held, 'card')} now, so it would free "
                    "nothing. It pays once more small workloads run there."
                )
            if not (unplaced := self._trial.unplaced(list(zip(hosts, cuts, strict=True)))):
                return plan
            best = unplaced if best is None or len(unplaced) < len(best) else best
        if best is None:
            raise Decline(self._no_room())
        return best

    def _options(self) -> Iterator[tuple[Sequence[Host], Sequence[Cut], Counter[str]]]:
        grows = self._pool.autoscaled or self._method.new_pool
        total = self._wanted.total
        most = max(len(self._sites), total.total()) if grows else len(self._sites)
        if not grows and not total - self._spare(()):
            yield (), (), total
        nodes, misses = self._trial.fewest_nodes(self._like) if not self._spare(()) else 1, 0
        nodes = max(1, min(nodes, most))
        while nodes <= most:
            hosts = self._trial.extended(self._sites, self._like, nodes)
            short = total - self._spare({host.name for host in hosts})
            for cuts in self._method.cuts(short, nodes, grows) if short else ():
                if not self._templated or self._leaves_room(cuts):
                    yield hosts, cuts, total - short
                    misses += 1
            # Each trial places every pod, so a long search takes longer strides.
            nodes = max(nodes + 1, min(most, math.ceil(nodes * 1.25))) if misses > 4 else nodes + 1

    def _can_divide(self, host: Host) -> bool:
        if kind_of(host) != kind_of(self._like) or not self._method.takes(host):
            return False
        # A new layout destroys the old one's slices, so only the sharers may have used them.
        slices = {plain(name) for name in offered(host)} - {res.NVIDIA}
        return not slices or not any(
            pod.node == host.name and pod.uid not in self._own and slices & set(map(plain, pod.requests))
            for pod in _pods_by_node(self._dossier)[host.name]
        )

    def _spare(self, divided: Collection[str]) -> Counter[str]:
        """Slices that other work left unused at its busiest."""
        found = Counter[str]()
        for name in () if self._pool.autoscaled or self._method.new_pool else self._wanted.total:
            hosts = (host for host in self._kept if host.name not in divided)
            if plain(name).startswith(res.MIG_PREFIX):
                there = sum(offered(host).get(plain(name), 0) for host in hosts)
                found[name] = int(there and there - self._other_work(name)[0])
        return +found

    def _other_work(self, resource: str) -> tuple[float, float]:
        """The most of it that the pool's other pods held together, and that one of them did."""
        if resource not in self._others:
            by_node, key = _pods_by_node(self._dossier), plain(resource)
            nodes = {host.name for host in self._dossier.case.history.hosts if host.pool == self._pool.name}
            held: list[tuple[Span, float]] = [
                (span, amount)
                for node in nodes
                for pod in by_node[node]
                if (amount := pod.requests.get(resource) or pod.requests.get(key))
                and pod.uid not in self._own
                and (span := held_span(pod))
            ]
            self._others[resource] = busiest(held)[0], max((amount for _, amount in held), default=0)
        return self._others[resource]

    def _leaves_room(self, cuts: Sequence[Cut]) -> bool:
        """Every node of the pool is divided, so these must have whole cards enough for all its other work."""
        together, largest = self._other_work(WHOLE)
        left = self._like.layout.cards - cuts[0].cards
        return left >= largest and left * len(cuts) >= together

    def _require_uniform(self) -> None:
        hosts = [host for host in self._dossier.case.history.hosts if host.pool == self._pool.name]
        if len({kind_of(host) for host in hosts}) > 1 or not all(map(self._can_divide, self._pool.hosts)):
            raise Decline(
                f"The pool {self._pool.name} is autoscaled, so all of its nodes would get one layout, but "
                "they differ in their cards or are divided already. Give these workloads a pool of one kind "
                "of node."
            )

    def _no_room(self) -> str:
        if self._templated:
            return (
                f"The pool {self._pool.name} is autoscaled, so all of its nodes would be divided, and its "
                f"other work needs up to {count(self._other_work(WHOLE)[0], 'whole card')}. Give these "
                "workloads a pool of their own."
            )
        wanted = listed(f"{slices} {name}" for name, slices in self._wanted.total.items())
        return (
            f"The pool {self._pool.name} has {count(len(self._sites), 'node')} that could be divided, too "
            f"few for {wanted}. The rest are cordoned, not ready, of another kind, or divided for other work."
        )


def kind_of(host: Host) -> tuple[str, str, int, int]:
    """Nodes of one kind can take the same layout. Drivers differ by a few MiB in the memory they report."""
    layout = host.layout
    return host.pool, layout.model, round(layout.memory_mib / 1024), layout.cards


def in_service(host: Host) -> bool:
    return not host.node.unschedulable and host.node.ready is not False


@once
def _pods_by_node(dossier: Dossier) -> Mapping[str, Sequence[Pod]]:
    found = defaultdict(list)
    for pod in dossier.case.history.pods:
        if pod.demand and pod.node:
            found[pod.node].append(pod)
    return found
