"""OpenCost's `/allocation`, answered from the ledger (docs/integrations.md)."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from gpuhour.hub.access import Viewer
from gpuhour.hub.opencost import aggregates, allocations, windows
from gpuhour.hub.results import Results, work
from gpuhour.hub.state import TheHub
from gpuhour.model.access import Scope
from gpuhour.model.errors import BadInput
from gpuhour.model.report import PLACE_DIMENSIONS, Report, Row
from gpuhour.model.times import DAY, HOUR, Span, parse_time
from gpuhour.services.extents import read_extent
from gpuhour.services.reporting import Request

router = APIRouter(tags=["integrations"])

_MOST_ODD_STEPS = 24  # each has the ledger cut anew


@router.get("/model/allocation/compute", include_in_schema=False)
@router.get("/model/allocation", include_in_schema=False)
@router.get("/allocation/compute", include_in_schema=False)
@router.get("/allocation", summary="GPU allocations, in the form that OpenCost gives them")
def allocation(
    hub: TheHub,
    caller: Viewer,
    window: Annotated[str, Query(description="Such as 7d, yesterday, or two times joined by a comma.")],
    aggregate: Annotated[list[str] | None, Query(description="Such as cluster,namespace.")] = None,
    step: str = "",
    accumulate: bool = False,
    accumulate_by: Annotated[str, Query(alias="accumulateBy")] = "",
    include_idle: Annotated[bool, Query(alias="includeIdle")] = False,
    share_idle: Annotated[bool, Query(alias="shareIdle")] = False,
    idle_by_node: Annotated[bool, Query(alias="idleByNode")] = False,
    filter: str = "",
) -> Response:
    now = int(time.time()) // 60 * 60
    steps = windows.steps(windows.parse_window(window, now), step, "all" if accumulate else accumulate_by)
    grouping, where = aggregates.parse(aggregate or ()), aggregates.parse_filter(filter)
    if share_idle and (caller.scope or any(name not in PLACE_DIMENSIONS for name, _ in where)):
        raise BadInput("shareIdle needs every holder of a GPU, so it takes no limit to namespaces or teams.")
    places = ("cluster", "node") if idle_by_node else ("cluster",)
    by = tuple(dict.fromkeys([*places, "namespace", *aggregates.dimensions(grouping)]))
    rows, reports = _rows(hub.results, caller.scope, Request(by=by, where=where, with_present=False), steps)
    # An empty step has no prices, and so no currency of its own.
    currencies = {report.currency for report in reports if report.total.cost is not None}
    if len(currencies) > 1:
        raise BadInput("These steps are priced in different currencies. Set `currency` in gpuhour.yaml.")
    data = [
        allocations.of_step(rows[span], span, now, grouping, include_idle, places if share_idle else ())
        for span in steps
    ]
    notices = {notice.code: notice.message for report in reports for notice in report.warnings}
    said = [*(["This fleet is simulated."] if hub.results.simulated() else []), *notices.values()]
    reply = {"code": 200, "status": "success", "data": data, "currency": next(iter(currencies), None)}
    if said:
        reply["warning"] = " ".join(said)
    return Response(msgspec.json.encode(reply), media_type="application/json")


def _rows(
    results: Results, scope: Scope | None, request: Request, steps: Sequence[Span]
) -> tuple[dict[Span, list[Row]], list[Report]]:
    found: dict[Span, list[Row]] = defaultdict(list)
    start, length = steps[0].start, steps[0].seconds
    whole_days = all(span.start % DAY == 0 for span in steps[1:])
    if results.derived(read_extent, scope) is None:
        return found, []
    if not whole_days and all(span.start % HOUR == 0 for span in steps):
        report = results.report(
            scope, replace(request, start=start, end=steps[-1].end, by=(*request.by, "hour"))
        )
        hours = [parse_time(row.key["hour"], "hour") for row in report.rows]
        if all(hour % HOUR == 0 for hour in hours):  # unless the hub's time zone has half hours
            for hour, row in zip(hours, report.rows, strict=True):
                found[steps[(hour - start) // length]].append(row)
            return found, [report]
    if not whole_days and len(steps) > _MOST_ODD_STEPS:
        raise BadInput(f"step: at most {_MOST_ODD_STEPS} steps may begin inside an hour. Use whole hours.")
    reports: list[Report] = []
    for span in steps:
        reports.append(results.report(scope, replace(request, start=span.start, end=span.end)))
        if sum(len(report.rows) for report in reports) > work.ROW_LIMIT:
            raise BadInput(
                f"These steps have over {work.ROW_LIMIT:,} rows together. Take a shorter window, a longer "
                "step or a wider `aggregate`."
            )
    return {span: report.rows for span, report in zip(steps, reports, strict=True)}, reports
