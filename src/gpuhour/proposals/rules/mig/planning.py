"""Which cards of each pool to divide, and how."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuhour.diagnosis.bodies import once
from gpuhour.model.cluster import Host
from gpuhour.model.mig import Profiles, mig_profiles
from gpuhour.model.names import Labels
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.rules.mig.layouts import Cutter
from gpuhour.proposals.rules.mig.sizing import sliced
from gpuhour.proposals.rules.time_slice.planning import plan_time_slicing
from gpuhour.proposals.sharing.drafting import bundles
from gpuhour.proposals.sharing.managed import is_managed, managed_profiles
from gpuhour.proposals.sharing.methods import Candidate, candidates, has_mig
from gpuhour.proposals.sharing.sharers import Sharer
from gpuhour.proposals.sharing.siting import Method, Plan, kind_of, site
from gpuhour.proposals.sharing.trial import is_unshared


@dataclass(frozen=True)
class Plans:
    plans: list[Plan] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by target
    nodes: set[str] = field(default_factory=set)


@once
def plan_mig(dossier: Dossier) -> Plans:
    suited, shared = candidates(dossier), plan_time_slicing(dossier)
    # Time-slicing takes a whole node, and MIG single cards, so it can pay for fewer workloads.
    rest = (one for one in suited["relaxed"] if one.work.name in shared.left_out and has_mig(one.work.host))
    found, kinds = Plans(nodes=set(shared.nodes)), defaultdict(list)
    for one in (*suited["mig"], *rest):
        kinds[kind_of(one.work.host)].append(one)
    for own in kinds.values():
        _plan_kind(dossier, own, found)
    return found


def _plan_kind(dossier: Dossier, own: Sequence[Candidate], found: Plans) -> None:
    host = own[0].work.host
    pool = dossier.pools[host.pool]
    managed, profiles = is_managed(dossier, pool), _profiles(dossier, host)
    groups: dict[str, list[Sharer]] = defaultdict(list)
    for one in own:
        try:
            if sharer := sliced(dossier, one, managed_profiles(pool, profiles) if managed else profiles):
                groups[sharer.asks if managed else ""].append(sharer)
        except Decline as reason:
            found.reasons[one.work.name] = str(reason)
    method = Method(
        cuts=Cutter(profiles, host.layout.cards, managed),
        takes=lambda host: is_unshared(host) and has_mig(host),
        new_pool=managed,
    )
    for sharers in (bundle for group in groups.values() for bundle in bundles(pool, group, managed)):
        plan, reasons = site(dossier, pool, sharers, method, found.nodes)
        # Slices of over half a card, with one spare for a rollout, can take more cards than the rest free.
        if plan is None and 0 < len(small := [one for one in sharers if one.part <= 0.5]) < len(sharers):
            plan, more = site(dossier, pool, small, method, found.nodes)
            reasons = {one: reason for one, reason in reasons.items() if one.part > 0.5} | more
        found.reasons.update((one.target, reason) for one, reason in reasons.items())
        if plan:
            found.plans.append(plan)
            found.nodes.update(plan.cuts)


def _profiles(dossier: Dossier, like: Host) -> Profiles:
    divided = (
        Labels(host.node.labels)
        for host in dossier.case.state.hosts
        if kind_of(host)[1:3] == kind_of(like)[1:3] and any(unit.mig for _, unit in host.layout.units)
    )
    return mig_profiles(like.layout.model, like.layout.memory_mib, divided)
