"""Where a workspace's bytes live: a folder, or an S3 prefix."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from gpuhour.model.errors import NO_ROOM, AccessRefused, BadInput, Unavailable


class Blobs(Protocol):
    cache: Path  # a local folder for what can be rebuilt

    def list(self, folder: str) -> dict[str, float]:
        """The names in a folder, with the time each was written."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Of everything below a folder, by its whole path."""

    def read(self, path: str) -> bytes | None: ...

    def create(self, path: str, content: bytes) -> bool:
        """Write all of it or nothing. False, and no change, if the path exists."""

    def delete(self, path: str) -> None: ...

    def move(self, path: str, to: str) -> None:
        """Nothing happens if there is no such blob."""

    def local(self, path: str, again: bool = False) -> Path:
        """A local file with the content of a blob that never changes. `again` trusts no earlier copy."""


def open_blobs(location: str) -> Blobs:
    if location.startswith("s3://"):
        from gpuhour.store.s3 import S3Blobs

        return S3Blobs(location, user_cache(location))
    if "://" in location:
        raise BadInput(f"--data {location}: a workspace is a folder or an s3:// prefix.")
    return FolderBlobs(Path(location).expanduser())


def user_cache(location: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "gpuhour" / hashlib.sha256(location.encode()).hexdigest()[:16]


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise AccessRefused(
            f"{path}: permission denied. Choose a workspace you may use with --data."
        ) from error
    except NotADirectoryError as error:
        raise BadInput(f"{path}: part of this path is a file. --data takes a folder.") from error
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        cure = " Make room on that disk, and try again." * (error.errno in NO_ROOM)
        raise Unavailable(f"{path}: {reason}. Nothing that was stored is lost.{cure}") from error


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        read_only = root.is_dir() and not os.access(root, os.W_OK)
        self.cache = user_cache(str(root.resolve())) if read_only else root / "cache"

    def list(self, folder: str) -> dict[str, float]:
        found = {}
        with disk_errors(self.root):
            try:
                entries = list(os.scandir(self.root / folder))
            except FileNotFoundError:
                return {}
            for entry in entries:
                try:
                    found[entry.name] = entry.stat().st_mtime
                except FileNotFoundError:
                    continue  # another writer's temporary file
        return found

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        with disk_errors(self.root):
            for parent, _, names in os.walk(self.root / folder):
                below = Path(parent).relative_to(self.root).as_posix()
                for name in names:
                    with suppress(FileNotFoundError):
                        found[f"{below}/{name}"] = Path(parent, name).stat().st_size
        return found

    def read(self, path: str) -> bytes | None:
        with disk_errors(self.root / path):
            try:
                return (self.root / path).read_bytes()
            except FileNotFoundError:
                return None

    def create(self, path: str, content: bytes) -> bool:
        target = self.root / path
        with disk_errors(target):
            _make_folder(target.parent)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as scratch:
                draft = Path(scratch, "draft")
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                try:
                    os.link(draft, target)  # unlike a rename, this fails if another writer came first
                except FileExistsError:
                    return False
            sync_folder(target.parent)
        return True

    def delete(self, path: str) -> None:
        with disk_errors(self.root / path):
            (self.root / path).unlink(missing_ok=True)

    def move(self, path: str, to: str) -> None:
        with disk_errors(self.root / to):
            if (self.root / path).exists():
                _make_folder((self.root / to).parent)
                (self.root / path).rename(self.root / to)

    def local(self, path: str, again: bool = False) -> Path:
        return self.root / path


def _make_folder(folder: Path) -> None:
    """So that it outlasts a power cut, as the manifest that names its files will."""
    new = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for one in new:
        sync_folder(one.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
