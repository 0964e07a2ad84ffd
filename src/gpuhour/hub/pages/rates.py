"""Rate cards. One is previewed first, and the preview's form carries the file back to be saved."""

import base64
from collections import Counter
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Admin, Caller, UnlimitedViewer
from gpuhour.hub.showing import Exports, FormText, Page, page_of, show
from gpuhour.hub.state import Hub, TheHub
from gpuhour.model.errors import BadInput
from gpuhour.render import rates as wording
from gpuhour.services import rates

router = APIRouter()
_PASTED, _MOST_PREVIEWED = "Pasted text", 200


@router.get("/rates")
def listing(request: Request, hub: TheHub, caller: UnlimitedViewer, q: str = "", page: Page = 1) -> Response:
    return _page(request, hub, caller, q, page)


def _page(request: Request, hub: Hub, caller: Caller, q: str = "", page: int = 1, **outcome: Any) -> Response:
    every, text = rates.stored(hub.context), q.strip().casefold()
    found = [rate for rate in every if any(text in name.casefold() for _, name in wording.selection(rate))]
    shown, pages = page_of(found, page)
    values = {
        "rates": shown,
        "any_rates": bool(every),
        "q": q,
        "page": page,
        "pages": pages,
        "wording": wording,
    }
    values |= {
        "rate_id": rates.rate_id,
        "problem": "",
        "pasted": "",
        "replace": False,
        "preview": None,
    } | outcome
    exports = Exports(lambda: wording.rates_dict(found), lambda: wording.rates_csv(found))
    return show(request, caller, "rates.html", exports, 400 if values["problem"] else 200, **values)


@router.post("/rates")
def upload(
    request: Request,
    hub: TheHub,
    caller: Admin,
    file: UploadFile | None = None,
    pasted: FormText = "",
    replace: Annotated[bool, Form()] = False,
    name: FormText = _PASTED,
    previewed: FormText = "",
) -> Response:
    try:
        if previewed:
            card = rates.read_card(name, _decoded(previewed))
            rates.save(hub.context, hub.database, caller.principal.name, card, replace)
            hub.results.changed()
            return RedirectResponse("/rates", 303)
        name, data = _PASTED, pasted.encode(errors="replace")
        if file and file.filename:
            if pasted.strip():
                raise BadInput("There is both a file and pasted text. Give one of them.")
            name, data = file.filename, file.file.read(rates.MOST_BYTES + 1)
        found = rates.preview(hub.context, rates.read_card(name, data), replace)
    except BadInput as error:
        return _page(request, hub, caller, problem=str(error), pasted=pasted, replace=replace)
    preview = {
        "name": name,
        "content": base64.urlsafe_b64encode(data).decode(),
        "rows": found[:_MOST_PREVIEWED],
        "more": max(0, len(found) - _MOST_PREVIEWED),
        "counts": Counter(one.effect for one in found),
    }
    return _page(request, hub, caller, preview=preview, replace=replace)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text, b"-_", validate=True)
    except ValueError:
        raise BadInput("The previewed file came back damaged. Choose it again.") from None


@router.post("/rates/{id}/remove")
def remove(hub: TheHub, caller: Admin, id: str) -> Response:
    rates.remove(hub.context, hub.database, caller.principal.name, id)
    hub.results.changed()
    return RedirectResponse("/rates", 303)
