"""The fleet map."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from fastapi import APIRouter, Request, Response

from gpuhour.hub.access import Viewer
from gpuhour.hub.charts.cards import SIDE, Painter
from gpuhour.hub.pages.asking import welcome
from gpuhour.hub.showing import Exports, Page, page_of, show
from gpuhour.hub.state import TheHub
from gpuhour.model.fleet_map import FleetMap, MappedNode, own_part
from gpuhour.model.units import known_sum
from gpuhour.render.as_csv import as_table
from gpuhour.render.explanation.waste import WASTE_NAMES
from gpuhour.render.plain import plain
from gpuhour.services.extents import read_extent
from gpuhour.services.mapping import map_fleet

router = APIRouter()
PAGE_NODES = 150
_COLUMNS = "cluster pool node gpu_model gpus state namespace pod workload team utilization"


@dataclass(frozen=True)
class Totals:
    nodes: int
    gpus: float
    allocated: float | None
    free: float | None
    stranded: Counter[str]
    cost_per_hour: float | None
    partly_priced: bool


@router.get("/fleet")
def fleet_map(
    request: Request,
    hub: TheHub,
    caller: Viewer,
    cluster: str = "",
    pool: str = "",
    team: str = "",
    node: str = "",
    only: Literal["", "stranded", "free"] = "",
    color: Literal["", "holder", "activity"] = "",
    page: Page = 1,
) -> Response:
    if hub.results.derived(read_extent, caller.scope) is None:
        return welcome(request, hub, caller, "Fleet map")
    fleet = hub.results.derived(map_fleet)
    fleet = own_part(fleet, caller.scope) if caller.scope else fleet
    nodes = [
        one
        for one in fleet.nodes
        if cluster in ("", one.cluster) and pool in ("", one.pool) and node in ("", one.node)
        if not team or any(holder.team == team for holder in one.holders)
        if only != "stranded" or one.stranded_gpus
        if only != "free" or (one.allocated_gpus is not None and one.allocated_gpus < one.gpus)
    ]
    chosen = replace(fleet, nodes=nodes)
    exports = Exports(lambda: {"schema": "gpuhour.fleet/v1", **plain(chosen)}, lambda: _as_csv(chosen))
    painter = Painter(fleet.nodes, color == "activity")
    shown, pages = page_of(nodes, page, PAGE_NODES)
    drawings = list(map(painter.draw, shown))
    whole = {place: _totals(list(own)) for place, own in groupby(nodes, _place)}
    drawn = groupby(zip(shown, drawings, strict=True), lambda pair: _place(pair[0]))
    return show(
        request,
        caller,
        "fleet.html",
        exports,
        fleet=fleet,
        totals=_totals(nodes),
        pools=[(*place, whole[place], list(own)) for place, own in drawn],
        legend_entries=painter.legend(drawings),
        side=SIDE,
        chosen={"cluster": cluster, "pool": pool, "team": team, "node": node, "only": only, "color": color},
        options={
            "cluster": sorted({one.cluster for one in fleet.nodes}),
            "pool": sorted({one.pool for one in fleet.nodes if cluster in ("", one.cluster)}),
            "team": painter.teams,
        },
        causes=WASTE_NAMES,
        page=page,
        pages=pages,
    )


def _place(node: MappedNode) -> tuple[str, str]:
    return node.cluster, node.pool


def _totals(nodes: Sequence[MappedNode]) -> Totals:
    stranded = Counter[str]()
    for node in nodes:
        if node.stranded_gpus:
            stranded.update(node.stranded_gpus)
    costs = [node.cost_per_hour for node in nodes]
    return Totals(
        nodes=len(nodes),
        gpus=sum(node.gpus for node in nodes),
        allocated=known_sum(node.allocated_gpus for node in nodes),
        free=known_sum(node.gpus - node.allocated_gpus for node in nodes if node.allocated_gpus is not None),
        stranded=stranded,
        cost_per_hour=known_sum(costs),
        partly_priced=None in costs and any(costs),
    )


def _as_csv(fleet: FleetMap) -> str:
    """A row for each holder on a node, and for each kind of its free GPUs."""
    marked = [True] * fleet.simulated
    rows = ([*row, *marked] for node in fleet.nodes for row in _rows(node))
    return as_table([*_COLUMNS.split(), *["simulated"] * fleet.simulated], rows)


def _rows(node: MappedNode) -> Iterator[list[object]]:
    place = [node.cluster, node.pool, node.node, node.gpu_model]
    for one in node.holders:
        yield [
            *place,
            *plain([one.gpus, "held", one.namespace, one.pod, one.workload, one.team, one.utilization]),
        ]
    for kind, gpus in node.free_gpus.items():
        yield [*place, gpus, kind, "", "", "", "", None]
