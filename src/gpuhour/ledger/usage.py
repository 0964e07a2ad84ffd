"""The day's device readings as arrays: one activity figure for each device, holder and bucket."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpuhour.ledger import sql
from gpuhour.ledger.arrays import Flags, Floats, Ints
from gpuhour.ledger.devices import Devices, describe_devices
from gpuhour.ledger.nodes import NodeFact
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.plan import FRESH_USAGE, Plan
from gpuhour.ledger.pods import Pods
from gpuhour.model.facts import USAGE_TEXT
from gpuhour.model.hardware import Hardware
from gpuhour.model.times import BUCKET, DAY, HOUR
from gpuhour.store.manifest import File

BUCKETS = DAY // BUCKET
_IDENTITY = ("card", "instance", "namespace", "pod")
_READINGS = ("engine_mean", "gpu_util_mean", "memory_total_mib")
_ABOUT_ZERO, _OVER_HALF = 0.01, 0.5


@dataclass(frozen=True)
class Readings:
    """Runs: consecutive buckets in which one device, under one holder, has an activity figure.

    `activity` and `samples` are by bucket, and a run's begin at its `row`. Times are seconds into the day.
    """

    devices: Devices
    hardware: dict[str, Hardware]
    device: Ints
    holder: pa.Array  # namespace/name, or null
    per_pod: Flags
    coarse: Flags  # some of it is GPU utilisation, for want of engine activity
    start: Ints
    end: Ints
    row: Ints
    activity: NDArray[np.float32]
    samples: Ints


def read_usage(
    plan: Plan, paths: dict[File, Path], nodes: dict[str, list[NodeFact]], pods: Pods | None, notes: Notes
) -> Readings | None:
    if not plan.usage:
        return None
    table = read_table(plan.usage, paths, ("samples", *_READINGS))
    heads, first = split_series(table)
    holder, device = identify(heads)
    # A pod's own series may know nothing of the card's model and memory.
    order = np.argsort(heads["per_pod"].to_numpy(), kind="stable")
    described = heads.take(order[np.unique(device[order], return_index=True)[1]])
    devices, measured, located = describe_devices(described, device, holder, nodes, pods, notes)

    origin = plan.day * DAY
    start, engine, utilisation = (table[name].to_numpy() for name in ("start", *_READINGS[:2]))
    coarse = np.isnan(engine)
    activity = np.where(coarse, utilisation, engine)
    stuck = stuck_rows(engine, utilisation, device, first, start)
    activity[stuck] = utilisation[stuck]
    stuck = stuck[(start[stuck] >= plan.window.start - HOUR) & (start[stuck] < plan.window.end)]
    stuck_devices = np.unique(device[np.searchsorted(first, stuck, side="right") - 1])
    notes.add("telemetry-conflict", *filter(None, (located[one] for one in stuck_devices)))

    missing = np.isnan(activity)
    breaks = np.ones(len(start), bool)
    breaks[1:] = (np.diff(start) != BUCKET) | (missing[1:] != missing[:-1])
    breaks[first] = True
    row = np.flatnonzero(breaks)
    series = np.searchsorted(first, row, side="right") - 1
    activity[missing] = 0
    readings = Readings(
        devices=devices,
        hardware=measured,
        device=device[series],
        holder=holder.take(series),
        per_pod=heads["per_pod"].to_numpy()[series],
        coarse=np.logical_or.reduceat(coarse, row),
        start=start[row] - origin,
        end=start[row] - origin + np.diff(row, append=len(start)) * BUCKET,
        row=row,
        activity=activity,
        samples=table["samples"].to_numpy(),
    )
    readings = _runs(readings, ~missing[row])
    if plan.moment:
        return _held_for_an_hour(readings, plan.moment.at - origin, plan.window.start - origin)
    return readings


def _runs(readings: Readings, keep: Flags) -> Readings:
    columns = {
        name: getattr(readings, name)[keep] for name in ("device", "per_pod", "coarse", "start", "end", "row")
    }
    return replace(readings, holder=readings.holder.filter(keep), **columns)


def identify(heads: pa.Table) -> tuple[pa.Array, Ints]:
    """By series: its holder as namespace/name or null, and a number for its device."""
    holder = pc.if_else(
        pc.equal(heads["pod"], ""), None, pc.binary_join_element_wise(heads["namespace"], heads["pod"], "/")
    ).combine_chunks()
    names = pc.binary_join_element_wise(heads["card"], heads["instance"], " ").combine_chunks()
    return holder, names.dictionary_encode().indices.to_numpy().astype(np.int64)


def stuck_rows(engine: Floats, utilisation: Floats, device: Ints, first: Ints, start: Ints) -> Ints:
    """Of one day: where engine activity reads about 0 for an hour while utilisation is over half."""
    suspect = np.flatnonzero((engine < _ABOUT_ZERO) & (utilisation > _OVER_HALF))
    suspect_device = device[np.searchsorted(first, suspect, side="right") - 1]
    return suspect[_lasts_an_hour(suspect_device, start[suspect] % DAY // BUCKET)]


def _lasts_an_hour(device: Ints, bucket: Ints) -> Flags:
    moments, index = np.unique(device * 4 * BUCKETS + bucket, return_inverse=True)
    streak = np.cumsum(np.diff(moments, prepend=moments[:1]) > 1)
    return np.bincount(streak)[streak][index] >= HOUR // BUCKET


def _held_for_an_hour(readings: Readings, at: int, hour: int) -> Readings:
    """Each device's reading nearest the moment, in every bucket of the hour. An earlier one comes first."""
    bucket = at // BUCKET * BUCKET
    last = np.clip(bucket, readings.start, readings.end - BUCKET)
    distance = np.where(last <= bucket, bucket - last, last - bucket + DAY)
    recent = np.abs(last - at) <= FRESH_USAGE
    nearest = np.full(len(readings.devices.card), 2 * DAY)
    np.minimum.at(nearest, readings.device[recent], distance[recent])
    keep = recent & (distance == nearest[readings.device])
    rows = np.repeat((readings.row + (last - readings.start) // BUCKET)[keep], HOUR // BUCKET)
    row = np.arange(0, len(rows), HOUR // BUCKET)
    return replace(
        _runs(readings, keep),
        start=np.full(len(row), hour),
        end=np.full(len(row), hour + HOUR),
        row=row,
        activity=readings.activity[rows],
        samples=readings.samples[rows],
    )


def read_table(files: Sequence[File], paths: dict[File, Path], readings: Sequence[str]) -> pa.Table:
    columns = [*USAGE_TEXT, "per_pod", "start", *readings]
    spans = sorted((file.start, file.end) for file in files)
    if all(earlier[1] <= later[0] for earlier, later in pairwise(spans)):
        opened = (pq.ParquetFile(paths[file], read_dictionary=USAGE_TEXT) for file in files)
        return pa.concat_tables([file.read(columns, use_threads=False) for file in opened])
    # The same bucket from two imports is one measurement: each reading comes from the later that has it.
    keys = ", ".join([*_IDENTITY, "per_pod", "start"])
    rest = [name for name in columns if name not in (*_IDENTITY, "per_pod", "start")]
    best = ", ".join(f"arg_max({name}, (observed_at << 20) + file_index::BIGINT) AS {name}" for name in rest)
    source = sql.parquet((paths[file] for file in files), "union_by_name = true")
    with sql.session(threads=1) as database:
        table = database.sql(
            f"SELECT {keys}, {best} FROM {source} GROUP BY {keys} ORDER BY {keys}"
        ).to_arrow_table()
    return pa.table(
        {name: table[name].dictionary_encode() if name in USAGE_TEXT else table[name] for name in columns}
    )


def split_series(table: pa.Table) -> tuple[pa.Table, Ints]:
    """The rows of a series are together. The labels of each series, and where its rows begin."""
    heads, firsts, offset = [], [], 0
    for batch in table.select([*USAGE_TEXT, "per_pod", "memory_total_mib"]).to_batches():
        flags = batch["per_pod"].to_numpy(zero_copy_only=False)
        changed = flags[1:] != flags[:-1]
        for codes in (batch[name].indices.to_numpy() for name in _IDENTITY):
            changed |= codes[1:] != codes[:-1]
        first = np.concatenate([[0], np.flatnonzero(changed) + 1])
        head = batch.take(first)
        heads.append(
            pa.table(
                {n: head[n].dictionary_decode() if n in USAGE_TEXT else head[n] for n in head.schema.names}
            )
        )
        firsts.append(first + offset)
        offset += len(batch)
    return pa.concat_tables(heads), np.concatenate(firsts)
