"""Files too large to hold in memory: their beginning, and their unpacked copy on disk."""

import codecs
import gzip
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from gpuhour.model.errors import NO_ROOM, BadInput, Unavailable
from gpuhour.model.packed import check_growth, check_zip
from gpuhour.sources.files.content import _GZIP, _MAX_WRAPPINGS, _WORKBOOK_PARTS, ARCHIVE_ERRORS, _encodings

HEAD = 2**18
_CHUNK = 2**20


def zip_members(path: Path) -> list[str]:
    """The files in a zip; none for a workbook or for anything else."""
    try:
        with path.open("rb") as stream:
            return _members(zipfile.ZipFile(stream)) if stream.read(2) == b"PK" else []
    except ARCHIVE_ERRORS:
        return []


def _members(archive: zipfile.ZipFile) -> list[str]:
    names = archive.namelist()
    if not _WORKBOOK_PARTS.isdisjoint(names):
        return []
    return [name for name in names if not re.search(r"^__MACOSX/|\.DS_Store$|/$", name)]


@contextmanager
def unwrapped(path: Path, name: str, member: str | None = None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A stream of what is inside any gzip or one-file zip wrapping, and the file under it."""
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            outer, size = stream, path.stat().st_size
            if member:
                check_zip(name, archive := zipfile.ZipFile(stream), size)
                stream = stack.enter_context(archive.open(member))
            for _ in range(_MAX_WRAPPINGS):
                magic = stream.read(4)
                if stream is not outer and magic.startswith((_GZIP, b"PK")):
                    for _chunk in _chunks(stream, name, outer):
                        pass  # a zip is read from its end, and a gzip may open with endless padding
                stream.seek(0)
                if magic.startswith(_GZIP):
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                elif magic == b"PK\x03\x04" and len(inside := _members(zip := zipfile.ZipFile(stream))) == 1:
                    check_zip(name, zip, size)
                    stream = stack.enter_context(zip.open(inside[0]))
                else:
                    stream.seek(0)
                    break
            yield stream, outer
    except PermissionError:
        raise BadInput(f"{name}: permission denied. Make the file readable by this user.") from None
    except ARCHIVE_ERRORS as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise Unavailable(f"{name}: no room to unpack it. Point TMPDIR at a larger disk.") from None
        raise BadInput(
            f"{name}: the compressed data is cut short, damaged or encrypted. "
            "Copy the file again, or unpack it first."
        ) from None


def unpack(path: Path, name: str, copy: Path, member: str | None = None) -> Path:
    """The file itself, or `copy` filled with what it wraps. Reading to the end checks the checksum."""
    with unwrapped(path, name, member) as (stream, file):
        if stream is file:
            return path
        with copy.open("wb") as target:
            target.writelines(_chunks(stream, name, file))
    return copy


def _chunks(stream: IO[bytes], name: str, file: IO[bytes]) -> Iterator[bytes]:
    """Judged by as much of the file as has been read, so that a large bomb is refused as soon as a small."""
    size = 0
    while chunk := stream.read(_CHUNK):
        check_growth(name, file.tell(), size := size + len(chunk))
        yield chunk


def head_text(head: bytes) -> tuple[str, str]:
    """The text that a file begins with, and its encoding. Both are empty for what is not text."""
    for encoding in _encodings(head):
        try:
            return codecs.getincrementaldecoder(encoding)().decode(head).replace("\ufeff", ""), encoding
        except UnicodeError:
            continue
    return "", ""
