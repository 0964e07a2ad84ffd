"""A batch of facts as Parquet files, one for each kind and UTC day."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import chain, repeat
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuhour.model.facts import (
    SERVING_READINGS,
    SERVING_TIMES,
    USAGE_READINGS,
    USAGE_TEXT,
    Batch,
    Namespace,
    Node,
    Object,
    Pod,
    Serving,
    Source,
    Usage,
    Xids,
)
from gpuhour.model.times import BUCKET, DAY, Span, day_span, format_day
from gpuhour.store.manifest import File, Kind, content_digest

_SCALARS: dict[Any, Any] = {
    int: pa.int64(),
    int | None: pa.int64(),
    str: pa.string(),
    str | None: pa.string(),
    bool: pa.bool_(),
    bool | None: pa.bool_(),
}
_GROUP_ROWS = 2**20
_JSON = msgspec.json.Encoder(order="deterministic")
_Fact = TypeVar("_Fact", Node, Pod, Namespace, Object)


def slug(name: str) -> str:
    """A cluster's name, which may be an ARN or anything else, as one safe and distinct folder name."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[-40:]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def parquet_files(cluster: str, batch: Batch) -> Iterator[tuple[File, bytes]]:
    """Files are named by their content, so the same batch always gives the same files."""
    for kind, day, span, table in _tables(batch):
        table = table.append_column("source", pa.repeat(pa.scalar(batch.source), len(table)))
        table = table.append_column("observed_at", pa.repeat(pa.scalar(batch.observed_at), len(table)))
        yield parquet_file(cluster, kind, day, batch.source, span, table)


def parquet_file(
    cluster: str, kind: Kind, day: int, source: Source, span: Span, table: pa.Table
) -> tuple[File, bytes]:
    sink = pa.BufferOutputStream()
    # Readings are picked by time alone, and the least and greatest of their other columns double the work.
    ranges = ["start"] if kind == "usage" else True
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        compression_level=1,
        store_schema=False,
        write_statistics=ranges,
    ) as writer:
        for group in _row_groups(table):
            writer.write_table(group)
    content = sink.getvalue().to_pybytes()
    path = f"facts/{slug(cluster)}/{format_day(day)}/{kind}-{content_digest(content)}.parquet"
    created = min(filter(None, table["created"].to_pylist()), default=None) if kind == "nodes" else None
    return File(path, kind, day, source, span.start, span.end, created), content


def _row_groups(table: pa.Table) -> Iterator[pa.Table]:
    """Each would repeat a column's whole dictionary, so reading would grow with the square of the fleet."""

    def own_words(column: pa.ChunkedArray) -> pa.Array:
        texts = column.combine_chunks()
        used = texts.indices.dictionary_encode()
        codes = used.indices.cast(texts.indices.type)
        return pa.DictionaryArray.from_arrays(codes, texts.dictionary.take(used.dictionary))

    if len(table) <= _GROUP_ROWS:
        yield table
        return
    for start in range(0, len(table), _GROUP_ROWS):
        columns = table.slice(start, _GROUP_ROWS).columns
        coded = [own_words(one) if pa.types.is_dictionary(one.type) else one for one in columns]
        yield pa.table(coded, schema=table.schema)


def _tables(batch: Batch) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    def pod_life(pod: Pod) -> Span:
        start = min(
            time for time in (pod.created, pod.bound, pod.first_seen, pod.last_seen) if time is not None
        )
        return Span(start, max(start, pod.finished or pod.last_seen))

    nodes = sorted(batch.nodes, key=lambda node: (node.name, node.start))
    pods = sorted(batch.pods, key=lambda pod: pod.uid)
    namespaces = sorted(batch.namespaces, key=lambda namespace: namespace.name)
    yield from _by_day("nodes", nodes, batch.span, lambda node: Span(node.start, node.end))
    yield from _by_day("pods", pods, batch.span, pod_life)
    yield from _by_day("namespaces", namespaces, batch.span, lambda _: batch.span)
    objects = sorted(batch.objects, key=lambda one: (one.kind, one.group, one.namespace, one.name))
    yield from _by_day("objects", objects, Span(batch.span.end, batch.span.end), lambda _: batch.span)
    yield from _usage_by_day(batch.usage)
    yield from _xids_by_day(batch.xids)
    yield from _serving_by_day(batch.serving)


def _by_day(
    kind: Kind, facts: Sequence[_Fact], span: Span, life: Callable[[_Fact], Span]
) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    if not facts:
        return
    days = span.days()
    rows = defaultdict(list)
    for index, fact in enumerate(facts):
        touched = life(fact).days()
        first, last = (min(max(day, days[0]), days[-1]) for day in (touched[0], touched[-1]))
        for day in range(first, last + 1):
            rows[day].append(index)
    table = _struct_table(facts)
    for day, indexes in sorted(rows.items()):
        yield kind, day, span.within(day_span(day)), table.take(indexes)


def _struct_table(facts: Sequence[_Fact]) -> pa.Table:
    """A column for each field; anything nested is JSON text."""
    columns = {}
    for field in msgspec.structs.fields(facts[0]):
        values = [getattr(fact, field.name) for fact in facts]
        if field.type not in _SCALARS:
            values = [None if value is None else _JSON.encode(value) for value in values]
        columns[field.name] = pa.array(values, _SCALARS.get(field.type, pa.string()))
    return pa.table(columns)


def read_facts(table: pa.Table, kind: type[_Fact]) -> list[_Fact]:
    """Equal values are decoded once and shared, so they must not be changed."""
    columns = {}
    for field in msgspec.structs.fields(kind):
        if field.name not in table.column_names:
            continue
        decode = None if field.type in _SCALARS else msgspec.json.Decoder(field.type).decode
        if field.default is not None or table[field.name].null_count < len(table):
            columns[field.name] = shared_values(table[field.name], decode)
    if not len(table):
        return []
    # Filling copies a column at a time is quicker than naming every field for each row.
    first = kind(**{name: values[0] for name, values in columns.items()})
    found = list(map(copy, repeat(first, len(table))))
    for name, values in columns.items():
        deque(map(getattr(kind, name).__set__, found, values), maxlen=0)
    return found


def shared_values(
    column: pa.Array | pa.ChunkedArray, decode: Callable[[str], Any] | None = None
) -> list[Any]:
    """As `to_pylist`, with one object for each distinct value."""
    encoded = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    values = np.fromiter(chain(map(decode, distinct) if decode else distinct, [None]), object)
    found: list[Any] = values[encoded.indices.fill_null(-1).to_numpy()].tolist()
    return found


def _usage_by_day(usage: Sequence[Usage]) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    if not usage:
        return
    series = sorted(usage, key=lambda one: (*(getattr(one, name) for name in USAGE_TEXT), one.per_pod))
    columns = _bucket_columns(series, (*USAGE_TEXT, "driver"))
    columns["per_pod"] = pa.array(
        np.repeat([one.per_pod for one in series], [len(one.starts) for one in series])
    )
    columns["samples"] = pa.array(np.concatenate([one.samples for one in series]), pa.int32())
    for name in USAGE_READINGS:
        columns[name] = _reading(series, name, np.float32)
    yield from _buckets_by_day("usage", pa.table(columns))


def _xids_by_day(xids: Sequence[Xids]) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    if not xids:
        return
    series = sorted(xids, key=lambda one: (one.hosts, one.card, one.namespace, one.pod))
    columns = _bucket_columns(series, ("hosts", "card", "namespace", "pod"))
    columns["xid"] = pa.array(np.concatenate([one.codes for one in series]), pa.int32())
    yield from _buckets_by_day("xids", pa.table(columns))


def _serving_by_day(serving: Sequence[Serving]) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    if not serving:
        return
    series = sorted(serving, key=lambda one: (one.namespace, one.pod))
    columns = _bucket_columns(series, ("namespace", "pod", "server"))
    for name in SERVING_READINGS:
        columns[name] = _reading(series, name, np.int64 if name in SERVING_TIMES else np.float64)
    yield from _buckets_by_day("serving", pa.table(columns))


def _bucket_columns(series: Sequence[Usage | Xids | Serving], texts: Sequence[str]) -> dict[str, pa.Array]:
    owner = np.repeat(np.arange(len(series)), [len(one.starts) for one in series])
    columns = {
        name: pa.array([getattr(one, name) for one in series], pa.string()).dictionary_encode().take(owner)
        for name in texts
    }
    return {**columns, "start": pa.array(np.concatenate([one.starts for one in series]), pa.int64())}


def _reading(series: Sequence[Usage | Serving], name: str, kind: type[np.number[Any]]) -> pa.Array:
    values = np.concatenate(
        [one.readings[name] if name in one.readings else np.full(len(one.starts), np.nan) for one in series]
    )
    missing = np.isnan(values)
    values[missing] = 0
    return pa.array(values.astype(kind), mask=missing)


def _buckets_by_day(kind: Kind, table: pa.Table) -> Iterator[tuple[Kind, int, Span, pa.Table]]:
    starts = table["start"].to_numpy()
    days = starts // DAY
    for day in pc.unique(days).sort().to_pylist():
        rows = np.flatnonzero(days == day)
        span = Span(int(starts[rows].min()), int(starts[rows].max()) + BUCKET)
        yield kind, day, span, table if len(rows) == len(table) else table.take(rows)
