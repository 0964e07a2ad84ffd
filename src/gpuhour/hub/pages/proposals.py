"""Proposals: the list, one in full, and the decision on it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.diagnosis.words import number
from gpuhour.hub.access import Reviewer, Viewer
from gpuhour.hub.admin import proposals
from gpuhour.hub.admin.chores import TheChores
from gpuhour.hub.errors import is_for_people, patience_for
from gpuhour.hub.results import NotReady
from gpuhour.hub.showing import Exports, FormText, Page, page_of, show
from gpuhour.hub.state import TheHub
from gpuhour.model.proposals import Proposals
from gpuhour.model.times import to_datetime
from gpuhour.model.tracking import Tracked, Tracking
from gpuhour.proposals.verify import lifecycle
from gpuhour.proposals.verify.totals import realised_totals
from gpuhour.render import words
from gpuhour.render.proposals import wording
from gpuhour.render.proposals.detail import ROLLBACK_FOLDER
from gpuhour.render.proposals.diffs import diffs
from gpuhour.render.proposals.patches import write_patches
from gpuhour.render.tracking import outcome, render_tracking, status_of, tracking_dict
from gpuhour.services import redacting, tracking

router = APIRouter()
_MOST_DECLINED, _MOST_ITEMS = 100, 30
_SPELLINGS = {"gpu": "GPU", "gpus": "GPUs", "mib": "(MiB)", "cpu": "CPU", "mig": "MIG", "kv": "KV"}


def _exports(result: Tracking) -> Exports:
    return Exports(lambda: tracking_dict(result), lambda: render_tracking(result, "list", "csv"))


@router.get("/proposals")
def listing(
    request: Request,
    hub: TheHub,
    caller: Viewer,
    status: str = "open",
    kind: str = "",
    cluster: str = "",
    page: Page = 1,
) -> Response:
    try:
        offered, awaited = proposals.on_offer(hub, caller.scope, patience_for(request)), False
    except NotReady:
        if not is_for_people(request):
            raise
        offered, awaited = None, True
    every = proposals.rounds(hub, caller.scope)
    filtered = proposals.chosen(every, "all", kind, cluster)
    found = proposals.chosen(filtered, status or "open", "", "")
    shown, pages = page_of(found, page)
    declined = [
        one
        for one in (offered.declined if offered else ())
        if kind in ("", one.kind) and cluster in ("", one.cluster)
    ]
    totals = offered and _narrowed(offered, filtered if kind or cluster else None)
    values = {
        "offered": totals,
        "awaited": awaited,
        "uncounted": {one.id for one in totals.proposals if not one.counted} if totals else (),
        "basis": offered and wording.basis(offered),
        "counts": Counter(map(proposals.list_of, filtered)) + Counter(all=len(filtered)),
        "lists": proposals.LISTS,
        "kinds": sorted({one.promise.kind for one in every} | {kind} - {""}),
        "clusters": sorted({one.promise.cluster for one in every} | {cluster} - {""}),
        "asked": {"status": status or "open", "kind": kind, "cluster": cluster},
        "declined": declined[:_MOST_DECLINED],
        "all_declined": len(declined),
    }
    exports = _exports(proposals.as_result(hub, found))
    paging = {"rounds": shown, "page": page, "pages": pages}
    return show(request, caller, "proposals.html", exports, 200, status_of=status_of, **paging, **values)


def _narrowed(offered: Proposals, kept: Sequence[Tracked] | None) -> Proposals:
    if kept is None:
        return offered
    ids = {one.id for one in kept}
    return redacting.only(offered, [one for one in offered.proposals if one.id in ids])


@router.get("/proposals/download")
def download_all(
    hub: TheHub, caller: Viewer, status: str = "approved", kind: str = "", cluster: str = ""
) -> Response:
    return proposals.download(
        hub, proposals.chosen(proposals.rounds(hub, caller.scope), status, kind, cluster)
    )


@router.get("/proposals/{id}")
def detail(request: Request, hub: TheHub, caller: Viewer, id: str) -> Response:
    result = proposals.find(hub, caller.scope, id, patience_for(request))
    one, principal = result.proposals[-1], caller.principal
    promise = one.promise
    reviews = hub.results.promises(principal.scope("reviewer", hub.results.owners()), [promise])[0]
    values = {
        "one": one,
        "rounds": result.proposals,
        "state": status_of(one),
        "instead": proposals.instead_of(hub, caller.scope, one),
        "backtest": promise.backtest and wording.backtest(promise.backtest),
        "window": words.window(
            to_datetime(one.evidence.start), to_datetime(one.evidence.end), result.time_zone
        ),
        "figures": list(_figures(promise.evidence)),
        "diffs": diffs(promise),
        "undoing": write_patches(promise.rollback_patch, ROLLBACK_FOLDER),
        "outcome": outcome(one, result) if one.verification or one.progress else None,
        "verbs": [verb for verb, to in tracking.VERBS.items() if reviews and lifecycle.can_move(one, to)],
        "reviews": bool(reviews),
        "version": proposals.version(promise),
        "zone": result.time_zone,
    }
    return show(request, caller, "proposal.html", _exports(result), 200, **values)


def _figures(evidence: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Those that fit on a line. The JSON has the rest."""
    for key, value in evidence.items():
        items = value if isinstance(value, list) else [value]
        if 0 < len(items) <= _MOST_ITEMS and all(isinstance(item, str | float | int) for item in items):
            name = " ".join(_SPELLINGS.get(word, word) for word in key.split("_"))
            name = name[:1].upper() + name[1:]
            yield name, ", ".join(_figure(key, item) for item in items)


def _figure(key: str, value: str | float) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return words.percent(value) if key.endswith(("_share", "_activity")) else number(value)


@router.post("/proposals/{id}")
def decide(
    hub: TheHub,
    chores: TheChores,
    caller: Reviewer,
    id: str,
    decision: FormText = "",
    note: FormText = "",
    snooze: FormText = "14d",
    version: FormText = "",
) -> Response:
    result = proposals.decide(hub, caller, id, decision, note, snooze, version)
    if decision == "applied":
        chores.savings.wake()
    return RedirectResponse(f"/proposals/{result.proposals[-1].id}", 303)


@router.get("/proposals/{id}/download")
def download(hub: TheHub, caller: Viewer, id: str) -> Response:
    return proposals.download(hub, proposals.find(hub, caller.scope, id).proposals[-1:])


@router.get("/savings")
def savings(request: Request, hub: TheHub, caller: Viewer, cluster: str = "", page: Page = 1) -> Response:
    every = proposals.savings(hub, caller.scope, "")
    result = proposals.as_result(hub, proposals.chosen(every.proposals, "all", "", cluster))
    shown, pages = page_of(result.proposals, page)
    values = {
        "rounds": shown,
        "totals": list(realised_totals(result)),
        "applied": sum(one.applied_at is not None for one in result.proposals),
        "regressed": sum(bool(one.verification and one.verification.regressions) for one in result.proposals),
        "clusters": sorted({one.promise.cluster for one in every.proposals} | {cluster} - {""}),
        "concerns": proposals.CONCERNS,
        "lists": Counter(map(proposals.list_of, () if shown else proposals.rounds(hub, caller.scope))),
        "zone": result.time_zone,
    }
    return show(
        request,
        caller,
        "savings.html",
        _exports(result),
        200,
        cluster=cluster,
        page=page,
        pages=pages,
        **values,
    )
