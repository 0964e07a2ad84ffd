"""Who may call what. Every route takes one of the roles here as a parameter, or the hub does not start."""

import hmac
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from gpuhour.hub.state import hub_of
from gpuhour.model.access import Principal, Role, Scope

SAFE_METHODS = ("GET", "HEAD")


@dataclass(frozen=True)
class Caller:
    principal: Principal
    scope: Scope | None  # for the role that the route asks for; None for everything
    csrf: str = ""  # of a signed-in person, whose browser would send the cookie for any site


@dataclass(frozen=True)
class Requires:
    role: Role
    unlimited: bool = False

    async def __call__(self, request: Request) -> Caller:
        caller: Caller = request.state.caller
        principal = caller.principal
        if not principal.has(self.role):
            raise HTTPException(403, f"This takes the role {self.role}, and yours is {principal.role}.")
        scope = principal.scope(self.role, hub_of(request).results.owners())
        if scope and self.unlimited:
            raise HTTPException(403, "This covers every team, and you may see only your own.")
        if caller.csrf and request.method not in SAFE_METHODS:
            await check_csrf(request, caller.csrf)
        return replace(caller, scope=scope)


Viewer = Annotated[Caller, Depends(Requires("viewer"))]
UnlimitedViewer = Annotated[Caller, Depends(Requires("viewer", unlimited=True))]
Reviewer = Annotated[Caller, Depends(Requires("reviewer"))]
Admin = Annotated[Caller, Depends(Requires("admin"))]
Agent = Annotated[Caller, Depends(Requires("agent"))]
BurstController = Annotated[Caller, Depends(Requires("burst"))]


async def check_csrf(request: Request, expected: str) -> None:
    given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
    foreign = request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none")
    if foreign or not (expected and isinstance(given, str) and same(given, expected)):
        raise HTTPException(403, "The form is out of date, or came from another site. Load its page again.")


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
