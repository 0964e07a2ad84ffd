"""Dropping from the cache what nobody reads any more. Whatever is wanted after all is built again."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuhour.ledger.cache import folder_prefix
from gpuhour.ledger.rollups import RECENT_DAYS
from gpuhour.model.times import DAY
from gpuhour.store.manifest import Manifest

_UNREAD = 45 * DAY  # so that a monthly report finds the last month


def prune(cache: Path, manifest: Manifest, dry_run: bool) -> tuple[int, int]:
    """The bytes that stay, and those that go."""
    now, before, freed = time.time(), _size(cache), 0
    for path in (
        *_stale_days(cache / "ledger", manifest, now),
        *_stale_copies(cache / "copies", manifest, now),
    ):
        freed += _size(path)
        if not dry_run:
            with suppress(OSError):
                _remove(path)
    return max(0, before - freed), freed


def _stale_days(root: Path, manifest: Manifest, now: float) -> Iterator[Path]:
    first = {folder_prefix(name): one.kept_from // DAY for name, one in manifest.clusters.items()}
    last = max((span.end for one in manifest.clusters.values() for span in one.complete), default=0) // DAY
    for parent in _last_read(root):
        prefix, _, day = parent.name.partition("-")
        dropped = day.isdecimal() and int(day) < first.get(prefix, 0)
        versions = _last_read(parent)
        whole = [path for path in versions if not path.name.startswith(".")]
        newest = max(whole, key=versions.__getitem__, default=None)
        for path, read in versions.items():
            if dropped or read < now - (_UNREAD if path == newest else DAY):
                yield path
            elif day.isdecimal() and int(day) < last - RECENT_DAYS:
                yield from path.glob("rollups")


def _stale_copies(root: Path, manifest: Manifest, now: float) -> Iterator[Path]:
    """Of an S3 workspace's files, which another machine has merged or dropped."""
    listed = set(manifest.paths()) if root.is_dir() else set()
    for folder, _, _ in (*os.walk(root / "facts"), *os.walk(root / "bills")):
        for path, written in _last_read(Path(folder)).items():
            if written < now - DAY and path.relative_to(root).as_posix() not in listed and path.is_file():
                yield path


def _last_read(folder: Path) -> dict[Path, float]:
    found = {}
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                found[path] = path.stat().st_mtime
    return found


def _size(path: Path) -> int:
    total = 0
    for one in (path, *(Path(folder, name) for folder, _, names in os.walk(path) for name in names)):
        with suppress(OSError):
            total += one.stat().st_size if one.is_file() else 0
    return total


def _remove(path: Path) -> None:
    """A folder is renamed first, so that a kill never leaves half of one under its name."""
    if path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path.rename(path.with_name(f".dropped-{secrets.token_hex(4)}")))
