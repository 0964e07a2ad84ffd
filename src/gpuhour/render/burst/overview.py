"""`burst status`, and a plan as its reviewer sees it."""

from collections.abc import Iterator
from datetime import datetime

from gpuhour.model.burst.overview import MachineRow, Overview, PlanRow, PolicyRow, Price
from gpuhour.render.amounts import usd
from gpuhour.render.page import Block, Entry, Grid, Heading, Page, Paragraph
from gpuhour.render.plain import plain
from gpuhour.render.words import DASH, UNKNOWN, UNPRICED, plural

SCHEMA = "gpuhour.burst-status/v1"
_NAMED_PODS = 5
_SOURCES = {"location": "the location's rate", "rate-card": "your rate card", "list": "the list price"}
_QUIET = ("Idle", "Buying", "AwaitingApproval")


def overview_dict(overview: Overview) -> dict[str, object]:
    return {"schema": SCHEMA, "currency": "USD", **plain(overview)}


def overview_page(overview: Overview) -> Page:
    return Page("GPU burst", list(_blocks(overview)))


def plan_entry(plan: PlanRow) -> Entry:
    """All that an approval accepts."""
    price, more = plan.price, len(plan.pods) - _NAMED_PODS
    source = _SOURCES.get(price.source)
    lines = [
        ("Location", price.location),
        ("Nodes", f"{plan.nodes} x {_machine(price)}, each with {price.gpus} x {price.gpu_model}"),
        ("Cost", _running(plan.cost_per_hour)),
        ("Price", f"{usd(price.per_gpu_hour)} a GPU-hour with transfer" + f", from {source}" * bool(source)),
        (
            "Transfer",
            f"{usd(price.transfer_per_gpu_hour)} a GPU-hour, "
            f"for {price.transfer_gb_per_gpu_hour:.3g} GB ({price.transfer_basis})",
        ),
        ("Policy", plan.policy),
        ("Pods", ", ".join(plan.pods[:_NAMED_PODS]) + f" and {more:,} more" * (more > 0) or DASH),
        *(("Ruled out", f"{location}: {why}") for location, why in plan.rejected.items()),
    ]
    return Entry(plan.name, lines)


def _blocks(overview: Overview) -> Iterator[Block]:
    at, machines = overview.at, overview.machines
    if machines:
        count = plural(f"{len(machines):,}", "burst machine")
        yield Paragraph(f"{count}: {_running(overview.cost_per_hour)}, with transfer.", "lead")
    else:
        yield Paragraph("There is no burst machine.", "lead")
    if waiting := [one for one in overview.plans if one.phase == "AwaitingApproval"]:
        yield Heading("Awaiting approval")
        for plan in waiting:
            entry = plan_entry(plan)
            yield Entry(entry.title, [*entry.lines, ("Approve", f"gpuhour burst approve {plan.name}")])
    if overview.blocked:
        yield Heading("Held by a disruption budget")
    for held in overview.blocked:
        waited = f"{_age(held.since, at)}, which has cost {usd(held.cost_since)}"
        yield Entry(held.node, [("Why", held.message), ("Waited", waited)])
    yield Heading("Policies")
    if overview.policies:
        header = ["Policy", "Mode", "State", "Nodes", "Waiting pods", "An hour"]
        yield Grid(header, list(map(_policy_cells, overview.policies)), 3)
    else:
        yield Paragraph("There is no GpuPolicy, so nothing is bought. docs/burst-installing.md has one.")
    yield from _notes((one.name, one.message) for one in overview.policies if one.state not in _QUIET)
    if machines:
        yield Heading("Machines")
        header = ["Node", "Phase", "Location", "Type", "GPUs", "Age", "An hour", "So far"]
        yield Grid(header, [_machine_cells(one, at) for one in machines], 4)
        yield from _notes((one.node, one.message) for one in machines)
    if decided := [one for one in overview.plans if one not in waiting]:
        yield Heading("Recent plans")
        header = ["Plan", "Phase", "Location", "Approved by", "Nodes", "Age", "An hour"]
        yield Grid(header, [_plan_cells(one, at) for one in decided], 4)
        yield from _notes((one.name, one.message) for one in decided)
    if overview.problems:
        yield Heading("Problems")
        yield from (Paragraph(f"{one.subject}: {one.message}", "alert") for one in overview.problems)


def _notes(notes: Iterator[tuple[str, str]]) -> list[Paragraph]:
    return [Paragraph(f"{subject}: {message}", "note") for subject, message in notes if message]


def _policy_cells(one: PolicyRow) -> list[str]:
    waiting = UNKNOWN if one.waiting_pods is None else f"{one.waiting_pods:,}"
    nodes = f"{one.nodes} of {one.max_nodes}"
    return [one.name, one.mode, one.state, nodes, waiting, usd(one.cost_per_hour)]


def _machine_cells(one: MachineRow, at: datetime) -> list[str]:
    what = [one.node, one.phase, one.price.location, _machine(one.price), str(one.price.gpus)]
    return [*what, _age(one.launched_at, at), usd(one.cost_per_hour), usd(one.cost_so_far)]


def _plan_cells(one: PlanRow, at: datetime) -> list[str]:
    what = [one.name, one.phase, one.price.location, one.approved_by or DASH]
    return [*what, str(one.nodes), _age(one.created, at), usd(one.cost_per_hour)]


def _machine(price: Price) -> str:
    return price.machine_type + " (spot)" * price.spot


def _running(per_hour: float | None) -> str:
    return UNPRICED if per_hour is None else f"{usd(per_hour)} an hour ({usd(per_hour * 24)} a day)"


def _age(since: datetime | None, at: datetime) -> str:
    if since is None:
        return DASH
    hours, minutes = divmod(max(0, int((at - since).total_seconds())) // 60, 60)
    return f"{hours // 24}d" if hours >= 48 else f"{hours}h{minutes:02}m" if hours else f"{minutes}m"
