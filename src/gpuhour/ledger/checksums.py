"""A checksum for each file of the cache. Parquet with a flipped bit often reads well, as other numbers."""

import zlib
from functools import lru_cache
from pathlib import Path

import msgspec

from gpuhour.ledger.entries import DamagedCache
from gpuhour.store.integrity import version

SUMS = "checksums.json"
_CHUNK = 2**20


def record(folder: Path) -> None:
    sums = {}
    for path in folder.iterdir():
        if path.is_dir():
            record(path)
        elif path.name != SUMS:
            sums[path.name] = _checksum(path)
    (folder / SUMS).write_bytes(msgspec.json.encode(sums))


def checked(path: Path, surely: bool = False) -> Path:
    """Only what is read is checked, once in a process. Facts and drafts have no checksum, and pass."""
    try:
        if _matches(path, version(path), surely):
            return path
    except (OSError, ValueError) as error:
        raise DamagedCache(str(error)) from error
    raise DamagedCache(f"{path} has changed")


@lru_cache(2**16)
def _matches(path: Path, _: object, surely: bool) -> bool:
    try:
        sums = msgspec.json.decode(path.with_name(SUMS).read_bytes(), type=dict[str, int])
    except FileNotFoundError:
        return not surely
    return sums.get(path.name) == _checksum(path)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            value = zlib.crc32(chunk, value)
    return value
