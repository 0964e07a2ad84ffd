"""`propose`: changes that the workspace's history supports, backtested and priced."""

import difflib
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from gpuhour.ledger.cache import Ledger
from gpuhour.ledger.records import Records
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.leases import is_burst_pool
from gpuhour.model.proposals import Declined, Kind, Proposal, Proposals, Status
from gpuhour.model.report import Notice
from gpuhour.model.times import DAY, format_time, to_datetime
from gpuhour.proposals.appraisal import Appraisal, appraise
from gpuhour.proposals.drafts import Draft
from gpuhour.proposals.rules import RULES
from gpuhour.services import tracking
from gpuhour.services.context import Context
from gpuhour.services.dossiers import read_dossier
from gpuhour.services.records import Opened, Reference, open_records
from gpuhour.services.reporting import Request, with_ledger
from gpuhour.store.pinned import Pinned

DEFAULT_WINDOW = 14 * DAY
_STALE = 2 * DAY


def propose(context: Context, request: Request) -> Proposals:
    """Writes no decision. What was dismissed, snoozed or applied is left out before the rest is priced."""
    manifest = context.workspace.manifest()
    statuses = tracking.statuses(context, int(time.time()))

    def work(ledger: Ledger) -> Proposals:
        opened = open_records(context, manifest, ledger, request, DEFAULT_WINDOW)
        parts, hidden = list[Appraisal](), list[str]()
        results: Iterable[tuple[Appraisal, list[str]]]
        if context.scheduler:
            orders = ((Reference.to(records), statuses) for records in opened.clusters)
            results = context.scheduler.map_over(context.workspace, manifest, _on_worker, orders)
        else:
            results = (_of_cluster(records, statuses) for records in opened.clusters)
        for done, (part, set_aside) in enumerate(results, 1):
            parts.append(part)
            hidden += set_aside
            context.progress.step("Backtesting", done, len(opened.clusters))
        found = (
            replace(one, status=statuses.get(one.id, "open")) for part in parts for one in part.proposals
        )
        return Proposals(
            start=to_datetime(opened.window.start),
            end=to_datetime(opened.window.end),
            time_zone=context.settings.time_zone,
            currency=opened.currency,
            estimated=opened.estimated,
            simulated=manifest.simulated,
            clusters=[records.name for records in opened.clusters],
            proposals=sorted(found, key=rank),
            declined=[one for part in parts for one in part.declined],
            total_monthly_saving=sum(part.monthly_saving for part in parts),
            total_monthly_capacity_value=sum(part.monthly_capacity_value for part in parts),
            total_gpus_freed=sum(part.gpus_freed for part in parts),
            monthly_cost_addressed=sum(part.monthly_cost_addressed for part in parts),
            set_aside=hidden,
            warnings=[*opened.notices, *_doubts(opened, manifest.simulated)],
        )

    return with_ledger(context, manifest, work)


def propose_and_record(context: Context, request: Request) -> Proposals:
    """Each promise is kept, so that it can be held against what the change saves."""
    tracking.notice_applied(context)
    result = propose(context, request)
    return replace(result, warnings=[*result.warnings, *tracking.record(context, result)])


def _of_cluster(records: Records, statuses: Mapping[str, Status]) -> tuple[Appraisal, list[str]]:
    dossier = read_dossier(records)
    found = [one for rule in RULES for one in rule(dossier) if not _of_burst(one)]
    drafts = {one.id_in(records.name): one for one in found if isinstance(one, Draft)}
    hidden = [id for id in drafts if statuses.get(id) in tracking.SET_ASIDE]
    for id in hidden:
        del drafts[id]
    appraisal = appraise(dossier, list(drafts.values()))
    declined = [*appraisal.declined, *(one for one in found if isinstance(one, Declined))]
    return replace(appraisal, declined=declined), hidden


def _on_worker(
    workspace: Pinned, order: tuple[Reference, Mapping[str, Status]]
) -> tuple[Appraisal, list[str]]:
    reference, statuses = order
    return reference.read(workspace, lambda records: _of_cluster(records, statuses))


def _of_burst(one: Draft | Declined) -> bool:
    """A burst policy sizes its own pools and sets their layout, so only giving GPUs back would last."""
    return one.kind != "reclaim" and is_burst_pool(one.pool if isinstance(one, Draft) else one.target)


def rank(one: Proposal) -> tuple[bool, float, float, float, str]:
    savings = -(one.monthly_saving or 0), -(one.monthly_capacity_value or 0), -one.gpus_freed
    return not one.counted, *savings, one.id


def _doubts(opened: Opened, simulated: bool) -> Iterable[Notice]:
    for records in opened.clusters:
        name = excerpt(records.name)
        if not records.days:
            message = f"No span of time was observed in the cluster {name}, and proposals need history."
            cure = "Run `gpuhour scan` with Prometheus, or import a dump with --complete-since."
            yield Notice("no-history", f"{message} {cure}")
        elif not simulated and (end := records.days[-1].plan.window.end) < time.time() - _STALE:
            message = f"The history used for the cluster {name} ends at {format_time(end)}."
            yield Notice("old-history", f"{message} Scan again before you act on a proposal.")


def parse_kinds(texts: Iterable[str]) -> list[str]:
    kinds = [part.strip().lower() for text in texts for part in text.split(",")]
    for kind in kinds:
        if kind not in get_args(Kind):
            raise BadInput(f"--kind: {excerpt(kind)} is not a kind. There are {', '.join(get_args(Kind))}.")
    return kinds


def chosen(result: Proposals, ids: Sequence[str], kinds: Collection[str]) -> Proposals:
    """With those that must be applied together with them. Of two that overlap, the total has the first.

    One that the whole total leaves out was priced alone, so several such may claim one node. Hence the caps.
    """
    if not (ids or kinds):
        return result
    named = {_by_prefix(result, text) for text in ids}
    asked = [
        one for one in result.proposals if (not ids or one.id in named) and (not kinds or one.kind in kinds)
    ]
    wanted = {id for one in asked for id in (one.id, *one.together_with)}
    found, counted = list[Proposal](), dict[str, Proposal]()
    for one in sorted(result.proposals, key=lambda one: not one.counted):
        if one.id in wanted:
            if one.counted or (one.monthly_saving and counted.keys().isdisjoint(one.overlaps)):
                counted[one.id] = one
            found.append(replace(one, counted=one.id in counted))
    saving = round(sum(one.monthly_saving or 0 for one in counted.values()), 2)
    capacity = round(sum(one.monthly_capacity_value or 0 for one in counted.values()), 2)
    return replace(
        result,
        proposals=found,
        declined=[] if ids else [one for one in result.declined if one.kind in kinds],
        total_monthly_saving=min(saving, result.total_monthly_saving),
        total_monthly_capacity_value=min(capacity, result.total_monthly_capacity_value),
        total_gpus_freed=min(sum(one.gpus_freed for one in counted.values()), result.total_gpus_freed),
    )


def _by_prefix(result: Proposals, text: str) -> str:
    prefix, offered = text.strip().lower(), [one.id for one in result.proposals]
    found = [id for id in offered if id.startswith(prefix) or id.rpartition("-")[2].startswith(prefix)]
    if len(found) == 1 and prefix:
        return found[0]
    if found:
        raise BadInput(f"{excerpt(text)} begins the ids of {len(found)} proposals. Give more of it.")
    if any(id.startswith(prefix) for id in result.set_aside):
        raise BadInput(f"{excerpt(text)} is dismissed, snoozed or applied. See `gpuhour proposals show`.")
    close = difflib.get_close_matches(prefix[:100], offered, 1, 0.85)
    cure = f"Did you mean {close[0]}?" if close else "`gpuhour propose` lists those on offer."
    raise BadInput(f"No proposal has the id {excerpt(text)}. {cure}")
