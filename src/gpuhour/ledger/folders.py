"""Folders of the cache: each appears whole or not at all, and is named after all that went into it."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from gpuhour.ledger import checksums
from gpuhour.ledger.entries import DamagedCache
from gpuhour.model.times import DAY
from gpuhour.store.blobs import disk_errors

_FACTS = "facts.json"
_Facts = TypeVar("_Facts")


@cache
def _code_version() -> bytes:
    package = Path(__file__).parent.parent
    sources = sorted(path for layer in ("model", "ledger") for path in (package / layer).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def key_of(*inputs: object) -> str:
    return hashlib.sha256(_code_version() + msgspec.json.encode(inputs)).hexdigest()[:32]


def read(folder: Path, kind: type[_Facts]) -> _Facts | None:
    try:
        facts = msgspec.json.decode(checksums.checked(folder / _FACTS, surely=True).read_bytes(), type=kind)
    except (DamagedCache, msgspec.DecodeError, OSError):
        return None
    touch(folder)
    return facts


def touch(folder: Path) -> bool:
    """Mark it as read. False if it is gone."""
    try:
        os.utime(folder)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def write(folder: Path, build: Callable[[Path], _Facts]) -> _Facts:
    """`build` fills a draft of the folder and returns what `read` will give."""
    with disk_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".writing-") as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            facts = build(draft)
            (draft / _FACTS).write_bytes(msgspec.json.encode(facts))
            checksums.record(draft)
            try:
                draft.rename(folder)
            except OSError:
                if read(folder, type(facts)) is None:  # otherwise another process built the same
                    shutil.rmtree(folder, ignore_errors=True)
                    draft.rename(folder)
    forget_siblings(folder)
    return facts


def packed(folder: Path, without: str) -> dict[str, bytes]:
    """Its files, to fill a draft on another machine."""
    files = {path.relative_to(folder): path for path in folder.rglob("*")}
    return {
        name.as_posix(): checksums.checked(path).read_bytes()
        for name, path in files.items()
        if name.parts[0] != without and name.name not in (_FACTS, checksums.SUMS) and path.is_file()
    }


def unpack(files: dict[str, bytes], facts: _Facts, draft: Path) -> _Facts:
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(content)
    return facts


def forget_siblings(folder: Path, unread_seconds: int = DAY) -> None:
    """Other versions of the same thing go once nobody has read them for that long."""
    with suppress(OSError):
        now = folder.stat().st_mtime  # the file system's clock may not be ours
        for other in folder.parent.iterdir():
            if other.stat().st_mtime < now - unread_seconds:
                shutil.rmtree(other, ignore_errors=True)
