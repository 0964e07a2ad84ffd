"""Writing files into a folder that also holds other people's: all of them or none, and never over an edit."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuhour.model.errors import NO_ROOM, BadInput

RECORD = ".gpuhour-files.json"


def write_folder(out: str, files: Mapping[str, str]) -> None:
    """In a subfolder that is written again, files of the last time that are no longer wanted go.

    Other subfolders stay, as a repository may by now depend on them.
    """
    try:
        _write(Path(out).expanduser(), {path: text.encode() for path, text in files.items()})
    except OSError as error:
        cure = "Make room, or name" if error.errno in NO_ROOM else "Name"
        raise BadInput(f"--out {out}: {error.strerror}. {cure} a folder you may write to.") from error


def _write(root: Path, files: dict[str, bytes]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    known = _record(root)
    folders = {path.partition("/")[0] for path in files}
    stale = [path for path in known if path not in files and path.partition("/")[0] in folders]
    for path in (*files, *stale):
        _check(root, path, {known.get(path), _digest(files[path]) if path in files else None})
    known = {path: digest for path, digest in known.items() if path not in stale}
    known |= {path: _digest(content) for path, content in files.items()}
    files[RECORD] = json.dumps(known, indent=0, sort_keys=True).encode() + b"\n"
    with tempfile.TemporaryDirectory(dir=root, prefix=".writing-") as scratch:
        for number, content in enumerate(files.values()):
            Path(scratch, str(number)).write_bytes(content)
        for path in files:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
        for path in stale:
            (root / path).unlink(missing_ok=True)
        for number, path in enumerate(files):
            Path(scratch, str(number)).replace(root / path)


def _check(root: Path, path: str, ours: set[str | None]) -> None:
    place = root / path
    if not place.resolve().is_relative_to(root.resolve()):
        raise BadInput(f"--out: {place} leads out of {root}. Remove the link, or name another folder.")
    if place.exists() and not (place.is_file() and _digest(place.read_bytes()) in ours):
        raise BadInput(
            f"--out: {place} was edited, or is not gpuhour's, so nothing was written. "
            "Move it away, or name another folder."
        )


def _record(root: Path) -> dict[str, str]:
    try:
        found = json.loads((root / RECORD).read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return {}
    return (
        {path: one for path, one in found.items() if isinstance(one, str)} if isinstance(found, dict) else {}
    )


def _digest(content: bytes) -> str:
    """A checkout on Windows changes line endings, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
