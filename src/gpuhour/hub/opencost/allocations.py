"""Rows of the ledger as OpenCost's allocations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuhour.hub.opencost import aggregates
from gpuhour.model.names import plain
from gpuhour.model.report import HOST, IDLE, LABEL_PREFIX, UNOBSERVED, Row
from gpuhour.model.times import HOUR, Span, format_time

_PROPERTIES = ("cluster", "node", "namespace", "controllerKind", "controller", "pod")
# A node's cost is all on its GPUs, so these are 0. What was used of the others is not known.
_NO_COST = (
    *(f"{part}{kind}" for part in ("cpu", "ram") for kind in ("Cost", "CostAdjustment", "CostIdle")),
    *(f"{part}{kind}" for part in ("pv", "network", "loadBalancer") for kind in ("Cost", "CostAdjustment")),
    *(f"network{reach}Cost" for reach in ("CrossZone", "CrossRegion", "Internet")),
    *("gpuCostAdjustment", "sharedCost", "externalCost"),
)
_UNKNOWN = (
    *("cpuCores", "cpuCoreRequestAverage", "cpuCoreUsageAverage", "cpuCoreHours", "cpuEfficiency"),
    *("ramBytes", "ramByteRequestAverage", "ramByteUsageAverage", "ramByteHours", "ramEfficiency"),
    *("pvBytes", "pvByteHours", "pvs", "networkTransferBytes", "networkReceiveBytes", "lbAllocations"),
    *("totalEfficiency", "rawAllocationOnly"),
)


@dataclass
class _Sum:
    common: dict[str, str] | None = None  # the properties that all of its rows have
    hours: float = 0
    measured: float = 0
    active: float = 0
    cost: float | None = None
    idle_cost: float = 0  # shared out to it

    def add(self, row: Row, known: dict[str, str], idle_cost: float = 0) -> None:
        self.common = known if self.common is None else dict(self.common.items() & known.items())
        self.hours += row.capacity_gpu_hours
        self.measured += row.measured_gpu_hours
        self.active += row.active_gpu_hours
        self.idle_cost += idle_cost
        if row.cost is not None:
            self.cost = (self.cost or 0) + float(row.cost) + idle_cost


def of_step(
    rows: Sequence[Row], span: Span, now: int, grouping: Sequence[str], idle: bool, shared_by: Sequence[str]
) -> dict[str, Any]:
    """With `shared_by`, the idle cost of each such place goes to its holders, by their cost."""

    def place(row: Row) -> tuple[str, ...]:
        return tuple(row.key[name] for name in shared_by)

    def costs(of: Iterable[Row]) -> dict[tuple[str, ...], float]:
        found = defaultdict[tuple[str, ...], float](float)
        for row in of if shared_by else ():
            found[place(row)] += float(row.cost or 0)
        return found

    held = [row for row in rows if row.key["namespace"] not in (IDLE, UNOBSERVED, HOST)]
    held_cost, idle_cost = costs(held), costs(row for row in rows if row.key["namespace"] == IDLE)
    sums = defaultdict[str, _Sum](_Sum)
    for row in held:
        known, whole = aggregates.properties(row.key), held_cost[place(row)]
        shared = float(row.cost or 0) / whole * idle_cost[place(row)] if whole else 0.0
        sums[aggregates.name_of(known, grouping)].add(row, known, shared)
    for row in rows if idle or shared_by else ():
        state = row.key["namespace"]
        if state == UNOBSERVED or (state == IDLE and (row.cost is None or not held_cost[place(row)])):
            sums[state].add(row, {name: row.key[name] for name in ("cluster", "node") if name in row.key})
    elapsed = Span(span.start, max(span.start + 1, min(span.end, now + 60)))
    alike = {
        "window": {"start": format_time(span.start), "end": format_time(span.end)},
        "start": format_time(elapsed.start),
        "end": format_time(elapsed.end),
        **_rounded({"minutes": elapsed.seconds / 60}),
        **dict.fromkeys(_NO_COST, 0),
        **dict.fromkeys(_UNKNOWN),
    }
    return {name: alike | _allocation(name, one, elapsed.seconds) for name, one in sums.items()}


def _allocation(name: str, one: _Sum, seconds: int) -> dict[str, Any]:
    known, count = one.common or {}, one.hours * HOUR / seconds
    labels = {
        plain(key.removeprefix(LABEL_PREFIX)): known[key]
        for key in sorted(known)
        if key.startswith(LABEL_PREFIX)
    }
    efficiency = one.active / one.measured if one.measured else None
    numbers = {
        "gpuCount": count,
        "gpuHours": one.hours,
        "gpuCost": one.cost,
        "gpuCostIdle": None if one.cost is None else one.idle_cost,
        "gpuEfficiency": efficiency,
        "totalCost": one.cost,
    }
    averages = {"gpuRequestAverage": count, "gpuUsageAverage": efficiency and efficiency * count}
    return {
        "name": name,
        "properties": {key: known[key] for key in _PROPERTIES if key in known}
        | ({"labels": labels} if labels else {}),
        **_rounded(numbers),
        "gpuAllocation": None if name in (IDLE, UNOBSERVED) else {"isGPUShared": None, **_rounded(averages)},
    }


def _rounded(numbers: dict[str, float | None]) -> dict[str, float | None]:
    return {name: None if value is None else round(value, 5) for name, value in numbers.items()}
