"""The cost explorer."""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from gpuhour.hub.access import Viewer
from gpuhour.hub.charts import costs
from gpuhour.hub.charts.plots import Plot
from gpuhour.hub.pages.asking import Asked, asked_of, welcome
from gpuhour.hub.pages.figures import figures_of
from gpuhour.hub.pages.listing import ORDERS, listing_of
from gpuhour.hub.showing import Exports, Page, show
from gpuhour.hub.state import TheHub
from gpuhour.ledger.entries import SUMMARY_OWNERS, SUMMARY_PLACES
from gpuhour.model import report as model
from gpuhour.model.errors import BadInput
from gpuhour.render import as_csv, report_dict
from gpuhour.render.view import View
from gpuhour.render.words import dimension_name, heading

router = APIRouter()
MOST_DIMENSIONS = 4
_DIMENSIONS = (*model.OWNER_DIMENSIONS, *model.PLACE_DIMENSIONS, *model.TIME_DIMENSIONS)


@router.get("/costs")
def explorer(
    request: Request,
    hub: TheHub,
    caller: Viewer,
    page: Page = 1,
    order: model.Order = "",
    dimension: str = "",
    value: str = "",
) -> Response:
    """`dimension` and `value` are the form's way to add a filter."""
    added = [f"{dimension}={value.strip()}"] if value.strip() else []
    asked = asked_of(request, hub, caller, also=added)
    if asked is None:
        return welcome(request, hub, caller, "Cost explorer")
    by = model.parse_dimensions(list(filter(None, request.query_params.getlist("by")))) or ["team"]
    if len(by) > MOST_DIMENSIONS:
        raise BadInput(f"by: a page groups by at most {MOST_DIMENSIONS} dimensions.")
    shape = {"by": ",".join(by), "order": order}
    if dimension:
        return RedirectResponse(asked.link("/costs", None, **shape), 303)
    whole = partial(asked.rows, by, None, order)
    exports = Exports(lambda: report_dict(whole()), lambda: as_csv.render(whole()))
    if request.query_params.get("format", "html") != "html":
        return show(request, caller, "costs.html", exports)
    view, where = View.of(asked.rows(by, page, order)), asked.request.where
    of_owners = any(model.is_owner_dimension(name) and key not in costs.UNHELD for name, key in where)
    names = [*dict.fromkeys([*_DIMENSIONS, *by])]
    step, plot = _chart(asked, view)
    return show(
        request,
        caller,
        "costs.html",
        exports,
        asked=asked,
        view=view,
        by=by,
        shape=shape,
        dimensions=[(name, _label(name)) for name in names],
        orders=list(ORDERS.items()),
        chips=[(one, [other for other in where if other != one]) for one in where],
        figures=figures_of(view, of_owners or bool(caller.scope)),
        listing=listing_of(asked, view, page),
        step=step,
        plot=plot,
    )


def _label(dimension: str) -> str:
    return heading(dimension_name(dimension))


def _chart(asked: Asked, view: View) -> tuple[str, Plot | None]:
    """By the largest groups, where the ledger's summary has them. Otherwise by use."""
    if view.is_present or not view.rows:
        return "", None
    trend, first = asked.trend(most_days_by_hour=2), view.report.by[0]
    keys = list(dict.fromkeys(row.key[first] for row in view.rows))
    if first not in (*SUMMARY_OWNERS, *SUMMARY_PLACES) or len(keys) == 1:
        return trend.step, costs.by_use(trend)
    held = [key for key in keys if key not in costs.UNHELD][: costs.COLOURS]
    # Time that nobody held comes last, so it may be on a later page.
    keys = held + [key for key in costs.UNHELD if key in keys or first not in dict(asked.request.where)]
    rows = asked.report(trend.step, first, also=[(first, key) for key in keys], with_present=False).rows
    return trend.step, costs.by_group(trend, keys, rows)
