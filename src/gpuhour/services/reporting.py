"""`report`: the ledger over a window, summed by some dimensions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

import duckdb

from gpuhour.ledger import folders, rollups, sql
from gpuhour.ledger.cache import Day, Ledger, history_dropped, with_ledger_of
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.views import Table, View
from gpuhour.model.access import Scope
from gpuhour.model.errors import BadInput
from gpuhour.model.exchange import target_currency
from gpuhour.model.report import (
    TIME_DIMENSIONS,
    Current,
    Notice,
    Order,
    Report,
    Row,
    is_owner_dimension,
    parse_filters,
)
from gpuhour.model.times import (
    DAY,
    HOUR,
    LATEST,
    LONGEST_WINDOW,
    Span,
    format_time,
    parse_duration,
    parse_time,
    to_datetime,
)
from gpuhour.services import caveats, scoping
from gpuhour.services.context import Context
from gpuhour.services.extents import kept_from, known_span
from gpuhour.services.future import future_notices
from gpuhour.store.manifest import Cluster, Manifest
from gpuhour.store.pinned import Pinned

OVERVIEW = ("pool", "team", "day")
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Request:
    start: int | None = None
    end: int | None = None
    seconds: int | None = None
    by: Sequence[str] = ()
    overview: bool = False  # also break it down by pool, team and day
    clusters: Sequence[str] = ()
    where: tuple[tuple[str, str], ...] = ()  # dimensions and values; two values of one dimension mean either
    order: Order = ""
    most_rows: int | None = None
    row_limit: int | None = None  # a server refuses what it has no memory for
    with_present: bool = True  # or only where there is no history to show


def request_for(
    context: Context,
    start: str | datetime | None,
    end: str | datetime | None,
    window: str | None,
    by: Sequence[str],
    overview: bool,
    clusters: Sequence[str],
    where: Sequence[str] = (),
) -> Request:
    """From what a person typed. A time without an offset is in the report's time zone."""
    zone = ZoneInfo(context.settings.time_zone)
    return Request(
        start=None if start is None else parse_time(start, "--from", zone),
        end=None if end is None else parse_time(end, "--to", zone),
        seconds=None if window is None else parse_duration(window, "--window"),
        by=by,
        overview=overview,
        clusters=clusters,
        where=parse_filters(list(where)),
    )


def build_report(
    context: Context, request: Request, notices: Sequence[Notice] = (), scope: Scope | None = None
) -> Report:
    """With a scope, nothing is summed but what its namespaces held."""
    manifest = context.workspace.manifest()
    return with_ledger(
        context, manifest, lambda ledger: _report(context, manifest, ledger, request, notices, scope)
    )


def build_ledger(context: Context) -> None:
    """Every day, its rollups and the present, so that a server's reports have only to sum."""
    manifest = context.workspace.manifest()
    kept = known_span(manifest.clusters).within(Span(kept_from(manifest.clusters), LATEST))

    def work(ledger: Ledger) -> None:
        plans = [plan for one in ledger.planners.values() for plan in (*one.days(kept), one.moment()) if plan]
        for day in ledger.days(plans, lambda *_: None):
            if day.plan.day > kept.end // DAY - rollups.RECENT_DAYS:
                rollups.roll_up(day, ZoneInfo(context.settings.time_zone))
            folders.forget_siblings(day.folder, HOUR)  # a server leaves some behind at every refresh

    with_ledger(context, manifest, work)


def with_ledger(context: Context, manifest: Manifest, work: Callable[[Ledger], _Result]) -> _Result:
    return with_ledger_of(context.workspace, manifest, context.settings, work, context.scheduler)


def _report(
    context: Context,
    manifest: Manifest,
    ledger: Ledger,
    request: Request,
    notices: Sequence[Notice],
    scope: Scope | None,
) -> Report:
    clusters = chosen_clusters(manifest, request.clusters, context.workspace.location, scope)
    known = known_span(clusters or manifest.clusters)
    window = window_of(request, known)
    dropped = retention_notices(clusters, request, window)
    past = window.within(Span(0, max(known.end, int(time.time()))))
    planners = [ledger.planners[name] for name in clusters]
    plans = [plan for planner in planners for plan in planner.days(past)]
    moments = [plan for planner in planners if (plan := planner.moment())]
    built = ledger.days([*plans, *moments], lambda done, total: context.progress.step("Pricing", done, total))
    history, present = built[: len(plans)], built[len(plans) :]

    currency, others = chosen_currency(
        built, target_currency(context.settings.currency, context.settings.exchange_rates)
    )
    zone = ZoneInfo(context.settings.time_zone)
    by = list(request.by) or ["team"]
    own = scoping.own_namespaces(built, scope) if scope else None
    shown = list(clusters if own is None else own)
    sections = [*(["cluster"] if len(shown) > 1 else []), *OVERVIEW] if request.overview else []
    with connect(context) as database:
        (total, rows, more_rows), breakdowns = _sum(
            View(database, history, currency, zone, request.where, own, request.row_limit),
            by,
            sections,
            request,
        )
        current = None
        if present and (request.with_present or not total.observed_share):
            keys, parts = (
                [name for name in names if name not in TIME_DIMENSIONS] for names in (by, sections)
            )
            where = [one for one in request.where if one[0] not in TIME_DIMENSIONS]
            now, now_by = _sum(
                View(database, present, currency, zone, where, own, request.row_limit), keys, parts, request
            )
            current = _current(present, now, now_by, own)
    basis = total if total.observed_share or current is None else current.total
    if own is None:
        notes, of_owners = Notes(), any(is_owner_dimension(name) for name, _ in request.where)
        # Remarks on the present matter only where the report rests on it.
        notes.extend(day.facts.notes for day in (history if total.observed_share else built))
        warnings = [
            *notices,
            *caveats.coverage(total, known, notices, bool(request.where)),
            *(scoping.gap_notices(history) if total.observed_share == 1 and of_owners else ()),
            *caveats.unmeasured(basis, notices),
            *others,
            *future_notices(clusters, int(time.time())),
            *caveats.bill_notices(manifest, ledger, window),
            *notes.notices(),
        ]
    elif own:
        days = [day for day in history if day.plan.cluster in own]
        warnings = [*scoping.own_notices(basis, days), *caveats.unmeasured(basis, ())]
    else:
        warnings = [scoping.NO_NAMESPACES]
    return Report(
        start=to_datetime(window.start),
        end=to_datetime(window.end),
        time_zone=context.settings.time_zone,
        currency=currency,
        simulated=manifest.simulated,
        clusters=shown,
        by=by,
        total=total,
        rows=rows,
        breakdowns=breakdowns,
        current=current,
        warnings=[*dropped, *warnings],
        more_rows=more_rows,
    )


def _current(
    present: Sequence[Day], now: Table, breakdowns: dict[str, list[Row]], own: dict[str, list[str]] | None
) -> Current:
    return Current(
        at=to_datetime(max(day.plan.moment.at for day in present if day.plan.moment)),
        pending_pods=sum(
            count
            for day in present
            for namespace, count in day.facts.pending.items()
            if own is None or namespace in own.get(day.plan.cluster, ())
        ),
        total=now.total,
        rows=now.rows,
        breakdowns=breakdowns,
        more_rows=now.more_rows,
    )


def connect(context: Context) -> duckdb.DuckDBPyConnection:
    """Opening a database takes longer than most sums do, so a pinned commit's readers share one."""
    if not isinstance(context.workspace, Pinned):
        return sql.session()
    kept = context.workspace.kept
    return sql.cursor(kept.get("database") or kept.setdefault("database", sql.connect_to_serve()))


def _sum(
    view: View, by: list[str], sections: list[str], request: Request
) -> tuple[Table, dict[str, list[Row]]]:
    table = view.table(by, request.order, request.most_rows)
    whole = not (request.order or table.more_rows)
    return table, {name: table.rows if whole and by == [name] else view.rows([name]) for name in sections}


def chosen_clusters(
    manifest: Manifest, wanted: Sequence[str], location: str, scope: Scope | None = None
) -> dict[str, Cluster]:
    if scope:
        return scoping.reachable(manifest.clusters, wanted, scope)
    if not any(cluster.files or cluster.complete for cluster in manifest.clusters.values()):
        raise BadInput(
            f"{location} holds no cluster data yet. Run `gpuhour scan` or `gpuhour import FILE`, "
            "name another workspace with --data, or try `gpuhour demo`."
        )
    if unknown := [name for name in wanted if name not in manifest.clusters]:
        raise BadInput(
            f"--cluster: there is no {unknown[0]!r}. The workspace has {', '.join(manifest.clusters)}."
        )
    return {name: manifest.clusters[name] for name in sorted(set(wanted) or manifest.clusters)}


def retention_notices(clusters: dict[str, Cluster], request: Request, window: Span) -> list[Notice]:
    """For a window that was left open, and would once have begun earlier."""
    if not (kept := kept_from(clusters)) or request.start is not None or request.seconds is not None:
        return []
    if window.end <= kept:
        raise history_dropped(kept)
    return [Notice("history-dropped", f"History before {format_time(kept)} was dropped by keep_months.")]


def window_of(request: Request, known: Span) -> Span:
    start, end, seconds = request.start, request.end, request.seconds
    if seconds and start is not None:
        if end is not None:
            raise BadInput("Give at most two of --from, --to and --window.")
        end = start + seconds
    if end is None:
        end = known.end if start is None or start < known.end else max(start, int(time.time()))
    if start is None:
        start = min(known.start, end) if seconds is None else max(0, end - seconds)
    if request.start is not None and request.end is not None and end <= start:
        raise BadInput(
            f"--to ({format_time(end)}) must be later than --from ({format_time(start)}); it is exclusive."
        )
    if min(end, known.end) - max(start, known.start) > LONGEST_WINDOW:
        raise BadInput("A report spans at most ten years. Narrow it with --from and --to.")
    return Span(start, end)


def chosen_currency(days: Sequence[Day], chosen: str | None) -> tuple[str, list[Notice]]:
    """The user's own prices choose the currency. Nothing is converted, and nothing is mixed."""
    prices = {price for day in days for price in day.facts.prices}
    own = sorted({currency for source, currency in prices if source != "list"})
    if chosen is None and len(own) > 1:
        raise BadInput(
            f"These nodes are priced in {' and '.join(own)}, and currencies are never added together. "
            f"Report one at a time with --currency {own[0]}, or put `exchange_rates` in gpuhour.yaml."
        )
    currency = chosen or (own[0] if own else "USD")
    others = sorted({other for _, other in prices} - {currency})
    message = (
        f"Hours priced in {', '.join(others)} count as unpriced here. Give `exchange_rates` in gpuhour.yaml."
    )
    return currency, [Notice("other-currency", message)] if others else []
