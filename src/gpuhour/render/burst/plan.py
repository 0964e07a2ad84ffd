"""`burst plan` in each format. JSON lists every pod; CSV has a line for each location in each step."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuhour.diagnosis.words import count, listed, number
from gpuhour.model.burst.plans import Quote
from gpuhour.model.burst.previews import PolicyPreview, Preview, Step
from gpuhour.model.times import format_time
from gpuhour.render.amounts import usd
from gpuhour.render.as_csv import as_table
from gpuhour.render.page import Block, Entry, Grid, Heading, Page, Paragraph
from gpuhour.render.plain import as_json, plain

SCHEMA = "gpuhour.burst-plan/v1"
_FIGURES = (
    "machine_type", "zone", "spot", "owned", "gpu_model", "gpus", "nodes", "price_source",
    "price_per_node_hour", "transfer_gb_per_gpu_hour", "transfer_basis", "transfer_price_per_gb",
    "price_per_gpu_hour", "cost_per_hour",
)  # fmt: skip
_MOST_ENTRIES = 12


class _Line(NamedTuple):
    location: str
    verdict: str  # chosen, allowed or rejected
    code: str
    reason: str
    quote: Quote | None


def render_preview(preview: Preview, format: str, *, color: bool = False) -> str:
    if format == "json":
        return as_json(preview_dict(preview))
    if format == "csv":
        rows = (
            [one.policy, bool(one.example), place, len(step.pods), *_fields(line).values()]
            for one in preview.policies
            for place, step in enumerate(one.steps, 1)
            for line in _lines(step)
        )
        return as_table(["policy", "example", "step", "pods", *_Line._fields[:-1], *_FIGURES], rows)
    from gpuhour.render.pages import render_page

    blocks = [block for one in preview.policies for block in _blocks(one)]
    closing = Paragraph(
        "Prices are in US dollars, and a GPU-hour includes transfer. Nothing was changed.", "note"
    )
    return render_page(Page("Burst plan", [*blocks, closing]), format, color=color)


def preview_dict(preview: Preview) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "at": format_time(preview.at),
        "currency": "USD",
        "policies": list(map(_policy_dict, preview.policies)),
        "warnings": plain(preview.warnings),
    }


def _policy_dict(one: PolicyPreview) -> dict[str, Any]:
    steps = [
        {
            "location": step.chosen.offer.location if step.chosen else None,
            "nodes": step.chosen.nodes if step.chosen else 0,
            "pods": [
                {"namespace": pod.namespace, "name": pod.name, "gpus": pod.gpus}
                for pod in step.pods
                if pod.uid
            ],
            "locations": list(map(_fields, _lines(step))),
        }
        for step in one.steps
    ]
    return {
        "name": one.policy,
        "mode": one.mode,
        "max_nodes": one.max_nodes,
        "max_gpu_hour": one.max_gpu_hour,
        "nodes": one.nodes,
        "waiting_pods": one.waiting,
        "example": one.example or None,
        "steps": steps,
        "passed_over": [
            {"namespace": pod.namespace, "name": pod.name, "code": pod.code, "reason": pod.reason}
            for pod in one.passed_over
        ],
    }


def _lines(step: Step) -> Iterator[_Line]:
    if best := step.chosen:
        yield _Line(best.offer.location, "chosen", "", "", best)
        for one in step.alternatives:
            yield _Line(one.offer.location, "allowed", "", _second(one, best), one)
    yield from (_Line(one.location, "rejected", one.code, one.reason, one.quote) for one in step.rejected)


def _second(quote: Quote, best: Quote) -> str:
    if best.offer.owned and not quote.offer.owned:
        return "Idle owned GPUs come first."
    if (_cost(quote) or 0) < (_cost(best) or 0):
        return "It would serve fewer GPUs within maxNodes."
    return "It would cost more for these pods." if _cost(quote) != _cost(best) else "It is no cheaper."


def _cost(quote: Quote) -> float | None:
    price = quote.price_per_gpu_hour
    return None if price is None or not quote.nodes else price * quote.offer.gpus * quote.nodes


def _fields(line: _Line) -> dict[str, Any]:
    figures: tuple[object, ...] = (None,) * len(_FIGURES)
    if quote := line.quote:
        offer, transfer = quote.offer, quote.transfer
        figures = (
            offer.machine_type, offer.zone, offer.spot, offer.owned, offer.gpu_model, offer.gpus, quote.nodes,
            offer.price_source or None, offer.price_per_hour, transfer.gb_per_gpu_hour, transfer.basis,
            transfer.price_per_gb, quote.price_per_gpu_hour, _cost(quote),
        )  # fmt: skip
    words = {"location": line.location, "verdict": line.verdict, "code": line.code, "reason": line.reason}
    return words | dict(zip(_FIGURES, plain(figures), strict=True))


def _blocks(one: PolicyPreview) -> Iterator[Block]:
    yield Heading(one.policy)
    need = f"{count(one.waiting, 'pod')} need{'s' * (one.waiting == 1)}" if one.waiting else "No pod needs"
    yield Paragraph(
        f"{need} a machine. The policy has {one.nodes} of {count(one.max_nodes, 'node')}, at up to "
        f"{usd(one.max_gpu_hour)} a GPU-hour, and "
        + ("asks for approval." if one.mode == "Approve" else "buys without asking.")
    )
    for step in one.steps[:_MOST_ENTRIES]:
        lines = list(_lines(step))
        yield Paragraph(_headline(one, step), "lead" if step.chosen else "alert")
        header = ["Location", "Machines", "Transfer", "Verdict", "GPU-hour"]
        yield Grid(header, list(map(_row, lines)), keys=4)
        if reasons := [(line.location, line.reason) for line in lines if line.reason]:
            yield Entry("Why not", reasons)
    if (more := len(one.steps) - _MOST_ENTRIES) > 0:
        yield Paragraph(f"--format json has {count(more, 'more step')}.", "note")
    yield from _passed_over(one)


def _headline(one: PolicyPreview, step: Step) -> str:
    names = listed(f"{pod.namespace}/{pod.name}" for pod in step.pods)
    pods = f"an example pod that asks for {one.example}" if one.example else names
    if not (quote := step.chosen):
        return f"No location can take {pods}."
    gpus = quote.nodes * quote.offer.gpus
    idle = gpus - sum(pod.gpus for pod in step.pods)
    return (
        f"It would attach {quote.nodes} {quote.offer.machine_type} in {quote.offer.location} for {pods}: "
        f"{usd(_cost(quote))} an hour."
    ) + (f" {number(idle)} of the {gpus} GPUs would be idle." if idle >= 1 else "")


def _row(line: _Line) -> list[str]:
    if not (quote := line.quote):
        return [line.location, "", "", line.verdict, ""]
    offer, transfer = quote.offer, quote.transfer
    machines = f"{quote.nodes or ''} {offer.machine_type}{' spot' * offer.spot}".strip()
    gb = transfer.gb_per_gpu_hour
    sent = f"{number(gb)} GB {transfer.basis}, {usd(gb * transfer.price_per_gb)}"
    price = "list " * (offer.price_source == "list") + usd(quote.price_per_gpu_hour)
    return [line.location, machines, sent, line.verdict, price]


def _passed_over(one: PolicyPreview) -> Iterator[Block]:
    groups = defaultdict(list)
    for pod in sorted(one.passed_over, key=lambda pod: pod.code == "not-opted-in"):
        groups[pod.code, pod.reason].append(f"{pod.namespace}/{pod.name}")
    if groups:
        yield Paragraph(f"{count(len(one.passed_over), 'waiting GPU pod')} passed over:")
    for (code, reason), names in list(groups.items())[:_MOST_ENTRIES]:
        yield Entry(listed(names), [("Why", reason)], code)
    if len(groups) > _MOST_ENTRIES:
        yield Paragraph("--format json lists the others.", "note")
