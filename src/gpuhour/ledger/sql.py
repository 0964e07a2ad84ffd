"""DuckDB, kept offline and in memory, and the quoting of text that goes into its queries."""

import os
import re
import threading
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from gpuhour.ledger.checksums import checked
from gpuhour.ledger.entries import DamagedCache
from gpuhour.model.names import plain

_OPENING = threading.Lock()


def connect(threads: int | None = None) -> duckdb.DuckDBPyConnection:
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
    }
    connection = duckdb.connect(config=config if threads is None else {**config, "threads": threads})
    connection.execute("SET enable_progress_bar = false")
    return connection


def session(threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """For work that makes only temporary tables. Opening a database takes longer than most queries."""
    with _OPENING:
        try:
            return cursor(_shared(threads))
        except duckdb.FatalException:  # a server must outlive the query that broke its database
            _shared.cache_clear()
            return cursor(_shared(threads))


@cache
def _shared(threads: int | None) -> duckdb.DuckDBPyConnection:
    return connect(threads).execute("SET enable_external_file_cache = false")


def connect_to_serve() -> duckdb.DuckDBPyConnection:
    """For many small queries at once, each on a `cursor`. It remembers the layout of every file it reads."""
    database = connect(threads=max(1, (os.cpu_count() or 1) // 2))
    database.execute("SET GLOBAL parquet_metadata_cache = true")
    database.execute("SET memory_limit = '2GB'")
    database.execute("SET enable_external_file_cache = false")  # or it would keep their content too
    return database


def cursor(database: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    return database.cursor().execute("SET enable_progress_bar = false")


def cached_rows(database: duckdb.DuckDBPyConnection, query: str) -> list[tuple[Any, ...]]:
    """For a query that reads only the cache."""
    try:
        return database.execute(query).fetchall()
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise DamagedCache(str(error)) from error


def literal(text: str) -> str:
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def parquet(paths: Iterable[Path], *options: str) -> str:
    """These very files: a folder named `a=b` is no partition, and one named `[x]` no pattern."""
    escaped = (re.sub(r"[*?[]", r"[\g<0>]", str(checked(path))) for path in paths)
    settings = ", ".join(("hive_partitioning = false", *options))
    return f"read_parquet([{', '.join(map(literal, escaped))}], {settings})"


class Lookup:
    """Labels in a JSON column, under Kubernetes' or Prometheus' spelling. Each row is parsed once for all."""

    def __init__(self, column: str, in_use: Container[str] | None = None) -> None:
        """`in_use` has every key that any row has. No time is spent on the others."""
        self._column, self._in_use = column, in_use
        self._pointers: list[str] = []

    def first(self, keys: Iterable[str]) -> str:
        """The first of these labels that has a value, else NULL. Use it on a query that selects `parsed`."""
        begin = len(self._pointers) + 1
        for name in dict.fromkeys(spelled for key in keys for spelled in (key, plain(key))):
            if self._in_use is None or name in self._in_use:
                self._pointers.append(literal("/" + name.replace("~", "~0").replace("/", "~1")))
        if len(self._pointers) < begin:
            return "NULL::VARCHAR"
        if len(self._pointers) == begin:
            return f"nullif({self._column}_found[{begin}], '')"
        # One expression for all: planning one for each label takes longer than a day's rows do.
        return f"list_filter({self._column}_found[{begin}:{len(self._pointers)}], lambda one: one <> '')[1]"

    @property
    def parsed(self) -> str:
        if not (pointers := ", ".join(self._pointers)):
            return f"NULL AS {self._column}_found"
        return f"json_extract_string(nullif({self._column}, ''), [{pointers}]) AS {self._column}_found"
