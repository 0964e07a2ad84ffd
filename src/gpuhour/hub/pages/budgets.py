"""Monthly budgets, their alerts, and the webhooks that those go to."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Admin, Caller, Viewer
from gpuhour.hub.admin import budgets as standing
from gpuhour.hub.showing import Exports, FormText, show
from gpuhour.hub.state import Hub, TheHub
from gpuhour.model.budgets import WARN_PERCENT
from gpuhour.model.errors import BadInput
from gpuhour.model.months import add_months
from gpuhour.render import budgets as wording
from gpuhour.services import alerting, budgets

router = APIRouter()


@router.get("/budgets")
def listing(request: Request, hub: TheHub, caller: Viewer, month: str = "", edit: str = "") -> Response:
    return _page(request, hub, caller, month, edit)


def _page(
    request: Request, hub: Hub, caller: Caller, month: str = "", edit: str = "", **outcome: Any
) -> Response:
    month, admin = standing.month_asked(hub, caller.scope, month), caller.principal.has("admin")
    found, simulated = standing.standings(hub, caller.scope, month), hub.results.simulated()
    edited = next((one.budget for one in found if one.budget.id == edit), None)
    values = {
        "standings": found,
        "alerts": standing.raised(hub, found, month),
        "webhooks": alerting.webhooks(hub.database) if admin else [],
        "targets": standing.targets(hub) if admin else None,
        "months": [add_months(month, step) for step in (-1, 0, 1)],
        "wording": wording,
        "zone": hub.context.settings.time_zone,
        "typed": {
            "target": f"{edited.kind}:{edited.name}" if edited else "",
            "amount": f"{edited.amount:.2f}".removesuffix(".00") if edited else "",
            "warn_percent": edited.warn_percent if edited else WARN_PERCENT,
        },
        "hook": {},
        **dict.fromkeys(("problem", "hook_problem", "tested"), ""),
    } | outcome
    exports = Exports(
        lambda: wording.budgets_dict(found, simulated), lambda: wording.budgets_csv(found, simulated)
    )
    failed = values["problem"] or values["hook_problem"]
    return show(request, caller, "budgets.html", exports, 400 if failed else 200, **values)


@router.post("/budgets")
def save(
    request: Request,
    hub: TheHub,
    caller: Admin,
    target: FormText = "fleet:",
    amount: FormText = "",
    warn_percent: Annotated[int, Form()] = WARN_PERCENT,
) -> Response:
    kind, _, name = target.partition(":")
    try:
        standing.set_budget(hub, caller, kind, name, amount, "", warn_percent)
    except BadInput as error:
        typed = {"target": target, "amount": amount, "warn_percent": warn_percent}
        return _page(request, hub, caller, problem=str(error), typed=typed)
    return RedirectResponse("/budgets", 303)


@router.post("/budgets/{id}/remove")
def remove(hub: TheHub, caller: Admin, id: str) -> Response:
    budgets.remove_budget(hub.database, caller.principal.name, id)
    return RedirectResponse("/budgets", 303)


@router.post("/budgets/webhooks")
def add_webhook(
    request: Request,
    hub: TheHub,
    caller: Admin,
    name: FormText = "",
    format: FormText = "slack",
    url: FormText = "",
) -> Response:
    try:
        alerting.add_webhook(hub.database, caller.principal.name, name, format, url)
    except BadInput as error:
        return _page(request, hub, caller, hook_problem=str(error), hook={"name": name, "format": format})
    return RedirectResponse("/budgets#webhooks", 303)


@router.post("/budgets/webhooks/{id}/test")
def try_webhook(request: Request, hub: TheHub, caller: Admin, id: str) -> Response:
    if problem := alerting.try_webhook(hub.database, caller.principal.name, id, f"{hub.config.url}/budgets"):
        return _page(request, hub, caller, hook_problem=f"The test did not arrive: {problem}")
    return _page(request, hub, caller, tested="The receiver took the test.")


@router.post("/budgets/webhooks/{id}/remove")
def remove_webhook(hub: TheHub, caller: Admin, id: str) -> Response:
    alerting.remove_webhook(hub.database, caller.principal.name, id)
    return RedirectResponse("/budgets#webhooks", 303)
