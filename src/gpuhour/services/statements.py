"""`export`: statements by team, and the freezing of a month (docs/chargeback.md)."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from gpuhour.ledger import chargeback
from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.model.months import add_months, month_span, parse_month
from gpuhour.model.report import Notice
from gpuhour.model.settings import IdlePolicy
from gpuhour.model.statements import Revision, Statement, Terms
from gpuhour.model.times import Span, format_time, parse_time
from gpuhour.services import extents, periods, reporting
from gpuhour.services.context import Context
from gpuhour.store.decisions import VARIABLE, Decisions

_FREEZE_TRIES = 5


@dataclass(frozen=True, kw_only=True)
class Request:
    """As typed: `idle`, `currency` and `time_zone` are None unless given, as a frozen month has its own."""

    month: str | None = None
    start: str | None = None
    end: str | None = None
    idle: IdlePolicy | None = None
    currency: str | None = None
    time_zone: str | None = None
    team: str | None = None
    revision: int | None = None
    freeze: bool = False
    override: bool = False
    actor: str = "unknown"  # who freezes it


def build_statement(context: Context, request: Request) -> Statement:
    _check(request)
    context = _with(context, idle=request.idle, currency=request.currency, time_zone=request.time_zone)
    now, zone = int(time.time()), ZoneInfo(context.settings.time_zone)
    if request.start is not None and request.end is not None:
        span = Span(parse_time(request.start, "--from", zone), parse_time(request.end, "--to", zone))
        return _of_team(_statement(context, None, span, [], now)[0], request.team)

    manifest = context.workspace.manifest()
    named = request.month
    month = periods.default_month(manifest, zone, now) if named is None else parse_month(named, "--month")
    decisions = Decisions(context.workspace.location, manifest.simulated)
    if request.freeze or request.revision is not None:
        decisions.require()
    for _ in range(_FREEZE_TRIES):
        # Decisions are read before the ledger, so an adjustment never undoes a newer one.
        found = decisions.revisions(*(add_months(month, step) for step in (-1, 0, 1)))
        frozen = found.get(month, [])
        notices = _check_terms(context, request, month, frozen[0].terms) if frozen else []
        if request.revision is not None:
            return _of_team(_one_revision(month, frozen, request.revision, manifest.simulated), request.team)
        span = frozen[0].terms.span if frozen else periods.span_between(month, zone, found)
        if request.freeze and span.end > now:
            raise BadInput(f"{month} is not over until {format_time(span.end)}. Freeze it after that.")
        statement, obstacles = _statement(context, month, span, frozen, now)
        if request.freeze:
            recorded = _freeze(context, decisions, month, statement, obstacles, request)
            if recorded is None:
                continue
            statement = recorded
        notices += _remarks(statement, month, decisions)
        return _of_team(replace(statement, warnings=[*notices, *statement.warnings]), request.team)
    raise Unavailable(f"Others kept freezing {month} first. Run the command again.")


def _check(request: Request) -> None:
    if (request.start is None) != (request.end is None):
        raise BadInput("Give both --from and --to, or --month.")
    if request.start is not None and (request.month or request.freeze or request.revision is not None):
        raise BadInput("--from and --to give a span that is never frozen. Drop them, and use --month.")
    if request.override and not request.freeze:
        raise BadInput("--override only applies to --freeze. Add --freeze, or drop it.")
    if request.freeze and (request.team is not None or request.revision is not None):
        raise BadInput(
            "--freeze records the month for every team. Use --team or --revision in a later export."
        )


def _with(
    context: Context, *, idle: IdlePolicy | None, currency: str | None, time_zone: str | None
) -> Context:
    settings = replace(
        context.settings,
        idle_cost=idle or context.settings.idle_cost,
        currency=currency.upper() if currency else context.settings.currency,
        time_zone=time_zone or context.settings.time_zone,
    )
    return replace(context, settings=settings)


def _check_terms(context: Context, request: Request, month: str, terms: Terms) -> list[Notice]:
    """A flag that contradicts the freeze is refused. A setting may have moved on since, so it only warns."""
    notices = []
    for flag, typed, wanted, kept in (
        ("--idle", request.idle, context.settings.idle_cost, terms.idle),
        ("--currency", request.currency, context.settings.currency, terms.currency),
        ("--time-zone", request.time_zone, context.settings.time_zone, terms.time_zone),
    ):
        if wanted and wanted != kept:
            fact = f"{month} was frozen with {flag} {kept}, and keeps it."
            if typed:
                raise BadInput(f"{fact} Drop {flag}, or use --from and --to for an unfrozen view.")
            notices.append(Notice("frozen-terms", fact))
    return notices


def _statement(
    context: Context, month: str | None, span: Span, frozen: Sequence[Revision], now: int
) -> tuple[Statement, list[str]]:
    """The frozen revisions and whatever today's ledger adds, with what stands in the way of freezing that."""
    if frozen:
        kept = frozen[0].terms
        context = _with(context, idle=kept.idle, currency=kept.currency, time_zone=kept.time_zone)
    settings, manifest = context.settings, context.workspace.manifest()
    if frozen and span.start < extents.kept_from(manifest.clusters):
        return _as_frozen(month, frozen, now, manifest.simulated), []
    request = reporting.Request(start=span.start, end=span.end, by=chargeback.DIMENSIONS)
    report = reporting.build_report(context, request)
    lines, notices = chargeback.charge(report.rows, report.currency, settings.idle_cost, settings.pool_owners)
    if frozen:
        lines = chargeback.adjustments((line for revision in frozen for line in revision.lines), lines)
    coverage = periods.coverage(report, manifest, span, now)
    terms = Terms(span=span, time_zone=settings.time_zone, currency=report.currency, idle=settings.idle_cost)
    latest = Revision(number=len(frozen), terms=terms, coverage=coverage, lines=lines)
    statement = Statement(
        month=month,
        as_of=now,
        simulated=report.simulated,
        coverage=coverage,
        revisions=[*frozen, latest] if lines or not frozen else list(frozen),
        warnings=[*notices, *report.warnings],
    )
    return statement, periods.obstacles(report, manifest, span)


def _as_frozen(month: str | None, frozen: Sequence[Revision], now: int, simulated: bool) -> Statement:
    message = (
        f"The history of {month} was dropped by keep_months. It is as frozen, and gets no more adjustments."
    )
    return Statement(
        month=month,
        as_of=now,
        simulated=simulated,
        coverage=frozen[-1].coverage,
        revisions=list(frozen),
        warnings=[Notice("history-dropped", message)],
    )


def _freeze(
    context: Context,
    decisions: Decisions,
    month: str,
    statement: Statement,
    obstacles: list[str],
    request: Request,
) -> Statement | None:
    """None if someone else froze this revision first."""
    *earlier, latest = statement.revisions
    if latest.status == "frozen":
        context.progress.say(f"{month} is frozen up to revision {latest.number}. There is nothing to add.")
        return statement
    if not latest.lines:
        raise BadInput(f"No GPU node is known in {month}, so there is nothing to freeze. Check --month.")
    in_the_way = "; ".join(obstacles)
    if in_the_way and not request.override:
        raise BadInput(
            f"{month} is not final: {in_the_way}. Import the missing bills, rates or history, "
            "or add --override to freeze it as it is."
        )
    latest = replace(latest, frozen_at=statement.as_of, overridden=in_the_way)
    if not decisions.freeze(month, latest, request.actor):
        return None
    context.progress.say(
        f"Froze {month} as revision {latest.number}. "
        f"Its lines alone: gpuhour export --month {month} --revision {latest.number}"
    )
    return replace(statement, revisions=[*earlier, latest])


def _one_revision(month: str, frozen: Sequence[Revision], number: int, simulated: bool) -> Statement:
    """From the database alone, so it is the same whatever has become of the facts and settings."""
    if not 0 <= number < len(frozen):
        has = f"is frozen up to revision {len(frozen) - 1}" if frozen else "is not frozen"
        raise BadInput(f"--revision {number}: {month} {has}. Record what is pending with --freeze.")
    one = frozen[number]
    as_of = one.frozen_at or 0
    return Statement(
        month=month, as_of=as_of, simulated=simulated, coverage=one.coverage, revisions=[one], warnings=[]
    )


def _remarks(statement: Statement, month: str, decisions: Decisions) -> list[Notice]:
    span, found = statement.terms.span, []
    if not decisions.available:
        message = f"{VARIABLE} is not set, so this is today's ledger even if {month} was frozen."
        found.append(Notice("no-database", message))
    if span.end > statement.as_of:
        found.append(Notice("open-month", f"{month} is not over, so these figures will grow."))
    if span != month_span(month, ZoneInfo(statement.terms.time_zone)):
        ends = f"from {format_time(span.start)} to {format_time(span.end)}"
        found.append(Notice("moved-month", f"{month} runs {ends}, to meet a month frozen in another zone."))
    if (latest := statement.revisions[-1]).status == "pending":
        cure = f"Record them as revision {latest.number} with --freeze before charging them."
        found.append(
            Notice("pending", f"{month} has changed since it was frozen, so it has adjustments. {cure}")
        )
    return found


def _of_team(statement: Statement, team: str | None) -> Statement:
    """Chosen after sharing and rounding, so that the teams' statements sum to the whole."""
    if team is None:
        return statement
    if team not in (teams := statement.teams()):
        names = ", ".join(map(excerpt, list(teams)[:20])) or "no lines"
        raise BadInput(f"--team: this statement has no {excerpt(team)}. It has {names}.")
    revisions = [
        replace(revision, lines=[line for line in revision.lines if line.team == team])
        for revision in statement.revisions
    ]
    return replace(statement, revisions=revisions)
