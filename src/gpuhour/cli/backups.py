"""`hub backup` and `hub restore`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import operator, workspace_location
from gpuhour.model.errors import NO_ROOM, BadInput
from gpuhour.model.times import format_time
from gpuhour.render.words import plural

if TYPE_CHECKING:
    from gpuhour.services.backups import Contents


def backup(
    call: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The zip to write; - is stdout.")],
    data: options.Data = None,
) -> None:
    """Write the workspace and its decisions to one file. The hub may be running."""
    import zipfile

    from gpuhour.cli.destination import private_stream
    from gpuhour.services.backups import back_up
    from gpuhour.store.workspace import Workspace

    if "://" in file:
        raise BadInput(f"{file}: a backup is a local file. To upload it, pipe `gpuhour hub backup -`.")
    if file == "-" and sys.stdout.isatty():
        raise BadInput("A backup is not text. Name a file, or redirect stdout.")
    path = Path(file).expanduser()
    if file != "-" and path.is_file() and path.stat().st_size and not zipfile.is_zipfile(path):
        raise BadInput(f"{file} exists and is not a backup. Name another file.")
    workspace = Workspace(workspace_location(call))
    with private_stream(file) as stream:
        contents = back_up(workspace, stream)
    console.say(f"Backed up {workspace.location}: {_described(contents)}.")


def restore(
    call: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="From `hub backup`; - is stdin.")],
    data: options.Data = None,
) -> None:
    """Fill an empty workspace and database from a backup."""
    from gpuhour.services import backups

    location = workspace_location(call)
    with seekable(file) as stream:
        contents = backups.restore(location, stream, "stdin" if file == "-" else file, operator())
    console.say(f"Restored {location} as of {format_time(contents.created)}: {_described(contents)}.")


@contextmanager
def seekable(file: str) -> Iterator[IO[bytes]]:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb") as source:
            if source.seekable():
                yield source
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(source, copy)
                yield copy
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise BadInput(f"{file}: {error.strerror}. Name a file that `gpuhour hub backup` wrote.") from error


def _described(contents: "Contents") -> str:
    rows = contents.decisions
    decisions = "no decisions database" if rows is None else f"{plural(f'{rows:,}', 'row')} of decisions"
    return (
        f"{plural(str(contents.clusters), 'cluster')}, {plural(f'{contents.files:,}', 'file')}, {decisions}"
    )
