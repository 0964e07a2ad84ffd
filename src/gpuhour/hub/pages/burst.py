"""Burst: the plans that wait for a reviewer, and the machines that run."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Reviewer, Viewer
from gpuhour.hub.admin import burst
from gpuhour.hub.showing import Exports, show
from gpuhour.hub.state import TheHub
from gpuhour.render.amounts import usd
from gpuhour.render.burst.overview import plan_entry
from gpuhour.render.burst.standings import standings_csv, standings_dict

router = APIRouter()


class _Review(burst.Review, extra="ignore"):
    """A form also has its CSRF token."""


@router.get("/burst")
def page(request: Request, hub: TheHub, caller: Viewer, cluster: str = "") -> Response:
    every = burst.standings(hub, caller)
    found = [one for one in every if cluster in ("", one.cluster)]
    hourly = [one.overview.cost_per_hour for one in found]
    return show(
        request,
        caller,
        "burst.html",
        Exports(lambda: standings_dict(found), lambda: standings_csv(found)),
        standings=found,
        clusters=[one.cluster for one in every],
        cluster=cluster,
        hourly=None if None in hourly else sum(filter(None, hourly)),
        plans=[(one, plan) for one in found for plan in one.overview.plans],
        machines=[(one, machine) for one in found for machine in one.overview.machines],
        blocked=[(one, held) for one in found for held in one.overview.blocked],
        policies=[(one, policy) for one in found for policy in one.overview.policies],
        entry=plan_entry,
        usd=usd,
        zone=hub.context.settings.time_zone,
        url=hub.config.url,
    )


@router.post("/burst")
def decide(hub: TheHub, caller: Reviewer, review: Annotated[_Review, Form()], cluster: str = "") -> Response:
    burst.decide(hub, caller, review)
    return RedirectResponse("/burst" + f"?{urlencode({'cluster': cluster})}" * bool(cluster), 303)
