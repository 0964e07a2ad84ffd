"""The day's device readings as arrays: one activity figure for each device, holder and bucket."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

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
_Columns = dict[str, NDArray[Any]]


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
    heads, runs, suspects, activity, samples = _read_runs(plan.usage, paths)
    holder, device = identify(heads)
    # A pod's own series may know nothing of the card's model and memory.
    order = np.argsort(heads["per_pod"].to_numpy(), kind="stable")
    described = heads.take(order[np.unique(device[order], return_index=True)[1]])
    devices, measured, located = describe_devices(described, device, holder, nodes, pods, notes)

    origin = plan.day * DAY
    suspect_device, start = device[suspects["series"]], suspects["start"]
    stuck = _lasts_an_hour(suspect_device, start % DAY // BUCKET)
    activity[suspects["row"][stuck]] = suspects["utilisation"][stuck]
    stuck &= (start >= plan.window.start - HOUR) & (start < plan.window.end)
    notes.add("telemetry-conflict", *filter(None, (located[one] for one in np.unique(suspect_device[stuck]))))

    series = runs["series"]
    readings = Readings(
        devices=devices,
        hardware=measured,
        device=device[series],
        holder=holder.take(series),
        per_pod=heads["per_pod"].to_numpy()[series],
        coarse=runs["coarse"],
        start=runs["start"] - origin,
        end=runs["end"] - origin,
        row=runs["row"],
        activity=activity,
        samples=samples,
    )
    if plan.moment:
        return _held_for_an_hour(readings, plan.moment.at - origin, plan.window.start - origin)
    return readings


def _read_runs(
    files: Sequence[File], paths: dict[File, Path]
) -> tuple[pa.Table, _Columns, _Columns, NDArray[np.float32], Ints]:
    """The series, their runs, the rows that may be stuck, and every row's activity and samples.

    A large fleet's day would take gigabytes as one table, so it is reduced a part at a time.
    """
    heads, runs, suspects, rows = [], [], [], []
    series_before = rows_before = 0
    for table in _read_parts(files, paths, ("samples", *_READINGS)):
        own_heads, first = split_series(table)
        start, engine, utilisation = (table[name].to_numpy() for name in ("start", *_READINGS[:2]))
        coarse = np.isnan(engine)
        activity = np.where(coarse, utilisation, engine)
        missing = np.isnan(activity)
        activity[missing] = 0
        breaks = np.ones(len(start), bool)
        breaks[1:] = (np.diff(start) != BUCKET) | (missing[1:] != missing[:-1])
        breaks[first] = True
        opens, suspect = np.flatnonzero(breaks), _suspect_rows(engine, utilisation)
        run, doubt = (
            {
                "series": np.searchsorted(first, row, side="right") - 1 + series_before,
                "row": row + rows_before,
                "start": start[row],
            }
            for row in (opens, suspect)
        )
        run["end"] = run["start"] + np.diff(opens, append=len(start)) * BUCKET
        run["coarse"] = np.logical_or.reduceat(coarse, opens)
        heads.append(own_heads)
        runs.append({name: values[~missing[opens]] for name, values in run.items()})
        suspects.append(doubt | {"utilisation": utilisation[suspect]})
        rows.append({"activity": activity, "samples": table["samples"].to_numpy()})
        series_before, rows_before = series_before + len(first), rows_before + len(start)
    activity, samples = _joined(rows).values()
    return pa.concat_tables(heads), _joined(runs), _joined(suspects), activity, samples


def _joined(parts: Sequence[_Columns]) -> _Columns:
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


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
    suspect = _suspect_rows(engine, utilisation)
    suspect_device = device[np.searchsorted(first, suspect, side="right") - 1]
    return suspect[_lasts_an_hour(suspect_device, start[suspect] % DAY // BUCKET)]


def _suspect_rows(engine: Floats, utilisation: Floats) -> Ints:
    return np.flatnonzero((engine < _ABOUT_ZERO) & (utilisation > _OVER_HALF))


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
    return pa.concat_tables(_read_parts(files, paths, readings))


def _read_parts(
    files: Sequence[File], paths: dict[File, Path], readings: Sequence[str]
) -> Iterator[pa.Table]:
    columns = [*USAGE_TEXT, "per_pod", "start", *readings]
    spans = sorted((file.start, file.end) for file in files)
    if all(earlier[1] <= later[0] for earlier, later in pairwise(spans)):
        for file in (pq.ParquetFile(paths[one], read_dictionary=USAGE_TEXT) for one in files):
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)
        return
    # The same bucket from two imports is one measurement: each reading comes from the later that has it.
    keys = ", ".join([*_IDENTITY, "per_pod", "start"])
    rest = [name for name in columns if name not in (*_IDENTITY, "per_pod", "start")]
    best = ", ".join(f"arg_max({name}, (observed_at << 20) + file_index::BIGINT) AS {name}" for name in rest)
    source = sql.parquet((paths[file] for file in files), "union_by_name = true")
    with sql.session(threads=1) as database:
        table = database.sql(
            f"SELECT {keys}, {best} FROM {source} GROUP BY {keys} ORDER BY {keys}"
        ).to_arrow_table()
    yield pa.table(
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
