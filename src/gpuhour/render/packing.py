"""A packing in each format. JSON and CSV list every placement; the others give the totals."""

from collections.abc import Callable
from typing import Any

from gpuhour.diagnosis.words import count
from gpuhour.model.packing import Outcome, Packing
from gpuhour.render.as_csv import as_table
from gpuhour.render.page import Block, Grid, Page, Paragraph
from gpuhour.render.plain import as_json, plain

SCHEMA = "gpuhour.pack/v1"

_COLUMNS: dict[str, Callable[[Outcome], str]] = {
    "Policy": lambda outcome: outcome.policy,
    "Allocated": lambda outcome: f"{outcome.allocated_percent:.2f}%",
    "Dropped": lambda outcome: f"{outcome.dropped:,}",
    "Free": lambda outcome: f"{outcome.free_gpus:,.2f}",
    "Fragmented": lambda outcome: f"{outcome.fragmented_gpus:,.2f}",
    "Stranded": lambda outcome: f"{outcome.stranded_gpus:,}",
}
_KEY = (
    "Dropped counts the pods that fitted nowhere, and the columns after it count GPUs. Of those free, "
    "fragmented ones are the rest of cards in use, and stranded ones are whole cards on nodes without the "
    "CPU or memory for any of these GPU pods. --format json or csv lists each pod's node and cards."
)


def render_packing(packing: Packing, format: str, *, color: bool = False) -> str:
    if format == "json":
        return as_json(packing_dict(packing))
    if format == "csv":
        return _csv(packing)
    from gpuhour.render.pages import render_page

    return render_page(_page(packing), format, color=color)


def packing_dict(packing: Packing) -> dict[str, Any]:
    """The first policy's totals and placements, and under `policies` the totals of each."""
    first = packing.runs[0]
    return {
        "schema": SCHEMA,
        **plain(first.outcome),
        "nodes": packing.nodes,
        "gpus": packing.gpus,
        "pods": packing.pods,
        "arrived_percent": plain(packing.arrived_percent),
        "seed": packing.seed,
        "policies": [plain(run.outcome) for run in packing.runs],
        "warnings": plain(packing.warnings),
        "placements": [
            {"pod": pod, "node": node, "gpus": list(gpus)} for pod, node, gpus in first.placements
        ],
    }


def _csv(packing: Packing) -> str:
    rows = (
        [pod, node, "|".join(map(str, gpus)), run.outcome.policy]
        for run in packing.runs
        for pod, node, gpus in run.placements
    )
    return as_table(["pod", "node", "gpus", "policy"], rows)


def _page(packing: Packing) -> Page:
    outcomes = [run.outcome for run in packing.runs]
    best = max(outcomes, key=lambda outcome: outcome.allocated_gpus)
    order = "in file order" if packing.seed is None else f"shuffled with seed {packing.seed}"
    blocks: list[Block] = [
        Paragraph(
            f"The {best.policy} policy allocates {best.allocated_percent:.2f}% of "
            f"{count(packing.gpus, 'GPU')} on {count(packing.nodes, 'node')}.",
            "lead",
        ),
        Paragraph(
            f"{count(packing.pods, 'pod')} arrived, {order}, asking for {packing.arrived_percent:.2f}% of "
            "the GPUs."
        ),
        Grid(list(_COLUMNS), [[cell(outcome) for cell in _COLUMNS.values()] for outcome in outcomes]),
        Paragraph(_KEY, "note"),
    ]
    return Page("Packing", blocks)
