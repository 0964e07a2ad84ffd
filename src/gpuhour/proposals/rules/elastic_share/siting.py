"""The fewest nodes to hand to the virtual GPU plugin, by the code that its controller places pods with."""

import json
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from gpuhour.diagnosis.virtual_gpus import occupied_cards, seated
from gpuhour.diagnosis.words import count
from gpuhour.model import resources as res
from gpuhour.model import vgpu
from gpuhour.model.cluster import Host
from gpuhour.model.facts import Pod
from gpuhour.model.names import plain
from gpuhour.placement.virtual import Claim, Seat, VirtualCards
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.rules.elastic_share.sizing import usable_units
from gpuhour.proposals.sharing.sharers import Sharer, Wanted, busiest, wanted_by
from gpuhour.proposals.sharing.siting import Plan, in_service, kind_of
from gpuhour.proposals.sharing.trial import Cut, Trial, is_whole

NODE_LABEL = "gpuhour.io/vgpu"
_SPARE = -1  # the number of a pod that needs room only for a while, and so keeps none from the next


@dataclass(frozen=True)
class _Seating:
    seats: set[Seat]
    unplaced: dict[Sharer, str]


def site(
    dossier: Dossier, pool: Pool, sharers: Sequence[Sharer], taken: Collection[str], alone: bool
) -> tuple[Plan | None, dict[Sharer, str]]:
    """A plan that leaves the `taken` nodes alone, and why any sharer is not in it."""
    reasons: dict[Sharer, str] = {}
    try:
        for _ in range(2):
            found = _Search(dossier, pool, sharers, taken).run(alone)
            if isinstance(found, Plan):
                return found, reasons
            reasons |= found
            if not (sharers := [one for one in sharers if one not in found]):
                break
        raise Decline(f"Its pods could not be placed beside the other sharers in the pool {pool.name}.")
    except Decline as reason:
        return None, dict.fromkeys(sharers, str(reason)) | reasons


def largest_first(sharers: Sequence[Sharer]) -> list[Sharer]:
    return sorted(sharers, key=lambda one: (-one.part, one.target))


class _Search:
    def __init__(
        self, dossier: Dossier, pool: Pool, sharers: Sequence[Sharer], taken: Collection[str]
    ) -> None:
        self._dossier, self._pool, self._sharers = dossier, pool, sharers
        self._like, self._wanted = sharers[0].host, wanted_by(dossier, sharers)
        self._own = {pod.uid for one in sharers for work in one.works for pod in work.live}
        hosts = [host for host in pool.hosts if host.name not in taken and in_service(host)]
        self._ready = [
            host for host in hosts if host.layout.vgpu and host.layout.model == self._like.layout.model
        ]
        whole = [host for host in hosts if kind_of(host) == kind_of(self._like) and is_whole(host)]
        self._sites = Trial(dossier, self._wanted.pods).ranked(whole)

    def run(self, alone: bool) -> Plan | dict[Sharer, str]:
        """Without a plan, those to leave out. Raises Decline if leaving some out would not help."""
        cards, headroom = self._like.layout.cards, self._wanted.headroom.total()
        held = busiest((span, one.held) for one in self._sharers for span in one.spans)[0]
        # Where no other work wants a node's cards, it need not be full to be worth sharing.
        allowed = headroom + (2 * held if alone and cards > 1 and held > 1 else held - 1)
        nodes, most = self._fewest_nodes(), min(len(self._sites), int(allowed // cards))
        failed: list[dict[Sharer, str]] = []
        while nodes <= most:
            if not (found := self._seat(self._sites[:nodes])).unplaced:
                return self._plan(self._sites[:nodes], found.seats)
            failed.append(found.unplaced)
            # Each trial places every pod, so a long search takes longer strides.
            nodes = max(nodes + 1, min(most, math.ceil(nodes * 1.25))) if len(failed) > 3 else nodes + 1
        if failed:
            return min(reversed(failed), key=len)
        if len(self._sites) < nodes:
            raise Decline(
                f"It would take {count(nodes, 'node')} of the pool {self._pool.name}, and {len(self._sites)} "
                "could be shared. The rest are cordoned, not ready, or divided for other work."
            )
        raise Decline(
            f"A node shares all of its cards or none, so this would take {count(nodes * cards, 'card')} of "
            f"the pool {self._pool.name}, where these workloads hold at most {count(held, 'card')} now. It "
            "pays once more small workloads run there."
        )

    def _fewest_nodes(self) -> int:
        """To convert, by the sums alone."""
        pods = self._wanted.pods
        percent = sum(one.amounts[vgpu.CORES] * pods[one] for one in pods)
        units = sum(one.amounts[vgpu.MEMORY] * pods[one] for one in pods)
        cards = max(percent / 100, units / usable_units(self._like))
        short = max(0, cards - sum(host.layout.cards for host in self._ready))
        return math.ceil(round(short / self._like.layout.cards, 6))

    def _seat(self, converted: Sequence[Host]) -> _Seating:
        """Each needs room for its pods at the peak, and then for one more in a rollout."""
        cards, found, wanted = self._cards(converted), _Seating(set(), {}), self._wanted
        pods = dict(wanted.pods)
        for asks, more in wanted.headroom.items():
            pods[next(one for one in pods if one.asks == asks)] += more
        order = largest_first(self._sharers)
        turns = [(one, number) for one in order for number in range(pods[one])]
        turns += [(one, _SPARE) for one in order if one.surge or not pods[one]]
        for one, number in turns:
            if one in found.unplaced:
                continue
            pod = _stand_in(one.pod, number)
            claim = Claim(vgpu.Policy.BURST, one.amounts[vgpu.MEMORY], one.amounts[vgpu.CORES])
            if seat := cards.choose(pod, claim):
                found.seats.add(seat)
                if number != _SPARE:
                    cards.hold(pod, seat, claim)
            else:
                why = "; ".join(cause.text for cause, _ in cards.causes(pod, claim)) or "there is none"
                which = "its pod for a rollout" if number == _SPARE else "each of its pods"
                found.unplaced[one] = f"No card on the nodes worth sharing would take {which}: {why}."
        return found

    def _cards(self, converted: Sequence[Host]) -> VirtualCards:
        """Only those nodes, so that a trial stays quick in a large cluster."""
        engine, state = self._dossier.case.engine, self._dossier.case.state
        pods = [
            pod
            for host in (*self._ready, *converted)
            for pod in engine.pods_on(engine.index[host.name])
            if pod.uid not in self._own and (host.layout.vgpu or not pod.demand)
        ]
        return occupied_cards(replace(state, hosts=[*self._ready, *map(_converted, converted)], pods=pods))

    def _plan(self, converted: Sequence[Host], seats: Collection[Seat]) -> Plan:
        in_use = {seat for _, seat, _ in seated(self._dossier.case.state)} if self._ready else set()
        fresh = Counter(seat.node for seat in seats if seat not in in_use)
        used = {seat.node for seat in seats}
        cards = {host.name: host.layout.cards for host in converted}
        cards |= {host.name: fresh[host.name] for host in self._ready if host.name in used}
        cuts = {
            # The backtest counts room over all the nodes together, so the first stands for them all.
            node: Cut(
                cards=number,
                offers={} if at else self._wanted.total,
                units={},
                labels={NODE_LABEL: "true"} if at < len(converted) else {},
            )
            for at, (node, number) in enumerate(cards.items())
        }
        surging = [one.asks for one in largest_first(self._sharers) if one.surge]
        wanted = Wanted(self._wanted.pods, self._wanted.peak, Counter(surging[:1]), self._wanted.headroom)
        return Plan(
            pool=self._pool, sharers=self._sharers, wanted=wanted, cuts=cuts, borrowed={}, new_pool=False
        )


def _without_gpus(amounts: dict[str, float]) -> dict[str, float]:
    gpus = res.extended(amounts)
    return {name: amount for name, amount in amounts.items() if plain(name) not in gpus}


def _stand_in(pod: Pod, number: int) -> Pod:
    requests = _without_gpus(pod.requests)
    return structs.replace(pod, uid=f"{pod.uid}/{number}", node=None, requests=requests, demand=None)


def _converted(host: Host) -> Host:
    node, mib = host.node, usable_units(host) * vgpu.UNIT_MIB
    cards = [{"uuid": str(index), "index": index, "memoryMiB": mib} for index in range(host.layout.cards)]
    changed = structs.replace(
        node,
        capacity=_without_gpus(node.capacity),
        allocatable=_without_gpus(node.allocatable),
        annotations={vgpu.CARDS: json.dumps(cards)},
    )
    return replace(host, node=changed)
