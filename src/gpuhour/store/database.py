"""Transactions on the decisions database. Writers take turns, and bring the schema up to date first."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from gpuhour.model.errors import BadInput, Damaged, MissingExtra, TooNew, Unavailable, excerpt
from gpuhour.store.decisions import VARIABLE, witness

_WAIT_SECONDS = 30
_POSTGRES_LOCK = int.from_bytes(b"gpuhour")
_SIGNS_OF_DAMAGE = (
    "malformed",
    "not a database",
    "file format",
    "could not decode",
    "no such table",
    "no such column",
)
_SIGNS_OF_NO_ROOM = ("disk is full", "no space left", "disk i/o error")


@contextmanager
def reading(place: str | Path, since: str = "0001") -> Iterator[sa.Connection | None]:
    """None until a writer has brought the schema to the version `since`. Readers change nothing."""
    url = _url(place)
    if (file := sqlite_file(url)) and not (file.exists() or witness(file).exists()):
        yield None
        return
    with transaction(open_engine(url), write=False) as connection:
        version = schema_version(connection)
        if file and not version and witness(file).exists():
            raise damaged(connection, "it has no version")
        yield connection if version and version >= since else None


@contextmanager
def writing(place: str | Path) -> Iterator[sa.Connection]:
    url = _url(place)
    with transaction(open_engine(url), write=True) as connection:
        migrate(connection)
        yield connection


def migrate(connection: sa.Connection, version: str = "head") -> None:
    schema_version(connection)
    command.upgrade(_config(connection), version)


def _url(place: str | Path) -> sa.URL:
    if isinstance(place, Path):
        return sa.URL.create("sqlite", database=str(place))
    try:
        url = sa.make_url(place)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:") and not url.query:
        return url
    # The value is not repeated, since it may hold a password.
    raise BadInput(
        f"{VARIABLE} must be like postgresql://user@host/gpuhour or sqlite:////srv/decisions.sqlite."
    )


def _is_sqlite(url: sa.URL) -> bool:
    return url.drivername == "sqlite"


def sqlite_file(place: str | Path | sa.URL) -> Path | None:
    url = place if isinstance(place, sa.URL) else _url(place)
    return Path(url.database or "") if _is_sqlite(url) else None


def _name(url: sa.URL) -> str:
    return str(url.database) if _is_sqlite(url) else url.set(query={}).render_as_string(hide_password=True)


def open_engine(place: str | Path | sa.URL, pooled: bool = False) -> sa.Engine:
    url = place if isinstance(place, sa.URL) else _url(place)
    # Left to itself, Python's SQLite driver would commit schema changes outside the transaction.
    sqlite = {"isolation_level": None, "timeout": _WAIT_SECONDS}
    arguments = sqlite if _is_sqlite(url) else {"connect_timeout": _WAIT_SECONDS}
    pool = {"pool_pre_ping": True, "max_overflow": 40} if pooled else {"poolclass": sa.NullPool}
    try:
        return sa.create_engine(url, connect_args=arguments, **pool)
    except ImportError:
        raise MissingExtra.of(f"{VARIABLE} names PostgreSQL, which", "postgres") from None


@contextmanager
def transaction(engine: sa.Engine, *, write: bool) -> Iterator[sa.Connection]:
    url, file = engine.url, sqlite_file(engine.url)
    with suppress(OSError):
        if file and witness(file).exists() and not (file.exists() and file.stat().st_size):
            raise Damaged(f"{file} is {'empty' if file.exists() else 'missing'}, and it held decisions.")
    try:
        with engine.begin() as connection:
            if _is_sqlite(url):
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
            yield connection
    except sa.exc.DBAPIError as error:
        raise _failure(url, str(error.orig).partition("\n")[0]) from error
    except (json.JSONDecodeError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"{_name(url)} is damaged ({excerpt(error, 120)}).") from error
    with suppress(OSError):
        if write and file and not witness(file).exists() and file.stat().st_size:
            witness(file).touch()


def _failure(url: sa.URL, reason: str) -> Unavailable:
    if _is_sqlite(url) and any(sign in reason.lower() for sign in _SIGNS_OF_DAMAGE):
        return Damaged(f"{_name(url)} is damaged ({excerpt(reason, 120)}).")
    cure = "Check that the decisions database can be reached and written."
    if any(sign in reason.lower() for sign in _SIGNS_OF_NO_ROOM):
        cure = "Nothing that was stored is lost. Make room on that disk, and try again."
    return Unavailable(f"{_name(url)}: {reason}. {cure}")


def check_structure(connection: sa.Connection) -> None:
    """Of every page and index. PostgreSQL looks after its own."""
    if not _is_sqlite(connection.engine.url):
        return
    if (found := connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
        raise damaged(connection, excerpt(found, 120))


def damaged(connection: sa.Connection, sign: str) -> Damaged:
    return Damaged(f"{_name(connection.engine.url)} is damaged ({sign}).")


def _config(connection: sa.Connection | None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "gpuhour.store:migrations")
    return config


def schema_version(connection: sa.Connection) -> str | None:
    version = MigrationContext.configure(connection).get_current_revision()
    if version is not None:
        if not (isinstance(version, str) and version.isdecimal()):
            raise damaged(connection, f"its version is {excerpt(version)}")
        check_version(version, _name(connection.engine.url))
    return version


def check_version(version: str, where: str) -> None:
    if version not in {one.revision for one in ScriptDirectory.from_config(_config(None)).walk_revisions()}:
        raise TooNew(
            f"{where} has schema version {version}, which this gpuhour does not know. Upgrade gpuhour."
        )
