"""The routes, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from gpuhour.hub import api, errors, pages
from gpuhour.hub.access.gate import Gate, check_guarded
from gpuhour.hub.admin import budgets
from gpuhour.hub.admin.chores import Chores
from gpuhour.hub.config import Config
from gpuhour.hub.pages import overview
from gpuhour.hub.pages.sign_in import Entrance
from gpuhour.hub.results import Call, Results, report_call
from gpuhour.hub.state import Hub
from gpuhour.model.times import DAY
from gpuhour.services.context import Context
from gpuhour.services.credentials import open_database
from gpuhour.services.mapping import map_fleet
from gpuhour.services.reporting import Request


def open_hub(context: Context, config: Config) -> Hub:
    return Hub(
        config=config, context=context, database=open_database(context), results=Results(context, config)
    )


def _views_ahead(context: Context) -> list[Call]:
    # A window that cuts a day has that part priced afresh, which is the slow step of any view of it.
    windows = [report_call(None, Request(seconds=days * DAY, by=["team"])) for days in (1, 7, 30, 90)]
    return [*windows, Call(map_fleet), *overview.views_ahead(context)]


def create_app(hub: Hub) -> FastAPI:
    @asynccontextmanager
    async def running(_: FastAPI) -> AsyncIterator[None]:
        hub.results.start(_views_ahead, lambda: budgets.check(hub))
        app.state.chores.start()
        try:
            yield
        finally:
            app.state.chores.stop()
            hub.results.stop()
            hub.database.close()

    # FastAPI's own documentation pages load scripts from the internet, and its schema would be open to all.
    app = FastAPI(title="gpuhour", version=version("gpuhour"), openapi_url=None, lifespan=running)
    app.state.hub, app.state.entrance = hub, Entrance(hub.config)
    app.state.chores = Chores(hub)
    check_guarded([*api.ROUTERS, *pages.ROUTERS])
    for router in api.ROUTERS:
        app.include_router(router)
    for router in pages.ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("gpuhour.hub", "static")]))
    errors.install(app)
    app.add_middleware(Gate, hub=hub)
    return app
