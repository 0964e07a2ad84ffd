"""Allocated time, pod by pod: the ledger's rows, and the readings that show what happened inside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuhour.ledger import checksums, entries, sql
from gpuhour.ledger.arrays import Flags, Floats, Ints
from gpuhour.ledger.cache import Day
from gpuhour.ledger.intervals import LINE
from gpuhour.ledger.periods import period_starts
from gpuhour.ledger.records import Records
from gpuhour.ledger.spells import Spells, read_spells
from gpuhour.ledger.views import View
from gpuhour.model.report import Row
from gpuhour.model.times import DAY, Span
from gpuhour.model.units import NANOS, TICKS_PER_GPU_HOUR

DIMENSIONS = ("class", "team", "queue")
_TEXTS = ("pod", "node", "pool", "currency")
_NUMBERS = ("period", "ticks", "cost", "own_measured", "own_active", "measured", "active")
_SCHEMA = pa.schema(
    [
        *((name, pa.dictionary(pa.int32(), pa.string())) for name in _TEXTS),
        *((name, pa.int64()) for name in _NUMBERS),
    ]
)


@dataclass(frozen=True, eq=False)
class Rows:
    """The ledger's allocated rows. `start` and `end` are those of the period, which a pod need not fill."""

    pods: pa.Array  # namespace/name
    nodes: pa.Array
    pools: list[str]
    pod: Ints
    node: Ints
    pool: Ints
    start: Ints
    end: Ints
    gpu_hours: Floats
    cost: Floats  # 0 where it is not priced
    priced: Flags
    measured: Floats  # GPU-hours, as owners count them
    active: Floats
    ceiling: Floats  # where only the node's activity is known: all of that, in GPU-hours; else infinite


@dataclass(frozen=True, eq=False)
class Holdings:
    window: Rows
    present: Rows  # held for an hour, so its GPU-hours are GPUs
    spells: Spells
    conflicts: Sequence[tuple[str, Span]]  # nodes whose two activity metrics disagreed
    listed_at: Sequence[int]  # when pods were read from the cluster or a dump
    totals: Mapping[str, Sequence[Row]]  # as `report` has them, by each of DIMENSIONS


def read_holdings(records: Records, with_totals: bool = True) -> Holdings:
    present = [records.present] if records.present else []
    zone = ZoneInfo(records.settings.time_zone)
    # The day before shows how long a pod had already been quiet.
    wanted = [
        Span(span.start - DAY, span.end) for span in (records.window, *(one.plan.window for one in present))
    ]
    usage = (
        records.local(file)
        for file in records.cluster.files
        if file.kind == "usage" and any(file.start <= span.end and file.end > span.start for span in wanted)
    )
    return Holdings(
        window=_rows(records.days, records.currency, zone),
        present=_rows(present, records.currency, zone),
        spells=read_spells(usage),
        conflicts=[
            (node, Span(day.plan.window.end - DAY, day.plan.window.end))
            for day in (*records.days, *present)
            for node in day.facts.notes.get("telemetry-conflict", ())
        ],
        listed_at=[
            file.end
            for file in records.cluster.files
            if file.kind == "pods" and file.source in ("dump", "watch")
        ],
        totals=_totals(records, zone) if with_totals else {},
    )


def _totals(records: Records, zone: ZoneInfo) -> dict[str, list[Row]]:
    if not records.days:
        return {}
    with sql.session(threads=1) as database:
        view = View(database, records.days, records.currency, zone)
        return {name: [row for row in view.rows([name]) if row.allocated_gpu_hours] for name in DIMENSIONS}


def _rows(days: Sequence[Day], currency: str, zone: ZoneInfo) -> Rows:
    tables = (_allocated(day) for day in days if day.facts.has_rows)
    table = pa.concat_tables([_SCHEMA.empty_table(), *tables])
    texts = {name: table[name].combine_chunks() for name in _TEXTS}
    codes = {name: column.indices.to_numpy().astype(np.int64) for name, column in texts.items()}
    start, ticks, cost, measured, active, *pooled = (table[name].to_numpy() for name in _NUMBERS)
    edges = np.unique(
        [time for day in days for time in (*period_starts(day.plan.window, zone), day.plan.window.end)]
    )
    priced = np.array([one == currency for one in texts["currency"].dictionary.to_pylist()], bool)[
        codes["currency"]
    ]
    return Rows(
        pods=texts["pod"].dictionary,
        nodes=texts["node"].dictionary,
        pools=texts["pool"].dictionary.to_pylist(),
        pod=codes["pod"],
        node=codes["node"],
        pool=codes["pool"],
        start=start,
        end=edges[np.searchsorted(edges, start, side="right")].astype(np.int64),
        gpu_hours=ticks / TICKS_PER_GPU_HOUR,
        cost=cost * priced / NANOS,
        priced=priced,
        measured=measured / TICKS_PER_GPU_HOUR,
        active=active / TICKS_PER_GPU_HOUR,
        ceiling=_ceiling(codes["node"] * LINE + start, ticks, measured, *pooled) / TICKS_PER_GPU_HOUR,
    )


def _ceiling(node_period: Ints, ticks: Ints, own: Ints, measured: Ints, active: Ints) -> Floats:
    found = np.full(len(ticks), np.inf)
    if (pooled := own < measured).any():
        _, group = np.unique(node_period[pooled], return_inverse=True)
        found[pooled] = np.bincount(group, active[pooled])[group]
        found[measured < ticks] = np.inf
    return found


def _allocated(day: Day) -> pa.Table:
    try:
        file = pq.ParquetFile(checksums.checked(day.folder / entries.DETAIL), read_dictionary=_TEXTS)
        table = file.read([*_SCHEMA.names, "state"], use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise entries.DamagedCache(str(error)) from error
    held = pc.equal(table["state"], entries.State.ALLOCATED.value)
    return table.filter(held).select(_SCHEMA.names).cast(_SCHEMA)
