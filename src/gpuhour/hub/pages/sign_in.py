"""Signing in, through the identity provider or as the built-in admin, and out again."""

import re
import secrets
import time
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from gpuhour.hub.access import Viewer, check_csrf, same
from gpuhour.hub.access.gate import address
from gpuhour.hub.access.identity import SESSION_SECONDS, derived, grants_of, read_cookie, set_cookie
from gpuhour.hub.access.limits import FAILURES_PER_MINUTE, Allowance
from gpuhour.hub.access.oidc import Provider
from gpuhour.hub.config import Config
from gpuhour.hub.showing import FormText, show
from gpuhour.hub.state import Hub, TheHub, hub_of
from gpuhour.model.errors import excerpt
from gpuhour.services.credentials import ADMIN
from gpuhour.store import audit, credentials
from gpuhour.store.credentials import Session

router = APIRouter()
_FLOW_SECONDS = 900


class Entrance:
    """What signing in keeps between requests."""

    def __init__(self, config: Config) -> None:
        self.failures = Allowance(FAILURES_PER_MINUTE)
        self.provider = config.oidc and Provider(config.oidc, f"{config.url}/sign-in/callback")


def _entrance(request: Request) -> Entrance:
    entrance: Entrance = request.app.state.entrance
    return entrance


def _inside(path: str) -> str:
    """Browsers take //host, /\\host and the same with a tab in it for another site."""
    return path if re.fullmatch(r"/(?![/\\])[^\x00-\x20\\]{0,2000}", path) else "/"


@router.get("/sign-in")
def form(request: Request, hub: TheHub, next: str = "/", ticket: str = "") -> Response:
    """A ticket is used by a button, so that a preview of the link does not use it up."""
    if request.state.caller:
        return RedirectResponse(_inside(next), 303)
    return _form(request, hub, _inside(next), ticket=ticket)


def _form(request: Request, hub: Hub, next: str, ticket: str = "", problem: str = "") -> Response:
    secret = read_cookie(request, hub.config, "form") or secrets.token_urlsafe(32)
    values = {"next": next, "ticket": ticket, "problem": problem, "oidc": bool(hub.config.oidc)}
    status = 401 if problem else 200
    response = show(request, None, "sign_in.html", None, status, csrf=derived(secret, "csrf"), **values)
    set_cookie(response, hub.config, "form", secret, SESSION_SECONDS)
    return response


async def _own_form(request: Request) -> None:
    secret = read_cookie(request, hub_of(request).config, "form")
    await check_csrf(request, secret and derived(secret, "csrf"))


@router.post("/sign-in", dependencies=[Depends(_own_form)])
def as_admin(
    request: Request, hub: TheHub, password: FormText = "", ticket: FormText = "", next: FormText = "/"
) -> Response:
    failures, place = _entrance(request).failures, address(request)
    failures.spend(place, "failed sign-ins")
    if not (_redeem(hub, ticket) if ticket else _is_password(hub, password)):
        with hub.database.writing() as connection:
            audit.write(connection, ADMIN, "sign-in.refuse", ADMIN, address=place)
        problem = "That link has been used, or is too old." if ticket else "That is not the admin's password."
        return _form(request, hub, _inside(next), problem=problem)
    failures.spend(place, "", -1)
    return _enter(request, hub, Session("admin", ADMIN, []), _inside(next))


def _is_password(hub: Hub, password: str) -> bool:
    with hub.database.reading() as connection:
        stored = credentials.password_hash(connection)
    return credentials.is_password(stored, password)


def _redeem(hub: Hub, ticket: str) -> bool:
    with hub.database.writing() as connection:
        found = credentials.session_for(connection, ticket, int(time.time()))
        if valid := found is not None and found.kind == "ticket":
            credentials.close_session(connection, ticket)
        return valid


def _enter(request: Request, hub: Hub, session: Session, next: str) -> Response:
    with hub.database.writing() as connection:
        secret = credentials.open_session(connection, session, int(time.time()), SESSION_SECONDS)
        audit.write(connection, session.name, "sign-in", session.name, address=address(request))
    response = RedirectResponse(next, 303)
    set_cookie(response, hub.config, "session", secret, SESSION_SECONDS)
    set_cookie(response, hub.config, "flow", "", 0)
    return response


def _provider(request: Request) -> Provider:
    if provider := _entrance(request).provider:
        return provider
    raise HTTPException(404, "This hub has no identity provider.")


@router.get("/sign-in/oidc")
async def to_provider(request: Request, hub: TheHub, next: str = "/") -> Response:
    secret = secrets.token_urlsafe(32)
    response = RedirectResponse(await _provider(request).sign_in_url(secret), 303)
    set_cookie(response, hub.config, "flow", f"{secret}:{quote(_inside(next), safe='')}", _FLOW_SECONDS)
    return response


@router.get("/sign-in/callback")
async def from_provider(
    request: Request, hub: TheHub, code: str = "", state: str = "", error: str = ""
) -> Response:
    provider = _provider(request)
    secret, _, next = read_cookie(request, hub.config, "flow").partition(":")
    if not (secret and same(state, derived(secret, "state"))):
        raise HTTPException(400, "This sign-in began in another browser, or too long ago. Sign in again.")
    if error or not code:
        raise HTTPException(401, f"The identity provider did not sign you in: {excerpt(error or 'no code')}.")
    name, groups = await provider.person(secret, code)
    return await run_in_threadpool(_admit, request, hub, name, groups, _inside(unquote(next)))


def _admit(request: Request, hub: Hub, name: str, groups: list[str], next: str) -> Response:
    if grants_of(hub.config, groups):
        return _enter(request, hub, Session("oidc", name, groups), next)
    with hub.database.writing() as connection:
        audit.write(connection, name, "sign-in.refuse", name, address=address(request), groups=groups[:100])
    raise HTTPException(
        403, f"{name} is in no group that this hub admits. Ask its admin to add one of yours."
    )


@router.post("/sign-out")
def sign_out(request: Request, hub: TheHub, caller: Viewer) -> Response:
    with hub.database.writing() as connection:
        credentials.close_session(connection, read_cookie(request, hub.config, "session"))
    response = RedirectResponse("/sign-in", 303)
    set_cookie(response, hub.config, "session", "", 0)
    return response
