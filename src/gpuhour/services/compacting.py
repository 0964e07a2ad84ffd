"""`compact`: merge, drop what retention says, index, and sweep. A kill may cut any step short."""

import time
from collections.abc import Collection, Mapping
from zoneinfo import ZoneInfo

from gpuhour.ledger import pruning as cache
from gpuhour.ledger.retention import droppable
from gpuhour.model.compaction import Compaction, Dropped, Files, check_keep_months
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.months import add_months, month_of, month_span
from gpuhour.model.report import Notice
from gpuhour.model.times import DAY, format_time, to_datetime
from gpuhour.proposals.verify import groups, lifecycle
from gpuhour.services.context import Context
from gpuhour.services.ingesting import has_agent
from gpuhour.store import merging
from gpuhour.store.decisions import Decisions
from gpuhour.store.manifest import Cluster, File, Manifest
from gpuhour.store.workspace import Workspace


def compact(
    context: Context,
    actor: str,
    keep_months: int | None = None,
    dry_run: bool = False,
    now: int | None = None,
) -> Compaction:
    check_keep_months(keep_months, "--keep-months")
    workspace, now = context.workspace, now or int(time.time())
    if (manifest := workspace.manifest()) == Manifest():
        raise BadInput(f"{workspace.location} holds nothing to compact. Name the workspace with --data.")
    decisions = Decisions(workspace.location, manifest.simulated)
    horizons, warnings = _horizons(context, manifest, decisions, keep_months, now)

    # Other clusters' files are recognised by their content when they are imported again, so they stay whole.
    pushed = [name for name, cluster in manifest.clusters.items() if has_agent(cluster)]
    small = [files for name in pushed for files in merging.due(manifest.clusters[name].files)]
    for name in () if dry_run else pushed:
        workspace.merge_small_files(name)
    dropped = _drop(workspace, horizons, dry_run)
    if dropped and not dry_run:
        _audit(decisions, actor, {name: horizons[name] for name in dropped})
    indexed = workspace.index_files(dry_run)
    swept = workspace.sweep(dry_run, lately=manifest.paths())
    manifest = manifest if dry_run else workspace.manifest()
    cached, freed = cache.prune(workspace.cache, manifest, dry_run)
    sizes = swept.kept | swept.waiting
    kept_from = min((one.kept_from for one in manifest.clusters.values() if one.kept_from), default=0)
    return Compaction(
        dry_run=dry_run,
        time_zone=context.settings.time_zone,
        merged_files=sum(map(len, small)),
        merged_into=len(small),
        indexed_files=indexed,
        dropped=[
            Dropped(
                cluster=name,
                before=to_datetime(horizons[name]),
                files=len(files),
                bytes=sum(sizes.get(file.path, 0) for file in files),
            )
            for name, files in dropped.items()
        ],
        deleted=_files(swept.deleted),
        waiting=_files(swept.waiting),
        kept=_files(swept.kept),
        cache_bytes=cached,
        cache_bytes_freed=freed,
        rows_deleted=_prune_rows(decisions, now, kept_from, dry_run),
        warnings=warnings,
    )


def _files(sizes: Mapping[str, int]) -> Files:
    return Files(len(sizes), sum(sizes.values()))


def _horizons(
    context: Context, manifest: Manifest, decisions: Decisions, keep_months: int | None, now: int
) -> tuple[dict[str, int], list[Notice]]:
    """When each cluster's kept history is to begin."""
    if not (months := keep_months or context.settings.keep_months):
        return {}, []
    zone = ZoneInfo(context.settings.time_zone)
    # Neither a wrong clock nor a wrongly dated dump can, alone, make everything look old.
    newest = max((file.end for one in manifest.clusters.values() for file in one.files), default=0)
    latest = month_of(min(now, newest), zone)
    horizons = dict.fromkeys(manifest.clusters, month_span(add_months(latest, -months), zone).start)
    notices = {}
    # A proposal is measured with all of its group, against the history before the first of them.
    for group in groups.groups(one for one in decisions.tracked() if one.applied_at is not None):
        name, start = group[0].promise.cluster, groups.baseline(group).start
        waiting = next((one for one in group if not lifecycle.is_final(one)), None)
        if waiting and groups.can_measure(group, manifest.clusters.get(name, Cluster()).kept_from):
            needed = month_span(month_of(start - DAY, zone), zone).start
            if needed < horizons.get(name, 0):
                horizons[name] = needed
                notices[name] = Notice(
                    "history-held",
                    f"The history of {excerpt(name)} is kept from {format_time(needed)}, since the saving of "
                    f"{waiting.id} is not yet measured. Run `gpuhour proposals verify`, or reopen it.",
                )
    return horizons, list(notices.values())


def _drop(workspace: Workspace, horizons: Mapping[str, int], dry_run: bool) -> dict[str, Collection[File]]:
    """The commit that drops the files also says from when the cluster can be reported."""
    dropped: dict[str, Collection[File]] = {}

    def edit(manifest: Manifest) -> None:
        dropped.clear()
        for name, kept_from in horizons.items():
            cluster = manifest.clusters.get(name, Cluster())
            if gone := set(droppable(cluster, kept_from)):
                dropped[name] = gone
                if not dry_run:
                    cluster.files = [file for file in cluster.files if file not in gone]
                    cluster.kept_from = max(cluster.kept_from, kept_from)

    if horizons:
        workspace.revise(edit)
    return dropped


def _audit(decisions: Decisions, actor: str, horizons: Mapping[str, int]) -> None:
    if decisions.exists:
        from gpuhour.store import audit, database

        with database.writing(decisions.require()) as connection:
            for name, kept_from in horizons.items():
                audit.write(connection, actor, "history.drop", name, before=format_time(kept_from))


def _prune_rows(decisions: Decisions, now: int, kept_from: int, dry_run: bool) -> dict[str, int]:
    if not decisions.exists:
        return {}
    from gpuhour.store import database, pruning

    with database.reading(decisions.require(), pruning.SINCE) as reader:
        rows = pruning.count(reader, now, kept_from) if reader else {}
    if rows and not dry_run:
        with database.writing(decisions.require()) as connection:
            pruning.prune(connection, now, kept_from)
    return rows
