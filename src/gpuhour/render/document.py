"""The report as plain data. Scripts rely on these names, so they are spelled out and only ever added to."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from gpuhour.model.report import Current, Measures, Report, Row
from gpuhour.model.times import format_moment

SCHEMA = "gpuhour.report/v1"
STATES = ("allocated", "idle", "unobserved", "unpriced")
COSTS = (
    "cost",
    "allocated_cost",
    "idle_cost",
    "unobserved_cost",
    "host_cost",
    "unused_cost",
    "estimated_cost",
)
TRANSFER = "estimated_transfer_cost"
MEASURES = (
    *(f"{name}_gpu_hours" for name in ("capacity", *STATES, "measured", "active")),
    "utilization",
    *COSTS,
)

Json = dict[str, Any]


def report_dict(report: Report) -> Json:
    """What `--format json` prints, with nothing rounded."""
    total = report.total
    breakdowns = {name: _rows(rows, _measures) for name, rows in report.breakdowns.items()}
    return {
        "schema": SCHEMA,
        "from": format_moment(report.start),
        "to": format_moment(report.end),
        "time_zone": report.time_zone,
        "currency": report.currency,
        "simulated": report.simulated,
        "clusters": list(report.clusters),
        "by": list(report.by),
        "coverage": {
            "observed": total.observed_share,
            "priced": total.priced_share,
            "measured": total.measured_share,
        },
        "total": _measures(total),
        "rows": _rows(report.rows, _measures),
        **({"breakdowns": breakdowns} if breakdowns else {}),
        "current": _current(report.current) if report.current else None,
        "warnings": [{"code": notice.code, "message": notice.message} for notice in report.warnings],
    }


def _current(current: Current) -> Json:
    return {
        "at": format_moment(current.at),
        "pending_pods": current.pending_pods,
        **_rates(current.total),
        "rows": _rows(current.rows, _rates),
    }


def _rows(rows: list[Row], fields: Callable[[Measures], Json]) -> list[Json]:
    return [{"key": dict(row.key), **fields(row)} for row in rows]


def _measures(measures: Measures) -> Json:
    return {
        **{name: _number(getattr(measures, name)) for name in MEASURES},
        "cost_by_source": {source: float(cost) for source, cost in measures.cost_by_source.items()},
        TRANSFER: _number(measures.estimated_transfer_cost),
    }


def _rates(measures: Measures) -> Json:
    return {
        "gpus": measures.capacity_gpu_hours,
        **{f"{state}_gpus": getattr(measures, f"{state}_gpu_hours") for state in STATES},
        "utilization": measures.utilization,
        **{f"{name}_per_hour": _number(getattr(measures, name)) for name in (*COSTS, TRANSFER)},
    }


def _number(value: Decimal | float | None) -> float | None:
    return None if value is None else float(value)
