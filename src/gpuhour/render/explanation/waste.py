"""Waste by kind, and the findings behind it."""

from collections.abc import Iterator, Sequence

from gpuhour.diagnosis.words import count
from gpuhour.model.explanation import NOT_WASTE, Finding, Waste
from gpuhour.model.units import known_sum
from gpuhour.render.amounts import Scale
from gpuhour.render.explanation.figures import Figures, amount
from gpuhour.render.page import Block, Entry, Grid, Paragraph
from gpuhour.render.words import DASH, more

WASTE_NAMES = {
    "cpu-or-memory": "Free, without the CPU or memory to use them",
    "fragmented": "Free, but too scattered for waiting jobs",
    "taint": "Free, behind a taint",
    "affinity": "Free, but pods ask for other nodes",
    "queued": "Free, while jobs wait in a queue",
    "empty-nodes": "Empty nodes that stay up",
    "unhealthy": "Unhealthy, unadvertised or cordoned",
    "dormant": "Held, but dormant",
    "starved": "Held, but starved of input",
    "failed-start": "Held by pods that failed to start",
    "slow-start": "Held through a slow start",
    "interrupted": "Work lost to interruption",
    "headroom": "Declared headroom",
    "spare": "Free, usable and not asked for",
}


def wasted(rows: Sequence[Waste]) -> list[Waste]:
    return [one for one in rows if one.kind not in NOT_WASTE and (one.gpus or one.gpu_hours)]


def blocks(figures: Figures) -> Iterator[Block]:
    every = figures.explanation.waste
    if rows := wasted(every):
        yield _grid(figures, "Waste", rows, with_total=True)
    if rows := [one for one in every if one.kind in NOT_WASTE and (one.gpus or one.gpu_hours)]:
        yield _grid(figures, "Not counted as waste", rows, with_total=False)


def _grid(figures: Figures, title: str, rows: list[Waste], with_total: bool) -> Grid:
    kinds = {kind: own for kind in WASTE_NAMES if (own := [one for one in rows if one.kind == kind])}
    measures = [("GPUs now", "gpus", "Cost an hour", "cost_per_hour")]
    measures += [("GPU-hours", "gpu_hours", "Cost", "cost")] * (figures.explanation.start is not None)
    header, columns = [title], [[*(WASTE_NAMES[kind] for kind in kinds), "Total"]]
    for size_name, size, cost_name, cost in measures:
        sizes = [sum(getattr(one, size) or 0 for one in own) for own in kinds.values()]
        costs = [known_sum(getattr(one, cost) for one in own if getattr(one, size)) for own in kinds.values()]
        present = [*sizes, sum(sizes)]
        header += [size_name, cost_name]
        columns.append(_summed(Scale.of_gpus(sum(sizes), sizes), sizes, present))
        columns.append(_summed(figures.scale(known_sum(costs)), costs, present))
    *cells, total = map(list, zip(*columns, strict=True))
    return Grid(header, cells, total=total if with_total and len(cells) > 1 else None)


def _summed(scale: Scale, values: Sequence[float | None], present: Sequence[float]) -> list[str]:
    """The values and then their sum, which add up as written."""
    texts = scale.grid([], values)[0]
    return [text if size else DASH for text, size in zip(texts, present, strict=True)]


def findings(figures: Figures, most: int) -> Iterator[Block]:
    found = figures.explanation.findings
    yield from (_entry(figures, one) for one in found[:most])
    yield Paragraph(more(len(found) - most, "finding"), "note")


def _entry(figures: Figures, finding: Finding) -> Entry:
    def priced(size: str, cost: float | None, per: str = "") -> str:
        return size if cost is None else f"{size}, {figures.money(cost)}{per}"

    sizes = []
    if finding.kind and finding.gpus:
        sizes.append(priced(f"{count(finding.gpus, 'GPU')} now", finding.cost_per_hour, " an hour"))
    if finding.gpu_hours:
        hours = amount(finding.gpu_hours)
        sizes.append(priced(f"{hours} GPU-hour{'s' * (hours != '1')} in the window", finding.cost))
    lines = [("What", finding.message), ("Waste", "; ".join(sizes)), ("Fix", finding.fix)]
    title = figures.place(finding.cluster, finding.pool) or "The cluster"
    return Entry(title, [(label, text) for label, text in lines if text], finding.code)
