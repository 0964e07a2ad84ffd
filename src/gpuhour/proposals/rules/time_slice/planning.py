"""Which nodes of each pool to time-slice, and among whom."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from gpuhour.diagnosis.bodies import once
from gpuhour.model.layout import Unit
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.needs import footprint_of
from gpuhour.proposals.patches.operator import PLUGIN_LABEL
from gpuhour.proposals.rules.time_slice.hubs import sized_together
from gpuhour.proposals.rules.time_slice.sizing import SHARED, Sharing, best_sharing, is_light, sized, why_not
from gpuhour.proposals.sharing.drafting import bundles
from gpuhour.proposals.sharing.managed import is_managed
from gpuhour.proposals.sharing.methods import LATENCY_LABEL, Candidate, candidates, is_spawned
from gpuhour.proposals.sharing.sharers import Sharer
from gpuhour.proposals.sharing.siting import Method, Plan, kind_of, site
from gpuhour.proposals.sharing.trial import Cut, is_whole

_ROUNDS = 3  # those too large for one number of replicas may suit a smaller one, on other nodes
_UNDECLARED = (
    "It uses little of a card that has no MIG, but it serves in production, and time-slicing adds latency. "
    f"If it can bear that, label it or its namespace {LATENCY_LABEL}=tolerant."
)


@dataclass(frozen=True)
class Slicing:
    plan: Plan
    sharing: Sharing
    key: str  # of the device plugin's configuration
    production: bool


@dataclass(frozen=True)
class Slicings:
    nodes: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)  # light workloads that found no place
    slicings: list[Slicing] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by target


@once
def plan_time_slicing(dossier: Dossier) -> Slicings:
    found, suited = Slicings(), candidates(dossier)
    for production, own in ((False, suited["relaxed"]), (True, suited["tolerant"])):
        kinds = defaultdict(list)
        for one in own:
            kinds[kind_of(one.work.host)].append(one)
        for alike in kinds.values():
            pool = dossier.pools[alike[0].work.pool]
            managed = pool.platform == "gke" and is_managed(dossier, pool)
            for sharers in bundles(pool, _sharers(dossier, alike, found), managed):
                _plan(dossier, sharers, production, managed, found)
    for one in suited["undeclared"]:
        if footprint_of(dossier, one.work).mean_activity is not None and is_light(dossier, one):
            found.reasons[one.work.name] = _UNDECLARED
    return found


def _sharers(dossier: Dossier, own: Sequence[Candidate], found: Slicings) -> list[Sharer]:
    hubs = defaultdict(list)
    sizers: list[tuple[str, Callable[[], Sharer | None]]] = []
    for one in own:
        if not is_spawned(one.work):
            sizers.append((one.work.name, partial(sized, dossier, one)))
        elif is_light(dossier, one):
            hubs[one.work.newest.namespace].append(one)
    sizers += [(ones[0].work.pool, partial(sized_together, dossier, ones)) for ones in hubs.values()]
    sharers = list[Sharer]()
    for target, size in sizers:
        try:
            sharers += filter(None, [size()])
        except Decline as reason:
            found.reasons[target] = str(reason)
    return sharers


def _plan(dossier: Dossier, left: Sequence[Sharer], production: bool, managed: bool, found: Slicings) -> None:
    host = left[0].host
    pool, names = dossier.pools[host.pool], {work.name for one in left for work in one.works}
    # A node is shared whole. Where no other work wants its cards, it need not be full to be worth sharing.
    alone = all(work.name in names for work in dossier.work.values() if work.pool == pool.name)
    for _ in range(_ROUNDS):
        if not left or (sharing := best_sharing(dossier, left, production)) is None:
            break
        seed = "\n".join((dossier.cluster, pool.name, sharing.sharers[0].works[0].name))
        key = f"gpuhour-{sharing.replicas}-to-a-card-{hashlib.sha256(seed.encode()).hexdigest()[:6]}"
        method = Method(
            cuts=partial(_cuts, host.layout.cards, sharing.replicas, key),
            takes=is_whole,
            new_pool=managed,
            slack=2 if alone else 1,
        )
        plan, reasons = site(dossier, pool, sharing.sharers, method, found.nodes)
        found.reasons.update((one.target, reason) for one, reason in reasons.items())
        found.left_out.update(one.target for one in reasons)
        if plan:
            found.slicings.append(Slicing(plan, sharing, key, production))
            found.nodes.update([host.name for host in pool.hosts] if plan.templated else plan.cuts)
        tried = {one.works[0] for one in sharing.sharers}
        left = [one for one in left if one.works[0] not in tried]
    found.reasons.update((one.target, why_not(one)) for one in left)
    found.left_out.update(one.target for one in left)


def _cuts(
    cards: int, replicas: int, key: str, wanted: Mapping[str, int], nodes: int, _alike: bool
) -> Iterator[Sequence[Cut]]:
    """The device plugin shares every card of a node, or none."""
    if wanted[SHARED] <= nodes * cards * replicas:
        offers, units = {SHARED: cards * replicas}, {SHARED: Unit(replicas=replicas)}
        yield [
            Cut(cards=cards, offers=offers, units=units, labels={PLUGIN_LABEL: key}, selected=True)
        ] * nodes
