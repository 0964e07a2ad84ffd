"""The first page: what was spent, how much of it worked, where it is heading, and what to do."""

from dataclasses import asdict, replace
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request, Response

from gpuhour.hub.access import Viewer
from gpuhour.hub.charts import costs
from gpuhour.hub.charts.periods import names_of
from gpuhour.hub.pages.asking import USUAL_DAYS, Asked, asked_of, welcome
from gpuhour.hub.pages.figures import figures_of
from gpuhour.hub.results import Call, NotReady, report_call
from gpuhour.hub.showing import PAGE_ROWS, Exports, show
from gpuhour.hub.state import TheHub
from gpuhour.model.errors import GpuhourError
from gpuhour.model.forecast import BASIS_DAYS, LEAST_DAYS, Forecast, daily_costs, forecast_month
from gpuhour.model.proposals import Proposals
from gpuhour.model.report import TIME_DIMENSIONS, Report
from gpuhour.model.times import DAY, Span
from gpuhour.render import as_csv, report_dict
from gpuhour.render.charts import Charts
from gpuhour.render.tables import marks
from gpuhour.render.view import View
from gpuhour.services import reporting
from gpuhour.services.context import Context
from gpuhour.services.extents import read_extent

router = APIRouter()
MOST_ACTIONS, MOST_TEAMS = 5, 7


@router.get("/")
def overview(request: Request, hub: TheHub, caller: Viewer) -> Response:
    asked = asked_of(request, hub, caller)
    if asked is None:
        return welcome(request, hub, caller, "Overview")
    trend, teams = asked.trend(most_days_by_hour=2), View.of(asked.report("team"))
    month, forecast = _forecast(asked)
    exports = Exports(
        lambda: report_dict(trend.report) | {"forecast": forecast and asdict(forecast)},
        lambda: as_csv.render(trend.report),
    )
    charts = Charts(teams) if teams.total.capacity_gpu_hours else None
    held = [row for row in teams.rows if row.key["team"] not in costs.UNHELD]
    ranked = sorted(held, key=lambda row: -charts.size(row))[:MOST_TEAMS] if charts else []
    current = asked.span.end >= asked.extent.span.end
    proposals = _proposals(asked) if request.query_params.get("format", "html") == "html" else ""
    offered = proposals.proposals if isinstance(proposals, Proposals) else []
    return show(
        request,
        caller,
        "overview.html",
        exports,
        asked=asked,
        view=teams,
        figures=figures_of(teams, bool(caller.scope)),
        charts=charts,
        trend=trend,
        plot=None if teams.is_present else costs.by_use(trend, forecast if current else None),
        waterfall=charts and costs.waterfall(charts),
        teams=list(zip(ranked, charts.ranking(held), strict=False)) if charts and held else [],
        forecast=forecast,
        month=forecast and names_of(forecast.month, "month")[0],
        month_marks=marks(month.total),
        least_days=LEAST_DAYS,
        proposals=proposals,
        actions=[one for one in offered if one.counted][:MOST_ACTIONS],
    )


def _month_request(known: Span, zone: ZoneInfo) -> reporting.Request:
    """The latest month, and the days before it that its forecast may go by."""
    today = datetime.fromtimestamp(known.end - 1, zone).date()
    first = min(today.replace(day=1), today - timedelta(days=BASIS_DAYS))
    start = max(known.start, int(datetime.combine(first, time(), zone).timestamp()))
    return reporting.Request(start=start, by=("day",), with_present=False)


def _forecast(asked: Asked) -> tuple[Report, Forecast | None]:
    """Of the latest month, whatever the window."""
    zone = ZoneInfo(asked.hub.context.settings.time_zone)
    where = tuple(one for one in asked.request.where if one[0] not in TIME_DIMENSIONS)
    request = replace(_month_request(asked.extent.span, zone), where=where)
    report = asked.hub.results.report(asked.caller.scope, request)
    first, at = report.start.astimezone(zone).date(), datetime.fromtimestamp(asked.extent.span.end, zone)
    if report.total.cost is None or not report.total.observed_share:
        return report, None
    unpriced = {date.fromisoformat(row.key["day"]) for row in report.rows if row.cost is None}
    observed = {day for day in asked.extent.observed_days - unpriced if day >= first}
    return report, forecast_month(daily_costs(report.rows), observed, at)


def _proposals(asked: Asked) -> Proposals | str | None:
    """Or why there are none, which is no reason to withhold the costs. None while they are worked out."""
    hub = asked.hub
    try:
        return hub.results.proposals(
            asked.caller.scope, reporting.Request(), patience=hub.config.patience_seconds
        )
    except NotReady:
        return None
    except GpuhourError as error:
        return "Proposals are not available just now." if asked.caller.scope else str(error)


def views_ahead(context: Context) -> list[Call]:
    if (extent := read_extent(context, None)) is None:
        return []
    usual = reporting.Request(seconds=USUAL_DAYS * DAY if extent.span.seconds >= USUAL_DAYS * DAY else None)
    month = _month_request(extent.span, ZoneInfo(context.settings.time_zone))
    days, teams = replace(usual, by=["day"], with_present=False), replace(usual, by=["team"])
    workloads = replace(usual, by=["workload"], most_rows=PAGE_ROWS)  # the slowest list that is a click away
    return [report_call(None, one) for one in (month, days, teams, workloads)]
