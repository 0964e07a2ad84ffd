"""A backup: a zip of one commit, its files and the decisions, closed by an index of their digests."""

import hashlib
import lzma
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
from msgspec import Struct

from gpuhour.model.errors import BadInput, TooNew, excerpt
from gpuhour.model.packed import check_zip
from gpuhour.store.manifest import Versioned

FORMAT = 1
MANIFEST, DECISIONS = "manifest.json", "decisions.json"
MOST_MEMBER_BYTES = 2**30
_INDEX = "gpuhour-backup.json"
_PATH = re.compile(r"(?!.*(?:^|/)\.\.?(?:/|$))[^/\\:\x00]+(?:/[^/\\:\x00]+)*")
# The zip reader has no error of its own for most kinds of damage.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, msgspec.DecodeError),
    *(KeyError, EOFError, OSError, RuntimeError, ValueError),
)


class Index(Struct):
    format: int
    created: int
    sha256: dict[str, str]


def write(file: IO[bytes], members: Iterable[tuple[str, bytes]]) -> Index:
    """The file may be a pipe. One that is cut short has no index, and so is never taken for whole."""
    index = Index(FORMAT, int(time.time()), {})
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members:
            _check_size(name, len(content))
            packing = zipfile.ZIP_STORED if name.endswith(".parquet") else zipfile.ZIP_DEFLATED
            archive.writestr(name, content, packing)
            index.sha256[name] = hashlib.sha256(content).hexdigest()
        archive.writestr(_INDEX, msgspec.json.encode(index))
    return index


def _check_size(name: str, size: int) -> None:
    if size > MOST_MEMBER_BYTES:
        raise BadInput(f"{excerpt(name)} is over the limit of 1 GiB for one file of a backup.")


class Archive:
    """Once opened, every member has been checked."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        with self.intact():
            self._zip = zipfile.ZipFile(file)
            check_zip(name, self._zip, file.seek(0, os.SEEK_END))
            index = self._member(_INDEX)
            version = msgspec.json.decode(index, type=Versioned).format
        if version > FORMAT:
            raise TooNew(f"{name} has backup format {version}. Upgrade gpuhour to restore it.")
        with self.intact():
            self.index = msgspec.json.decode(index, type=Index)
        for path in self.index.sha256:
            self.read(path)

    @contextmanager
    def intact(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise BadInput(
                f"{self.name} is damaged, or is no backup of gpuhour ({excerpt(error, 120)}). "
                "Nothing was restored. Use another copy."
            ) from error

    def _member(self, path: str) -> bytes:
        size = self._zip.getinfo(path).file_size
        _check_size(path, size)
        with self._zip.open(path) as member:
            return member.read(size + 1)

    def read(self, path: str) -> bytes:
        with self.intact():
            if not _PATH.fullmatch(path):
                raise ValueError(f"{path} leads out of the workspace")
            content = self._member(path)
            if hashlib.sha256(content).hexdigest() != self.index.sha256[path]:
                raise ValueError(f"{path} has changed")
            return content
