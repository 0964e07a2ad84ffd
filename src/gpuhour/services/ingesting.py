"""Agents' bundles into the workspace, each once."""

import time

from gpuhour.model.errors import BadInput
from gpuhour.model.times import DAY, MOST_SKEW, Span, format_time, gaps
from gpuhour.sources.bundles.format import COVERS, Bundle, Covers
from gpuhour.store.manifest import Cluster, Manifest
from gpuhour.store.workspace import Change, Workspace

MOST_DAYS_OLD = 400


def check_times(bundle: Bundle, name: str, most_days_old: int = MOST_DAYS_OLD) -> None:
    """A bundle from the future would stand for the present until its time came."""
    now, batch = int(time.time()), bundle.batch
    if batch.observed_at > now + MOST_SKEW or batch.span.start < now - most_days_old * DAY:
        raise BadInput(
            f"{name} runs from {format_time(batch.span.start)} to {format_time(batch.observed_at)}, and the "
            f"time here is {format_time(now)}. It may be at most {most_days_old:,} days old or "
            f"{MOST_SKEW // 60} minutes ahead. Check both clocks."
        )


def held(manifest: Manifest, cluster: str) -> dict[Covers, list[Span]]:
    fetched = manifest.clusters.get(cluster, Cluster()).fetched
    return {covers: fetched.get(_key(covers), []) for covers in COVERS}


def has_agent(cluster: Cluster) -> bool:
    return _key("watch") in cluster.fetched


def ingest(workspace: Workspace, cluster: str, bundle: Bundle) -> bool:
    """False if the workspace had it. That is told by its span, since its files may have been merged away."""
    span = bundle.batch.span
    answers: tuple[Covers, ...] = ("history", "usage") if bundle.covers == "history" else (bundle.covers,)
    change = Change(cluster=cluster, batches=[bundle.batch], fetched={_key(one): [span] for one in answers})
    if not gaps(held(workspace.manifest(), cluster)[bundle.covers], span):
        workspace.check(change)
        return False
    return workspace.commit(change)


def _key(covers: Covers) -> str:
    return f"agent/{covers}"
