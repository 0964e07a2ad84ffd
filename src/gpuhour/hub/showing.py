"""A view as a page, or at the same link as JSON or CSV."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi import Form, Query, Request, Response
from fastapi.responses import HTMLResponse

from gpuhour.diagnosis import words as sentences
from gpuhour.hub.access import Caller
from gpuhour.hub.state import hub_of
from gpuhour.model.access import Role
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.times import to_datetime
from gpuhour.render import words
from gpuhour.render.amounts import money
from gpuhour.render.plain import as_json

PAGE_ROWS = 50
_Row = TypeVar("_Row")


class Link(NamedTuple):
    path: str
    text: str
    role: Role = "viewer"
    unlimited: bool = False


MENU = {
    "Cost": (Link("/", "Overview"), Link("/costs", "Cost explorer"), Link("/budgets", "Budgets")),
    "Fleet": (Link("/fleet", "Fleet map"), Link("/pending", "Pending pods"), Link("/burst", "Burst")),
    "Savings": (Link("/proposals", "Proposals"), Link("/savings", "Realised savings")),
    "Data": (
        Link("/owners", "Owners"),
        Link("/rates", "Rate cards", unlimited=True),
        Link("/bills", "Bills", unlimited=True),
        Link("/data-health", "Data health", unlimited=True),
    ),
    "Access": (Link("/tokens", "Tokens", "admin"), Link("/audit", "Audit log", "admin")),
}


@dataclass(frozen=True)
class Exports:
    """Each is worked out only when asked for."""

    json: Callable[[], Mapping[str, object]]
    csv: Callable[[], str]


Page = Annotated[int, Query(ge=1, le=1_000_000)]
FormText = Annotated[str, Form()]


def page_of(rows: Sequence[_Row], page: int, size: int = PAGE_ROWS) -> tuple[Sequence[_Row], int]:
    """With the number of pages."""
    return rows[(page - 1) * size : page * size], math.ceil(len(rows) / size)


def show(
    request: Request,
    caller: Caller | None,
    template: str,
    exports: Exports | None = None,
    status: int = 200,
    **values: Any,
) -> Response:
    format = request.query_params.get("format", "html") if exports else "html"
    if exports and format == "json":
        return Response(as_json(exports.json()), media_type="application/json")
    if exports and format == "csv":
        name = f"gpuhour-{template.partition('.')[0].replace('_', '-')}.csv"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(exports.csv(), media_type="text/csv", headers=headers)
    if format != "html":
        raise BadInput(f"format: {excerpt(format)} is not html, json or csv.")
    page = _templates().get_template(template)
    text = page.render(
        request=request,
        who=caller,
        menu=_menu(caller),
        exports=exports,
        simulated=bool(caller) and hub_of(request).results.simulated(),
        restating=bool(caller) and hub_of(request).results.restating(),
        link=lambda path=None, **changes: link(request, path, **changes),
        **values,
    )
    return HTMLResponse(text, status)


def link(request: Request, path: str | None = None, **changes: str | int | None) -> str:
    """This view's filters, with some changed; None drops one."""
    kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes and value]
    query = urlencode([*kept, *((key, value) for key, value in changes.items() if value is not None)])
    return ("" if path is None else path) + (f"?{query}" if query or path is None else "")


def _menu(caller: Caller | None) -> dict[str, list[Link]]:
    def allowed(one: Link) -> bool:
        return bool(caller and caller.principal.has(one.role) and not (one.unlimited and caller.scope))

    return {group: shown for group, links in MENU.items() if (shown := list(filter(allowed, links)))}


def compile_templates() -> None:
    """Or the first visitors of each page would all do it, at once."""
    for name in _templates().list_templates(extensions=["html"]):
        _templates().get_template(name)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuhour.hub"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update(
        money=money,
        percent=words.percent,
        key=words.key_name,
        dimension=words.dimension_name,
        command=shlex.join,
        options=lambda names: [("", "All"), *((name, words.key_name(name)) for name in names)],
        moment=_moment,
        number=sentences.number,
        counted=sentences.count,
        duration=sentences.duration,
    )
    return environment


def _moment(at: datetime | int | None, zone: str = "UTC") -> str:
    if at is None:
        return words.DASH
    return words.moment(at if isinstance(at, datetime) else to_datetime(at), zone)


def _printable(value: Any) -> Any:
    """Escaping keeps markup out; this keeps out what would reverse or hide the text around it."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(words.printable, value.split("\n")))
    return value
