"""Blockers that keep an autoscaler from removing empty or nearly empty GPU nodes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gpuhour.diagnosis.autoscalers.staying import NORMAL_DELAY
from gpuhour.diagnosis.words import count
from gpuhour.model.cluster import workload_of
from gpuhour.model.proposals import Declined, Sign
from gpuhour.model.times import HOUR
from gpuhour.placement.engine import Engine
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline, Draft, Edit, attempt
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.rules.placement import kept as nodes
from gpuhour.proposals.rules.placement.kept import Kept
from gpuhour.proposals.rules.placement.moving import rehome
from gpuhour.proposals.rules.placement.strain import require_history
from gpuhour.proposals.rules.placement.unblocking import Lift, is_liftable, lift, require_restartable

_MOST_TRIED = 50


def propose(dossier: Dossier) -> Iterator[Draft | Declined]:
    for pool in dossier.pools.values():
        blocked = [one for one in nodes.kept_nodes(dossier, pool) if _ours(one)][:_MOST_TRIED]
        freed: list[Kept] = []
        lifts: dict[str, Lift] = {}
        refused: dict[str, str] = {}
        engine = dossier.case.engine
        for one in blocked:
            if len(freed) == nodes.spare_nodes(pool):
                break
            trial = engine.copy()
            try:
                if drained := _drain(dossier, trial, one, [*freed, one]):
                    lifts |= {own.step: own for own in _lifts(dossier, one)}
                    freed.append(drained)
                    engine = trial
            except Decline as reason:
                refused.setdefault(str(reason), one.host.name)
        for text, name in refused.items():
            told = f"{name} cannot scale down. {text}"
            yield Declined(
                kind="scale-down", cluster=dossier.cluster, target=f"{pool.name}/{name}", reason=told
            )
        if freed:
            draft = partial(_draft, dossier, pool, freed, list(lifts.values()))
            yield from attempt("scale-down", dossier.cluster, pool.name, draft)


def _ours(kept: Kept) -> bool:
    # A budget of no nodes is lifted only for empty ones.
    budgeted = kept.movable and any(stay.code == "node-budget" for stay in kept.stays)
    return all(map(is_liftable, kept.stays)) and not budgeted


def _drain(dossier: Dossier, engine: Engine, kept: Kept, going: list[Kept]) -> Kept | None:
    """None when its GPU pods fit on no other node in use: then the node is needed, blocked or not."""
    staying = np.ones(len(engine.hosts), bool)
    staying[[engine.index[one.host.name] for one in going]] = False
    before = engine.held_gpus.copy()
    if rehome(engine, [pod for pod in kept.movable if pod.demand], staying & (before > 0)):
        return None
    # Room that is there now is known to have been there only since those nodes last changed.
    changes = nodes.last_changes(dossier)
    taking = np.flatnonzero(engine.held_gpus > before).tolist()
    since = max((changes.get(engine.hosts[row].name, 0) for row in taking), default=0)
    seconds = min(kept.seconds, nodes.observed_since(dossier, since + NORMAL_DELAY))
    if seconds < nodes.LEAST_SECONDS:
        return None
    others = [pod for pod in kept.movable if not pod.demand]
    if pod := rehome(engine, others, staying & ((engine.gpus == 0) | (before > 0))):
        raise Decline(f"{workload_of(pod)} runs there, and fits on no other node. Add a node without GPUs.")
    return replace(kept, seconds=seconds)


def _lifts(dossier: Dossier, kept: Kept) -> list[Lift]:
    found = [lift(dossier, kept.host, stay) for stay in kept.stays]
    # One blocker shields every pod on its node, whoever it was meant for.
    for pod in kept.movable:
        if pod.demand or pod.workload_kind in ("Pod", "Job"):
            require_restartable(dossier, pod, kept.stays[0].message)
    return found


def _draft(dossier: Dossier, pool: Pool, freed: list[Kept], lifts: list[Lift]) -> Draft:
    require_history(dossier)
    stays = [stay for one in freed for stay in one.stays]
    evicted = [pod for one in freed for pod in one.movable]
    why = [nodes.told(freed), *dict.fromkeys(stay.message for stay in stays)]
    if evicted:
        why.append(f"The {count(len(evicted), 'pod')} there would fit on other nodes.")
    left = len(pool.hosts) - len(freed)
    return Draft(
        kind="scale-down",
        target=pool.name,
        title=f"Let {count(len(freed), 'blocked node')} of {pool.name} scale down",
        risk="medium" if evicted or any(stay.annotation for stay in stays) else "low",
        pool=pool.name,
        workloads=sorted({workload_of(pod) for pod in evicted if pod.demand}),
        change={"nodes": [one.host.name for one in freed], "blockers": sorted({one.code for one in stays})},
        why=why,
        evidence={"blocked_node_hours": round(sum(one.seconds for one in freed) / HOUR, 1)},
        edit=sum((one.edit for one in lifts), Edit()),
        steps=[
            *(one.step for one in lifts),
            "Watch the autoscaler remove the nodes. A later GPU pod may wait for a new one.",
        ],
        rollback=[
            "Put the annotations and budgets back. A node that has gone returns only when a pod needs it."
        ],
        signs=[one.sign for one in lifts if one.sign] or [Sign("pool-dips", pool.name, value=left)],
        **nodes.priced(dossier, pool, freed),
    )
