"""Joining the small files that an agent's pushes leave, into one that the ledger reads to the same effect."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpuhour.model.cluster import FINISHED
from gpuhour.model.facts import USAGE_TEXT
from gpuhour.model.times import Span
from gpuhour.store.manifest import File, Kind
from gpuhour.store.tables import parquet_file

MOST_SMALL_FILES = 6  # of one kind and day
_SERIES: dict[Kind, tuple[str, ...]] = {
    "usage": (*USAGE_TEXT, "per_pod"),
    "xids": ("hosts", "card", "namespace", "pod"),
    "serving": ("namespace", "pod"),
}
_Rows = NDArray[np.intp]


def due(files: Sequence[File]) -> Iterator[list[File]]:
    """The sets of one cluster's files that are worth joining now, each from earliest to latest."""
    groups: dict[tuple[Kind, int], list[File]] = defaultdict(list)
    for file in files:
        if file.source == ("prometheus" if file.kind in _SERIES else "watch"):
            groups[file.kind, file.day].append(file)
    latest = dict(sorted(groups))  # the last day of each kind
    for (kind, day), group in groups.items():
        group.sort(key=lambda file: (file.end, file.start))
        if kind in _SERIES:
            group = _disjoint(group)
        if day == latest[kind]:
            # The newest file stays apart: it alone says what is there now.
            group = _of_like_size(group[:-1]) if len(group) > MOST_SMALL_FILES else []
        if len(group) > 1:
            yield group


def _disjoint(files: Sequence[File]) -> list[File]:
    """Readers look for a bucket's duplicates only in files whose spans overlap, so those stay apart."""
    kept: list[File] = []
    for file in files:
        if not kept or file.start >= kept[-1].end:
            kept.append(file)
    return kept


def _of_like_size(files: list[File]) -> list[File]:
    """A long file waits until the short ones have caught up, so that a row is rewritten only a few times."""

    def length(file: File) -> int:
        return file.end - file.start + 60  # a file of objects is an instant

    chosen: list[File] = []
    for file in sorted(files, key=length):
        if len(chosen) > 1 and length(file) > 2 * sum(map(length, chosen)):
            break
        chosen.append(file)
    # Readings with another file between them would overlap it, so those between are taken too.
    places = [files.index(file) for file in chosen]
    return files[min(places) : max(places) + 1]


def merged(cluster: str, files: Sequence[File], local: Callable[[File], Path]) -> tuple[File, bytes]:
    first = files[0]
    texts = [name for name in _SERIES.get(first.kind, ()) if name != "per_pod"]
    texts += ["source"] * bool(texts)
    tables = [pq.ParquetFile(local(file), read_dictionary=texts).read(use_threads=False) for file in files]
    table = pa.concat_tables(tables, promote_options="default")
    table = _in_series(table, _SERIES[first.kind]) if texts else _JOINS[first.kind](table)
    span = Span(min(file.start for file in files), max(file.end for file in files))
    return parquet_file(cluster, first.kind, first.day, first.source, span, table)


def _in_series(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The rows of a series must be together. The files are in order of time, and the sort is stable."""
    table = table.unify_dictionaries().combine_chunks()
    columns = (table[name].chunk(0) for name in reversed(names))
    keys = [getattr(column, "indices", column).to_numpy(zero_copy_only=False) for column in columns]
    return table.take(np.lexsort(keys))


def _changes(table: pa.Table, names: Sequence[str]) -> NDArray[np.bool_]:
    """For each row, whether it differs from the one before in any of these columns."""
    changed: NDArray[np.bool_] = np.arange(len(table)) == 0
    for name in names:
        codes = pc.dictionary_encode(table[name].combine_chunks(), null_encoding="encode").indices.to_numpy()
        changed[1:] |= codes[1:] != codes[:-1]
    return changed


def _runs(begins: NDArray[np.bool_]) -> tuple[_Rows, _Rows]:
    first = np.flatnonzero(begins)
    return first, np.append(first[1:], len(begins)) - 1


def _sorted(table: pa.Table, *names: str) -> pa.Table:
    return table.sort_by([(name, "ascending") for name in names])


def _nodes(table: pa.Table) -> pa.Table:
    """A row for each stretch in which a node stayed the same."""
    table = _sorted(table, "name", "start", "end")
    begins = _changes(table, [name for name in table.column_names if name not in _MOVING])
    begins[1:] |= table["start"].to_numpy()[1:] != table["end"].to_numpy()[:-1]
    first, last = _runs(begins)
    return table.take(last).set_column(table.column_names.index("start"), "start", table["start"].take(first))


def _pods(table: pa.Table) -> pa.Table:
    """A row for each pod, by the rules with which the ledger merges files."""
    table = _sorted(table, "uid", "observed_at")
    first, _ = _runs(_changes(table, ["uid"]))
    rows = np.arange(len(table))

    def best(score: NDArray[np.int64] | int, known: NDArray[np.bool_] | bool = True) -> _Rows:
        """The row of each pod with the highest score, and of those the latest."""
        return np.maximum.reduceat(np.where(known, score * len(rows) + rows, -1), first) % len(rows)

    def numbers(name: str) -> NDArray[np.int64]:
        return np.asarray(table[name].fill_null(0).to_numpy(), np.int64)

    scores = {name: numbers(name) for name in ("last_seen", "restarts")}
    scores["first_seen"] = numbers("first_seen").max() - numbers("first_seen")
    over = pc.is_in(table["phase"], pa.array(FINISHED)).to_numpy()
    scores["phase"] = (over.astype(np.int64) << 33) + scores["last_seen"]
    columns = {}
    for name in table.column_names:
        if name.startswith("waiting_"):
            columns[name] = table[name].take(best(scores["last_seen"]))
        else:
            known = table[name].is_valid().to_numpy()
            chosen = pa.array(best(scores.get(name, 0), known), mask=~np.logical_or.reduceat(known, first))
            columns[name] = table[name].take(chosen)
    return pa.table(columns)


def _namespaces(table: pa.Table) -> pa.Table:
    table = _sorted(table, "name", "observed_at")
    return table.take(_runs(_changes(table, ["name"]))[1])


def _objects(table: pa.Table) -> pa.Table:
    """The first and last look at each state of an object."""
    table = _sorted(table, "kind", "group", "namespace", "name", "seen")
    return table.take(
        np.union1d(*_runs(_changes(table, [n for n in table.column_names if n not in _MOVING])))
    )


_MOVING = ("start", "end", "seen", "observed_at")
_JOINS: dict[Kind, Callable[[pa.Table], pa.Table]] = {
    "nodes": _nodes,
    "pods": _pods,
    "namespaces": _namespaces,
    "objects": _objects,
}
