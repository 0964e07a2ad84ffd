"""Data health: each cluster's data, and the hub's own background work."""

import time
from dataclasses import dataclass, replace
from typing import Any

from gpuhour.hub.admin.chores import Chores
from gpuhour.hub.results import Refresh
from gpuhour.hub.state import Hub
from gpuhour.model.errors import GpuhourError
from gpuhour.model.report import Notice, Row
from gpuhour.model.times import Span, format_if_known, format_time, parse_duration
from gpuhour.render.as_csv import as_table
from gpuhour.render.plain import plain
from gpuhour.services import credentials, freshness
from gpuhour.services.extents import read_extent
from gpuhour.services.freshness import ClusterHealth
from gpuhour.services.reporting import Request

_SHARES = ("unobserved_share", "unmeasured_share", "unpriced_share", "estimated_share")


@dataclass(frozen=True)
class DataHealth:
    clusters: list[ClusterHealth]
    refreshes: list[Refresh]
    warnings: list[Notice]
    simulated: bool

    def as_dict(self) -> dict[str, Any]:
        refreshes = [
            plain(one)
            | {name: format_if_known(getattr(one, name)) for name in ("finished_at", "succeeded_at")}
            for one in self.refreshes
        ]
        return {
            "schema": "gpuhour.data-health/v1",
            "simulated": self.simulated,
            "clusters": list(map(_fields, self.clusters)),
            "refreshes": refreshes,
            "warnings": plain(self.warnings),
        }

    def as_csv(self) -> str:
        names = ("cluster", "last_push", "data_until", *_SHARES)
        rows = (
            [
                *map(_fields(one).get, names),
                sum(gap.seconds for gap in one.gaps),
                " ".join(problem.code for problem in one.problems),
                *[True] * self.simulated,
            ]
            for one in self.clusters
        )
        return as_table([*names, "gap_seconds", "problems", *["simulated"] * self.simulated], rows)


def _fields(one: ClusterHealth) -> dict[str, Any]:
    gaps = [{"from": format_time(gap.start), "to": format_time(gap.end)} for gap in one.gaps]
    return {
        **plain(one),
        "last_push": format_if_known(one.last_push),
        "data_until": format_if_known(one.data_until),
        "gaps": gaps,
    }


def read_health(hub: Hub, chores: Chores, window: str) -> DataHealth:
    """The window ends with the fleet's latest data."""
    seconds, now, simulated = parse_duration(window, "window"), int(time.time()), hub.results.simulated()
    totals, warnings, found = dict[str, Row](), list[Notice](), dict[str, ClusterHealth]()
    if extent := hub.results.derived(read_extent, None):
        span = Span(extent.span.end - seconds, extent.span.end).within(extent.span)
        found |= hub.results.derived(freshness.coverage, span)
        try:
            report = hub.results.report(None, Request(seconds=span.seconds or None, by=["cluster"]))
            totals, warnings = {row.key["cluster"]: row for row in report.rows}, report.warnings
        except GpuhourError as error:  # this is the page that must still open
            warnings = [Notice("no-report", str(error))]
    for token in credentials.list_tokens(hub.database):
        if token.role == "agent" and (token.cluster in found or token.state(now) == "active"):
            one = found.get(token.cluster) or ClusterHealth(cluster=token.cluster)
            last = max(filter(None, (one.last_push, token.last_used)), default=None)
            found[token.cluster] = replace(one, last_push=last)
    clusters = [
        freshness.assessed(found[name], totals.get(name), None if simulated else now)
        for name in sorted(found)
    ]
    return DataHealth(clusters, [*hub.results.health().refreshes, *chores.states()], warnings, simulated)
