"""Which workloads of each pool would share by virtual GPUs, and on which nodes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.rules.elastic_share.siting import site
from gpuhour.proposals.rules.elastic_share.sizing import sized, spread
from gpuhour.proposals.rules.mig.planning import plan_mig
from gpuhour.proposals.rules.time_slice.planning import plan_time_slicing
from gpuhour.proposals.sharing.drafting import bundles
from gpuhour.proposals.sharing.methods import WHOLE, Candidate, candidates, is_spawned, stays_apart
from gpuhour.proposals.sharing.sharers import Sharer, patch_owner
from gpuhour.proposals.sharing.siting import Plan, kind_of

_AUTOSCALED = (
    "It would fit on part of a card, but the pool {} is autoscaled, and an autoscaler adds no node for a pod "
    "that waits for a virtual GPU. Run it in a pool of fixed size."
)
_SELDOM = "It holds its card so seldom that a share set aside all day would free nothing."


@dataclass(frozen=True)
class Plans:
    plans: list[Plan] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by target
    nodes: set[str] = field(default_factory=set)


def plan_shares(dossier: Dossier) -> Plans:
    found, kinds = Plans(), defaultdict(list)
    for one in (one for own in candidates(dossier).values() for one in own):
        whole = one.resource == WHOLE and one.held == 1
        if whole and not is_spawned(one.work) and not stays_apart(dossier, one.work):
            kinds[kind_of(one.work.host)].append(one)
    divided = plan_mig(dossier)
    others = (*divided.plans, *(one.plan for one in plan_time_slicing(dossier).slicings))
    served = {one.target for plan in others for one in plan.sharers}
    for own in kinds.values():
        pool = dossier.pools[own[0].work.pool]
        sharers = _sharers(dossier, pool, sorted(own, key=lambda one: one.work.name), found)
        # Those that no other kind serves go apart if they can, so that their saving adds to the rest.
        rest = [one for one in sharers if one.target not in served]
        placed = _plan(dossier, pool, rest, divided.nodes, found) if 0 < len(rest) < len(sharers) else set()
        left = [one for one in sharers if one.target not in placed]
        _plan(dossier, pool, left, divided.nodes if len(rest) == len(sharers) else (), found)
    return found


def _sharers(dossier: Dossier, pool: Pool, own: Sequence[Candidate], found: Plans) -> list[Sharer]:
    sharers = []
    for one in own:
        try:
            if sharer := sized(dossier, one):
                if pool.autoscaled or sharer.gain < 0.01:
                    raise Decline(_AUTOSCALED.format(pool.name) if pool.autoscaled else _SELDOM)
                patch_owner(dossier, sharer, sharer.asks, {})  # so that no room is set aside in vain
                sharers.append(sharer)
        except Decline as reason:
            found.reasons[one.work.name] = str(reason)
    return sharers


def _plan(
    dossier: Dossier, pool: Pool, sharers: Sequence[Sharer], taken: Collection[str], found: Plans
) -> set[str]:
    """Gives the targets that it placed."""
    placed, names = set[str](), {one.target for one in sharers}
    alone = all(work.name in names for work in dossier.work.values() if work.pool == pool.name)
    for bundle in bundles(pool, sharers, False):
        kept, reasons = spread(dossier, bundle)
        found.reasons.update(reasons)
        if not kept:
            continue
        plan, refused = site(dossier, pool, kept, {*taken, *found.nodes}, alone)
        found.reasons.update((one.target, reason) for one, reason in refused.items())
        if plan:
            found.plans.append(plan)
            found.nodes.update(plan.cuts)
            placed.update(one.target for one in plan.sharers)
    for target in placed:
        found.reasons.pop(target, None)
    return placed
