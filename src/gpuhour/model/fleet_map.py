"""Every GPU node now, with who holds each card. The fields are the JSON's, so they may only be added to."""

from dataclasses import dataclass, replace
from datetime import datetime

from gpuhour.model.access import Scope
from gpuhour.model.units import known_sum


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder:
    namespace: str
    pod: str
    workload: str
    team: str
    gpus: float
    utilization: float | None  # its own mean; unknown on a shared card with no series for each pod
    cost_per_hour: float | None


@dataclass(frozen=True, slots=True)
class Slice:
    """A card, or a part of one."""

    gpus: float
    state: str  # held, unknown, or the kind of a free GPU
    holder: int | None = None  # into the node's holders
    utilization: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MappedNode:
    cluster: str
    pool: str
    node: str
    gpu_model: str
    gpus: float
    allocated_gpus: float | None  # None without a list of pods
    free_gpus: dict[str, float]  # by kind; without a list of pods, all are `unknown`
    stranded_gpus: dict[str, float]  # those of them that are stranded
    utilization: float | None
    cost_per_hour: float | None
    holders: list[Holder]
    cards: list[list[Slice]]  # in no physical order


@dataclass(frozen=True, kw_only=True)
class FleetMap:
    at: datetime | None  # None when no cluster has a present
    time_zone: str
    currency: str
    estimated: bool
    simulated: bool
    nodes: list[MappedNode]


def own_part(fleet: FleetMap, scope: Scope) -> FleetMap:
    """Only what the scope's namespaces hold, as if there were nothing else on their nodes."""
    spaces = {(node.cluster, one.namespace) for node in fleet.nodes for one in node.holders}
    allowed = {space for space in spaces if scope.allows(*space)}
    nodes = []
    for node in fleet.nodes:
        if kept := [n for n, one in enumerate(node.holders) if (node.cluster, one.namespace) in allowed]:
            nodes.append(_cut_down(node, kept))
    return replace(fleet, nodes=nodes)


def _cut_down(node: MappedNode, kept: list[int]) -> MappedNode:
    holders, places = [node.holders[n] for n in kept], {old: new for new, old in enumerate(kept)}
    # A shared card's own activity is its other holders' too.
    cards = [
        [
            Slice(part.gpus, part.state, places[part.holder], node.holders[part.holder].utilization)
            for part in card
            if part.holder is not None and part.holder in places
        ]
        for card in node.cards
    ]
    gpus = round(sum(one.gpus for one in holders), 9)
    measured = [(one.gpus, one.utilization) for one in holders if one.utilization is not None]
    size = sum(gpus for gpus, _ in measured)
    return replace(
        node,
        gpus=gpus,
        allocated_gpus=gpus,
        free_gpus={},
        stranded_gpus={},
        utilization=sum(gpus * share for gpus, share in measured) / size if size else None,
        cost_per_hour=known_sum(one.cost_per_hour for one in holders),
        holders=holders,
        cards=list(filter(None, cards)),
    )
