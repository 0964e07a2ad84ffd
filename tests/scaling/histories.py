"""Workspaces with months of history in few facts. Days count from the agent scenes' midnight."""

import os
import shutil
from functools import cache

import gpuhour
from gpuhour.model.facts import Batch
from gpuhour.model.times import DAY
from gpuhour.services import compacting
from gpuhour.services.context import open_context
from gpuhour.sources.bundles.reading import decode
from gpuhour.store.workspace import Change, Workspace
from tests.agent.scenes import MIDNIGHT, busy_scene, readings, stamp
from tests.agent.scenes import store as push
from tests.bills.builders import MARCH, aws, write_csv

KINDS = ("agent", "dump", "prometheus", "pods alone")
MACHINE = "aws:///us-east-1a/i-0abc"


@cache
def _pushes(seed, day, pushes):
    return busy_scene(seed, day * DAY + 3000, pushes)[0].bundles


def observe(data, day, kind="agent", seed=0, pushes=3):
    """A few minutes of that day, as one kind of source shows them. An agent's are left unmerged."""
    measured = [readings(day * DAY + start, seed % 7 / 8) for start in (3000, 3300)]
    if kind == "agent":
        return push(data, [*_pushes(seed, day, pushes), *measured], merging=False)
    batch = decode(_pushes(seed, day, 1)[0], "bundle").batch
    for one in batch.nodes:
        one.provider_id = MACHINE * (one.name == "n1")
    batch = Batch(
        **{name: getattr(batch, name) for name in ("observed_at", "span", "complete", "pods", "namespaces")},
        source="dump" if kind == "dump" else "prometheus",
        nodes=[] if kind == "pods alone" else batch.nodes,
    )
    Workspace(str(data)).commit(Change(cluster="east", batches=[batch, decode(measured[0], "it").batch]))
    return data


def bill(data, folder, day, cost):
    hour = (MIDNIGHT - int(MARCH.timestamp())) // 3600 + day * 24
    gpuhour.import_files(write_csv(folder / f"bill{day}.csv", [aws(str(cost), hour=hour)]), data=data)


def rebuilt(data, day):
    """The day and the next, from the facts alone."""
    shutil.rmtree(Workspace(str(data)).cache / "ledger", ignore_errors=True)
    return gpuhour.report(data, by="pod,node,hour", start=stamp(day * DAY), end=stamp((day + 2) * DAY))


def compact(data, keep_months=None, **options):
    return compacting.compact(open_context(str(data)), "test", keep_months, **options)


def a_day_passes(data):
    for path in (*data.glob("superseded/*"), *data.glob("cache/ledger/*/*")):
        os.utime(path, (0, path.stat().st_mtime - DAY - 60))


def stored(data):
    return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
