"""Data files are named by their digest, so each can be checked with nothing but itself."""

import hashlib
import secrets
import time
from functools import lru_cache
from pathlib import Path

from gpuhour.store.blobs import Blobs, disk_errors
from gpuhour.store.manifest import DIGEST_LENGTH, content_digest

ASIDE = "set-aside"


def is_intact(file: Path) -> bool:
    """A process reads each file for this once, and again if it is written to."""
    with disk_errors(file):
        try:
            return _is_intact(file, version(file))
        except FileNotFoundError:
            return False


def version(file: Path) -> tuple[int, ...]:
    found = file.stat()
    return found.st_ino, found.st_size, found.st_ctime_ns


@lru_cache(2**16)
def _is_intact(file: Path, _: object) -> bool:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGEST_LENGTH] in file.name


def fault(blobs: Blobs, path: str) -> str | None:
    """Of the stored bytes as they are now, with no copy or earlier answer trusted."""
    if (content := blobs.read(path)) is None:
        return "missing"
    return None if content_digest(content) in path else "damaged"


def aside_folder() -> str:
    """A new one, where nothing will be replaced."""
    return f"{ASIDE}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"


def store(blobs: Blobs, path: str, content: bytes, aside: str | None = None) -> None:
    """A damaged file of that name gives way, so importing its source again mends it."""
    if not blobs.create(path, content) and fault(blobs, path):
        blobs.move(path, f"{aside or aside_folder()}/{path}")
        blobs.create(path, content)
