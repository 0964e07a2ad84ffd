"""API and agent tokens."""

import time
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Admin, Caller
from gpuhour.hub.showing import Exports, FormText, show
from gpuhour.hub.state import Hub, TheHub
from gpuhour.model.errors import BadInput
from gpuhour.render.tokens import tokens_csv, tokens_dict
from gpuhour.services import credentials

router = APIRouter()


@router.get("/tokens")
def tokens(request: Request, hub: TheHub, caller: Admin) -> Response:
    return _page(request, hub, caller)


def _page(request: Request, hub: Hub, caller: Caller, **outcome: Any) -> Response:
    found, now = credentials.list_tokens(hub.database), int(time.time())
    exports = Exports(lambda: tokens_dict(found, now), lambda: tokens_csv(found, now))
    values = {"secret": "", "problem": "", "typed": {}, "tokens": found, "now": now} | outcome
    return show(request, caller, "tokens.html", exports, 400 if values["problem"] else 200, **values)


@router.post("/tokens")
def create(
    request: Request,
    hub: TheHub,
    caller: Admin,
    name: FormText = "",
    role: FormText = "viewer",
    teams: FormText = "",
    cluster: FormText = "",
    expires_in: FormText = "",
) -> Response:
    typed = {"name": name, "role": role, "cluster": cluster, "expires_in": expires_in}
    try:
        token, secret = credentials.create_token(
            hub.database, caller.principal.name, teams=[teams] * bool(teams), **typed
        )
    except BadInput as error:
        return _page(request, hub, caller, problem=str(error), typed=typed | {"teams": teams})
    return _page(request, hub, caller, secret=secret, made=token, url=hub.config.url)


@router.post("/tokens/{id}/revoke")
def revoke(hub: TheHub, caller: Admin, id: str) -> Response:
    credentials.revoke_token(hub.database, caller.principal.name, id)
    return RedirectResponse("/tokens", 303)
