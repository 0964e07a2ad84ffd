"""Files that no commit lists any more, or ever did. One sweep notes them, and one a day later deletes them.

The day is for readers that pinned an earlier manifest, and for writers that have yet to commit. The notes
are apart from the manifest, which a day of them would swamp.
"""

import re
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from gpuhour.model.errors import Unavailable
from gpuhour.model.times import DAY, HOUR
from gpuhour.store import indexes, integrity
from gpuhour.store.blobs import Blobs, FolderBlobs
from gpuhour.store.manifest import content_digest

_NOTES = "superseded"
_FOLDERS = ("facts", "bills", indexes.FOLDER)
# Whatever else is in these folders is not ours to delete.
_OURS = re.compile(
    r"(facts/[\w-]+/[\d-]+|bills/[\d-]+|indexes)/((\w+-)?[0-9a-f]{24}(\.parquet|(-spare)?\.json)|\.writing-\w+/draft)"
)
_MOST_HELD_FILES, _MOST_HELD_BYTES = 200, 2**26


@dataclass(frozen=True)
class Swept:
    """Bytes by path."""

    kept: dict[str, int]
    waiting: dict[str, int]
    deleted: dict[str, int]


class Writing:
    """The files of one commit. They are named by content, so one may be the very file that a sweep deletes.

    The writer looks again after its commit, and the sweep after its deletions. The later puts it back.
    """

    def __init__(self, blobs: Blobs) -> None:
        self._blobs, self._began = blobs, time.time()
        self._written, self._found = set[str](), dict[str, bytes]()

    def store(self, path: str, content: bytes) -> None:
        if self._blobs.create(path, content):
            self._written.add(path)
        elif path not in self._written:
            self._found[path] = content
            integrity.store(self._blobs, path, content)

    def check(self) -> None:
        """Before the commit, since the writer may have been suspended, and may be killed right after it."""
        self.confirm()
        if time.time() > self._began + HOUR and any(
            integrity.fault(self._blobs, one) for one in self._written
        ):
            raise Unavailable(
                "This took over a day, and compaction removed its files. Run the command again."
            )

    def confirm(self) -> None:
        for path, content in self._found.items():
            if integrity.fault(self._blobs, path):
                integrity.store(self._blobs, path, content)


def sweep(
    blobs: Blobs, listed: Callable[[], Collection[str]], dry_run: bool = False, lately: Collection[str] = ()
) -> Swept:
    """`listed` gives the paths of the latest commit, and `lately` are those of one just before."""
    sizes = {path: size for folder in _FOLDERS for path, size in blobs.sizes(folder).items()}
    needed = listed()
    unlisted = {path: size for path, size in sizes.items() if path not in needed and _OURS.fullmatch(path)}
    kept = {path: size for path, size in sizes.items() if path in needed}
    if not needed:  # a restore is under way, or the manifests are lost
        return Swept(kept, {}, {})
    notes = {f"{_NOTES}/{name}": at for name, at in blobs.list(_NOTES).items() if name.endswith(".txt")}
    named = {note: set((blobs.read(note) or b"").decode(errors="replace").split()) for note in notes}
    now = time.time() if dry_run or not notes else _store_time(blobs)
    old = [note for note, written in notes.items() if written < now - DAY]
    used = {*needed, *lately}  # since it was noted, so its day begins again
    due = {path: unlisted[path] for note in old for path in sorted(named[note] - used) if path in unlisted}
    if not dry_run:
        # Notes go first. One that outlived its files would condemn any that is written again.
        for note in notes:
            if note in old or named[note] & used:
                blobs.delete(note)
                del named[note]
        for some in _batches(due):
            _delete(blobs, some, listed)
        if new := "\n".join(sorted(set(unlisted).difference(due, *named.values()))).encode():
            blobs.create(f"{_NOTES}/{content_digest(new)}.txt", new)
    return Swept(kept, {path: size for path, size in unlisted.items() if path not in due}, due)


def _store_time(blobs: Blobs) -> float:
    """Its clock may not be ours. An empty note names nothing, and goes as others do if it is left behind."""
    name = f"{secrets.token_hex(12)}.txt"
    blobs.create(f"{_NOTES}/{name}", b"")
    now = blobs.list(_NOTES).get(name, 0)
    blobs.delete(f"{_NOTES}/{name}")
    return now


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    some, held = list[str](), 0
    for path, size in sizes.items():
        if some and (len(some) >= _MOST_HELD_FILES or held + size > _MOST_HELD_BYTES):
            yield some
            some, held = [], 0
        some.append(path)
        held += size
    yield from [some] if some else []


def _delete(blobs: Blobs, paths: list[str], listed: Callable[[], Collection[str]]) -> None:
    held = {path: content for path in paths if (content := blobs.read(path)) is not None}
    needed = listed()
    try:
        for path in held:
            if path not in needed:
                blobs.delete(path)
                if isinstance(blobs, FolderBlobs) and path.count("/") > 1:
                    with suppress(OSError):  # only an empty folder goes
                        (blobs.root / path).parent.rmdir()
    finally:
        for path in held.keys() & listed():
            integrity.store(blobs, path, held[path])
