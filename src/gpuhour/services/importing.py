"""`import`: files to facts, all in one commit or not at all."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from gpuhour.model.errors import BadInput
from gpuhour.model.facts import Batch
from gpuhour.model.report import Imported, Notice
from gpuhour.model.times import LONGEST_WINDOW, MOST_SKEW, format_time
from gpuhour.services.bill_import import BillImport
from gpuhour.services.bundle_import import BundleImport, find_bundles
from gpuhour.services.context import Context, check_cluster_name
from gpuhour.sources import alibaba
from gpuhour.sources.intake import Intake
from gpuhour.sources.metrics.selection import parse_filters
from gpuhour.store.decisions import Decisions
from gpuhour.store.manifest import Manifest
from gpuhour.store.workspace import Change

DEFAULT_CLUSTER = "default"


@dataclass(frozen=True, kw_only=True)
class Request:
    paths: Sequence[str]
    cluster: str | None = None
    at: int | None = None
    complete_since: int | None = None
    filters: Sequence[str] = ()
    replace_rates: bool = False
    replace_bills: bool = False
    actor: str = "unknown"  # for the audit log


def import_files(context: Context, request: Request) -> Imported:
    check_cluster_name(request.cluster)
    found, others = find_bundles(request.paths)
    bundles = BundleImport(context, found, request.cluster)
    with closing(BillImport(request.replace_bills, context.scheduler)) as bills:
        return bundles.commit(_import_files(context, replace(request, paths=others), bills))


def _import_files(context: Context, request: Request, bills: BillImport) -> Imported:
    manifest = context.workspace.manifest()
    intake = Intake(context.settings.metrics, parse_filters(request.filters), request.cluster)
    for content in bills.read(request.paths):
        intake.add(content)
    if request.replace_rates and not intake.rates:
        raise BadInput("--replace-rates needs a rate card among the files.")

    # The same files again are the same observation, not a newer one.
    untimed = [f"{request.cluster or ''}/{digest}" for digest in intake.untimed]
    now = int(time.time())
    repeated = untimed and all(key in manifest.taken for key in untimed)
    taken = max(manifest.taken[key] for key in untimed) if repeated else now
    at = taken if request.at is None else request.at
    since = request.complete_since
    if since is not None and untimed and not 0 < at - since <= LONGEST_WINDOW:
        raise BadInput(
            f"--complete-since ({format_time(since)}) must be before the files were taken "
            f"({format_time(at)}), by at most ten years. Say when that was with --at."
        )
    batches = intake.batches(at, since)
    cluster = (request.cluster or _cluster_of(batches, manifest)) if batches else ""
    changed = _commit(
        context,
        request.actor,
        manifest,
        Change(
            cluster=cluster,
            batches=batches,
            rates=intake.rates,
            replace_rates=request.replace_rates,
            bills=bills.change,
            taken={key: at for key in untimed if key not in manifest.taken},
        ),
    )
    return Imported(
        cluster=cluster or None,
        nodes=sum({node.name: node.machines for batch in batches for node in batch.nodes}.values()),
        gpu_pods=len({pod.uid for batch in batches for pod in batch.pods if pod.demand}),
        devices=len({(usage.card, usage.instance) for batch in batches for usage in batch.usage})
        or len({xids.card for batch in batches for xids in batch.xids}),
        model_servers=len({(one.namespace, one.pod) for batch in batches for one in batch.serving}),
        objects=sum(len(batch.objects) for batch in batches),
        rates=len(intake.rates),
        bill_rows=sum(part.rows for part in bills.parts),
        changed=changed,
        warnings=list(
            dict.fromkeys([*intake.notices, *bills.notices, *_doubts(batches, intake, manifest, now)])
        ),
    )


def _commit(context: Context, actor: str, manifest: Manifest, change: Change) -> bool:
    decisions = Decisions(context.workspace.location, manifest.simulated)
    if not (change.rates and decisions.exists):
        return context.workspace.commit(change)
    from gpuhour.services.rates import commit_audited  # SQLAlchemy is slow to load

    return commit_audited(context, decisions.require(), actor, change)


def _cluster_of(batches: Sequence[Batch], manifest: Manifest) -> str:
    if known := next(filter(None, (manifest.cluster_with_uid(batch.cluster_uid) for batch in batches)), None):
        return known
    if all(batch.source == "trace" for batch in batches):
        return alibaba.POOL
    names = [name for name in manifest.clusters if name != alibaba.POOL]
    if DEFAULT_CLUSTER in names or not names:
        return DEFAULT_CLUSTER
    if len(names) > 1:
        raise BadInput(
            f"Say which cluster the files describe with --cluster. The workspace has {', '.join(names)}."
        )
    return names[0]


def _doubts(batches: Sequence[Batch], intake: Intake, manifest: Manifest, now: int) -> list[Notice]:
    found = []
    for batch in batches:
        if batch.source == "dump" and batch.span.seconds and not (batch.nodes and intake.lists_pods):
            missing, effect = ("pods", "every GPU is idle") if batch.nodes else ("nodes", "nothing is priced")
            message = f"The dump has no {missing}. Until they are imported for the same span, {effect}."
            found.append(Notice("incomplete-dump", message))
        if batch.source != "trace" and batch.span.end > now + MOST_SKEW:
            cure = "If that time is a mistake, `gpuhour repair --future` sets the data aside."
            message = f"The data ends at {format_time(batch.span.end)}, in the future. {cure}"
            found.append(Notice("future-data", message))
    earlier = {rate.scope: rate for rate in manifest.rates}
    replaced = [
        old.origin
        for rate in intake.rates
        if (old := earlier.get(rate.scope)) and old.amounts != rate.amounts
    ]
    if replaced:
        message = (
            f"Replaced {len(replaced)} earlier rate(s), such as {replaced[0]}, which restates the past. "
            "For a price that changes on a date, keep the old row and add one with `from`."
        )
        found.append(Notice("rates-replaced", message))
    return found
