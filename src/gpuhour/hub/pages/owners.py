"""Which team owns which namespace."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Admin, Caller, Viewer
from gpuhour.hub.admin.owners import WINDOW_DAYS, read_owners
from gpuhour.hub.showing import Exports, FormText, Page, link, page_of, show
from gpuhour.hub.state import Hub, TheHub
from gpuhour.model.errors import BadInput
from gpuhour.services import owners

router = APIRouter()


@router.get("/owners")
def listing(
    request: Request, hub: TheHub, caller: Viewer, q: str = "", unowned: bool = False, page: Page = 1
) -> Response:
    return _page(request, hub, caller, q, unowned, page)


def _page(
    request: Request,
    hub: Hub,
    caller: Caller,
    q: str = "",
    unowned: bool = False,
    page: int = 1,
    **outcome: Any,
) -> Response:
    every = read_owners(hub, caller.scope)
    found = every.matching(q, unowned)
    shown, pages = page_of(found.namespaces, page)
    loose = [one for one in every.namespaces if not one.owner]
    costs = [one.cost for one in loose if one.cost is not None]
    values = {
        "every": every,
        "rules": found.rules,
        "namespaces": shown,
        "loose": len(loose),
        "loose_hours": sum(one.gpu_hours for one in loose),
        "loose_cost": sum(costs) if costs or not loose else None,
        "currency": every.report.currency if every.report else "USD",
        "teams": sorted({one.team for one in every.rules}),
        "clusters": sorted({one.cluster for one in every.namespaces}),
        "days": WINDOW_DAYS,
        "problem": "",
        "typed": {},
    } | outcome
    exports, status = Exports(found.as_dict, found.as_csv), 400 if values["problem"] else 200
    return show(
        request,
        caller,
        "owners.html",
        exports,
        status,
        q=q,
        unowned=unowned,
        page=page,
        pages=pages,
        **values,
    )


@router.post("/owners")
def assign(
    request: Request,
    hub: TheHub,
    caller: Admin,
    cluster: FormText = "",
    namespace: FormText = "",
    team: FormText = "",
) -> Response:
    typed = {"cluster": cluster, "namespace": namespace, "team": team}
    try:
        owners.set_owner(hub.context, hub.database, caller.principal.name, **typed)
    except BadInput as error:
        return _page(request, hub, caller, problem=str(error), typed=typed)
    hub.results.changed()
    return RedirectResponse(link(request, "/owners"), 303)


@router.post("/owners/remove")
def remove(
    request: Request, hub: TheHub, caller: Admin, cluster: FormText = "", namespace: FormText = ""
) -> Response:
    owners.remove_owner(hub.context, hub.database, caller.principal.name, cluster, namespace)
    hub.results.changed()
    return RedirectResponse(link(request, "/owners"), 303)
