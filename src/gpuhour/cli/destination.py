"""Where a file-sized result goes: stdout, or a file that is replaced whole or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpuhour.model.errors import NO_ROOM, BadInput


@contextmanager
def destination(out: str | None) -> Iterator[Callable[[bytes], object]]:
    """The place is tried on entry, so that a bad path is refused before anything is decided."""
    if out is None:
        yield sys.stdout.buffer.write
        sys.stdout.buffer.flush()
        return
    with _scratch(out, f"--out {out}", "leave --out off") as (draft, path):

        def write(content: bytes) -> None:
            with _replacing(draft, path, f"--out {out}") as file:
                file.write(content)

        yield write


@contextmanager
def private_stream(out: str) -> Iterator[IO[bytes]]:
    """For what is too large to hold. A new file is for its owner alone, and - is stdout."""
    if out == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with _scratch(out, out, "-") as (draft, path), _replacing(draft, path, out) as file:
        draft.chmod(0o600)
        yield file


@contextmanager
def _scratch(out: str, where: str, for_stdout: str) -> Iterator[tuple[Path, Path]]:
    with _errors(where):
        path = Path(out).expanduser()
        if path.exists() and not path.is_file():
            raise BadInput(f"{where} is not a regular file. Name a file, or {for_stdout} for stdout.")
        path = Path(os.path.realpath(path))
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-")
    with scratch:
        yield Path(scratch.name, "draft"), path


@contextmanager
def _replacing(draft: Path, path: Path, where: str) -> Iterator[IO[bytes]]:
    with _errors(where):
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


@contextmanager
def _errors(where: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "Nothing was replaced. Make room, or name" if error.errno in NO_ROOM else "Name"
        raise BadInput(f"{where}: {error.strerror}. {cure} a file in a folder you may write to.") from error
