"""A file's bytes, unpacked, and the text they hold."""

import codecs
import gzip
import hashlib
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from gpuhour.model.errors import NO_ROOM, BadInput
from gpuhour.model.packed import check_growth, check_zip

MAX_BYTES = 2**30
# zipfile reports encryption and unknown methods as RuntimeError, and bad offsets as ValueError.
ARCHIVE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)

_MAX_WRAPPINGS = 3
_CHUNK = 2**20
_KEPT_WHILE_MEASURING = 16 * _CHUNK
_GZIP, _ZIP, _OLE = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06"), b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


@dataclass
class Content:
    name: str
    data: bytes = field(repr=False)

    @cached_property
    def text(self) -> str:
        for encoding in _encodings(self.data):
            try:
                text = self.data.decode(encoding)
            except UnicodeError:
                continue
            if "\0" in text or _CONTROL.search(text, 0, 4096):
                break
            # Joined files have a byte-order mark each, and DOS tools end a file with Ctrl-Z.
            text = text.replace("\ufeff", "").removesuffix("\x1a")
            return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
        raise BadInput(f"{self.name}: this is not text, or it is damaged. Save it again as UTF-8 text.")

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def is_workbook(self) -> bool:
        if not self.data.startswith(_ZIP):
            return self.data.startswith(_OLE)
        try:
            return not _WORKBOOK_PARTS.isdisjoint(zipfile.ZipFile(io.BytesIO(self.data)).namelist())
        except ARCHIVE_ERRORS:
            return False


def _encodings(data: bytes) -> tuple[str, ...]:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return (encoding,)
    head = data[:4096]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return (encoding,)
    return "utf-8", "cp1252"


def read_content(path: str) -> Content:
    """Read a file, or standard input for "-", out of any gzip or zip wrapping."""
    name = "standard input" if path == "-" else path
    content = Content(name, _read(path, name))
    packed_bytes = len(content.data)
    for _ in range(_MAX_WRAPPINGS + 1):
        if not content.data or content.data.isspace():
            raise BadInput(f"{name}: the file is empty. Check that the command that wrote it succeeded.")
        if content.is_workbook or not content.data.startswith((_GZIP, *_ZIP)):
            return content
        content = Content(name, _unpack(content, packed_bytes))
    raise BadInput(f"{name}: this is an archive of archives. Unpack it and give the file inside.")


def _read(path: str, name: str) -> bytes:
    try:
        if path == "-":
            return _drain(sys.stdin.buffer, name)
        if Path(path).is_dir():
            raise BadInput(f"{name}: this is a folder. Name the files in it, such as {Path(path) / '*'}.")
        if Path(path).stat().st_size > MAX_BYTES:
            raise _too_large(name)
        with Path(path).open("rb") as stream:
            return stream.read() if Path(path).is_file() else _drain(stream, name)
    except FileNotFoundError:
        raise BadInput(f"{name}: there is no such file. Check the path.") from None
    except PermissionError:
        raise BadInput(f"{name}: permission denied. Make the file readable by this user.") from None
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in NO_ROOM:
            raise
        raise BadInput(f"{name}: cannot be read ({error}). Check the path.") from None


def _unpack(content: Content, packed_bytes: int) -> bytes:
    packed, is_gzip = io.BytesIO(content.data), content.data.startswith(_GZIP)
    try:
        with gzip.open(packed) if is_gzip else _only_member(packed, content.name, packed_bytes) as stream:
            data = stream.read(_KEPT_WHILE_MEASURING)
            size = len(data)
            # Measure before keeping, so that a bomb never fills memory.
            while chunk := stream.read(_CHUNK):
                check_growth(content.name, min(packed_bytes, packed.tell()), size := size + len(chunk))
                if size > MAX_BYTES:
                    raise _too_large(content.name)
            if size == len(data):
                return data
            stream.seek(0)
            return stream.read(size)
    except ARCHIVE_ERRORS:
        raise BadInput(
            f"{content.name}: the compressed data is cut short, damaged or encrypted. "
            "Copy the file again, or unpack it first."
        ) from None


def _only_member(packed: IO[bytes], name: str, packed_bytes: int) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    members = [path for path in archive.namelist() if not re.search(r"^__MACOSX/|\.DS_Store$|/$", path)]
    if len(members) != 1:
        raise BadInput(f"{name}: the zip holds {len(members)} files, not one. Unpack it and name the files.")
    check_zip(name, archive, packed_bytes)
    return archive.open(members[0])


def _drain(stream: IO[bytes], name: str) -> bytes:
    """A pipe may never end, so it is measured on disk."""
    with tempfile.SpooledTemporaryFile(_KEPT_WHILE_MEASURING) as kept:
        while chunk := stream.read(_CHUNK):
            kept.write(chunk)
            if kept.tell() > MAX_BYTES:
                raise _too_large(name)
        kept.seek(0)
        return kept.read()


def _too_large(name: str) -> BadInput:
    return BadInput(f"{name}: holds more than the limit of {MAX_BYTES / 2**30:g} GiB. Split it into parts.")
