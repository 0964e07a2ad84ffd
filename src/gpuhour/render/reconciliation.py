"""A reconciliation in every format. To the cent, and its parts add up as written."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuhour.model.reconciliation import PARTS, ReconciledMonth, Reconciliation
from gpuhour.render.amounts import Scale
from gpuhour.render.as_csv import as_line, as_number, as_text
from gpuhour.render.as_markdown import escape
from gpuhour.render.words import SIMULATED, more, printable

_PART_NAMES = {
    "matched": "Matched to nodes",
    "outside_node_life": "Those machines, before or after they were nodes",
    "unmatched": "GPU machines in no cluster",
    "unidentified": "GPU lines without a resource id",
    "unused_commitment": "Unused commitments and reservations",
}
_ALWAYS_SHOWN = ("matched", "unmatched", "unused_commitment")
_SOURCE_NAMES = {
    "latest_bill": "at their latest billed rate",
    "rate_card": "by rate card",
    "list": "at list price",
    "unpriced": "unpriced",
}
_MACHINES_SHOWN = 10


@dataclass(frozen=True)
class Section:
    """One month, for people. The last of `parts` is their total."""

    title: str
    headline: str
    parts: list[tuple[str, str]]
    hours: str
    machines: list[tuple[str, str]]
    more: str


def render_reconciliation(result: Reconciliation, format: str) -> str:
    if format == "json":
        return json.dumps(reconciliation_dict(result), indent=2) + "\n"
    if format == "csv":
        return _csv(result)
    sections = [month_section(month) for month in result.months]
    banner = SIMULATED if result.simulated else "" if sections else "No bill or node falls in this window."
    notes = [printable(notice.message) for notice in result.warnings]
    if format == "html":
        from gpuhour.render.as_html import page

        return page("reconciliation.html.jinja", sections=sections, banner=banner, notes=notes)
    blocks = _markdown(sections, notes) if format == "markdown" else _terminal(sections)
    return "\n\n".join(filter(None, (banner, *blocks))) + "\n"


def _amounts(month: ReconciledMonth) -> dict[str, Decimal | float | None]:
    return {
        "billed_cost": month.billed_cost,
        **{f"{part}_cost": month.costs[part] if month.costs else None for part in PARTS},
        "billed_node_hours": month.node_hours.get("bill", 0),
        "estimated_node_hours": month.estimated_node_hours,
    }


def reconciliation_dict(result: Reconciliation) -> dict[str, Any]:
    months = [
        {
            "month": month.month,
            "currency": month.currency,
            **{name: None if amount is None else float(amount) for name, amount in _amounts(month).items()},
            "node_hours_by_source": month.node_hours,
            "unmatched_machines": [
                {"resource": one.resource, "instance_type": one.instance_type, "cost": float(one.cost)}
                for one in month.unmatched_machines
            ],
        }
        for month in result.months
    ]
    warnings = [{"code": notice.code, "message": notice.message} for notice in result.warnings]
    return {
        "schema": "gpuhour.reconciliation/v1",
        "simulated": result.simulated,
        "months": months,
        "warnings": warnings,
    }


def _csv(result: Reconciliation) -> str:
    names = ["billed_cost", *(f"{part}_cost" for part in PARTS), "billed_node_hours", "estimated_node_hours"]
    simulated = ["simulated"] * result.simulated
    rows = (
        [
            month.month,
            as_text(month.currency or ""),
            *map(as_number, _amounts(month).values()),
            *(["true"] * result.simulated),
        ]
        for month in result.months
    )
    return "".join(map(as_line, [["month", "currency", *names, *simulated], *rows]))


def month_section(month: ReconciledMonth) -> Section:
    known = [
        f"{hours:,.1f} {_SOURCE_NAMES[source]}"
        for source, hours in month.node_hours.items()
        if source in _SOURCE_NAMES
    ]
    hours = (
        f"Node-hours: {month.node_hours.get('bill', 0):,.1f} billed, {month.estimated_node_hours:,.1f} "
        "still estimated"
    )
    hours = (hours + (f" ({', '.join(known)})." if known else ".")) if month.node_hours else ""
    if owned := month.node_hours.get("owned"):
        hours += f" Another {owned:,.1f} are on your own servers."
    if month.costs is None or month.currency is None:
        return Section(month.month, "No bill has been imported for this month.", [], hours, [], "")
    money = Scale.of_money(None, month.currency)
    shown = [part for part in PARTS if month.costs[part] or part in _ALWAYS_SHOWN]
    *amounts, total = money.grid([], [month.costs[part] for part in shown])[0]
    strays = month.unmatched_machines
    return Section(
        title=f"{month.month} ({printable(month.currency)})",
        headline=f"GPUs were billed {total}, of which {amounts[0]} is matched to nodes.",
        parts=[*zip((_PART_NAMES[part] for part in shown), amounts, strict=True), ("Billed GPU cost", total)],
        hours=hours,
        machines=[
            (printable(f"{one.resource} {one.instance_type}".strip()), money.text(one.cost))
            for one in strays[:_MACHINES_SHOWN]
        ],
        more=more(len(strays) - _MACHINES_SHOWN, "machine"),
    )


def _terminal(sections: list[Section]) -> Iterator[str]:
    def columns(rows: list[tuple[str, str]]) -> list[str]:
        right = max(len(amount) for _, amount in rows)
        left = min(96 - right, max(len(name) for name, _ in rows))
        lines = []
        for name, amount in rows:
            *folded, last = textwrap.wrap(name, left) or [""]
            lines += [*(f"  {part}" for part in folded), f"  {last:<{left}}  {amount:>{right}}"]
        return lines

    for section in sections:
        yield textwrap.fill(f"{section.title}: {section.headline}", 100)
        if section.parts:
            *parts, total = columns(section.parts)
            yield "\n".join([*parts, "  " + "─" * (len(total) - 2), total])
        yield textwrap.fill(section.hours, 100)
        if section.machines:
            yield "\n".join(filter(None, ["In no cluster:", *columns(section.machines), section.more]))


def _markdown(sections: list[Section], notes: list[str]) -> Iterator[str]:
    def table(heading: str, rows: list[tuple[str, str]]) -> str:
        lines = (f"| {escape(name)} | {escape(amount)} |" for name, amount in rows)
        return "\n".join([f"| {heading} | Cost |", "| :-- | --: |", *lines]) if rows else ""

    yield "# Bill reconciliation"
    for section in sections:
        yield from (f"## {escape(section.title)}", escape(section.headline), table("Part", section.parts))
        yield from (escape(section.hours), table("In no cluster", section.machines), section.more)
    if notes:
        yield "## Notes\n\n" + "\n".join(f"- {escape(note)}" for note in notes)
