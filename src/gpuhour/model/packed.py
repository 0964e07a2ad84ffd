"""How far compressed input may grow (docs/limits.md). Real exports shrink some tens of times."""

import zipfile

from gpuhour.model.errors import BadInput

ALWAYS_ALLOWED = 16 * 2**20
MOST_GROWTH = 300
# Python's reader of the other methods unpacks a whole block at once, however large that is.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check_growth(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED, MOST_GROWTH * packed_bytes):
        raise BadInput(
            f"{name}: unpacks to more than the limit of {MOST_GROWTH} times its size. "
            "If it is the right file, give it uncompressed."
        )


def check_zip(name: str, archive: zipfile.ZipFile, packed_bytes: int) -> None:
    """By the sizes that it states, past which no member is read."""
    if any(member.compress_type not in _METHODS for member in archive.infolist()):
        raise BadInput(f"{name}: the zip is packed with another method than Deflate. Unpack it first.")
    check_growth(name, packed_bytes, sum(member.file_size for member in archive.infolist()))
