"""Proposals as a page: the total, a line for each, then the reasons."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from gpuhour.diagnosis.words import listed
from gpuhour.model.proposals import Proposal, Proposals
from gpuhour.render.amounts import Scale
from gpuhour.render.explanation.figures import amount
from gpuhour.render.page import Block, Entry, Grid, Heading, Page, Paragraph
from gpuhour.render.proposals import wording
from gpuhour.render.proposals.detail import proposal_blocks, proposal_entry
from gpuhour.render.words import DASH, SIMULATED, more

_ROWS_IN_A_TERMINAL, _REASONS_IN_A_TERMINAL, _ON_A_PAGE, _IN_BRIEF = 25, 5, 100, 5
_NOT_COUNTED = "†"


def lay_out(result: Proposals, in_terminal: bool, in_full: bool) -> Page:
    """In a terminal, warnings go to stderr and are left out here."""
    blocks: list[Block] = [Paragraph(SIMULATED, "alert")] if result.simulated else []
    if not (in_full and len(result.proposals) == 1):
        blocks.append(Paragraph(wording.headline(result), "lead"))
        blocks += table(result, _ROWS_IN_A_TERMINAL if in_terminal else _ON_A_PAGE)
    if in_terminal and not in_full:
        blocks += (proposal_entry(one, result.currency) for one in result.proposals[:_REASONS_IN_A_TERMINAL])
    else:
        for one in result.proposals[: None if in_full else _ON_A_PAGE]:
            blocks += [Heading(one.id), *proposal_blocks(one, result.currency)]
    blocks += _declined(result, _REASONS_IN_A_TERMINAL if in_terminal else _ON_A_PAGE)
    if in_terminal and result.proposals and not in_full:
        first = result.proposals[0].id
        advice = f"`gpuhour propose {first}` shows one with its steps and patch; --out DIR writes the files."
        blocks.append(Paragraph(advice, "note"))
    blocks.append(Paragraph(wording.basis(result), "note"))
    if result.warnings and not in_terminal:
        blocks += [Heading("Notes"), *(Paragraph(notice.message) for notice in result.warnings)]
    return Page("GPU proposals", blocks)


def in_brief(result: Proposals) -> Page:
    """What ends a scan."""
    rows = table(result, _IN_BRIEF, tell_of_more=False)
    pointer = "`gpuhour propose` has " + (
        "each one's evidence, backtest and patch." if result.proposals else "the reasons."
    )
    note = [Paragraph(pointer, "note")] if result.proposals or result.declined else []
    return Page(
        "Proposals", [Heading("Proposals"), Paragraph(wording.headline(result), "lead"), *rows, *note]
    )


def table(result: Proposals, most: int, tell_of_more: bool = True) -> Iterator[Block]:
    shown = result.proposals[:most]
    if not shown:
        return
    largest = max(result.total_monthly_saving, result.total_monthly_capacity_value)
    scale = Scale.of_money(Decimal(str(largest)), result.currency)
    kept = any(one.monthly_capacity_value for one in shown)

    def row(one: Proposal) -> list[str]:
        where = f"{one.cluster}: " * (len(result.clusters) > 1)
        values = [one.monthly_saving, *[one.monthly_capacity_value or 0] * kept]
        money = [DASH if value == 0 else scale.text(value) for value in values]
        mark = "" if one.counted else f" {_NOT_COUNTED}"
        return [one.id, f"{where}{one.title}{mark}", one.risk, amount(round(one.gpus_freed, 1)), *money]

    header = ["Id", "Change", "Risk", "GPUs freed", "Saving /month", *["Capacity /month"] * kept]
    yield Grid(header, list(map(row, shown)), keys=3)
    notes = [
        f"{_NOT_COUNTED} Not in the total: it overlaps another, or adds more cost than it saves."
        * any(not one.counted for one in shown),
        "Capacity is the value of freed GPUs that stay paid for: not cash." * kept,
        more(len(result.proposals) - most, "proposal") * tell_of_more,
    ]
    yield Paragraph(" ".join(filter(None, notes)), "note")


def _declined(result: Proposals, most: int) -> Sequence[Block]:
    """Targets that share a reason share an entry."""
    groups = defaultdict(list)
    for one in result.declined:
        where = f"{one.cluster}: " * (len(result.clusters) > 1)
        groups[one.kind, one.reason].append(where + one.target)
    entries = [Entry(listed(targets), [("", reason)], kind) for (kind, reason), targets in groups.items()]
    rest = Paragraph(more(len(entries) - most, "reason"), "note")
    return [Heading("Declined"), *entries[:most], rest] if entries else []
