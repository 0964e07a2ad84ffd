"""The decisions database as plain rows, which SQLite and PostgreSQL can both take back."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from gpuhour.model.errors import BadInput, Damaged
from gpuhour.store import database

_NOT_KEPT = ("sessions",)  # after a restore, everyone signs in again


class Dump(Struct):
    version: str  # of the schema
    tables: dict[str, list[dict[str, Any]]]

    @property
    def rows(self) -> int:
        return sum(map(len, self.tables.values()))


def dump(place: str | Path) -> Dump | None:
    """Every table at one moment, while others write. None if there is no schema yet."""
    with database.transaction(database.open_engine(place), write=False) as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if (version := database.schema_version(connection)) is None:
            return None
        tables = [table for table in _tables(connection, version) if table.name not in _NOT_KEPT]
        return Dump(version, {table.name: _rows(connection, table) for table in tables})


def dump_readable(file: Path) -> tuple[Dump, set[str]]:
    """Of a damaged file, with the names of the tables that cannot be read."""
    engine, rows, lost = database.open_engine(file), {}, set()
    with database.transaction(engine, write=False) as connection:
        if (version := database.schema_version(connection)) is None:
            raise database.damaged(connection, "it has no version")
    for table in _rehearsed(version).sorted_tables:
        try:
            with database.transaction(engine, write=False) as connection:
                rows[table.name] = [] if table.name in _NOT_KEPT else _rows(connection, table)
        except Damaged:
            lost.add(table.name)
    return Dump(version, rows), lost


def _rows(connection: sa.Connection, table: sa.Table) -> list[dict[str, Any]]:
    rows = connection.execute(table.select()).mappings()
    return [{str(name): value for name, value in row.items()} for row in rows]


def _tables(connection: sa.Connection, version: str) -> list[sa.Table]:
    """Parents first. A database may be shared, so a rehearsal of the migrations tells which are ours."""
    found = sa.MetaData()
    found.reflect(connection, only=list(_rehearsed(version).tables))
    return found.sorted_tables


@cache
def _rehearsed(version: str) -> sa.MetaData:
    found = sa.MetaData()
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as rehearsal:
        database.migrate(rehearsal, version)
        found.reflect(rehearsal, only=lambda name, _: name != "alembic_version")
    return found


def holds_rows(place: str | Path) -> bool:
    with database.reading(place) as connection:
        return connection is not None and _holds_rows(connection)


def _holds_rows(connection: sa.Connection) -> bool:
    version = database.schema_version(connection)
    tables = _tables(connection, version) if version else []
    return any(connection.execute(table.select().limit(1)).first() for table in tables)


@contextmanager
def loading(place: str | Path, source: Dump | None) -> Iterator[sa.Connection]:
    """Into a database with no rows. It is all committed when the block ends, or none of it."""
    with database.transaction(database.open_engine(place), write=True) as connection:
        if _holds_rows(connection):
            raise BadInput("The decisions database came into use during the restore. Stop the hub first.")
        if source:
            # The rows go into the schema that they came from, and are migrated like any others.
            if version := database.schema_version(connection):
                for table in reversed(_tables(connection, version)):
                    table.drop(connection)
                connection.exec_driver_sql("DROP TABLE alembic_version")
            database.migrate(connection, source.version)
            for table in _tables(connection, source.version):
                _fill(connection, table, source.tables.get(table.name, []))
        database.migrate(connection)
        yield connection


def _fill(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if not rows:
        return
    binary = [column.name for column in table.columns if isinstance(column.type, sa.LargeBinary)]
    decoded = [
        row | {name: base64.b64decode(row[name]) for name in binary if isinstance(row[name], str)}
        for row in rows
    ]
    connection.execute(table.insert(), decoded)
    if connection.dialect.name == "postgresql" and (counter := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
