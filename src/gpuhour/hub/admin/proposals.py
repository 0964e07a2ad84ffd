"""Tracked proposals as a caller may see them, and a reviewer's decision on one."""

import io
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from fastapi import HTTPException, Response

from gpuhour.hub.access import Caller
from gpuhour.hub.results import NotReady
from gpuhour.hub.state import Hub
from gpuhour.model.access import Scope
from gpuhour.model.errors import BadInput, GpuhourError, excerpt
from gpuhour.model.proposals import Proposal, Proposals, Status
from gpuhour.model.times import parse_duration
from gpuhour.model.tracking import GPUHOUR, Concern, Regression, Tracked, Tracking
from gpuhour.proposals.verify import lifecycle
from gpuhour.render.plain import as_json, plain
from gpuhour.render.proposals.files import tracked_files
from gpuhour.services import proposing, tracking
from gpuhour.services.context import Context
from gpuhour.services.extents import read_extent
from gpuhour.services.reporting import Request
from gpuhour.store import tracked
from gpuhour.store.manifest import content_digest

LISTS = ("open", "approved", "snoozed", "dismissed", "applied", "lapsed", "all")
CONCERNS: dict[Concern, str] = {
    "cost-up": "Cost went up",
    "saving-short": "Saves less than promised",
    "waiting": "Pods wait longer",
    "out-of-memory": "Out of memory",
    "restarts": "More restarts",
    "reverted": "Undone",
}


def on_offer(hub: Hub, scope: Scope | None, patience: float | None = None) -> Proposals | None:
    """None with no data. Asking for them is also what stores them."""
    if hub.results.derived(read_extent, scope) is None:
        return None
    return hub.results.proposals(scope, Request(), patience=patience)


def _kept_from(context: Context) -> dict[str, int]:
    return {name: cluster.kept_from for name, cluster in context.workspace.manifest().clusters.items()}


def rounds(hub: Hub, scope: Scope | None, id: str | None = None) -> list[Tracked]:
    """The largest promise first."""
    with hub.database.reading() as connection:
        now, stored = int(time.time()), tracked.read(connection)
    stored = [lifecycle.awake(one, now) for one in stored if id in (None, one.id)]
    if scope:  # other teams' names are told by the facts, and those behind an old promise may be gone
        kept_from = hub.results.derived(_kept_from)
        stored = [one for one in stored if one.evidence.start >= kept_from.get(one.promise.cluster, 0)]
    promises = hub.results.promises(scope, [one.promise for one in stored])
    found = [
        replace(_without_the_pool(one) if scope else one, promise=replace(promise, status=one.status))
        for one, promise in zip(stored, promises, strict=True)
        if promise
    ]
    return sorted(found, key=lambda one: (proposing.rank(one.promise), one.round))


def _without_the_pool(one: Tracked) -> Tracked:
    """What was measured is of a whole pool, and its sentences may name anything that runs there."""
    history = [replace(event, note="") if event.actor == GPUHOUR else event for event in one.history]
    found = one.verification and replace(
        one.verification,
        monthly_cost_before=None,
        monthly_cost_without=None,
        monthly_cost_after=None,
        demand_before=None,
        demand_after=None,
        shared_with=[],
        remarks=[],
        regressions=[Regression(it.code, f"{CONCERNS[it.code]}.") for it in one.verification.regressions],
    )
    progress = one.progress and "The cluster shows part of it."
    return replace(one, history=history, verification=found, progress=progress)


def list_of(one: Tracked) -> str:
    if one.status == "open" and not (one.current or one.progress):
        return "lapsed"
    return "applied" if one.status == "verified" else one.status


def chosen(found: Sequence[Tracked], status: str, kind: str, cluster: str) -> list[Tracked]:
    if status not in (*LISTS, *get_args(Status)):
        raise BadInput(f"status: {excerpt(status)} is not one of {', '.join(LISTS)}.")
    kinds = proposing.parse_kinds([kind] * bool(kind))
    return [
        one
        for one in found
        if (status in ("all", list_of(one)) or status == one.status == "verified")
        and (not kinds or one.promise.kind in kinds)
        and cluster in ("", one.promise.cluster)
    ]


def as_result(hub: Hub, found: Sequence[Tracked]) -> Tracking:
    zone, simulated = hub.context.settings.time_zone, hub.results.simulated()
    return Tracking(proposals=list(found), time_zone=zone, simulated=simulated)


def savings(hub: Hub, scope: Scope | None, cluster: str) -> Tracking:
    """Those that regressed come first."""
    found = chosen(rounds(hub, scope), "all", "", cluster)
    found = [one for one in found if one.applied_at is not None or lifecycle.is_begun(one)]
    return as_result(
        hub, sorted(found, key=lambda one: not (one.verification and one.verification.regressions))
    )


def find(hub: Hub, scope: Scope | None, id: str, patience: float | None = None) -> Tracking:
    """Its rounds, oldest first. Another team's is refused as one that does not exist."""
    if not (found := rounds(hub, scope, id)):
        with suppress(NotReady):  # no page has linked to one that is not stored yet
            on_offer(hub, scope, patience)
        found = rounds(hub, scope, id)
    if not found:
        raise HTTPException(404, f"No proposal that you may see has the id {excerpt(id)}.")
    return as_result(hub, sorted(found, key=lambda one: one.round))


def instead_of(hub: Hub, scope: Scope | None, one: Tracked) -> Proposal | None:
    """What is now on offer under an approved one's id, if that is another change."""
    offered = None
    if one.status == "approved" and not one.progress:
        with suppress(GpuhourError):  # what was approved can be read without it
            offered = on_offer(hub, scope, hub.config.patience_seconds)
    found = offered.proposals if offered else []
    return next((new for new in found if new.id == one.id and new.signs != one.promise.signs), None)


def version(promise: Proposal) -> str:
    """Changes with what would be applied, and not with the figures, which move at every refresh."""
    return content_digest(as_json({"patch": plain(promise.patch)}).encode())[:12]


def decide(hub: Hub, caller: Caller, id: str, verb: str, note: str, snooze: str, seen: str) -> Tracking:
    if verb not in tracking.VERBS:
        raise BadInput(f"{excerpt(verb)} is not a decision. There are {', '.join(tracking.VERBS)}.")
    shown, now = find(hub, caller.scope, id).proposals[-1], int(time.time())

    def check(one: Tracked) -> None:
        if verb == "approve" and version(one.promise) != (seen or version(shown.promise)):
            raise HTTPException(409, "The proposal's patch has changed since you read it. Read it again.")

    tracking.decide(
        hub.context,
        id,
        tracking.VERBS[verb],
        actor=caller.principal.name,
        now=now,
        note=note.replace("\r\n", "\n").strip(),
        at=now + parse_duration(snooze, "The snooze") if verb == "snooze" else None,
        check=check,
    )
    return find(hub, caller.scope, id)


def download(hub: Hub, found: Sequence[Tracked]) -> Response:
    """A folder for each id, with its latest round as it was promised."""
    latest = {one.id: one for one in sorted(found, key=lambda one: one.round)}
    if not latest:
        raise HTTPException(404, "No proposal matches, so there is nothing to download.")
    packed, result = io.BytesIO(), as_result(hub, found)
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for one in latest.values():
            for path, text in tracked_files(one, result).items():
                archive.writestr(path, text)
    name = found[0].id if len(latest) == 1 else "proposals"
    headers = {"Content-Disposition": f'attachment; filename="gpuhour-{name}.zip"'}
    return Response(packed.getvalue(), media_type="application/zip", headers=headers)
