"""A draft for each sharer of a plan."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuhour.diagnosis.words import count, listed
from gpuhour.model.effects import Division, Effect, Slots
from gpuhour.model.proposals import Canary, Declined, Isolation, Kind, Risk, Sign
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Draft, Edit, attempt
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.sharing.rollout import Rollout
from gpuhour.proposals.sharing.sharers import Sharer, patch_owner
from gpuhour.proposals.sharing.siting import Plan

_LARGEST_BUNDLE = 100  # workloads. Each draft repeats its bundle's patches, and they are applied together
_RISKS: tuple[Risk, ...] = ("low", "medium", "high")


@dataclass(frozen=True, kw_only=True)
class Pitch:
    """What a rule says of one sharer."""

    title: str
    risk: Risk
    change: dict[str, Any]
    why: list[str]
    canary: Canary
    isolation: Isolation


Patcher = Callable[[Dossier, Sharer, str, dict[str, str], Sequence[dict[str, str]]], Edit]


def bundles(pool: Pool, sharers: Sequence[Sharer], new_pool: bool) -> list[Sequence[Sharer]]:
    """A pool has one template, so those of an autoscaled pool stay together however many they are."""
    parts = 1 if pool.autoscaled and not new_pool else math.ceil(len(sharers) / _LARGEST_BUNDLE)
    size = math.ceil(len(sharers) / max(1, parts))
    return [sharers[start : start + size] for start in range(0, len(sharers), size or 1)]


def drafts_of(
    dossier: Dossier,
    kind: Kind,
    plan: Plan,
    rollout: Rollout,
    pitch: Callable[[Sharer], Pitch],
    patcher: Patcher = patch_owner,
) -> Iterator[Draft | Declined]:
    division, gain = _division(plan), sum(one.gain for one in plan.sharers)
    # Whole cards are what other work can use. Only where none comes free is it the room left in slices.
    whole = plan.whole_cards_freed
    freed = min(gain, whole) if whole >= 0.99 else gain
    layout = _sizing(plan, freed if whole >= 0.99 else 0)

    def draft(one: Sharer) -> Draft:
        said, resource = pitch(one), rollout.resource or one.asks
        own = patcher(dossier, one, resource, dict(rollout.selector), rollout.tolerations)
        names = [work.name for work in one.works]
        # JupyterHub's pods have no lasting workload whose newest pod could show the change.
        asks = Sign("pod-request", one.target, resource, 1), Sign("pod-cards", one.target, value=one.part)
        sized = [Sign("pod-request", one.target, name, amount) for name, amount in one.amounts.items()]
        signs = (sized or [asks[bool(rollout.resource)]]) if names == [one.target] else []
        risk = _RISKS.index(said.risk) + (one.need.doubtful or rollout.outage)
        return Draft(
            kind=kind,
            target=one.target,
            topic="" if names == [one.target] else one.pod.namespace,
            title=said.title,
            risk=_RISKS[min(risk, 2)],
            pool=plan.pool.name,
            workloads=names,
            change={
                **said.change,
                "resource_from": one.holds,
                "resource_to": next(iter(one.amounts), resource),
                **({"memory_fraction": one.memory_fraction} if one.memory_fraction else {}),
                "nodes": list(rollout.nodes),
                "cards_divided": plan.cards,
                "stop_first": list(rollout.stop_first),
            },
            why=[*one.need.why, *said.why, *layout],
            evidence={
                **one.need.evidence,
                "usable_memory_mib": round(one.memory_mib),
                "peak_pods": one.peak,
                "mean_pods": round(one.mean, 3),
                "rollout_surge_pods": one.surge,
                "whole_cards_freed_by_bundle": round(max(0, whole), 3),
            },
            edit=Edit([*rollout.edit.do, *own.do], [*own.undo, *rollout.edit.undo]),
            steps=[*rollout.before, _switch(one, resource, rollout), *own.notes, *rollout.after],
            rollback=[f"Put the pods of {one.target} back on {one.holds}, as they were.", *rollout.rollback],
            canary=said.canary,
            isolation=said.isolation,
            signs=[*rollout.signs, *signs],
            gpus_freed=freed * one.gain / gain,
            effect=Effect(pool=plan.pool.name, division=division),
            bundle=f"{kind}/{plan.pool.name}/{plan.sharers[0].target}",
        )

    for one in plan.sharers:
        yield from attempt(kind, dossier.cluster, one.target, partial(draft, one))


def _switch(one: Sharer, resource: str, rollout: Rollout) -> str:
    asked = resource if one.amounts else f"1 {resource}"
    parts = [f"ask for {asked} in place of {one.holds}"] if resource != one.holds else []
    parts += [f"have the label {key}={value}" for key, value in one.labels.items()]
    parts += [f"select {key}={value}" for key, value in rollout.selector.items()]
    parts += [f"reserve {one.memory_fraction:.0%} of their device"] if one.memory_fraction else []
    whose = one.target if one.target == one.works[0].name else "the hub's notebooks"
    return f"Change the pods of {whose} to {listed(parts)}. This takes effect as they restart."


def _division(plan: Plan) -> Division:
    sorts = defaultdict(list)
    for one in plan.sharers:
        sorts[one.asks].append(one)
    slots = (
        Slots(
            frozenset(work.name for one in own for work in one.works),
            plan.borrowed.get(name, 0) + sum(cut.offers.get(name, 0) for cut in plan.cuts.values()),
            max(one.memory_mib for one in own),
        )
        for name, own in sorted(sorts.items())
    )
    return Division(cards={node: cut.cards for node, cut in plan.cuts.items()}, slots=tuple(slots))


def _sizing(plan: Plan, whole: float) -> list[str]:
    wanted, others = plan.wanted, len(plan.sharers) - 1
    parts = [f"{count(wanted.peak.total(), 'pod')} at the busiest moment"]
    parts += [f"{wanted.surge.total()} more for a rollout"] if wanted.surge.total() else []
    parts += [f"{wanted.headroom.total()} of declared headroom"] if wanted.headroom.total() else []
    where = [f"{count(plan.cards, 'card')} on {count(len(plan.cuts), 'node')}"] if plan.cards else []
    where += [f"{count(sum(plan.borrowed.values()), 'slice')} now unused"] if plan.borrowed else []
    who = f"With {count(others, 'other workload')} it" if others else "It"
    return [
        f"{who} needs room for {listed(parts)}. That takes {listed(where) or 'no further card'}.",
        f"That frees {count(whole, 'whole card')} on average{' between them' if others else ''}."
        if whole
        else "No whole card comes free: the gain is room for more small workloads on the divided cards.",
    ]
