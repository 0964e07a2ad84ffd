"""Tracked proposals in each format. JSON and CSV are the same for every `proposals` command."""

from collections.abc import Iterator
from typing import Any, Literal

from gpuhour.diagnosis.words import count, listed, number
from gpuhour.model.times import format_if_known, format_time, to_datetime
from gpuhour.model.tracking import Tracked, Tracking, Verification
from gpuhour.proposals.verify.totals import realised_totals
from gpuhour.render import words
from gpuhour.render.amounts import money
from gpuhour.render.as_csv import as_line, as_number, as_text
from gpuhour.render.page import Block, Entry, Grid, Page, Paragraph
from gpuhour.render.plain import as_json, plain

SCHEMA = "gpuhour.tracking/v1"
View = Literal["list", "show", "decided", "verify"]

_NEXT = {
    "open": "The next `gpuhour propose` refreshes its figures.",
    "approved": "Its promise is frozen. Once the change is made, `gpuhour proposals verify` notices it.",
    "dismissed": "`gpuhour propose` leaves it out until it is reopened.",
    "snoozed": "`gpuhour propose` leaves it out until then.",
    "applied": "`gpuhour proposals verify` shows what it saves.",
}
_CSV_TEXTS = ("id", "round", "status", "kind", "cluster", "target", "title", "currency", "applied_at")
_CSV_AMOUNTS = ("monthly_saving", "monthly_capacity_value")


def render_tracking(result: Tracking, view: View, format: str, *, color: bool = False) -> str:
    if format == "json":
        return as_json(tracking_dict(result))
    if format == "csv":
        return _csv(result)
    from gpuhour.render.pages import render_page

    blocks = {"list": _list, "show": _show, "decided": _decided, "verify": _verified}[view](result)
    alert = [Paragraph(words.SIMULATED, "alert")] * result.simulated
    title = "Realised savings" if view == "verify" else "Proposals"
    return render_page(Page(title, [*alert, *blocks]), format, color=color)


def tracking_dict(result: Tracking) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "simulated": result.simulated,
        "proposals": [_fields(one) for one in result.proposals],
        "warnings": plain(result.warnings),
    }


def _fields(one: Tracked) -> dict[str, Any]:
    found = one.verification
    return {
        **plain(one.promise),
        "round": one.round,
        "currency": one.currency,
        "from": format_time(one.evidence.start),
        "to": format_time(one.evidence.end),
        "still_proposed": one.current,
        "snoozed_until": format_if_known(one.snoozed_until),
        "partly_applied": one.progress or None,
        "applied_at": format_if_known(one.applied_at),
        "declared": one.declared,
        "verification": found
        and {
            **plain(found),
            "from": format_if_known(found.start),
            "to": format_if_known(found.end),
            "provisional": found.provisional,
        },
        "history": [{**plain(event), "at": format_if_known(event.at)} for event in one.history],
    }


def _csv(result: Tracking) -> str:
    realised = [f"realised_{name}" for name in _CSV_AMOUNTS]
    lines = [
        [
            *_CSV_TEXTS,
            *_CSV_AMOUNTS,
            *realised,
            "provisional",
            "regressions",
            *["simulated"] * result.simulated,
        ]
    ]
    for one in result.proposals:
        fields, found = _fields(one), one.verification
        lines.append(
            [
                *(as_text(str(fields[name] or "")) for name in _CSV_TEXTS),
                *(as_number(fields[name]) for name in _CSV_AMOUNTS),
                *(as_number(getattr(found, name, None)) for name in realised),
                str(found.provisional).lower() if found else "",
                " ".join(flagged.code for flagged in found.regressions) if found else "",
                *["true"] * result.simulated,
            ]
        )
    return "".join(map(as_line, lines))


def _name(one: Tracked) -> str:
    return one.id + f" (round {one.round})" * (one.round > 1)


def _moment(seconds: int, result: Tracking) -> str:
    return words.moment(to_datetime(seconds), result.time_zone)


def status_of(one: Tracked) -> str:
    if one.verification and one.verification.regressions:
        return f"{one.status}, regressed"
    if one.status in ("open", "approved") and (one.progress or not one.current):
        return f"{one.status}, {'begun' if one.progress else 'lapsed'}"
    return one.status


def _money(amount: float | None, one: Tracked) -> str:
    return words.UNKNOWN if amount is None else money(amount, one.currency)


def _list(result: Tracking) -> Iterator[Block]:
    if not result.proposals:
        yield Paragraph("There are none. `gpuhour propose` stores those that it makes.")
        return
    rows = []
    for one in result.proposals:
        found = one.verification
        realised = (
            _money(found.realised_monthly_saving, one) + "*" * found.provisional if found else words.DASH
        )
        rows.append(
            [
                _name(one),
                status_of(one),
                one.promise.target,
                _money(one.promise.monthly_saving, one),
                realised,
            ]
        )
    yield Grid(["Id", "Status", "Target", "Promised", "Realised"], rows, keys=3)
    key = [
        "Savings are cash, for a month.",
        "* is provisional." * any(row[-1].endswith("*") for row in rows),
        "Lapsed: the latest `propose` no longer made it." * any("lapsed" in row[1] for row in rows),
        "Begun: the cluster shows part of it." * any("begun" in row[1] for row in rows),
    ]
    yield Paragraph(" ".join(filter(None, key)), "note")


def _decided(result: Tracking) -> Iterator[Block]:
    (one,) = result.proposals
    when = f" until {_moment(one.snoozed_until, result)}" if one.snoozed_until else ""
    when = f" as of {_moment(one.applied_at, result)}" if one.applied_at else when
    yield Paragraph(f"{_name(one)} is {one.status}{when}: {one.promise.title}.", "lead")
    yield Paragraph(_NEXT[one.status])
    if one.status == "approved" and not (one.current or one.progress):
        yield Paragraph(
            "The latest `gpuhour propose` no longer made it, so check it before applying.", "alert"
        )


def _show(result: Tracking) -> Iterator[Block]:
    from gpuhour.render.proposals.detail import proposal_blocks

    last = result.proposals[-1]
    yield from proposal_blocks(last.promise, last.currency)
    window = words.window(to_datetime(last.evidence.start), to_datetime(last.evidence.end), result.time_zone)
    lapsed = " The latest `propose` no longer made it." * status_of(last).endswith("lapsed")
    yield Paragraph(f"As promised from the history of {window}.{lapsed}", "note")
    for one in reversed(result.proposals):
        if one.verification or one.progress:
            yield outcome(one, result)
        lines = [
            (
                event.status.capitalize(),
                f"{_moment(event.at, result)}, by {event.actor}. {event.note}".strip(),
            )
            for event in one.history
        ]
        yield Entry(f"History of {_name(one)}", lines)


def _verified(result: Tracking) -> Iterator[Block]:
    if not result.proposals:
        yield Paragraph(
            "The cluster shows no stored proposal as applied. Run `gpuhour scan` after making a change, or "
            "`gpuhour proposals applied ID` for one that cannot be seen."
        )
    for total in realised_totals(result):
        if total.changes > 1:
            yield Paragraph(
                f"{count(total.changes, 'change')} save {money(total.realised, total.currency)} a month"
                f"{' (provisional)' * total.provisional}, "
                f"against {money(total.promised, total.currency)} promised.",
                "lead",
            )
    yield from (outcome(one, result) for one in result.proposals)


def outcome(one: Tracked, result: Tracking) -> Entry:
    found, tag = one.verification, f"{_name(one)}, {status_of(one)}"
    if found is None or one.applied_at is None:
        line = ("In part", one.progress) if one.progress else ("Applied", "The cluster does not show it.")
        return Entry(one.promise.title, [line], tag)
    shared = f"The pool's saving is divided with {listed(found.shared_with)}, by what each promised."
    estimated = ["Some prices are not final. Import the bill, and verify again."] * found.estimated
    lines = [
        ("Saving", _saving(one, found)),
        *(("Regression", flagged.message) for flagged in found.regressions),
        ("Capacity", _capacity(one, found)),
        ("Pool", _pool(one, found)),
        ("Applied", _moment(one.applied_at, result) + ", by a person's word" * one.declared + "."),
        ("Shared", shared * bool(found.shared_with)),
        ("Note", " ".join([*found.remarks, *estimated])),
    ]
    return Entry(one.promise.title, [line for line in lines if line[1]], tag)


def _saving(one: Tracked, found: Verification) -> str:
    due = _money(one.promise.monthly_saving, one)
    if found.realised_monthly_saving is None:
        return f"Not known, against {due} a month promised."
    hours = count(round(found.observed_hours, 1), "hour")
    return (
        f"{_money(found.realised_monthly_saving, one)} a month{' (provisional)' * found.provisional}, "
        f"against {due} promised. {_money(found.realised_so_far, one)} in the {hours} observed."
    )


def _capacity(one: Tracked, found: Verification) -> str:
    realised, due = found.realised_monthly_capacity_value, one.promise.monthly_capacity_value
    if realised is None or not (realised or due):
        return ""
    return (
        f"{_money(realised, one)} a month is freed and stays paid for, against {_money(due, one)} promised."
    )


def _pool(one: Tracked, found: Verification) -> str:
    if found.demand_before is None or found.demand_after is None:
        return ""
    return (
        f"{one.promise.pool} cost {_money(found.monthly_cost_before, one)} a month before, and "
        f"{_money(found.monthly_cost_after, one)} after. Without the change it would have cost "
        f"{_money(found.monthly_cost_without, one)}, at the later prices and a mean demand of "
        f"{count(found.demand_after, 'GPU')} ({number(found.demand_before)} before)."
    )
