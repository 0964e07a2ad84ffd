"""Which time a statement is for, and how much of that time is known."""

from collections import defaultdict
from collections.abc import Mapping
from zoneinfo import ZoneInfo

from gpuhour.diagnosis.words import number
from gpuhour.model.errors import excerpt
from gpuhour.model.months import add_months, month_of, month_span
from gpuhour.model.report import Report
from gpuhour.model.statements import Coverage, Revision
from gpuhour.model.times import HOUR, Span, gaps
from gpuhour.store.manifest import Manifest


def default_month(manifest: Manifest, zone: ZoneInfo, now: int) -> str:
    """The latest closed month with data, else the latest."""
    clusters = manifest.clusters.values()
    spans = [span for cluster in clusters for span in cluster.complete if span.seconds]
    spans = spans or [Span(file.start, file.end) for cluster in clusters for file in cluster.files]
    opened = month_span(month_of(now, zone), zone).start
    closed = [Span(span.start, min(span.end, opened)) for span in spans if span.start < opened]
    return month_of(max((max(span.start, span.end - 1) for span in closed or spans), default=now), zone)


def span_between(month: str, zone: ZoneInfo, frozen: Mapping[str, list[Revision]]) -> Span:
    """It meets its frozen neighbours, so that a change of time zone charges no hour twice and drops none."""
    span = month_span(month, zone)
    before, after = (frozen.get(add_months(month, step)) for step in (-1, 1))
    return Span(
        before[0].terms.span.end if before else span.start, after[0].terms.span.start if after else span.end
    )


def coverage(report: Report, manifest: Manifest, span: Span, now: int) -> Coverage:
    """A node that came and went while nobody looked is in no ledger, so the calendar bounds the share too."""
    total, capacity = report.total, _capacity(report)
    if not total.capacity_gpu_hours:
        return Coverage(observed=0, billed=0)
    unwatched = _unwatched(report, manifest, span)
    missed = sum(capacity[name] * seconds for name, seconds in unwatched.items())
    watched = 1 - missed / span.seconds / total.capacity_gpu_hours
    elapsed = span.within(Span(0, now)).seconds / span.seconds or 1
    return Coverage(
        observed=round(max(0, min(watched, (total.observed_share or 0) * elapsed)), 9),
        billed=round(total.billed_gpu_hours / total.capacity_gpu_hours * elapsed, 9),
    )


def obstacles(report: Report, manifest: Manifest, span: Span) -> list[str]:
    """What makes the figures less than final."""
    total, found = report.total, []
    if total.estimated_gpu_hours or total.estimated_cost:
        cost = f"{total.estimated_cost or 0:,.2f} {report.currency}"
        found.append(f"{cost} is estimated ({_hours(total.estimated_gpu_hours)} GPU-hours)")
    if total.unpriced_gpu_hours:
        found.append(f"{_hours(total.unpriced_gpu_hours)} GPU-hours are unpriced")
    if total.unobserved_gpu_hours:
        found.append(f"{_hours(total.unobserved_gpu_hours)} GPU-hours are unobserved")
    return found + [
        f"the cluster {excerpt(name)} was not observed for {_hours(seconds / HOUR)} of "
        f"{_hours(span.seconds / HOUR)} hours"
        for name, seconds in _unwatched(report, manifest, span).items()
        if seconds
    ]


def _capacity(report: Report) -> dict[str, float]:
    hours: dict[str, float] = defaultdict(float)
    for row in report.rows:
        hours[row.key["cluster"]] += row.capacity_gpu_hours
    return hours


def _unwatched(report: Report, manifest: Manifest, span: Span) -> dict[str, int]:
    """In seconds, for each cluster that had GPUs in the span."""
    complete = {name: cluster.complete for name, cluster in manifest.clusters.items()}
    return {
        name: sum(gap.seconds for gap in gaps(complete.get(name, ()), span))
        for name in sorted(_capacity(report))
    }


def _hours(hours: float) -> str:
    return "under 0.01" if hours < 0.01 else number(hours)
