"""Settled days' files, listed once in an index for each month, so that a commit need not list them again.

Only a stored manifest names indexes. Whoever reads a workspace gets one that lists every file.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from gpuhour.model.errors import Damaged, TooNew
from gpuhour.model.times import format_day
from gpuhour.store import integrity
from gpuhour.store.blobs import Blobs
from gpuhour.store.manifest import File, Manifest, content_digest

FOLDER = "indexes"
_UNSETTLED_DAYS = 2  # today's files are still being merged, and yesterday's may be
_FEWEST_FILES = 20


class Indexes:
    def __init__(self, blobs: Blobs, location: str) -> None:
        self._blobs, self._location = blobs, location
        self._known: dict[str, list[File]] = {}  # those of the last manifest read

    def unfolded(self, stored: Manifest) -> Manifest:
        """With its own clusters and lists of files."""
        known = self._read_all(stored.indexes)
        clusters = {}
        for name, cluster in stored.clusters.items():
            indexed = [file for path in stored.indexes.get(name, ()) for file in known[path]]
            files = indexed + cluster.files
            if indexed and cluster.files and cluster.files[0].path <= indexed[-1].path:
                files.sort()
            clusters[name] = replace(cluster, files=files)
        return replace(stored, clusters=clusters, indexes={})

    def folded(self, manifest: Manifest, offered: Mapping[str, Sequence[str]]) -> Manifest:
        """An index is used while its files are all still there, with no other among them."""
        known, clusters, used = self._read_all(offered), {}, dict[str, list[str]]()
        for name, cluster in manifest.clusters.items():
            files, inline, done = cluster.files, [], 0
            for path in offered.get(name, ()):
                start = bisect_left(files, known[path][0].path, done, key=lambda file: file.path)
                if files[start : start + len(known[path])] == known[path]:
                    inline += files[done:start]
                    done = start + len(known[path])
                    used.setdefault(name, []).append(path)
            clusters[name] = replace(cluster, files=inline + files[done:])
        return replace(manifest, clusters=clusters, indexes=used)

    def write(self, manifest: Manifest, store: Callable[[str, bytes], object]) -> dict[str, list[str]]:
        """The indexes that it should have. One that is missing or damaged is written again."""
        offered: dict[str, list[str]] = {}
        for name, files in due(manifest):
            path, content = _encoded(files)
            for copy in copies(path):
                if path not in self._known or integrity.fault(self._blobs, copy):
                    store(copy, content)
            offered.setdefault(name, []).append(path)
        return offered

    def _read_all(self, indexes: Mapping[str, Sequence[str]]) -> dict[str, list[File]]:
        before = self._known
        known = {path: before.get(path) or self._read(path) for own in indexes.values() for path in own}
        self._known = known
        return known

    def _read(self, path: str) -> list[File]:
        try:
            return msgspec.json.decode(self.content(path), type=list[File])
        except msgspec.ValidationError as error:
            raise TooNew(f"{self._location}/{path} is from a newer gpuhour. Upgrade gpuhour.") from error

    def content(self, path: str) -> bytes:
        for copy, again in ((copy, again) for copy in copies(path) for again in (False, True)):
            if integrity.is_intact(file := self._blobs.local(copy, again)):
                return file.read_bytes()
        raise Damaged(f"{self._location}/{path} and its spare are missing or damaged.")


def copies(path: str) -> tuple[str, str]:
    """A month's facts are lost without their index, so there are two."""
    return path, path.replace(".json", "-spare.json")


def due(manifest: Manifest) -> Iterator[tuple[str, list[File]]]:
    """Each cluster's months. The demo is rewritten whole, and has none."""
    for name, cluster in () if manifest.simulated else manifest.clusters.items():
        last = max((file.day for file in cluster.files), default=0)
        settled = (file for file in cluster.files if file.day <= last - _UNSETTLED_DAYS)
        for _, month in groupby(settled, _month):
            if len(files := list(month)) >= _FEWEST_FILES:
                yield name, files


def possible(files: Sequence[File]) -> Iterator[tuple[str, bytes]]:
    """The path and content of the index that each month of a cluster had, whichever day it had reached."""
    for _, month in groupby(files, _month):
        so_far = list[File]()
        for _, day in groupby(month, lambda file: file.day):
            so_far += day
            yield _encoded(so_far)


def _month(file: File) -> str:
    return format_day(file.day)[:7]


def _encoded(files: Sequence[File]) -> tuple[str, bytes]:
    content = msgspec.json.encode(files)
    return f"{FOLDER}/{content_digest(content)}.json", content
