"""One file of a bill, scanned here or on a Dask worker. The file is the unit in which bills are spread."""

import os
import socket
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from gpuhour.ledger.sql import literal
from gpuhour.model.errors import BadInput, GpuhourError
from gpuhour.sources.bills.layout import Layout, find_layouts
from gpuhour.sources.bills.remote import remote_folder
from gpuhour.sources.bills.scan import Database, open_database, scan
from gpuhour.sources.files.streams import HEAD, unpack
from gpuhour.store.manifest import content_digest


@dataclass(frozen=True)
class Place:
    """Where another machine finds a file."""

    name: str  # in messages
    location: str  # an absolute path, or an object's address
    member: str | None  # of a zip
    may_be_empty: bool
    mark: str  # tells a file from another at the same path


@dataclass(frozen=True)
class Scanned:
    layouts: list[Layout]  # those that had rows
    rows: int
    lines: bytes = b""  # from a worker: a DuckDB file, which keeps every type exactly


def no_bill(name: str) -> BadInput:
    return BadInput(
        f"{name}: no AWS, Azure, Google Cloud or FOCUS bill is here. A folder, a zip of several files or a "
        "prefix must hold only bills. Name other files one by one, or copy the bill again if it is damaged."
    )


def scan_file(
    database: Database, file: Path, name: str, may_be_empty: bool, scratch: Path, piece: int
) -> Scanned:
    """Add its rows to `lines`, in pieces numbered from `piece`."""
    if may_be_empty and not file.stat().st_size:
        return Scanned([], 0)
    if not (found := find_layouts(file, name, scratch)):
        raise no_bill(name)
    layouts, rows = list[Layout](), 0
    for layout in found:
        if count := scan(database, layout, file, scratch, piece + len(layouts)):
            layouts.append(replace(layout, cells=()))
            rows += count
    return Scanned(layouts, rows)


def place_of(name: str, location: str, member: str | None, may_be_empty: bool) -> Place:
    if "://" in location:
        return Place(name, location, member, may_be_empty, "")
    file = Path(location).absolute()
    return Place(name, str(file), member, may_be_empty, _mark(file))


def _mark(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            head, size = stream.read(HEAD), stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size - HEAD))
            return f"{size} {content_digest(head + stream.read())}"
    except OSError:
        return ""


def scan_apart(place: Place) -> Scanned:
    """On a worker."""
    with tempfile.TemporaryDirectory(prefix="gpuhour-") as folder:
        scratch = Path(folder)
        file = unpack(_fetch(place, scratch / "fetched"), place.name, scratch / "plain", place.member)
        with open_database(scratch) as database:
            scanned = scan_file(database, file, place.name, place.may_be_empty, scratch, 0)
            if not scanned.rows:
                return scanned
            database.execute(f"ATTACH {literal(str(scratch / 'lines.duckdb'))} AS apart")
            database.execute("CREATE TABLE apart.lines AS FROM memory.lines; DETACH apart")
        return replace(scanned, lines=(scratch / "lines.duckdb").read_bytes())


def _fetch(place: Place, copy: Path) -> Path:
    worker = f"The Dask worker on {socket.gethostname()}"
    if "://" in place.location:
        try:
            folder, path = remote_folder(place.location)
            return folder.fetch(path or "", copy)
        except GpuhourError as error:
            raise type(error)(f"{worker} cannot read {error}") from None
    if not place.mark or _mark(Path(place.location)) != place.mark:
        raise BadInput(
            f"{worker} cannot see {place.location}, or has another file there. Put the bill in object "
            "storage or at a path that every worker shares, or import it without a scheduler."
        )
    return Path(place.location)


def take_lines(database: Database, scanned: Scanned, scratch: Path, piece: int) -> None:
    """Add a worker's rows to `lines`, as `scan_file` would have."""
    if scanned.rows:
        (file := scratch / "lines.duckdb").write_bytes(scanned.lines)
        lines = f"SELECT * REPLACE (piece + {piece} AS piece) FROM apart.lines"
        database.execute(f"ATTACH {literal(str(file))} AS apart (READ_ONLY)")
        database.execute(
            f"INSERT INTO lines {lines}" if piece else f"CREATE OR REPLACE TABLE lines AS {lines}"
        )
        database.execute("DETACH apart")
