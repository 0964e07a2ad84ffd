"""The public interface that shows only in use: routes, and the fields of what commands and the hub answer."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from gpuhour.hub import pages
from tests.builders import Books, at
from tests.burst.manifest import POLICY
from tests.burst.planning.builders import DC, full_home, kind, location, waiting
from tests.hub.support import serving
from tests.release.declared import shape
from tests.release.snapshot import REQUIRED
from tests.release.stored import answer, call

MARCH = "from=2026-03-02&to=2026-03-06"
_KEYED_BY_DATA = ("rows_deleted",)
# Those whose shape OpenAPI leaves open.
READ = (
    "/api/v1/alerts?month=2026-03", "/api/v1/bills", "/api/v1/budgets?month=2026-03", "/api/v1/burst",
    "/api/v1/data-health", f"/api/v1/owners?{MARCH}", "/api/v1/proposals", "/api/v1/rates", "/api/v1/savings",
    "/api/v1/webhooks", "/allocation?window=2026-03-02T00:00:00Z,2026-03-03T00:00:00Z&aggregate=cluster",
)  # fmt: skip


def fields(path, value):
    """Names alone, since a value that is null has no type to show."""
    if isinstance(value, list):
        for one in value:
            yield from fields(path, one)
    elif isinstance(value, dict):
        for key, one in value.items():
            yield (*path, key), ""
            if key not in _KEYED_BY_DATA:
                yield from fields((*path, key), one)


def of_commands(data):
    for words in (
        "export --month 2026-03",
        "proposals list",
        "proposals verify",
        "hub token list",
        "doctor --stored",
        "compact --dry-run",
        "simulate replay --pool-size cloud=2",
    ):
        yield from fields((words.partition(" -")[0],), answer(data, *words.split()))
    books = Books(data.parent / "files")
    nodes = books.file("sn,cpu_milli,memory_mib,gpu,model\nn,8000,8000,2,T4\n")
    pods = books.file("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1000,1000,1,500\n")
    dump = books.file({"kind": "List", "items": [*full_home(), waiting("chat")]})
    elsewhere = books.file([location(DC, kind(1), servers=2).written()])
    for name, more in {
        "simulate pack": ("--nodes", nodes, "--pods", pods),
        "burst plan": (dump, books.file(POLICY), elsewhere, "--at", at(1)),
    }.items():
        yield from fields((name,), json.loads(call(*name.split(), *more, "--format", "json")))


def of_hub(data):
    with serving(data) as site, site.client("admin") as client:
        described = client.get("/api/v1/openapi.json").json()
        answers = {route: client.get(route).raise_for_status().json() for route in READ}
        exposed = client.get("/metrics").raise_for_status().text
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            yield from _route((f"{method.upper()} {path}",), operation, described)
    for route, found in answers.items():
        yield from fields((f"GET {route.partition('?')[0]}", "answer"), found)
    for route in (route for router in pages.ROUTERS for route in router.routes if "GET" in route.methods):
        yield (f"page {route.path}",), ""
    for family in text_string_to_metric_families(exposed):
        yield (f"metric {family.name}",), family.type
        yield from (((f"metric {family.name}", label), "") for one in family.samples for label in one.labels)


def _route(path, operation, document):
    yield path, ""
    for one in operation.get("parameters", ()):
        yield from shape((*path, one["name"]), one["schema"], document, REQUIRED * one["required"])
    for media, body in operation.get("requestBody", {}).get("content", {}).items():
        yield from shape((*path, f"body in {media}"), body.get("schema", {}), document)
    for status, reply in operation["responses"].items():
        if re.fullmatch(r"2\d\d", status):
            schema = reply.get("content", {}).get("application/json", {}).get("schema", {})
            yield from shape((*path, status), schema, document, given=False)
