"""How much time a workspace covers, read from its manifest alone."""

from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

from gpuhour.model.access import Scope
from gpuhour.model.forecast import observed_days
from gpuhour.model.times import Span, gaps, merge
from gpuhour.services import scoping
from gpuhour.services.context import Context
from gpuhour.store.manifest import Cluster


@dataclass(frozen=True)
class Extent:
    span: Span
    observed_days: frozenset[date]
    gaps: tuple[Span, ...]  # in which some cluster of that time was not observed


def read_extent(context: Context, scope: Scope | None) -> Extent | None:
    """None while no cluster in reach has sent anything."""
    clusters = context.workspace.manifest().clusters
    clusters = scoping.reachable(clusters, (), scope) if scope else clusters
    if not any(cluster.files or cluster.complete for cluster in clusters.values()):
        return None
    spans = [cluster.complete for cluster in clusters.values() if cluster.complete]
    return Extent(
        known_span(clusters),
        observed_days(spans, ZoneInfo(context.settings.time_zone)),
        tuple(merge(gap for own in spans for gap in gaps(own, Span(own[0].start, own[-1].end)))),
    )


def known_span(clusters: dict[str, Cluster]) -> Span:
    """From the first to the last observed time; with none, from the first look at nodes to the last."""
    spans = [span for cluster in clusters.values() for span in cluster.complete if span.seconds]
    files = [file for cluster in clusters.values() for file in cluster.files]
    spans = spans or [Span(file.start, file.end) for file in [f for f in files if f.kind == "nodes"] or files]
    spans = spans or [span for cluster in clusters.values() for span in cluster.complete] or [Span(0, 0)]
    known = Span(min(span.start for span in spans), max(span.end for span in spans))
    return known.within(Span(kept_from(clusters), known.end)) if known.end > kept_from(clusters) else known


def kept_from(clusters: dict[str, Cluster]) -> int:
    return max((cluster.kept_from for cluster in clusters.values()), default=0)
