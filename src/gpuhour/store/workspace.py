"""Commits. Data files never change; a commit is the exclusive creation of the next manifest."""

import random
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuhour.model import leases
from gpuhour.model.bills import BillPart
from gpuhour.model.errors import BadInput, Damaged, GpuhourError, Unavailable
from gpuhour.model.facts import Batch
from gpuhour.model.rates import Rate, check_ties
from gpuhour.model.times import DAY, HOUR, Span, merge
from gpuhour.store import indexes, integrity, superseded
from gpuhour.store import manifest as manifests
from gpuhour.store.bills import BillChange
from gpuhour.store.blobs import open_blobs
from gpuhour.store.manifest import Cluster, File, Manifest

SETTINGS_FILE = "gpuhour.yaml"
COMMITS, SPARES = "manifests", "spare"  # the second has a copy of the latest, and so shows if that is gone
_COMMIT_TRIES = 100
MOST_MANIFESTS = 50  # agents commit every minute, and each manifest lists everything


@dataclass(frozen=True, kw_only=True)
class Change:
    """Everything one commit adds. All of it lands, or none."""

    cluster: str = ""
    batches: Sequence[Batch] = ()
    rates: Sequence[Rate] = ()
    replace_rates: bool = False
    bills: BillChange = field(default_factory=BillChange)
    fetched: Mapping[str, Sequence[Span]] = field(default_factory=dict)
    taken: Mapping[str, int] = field(default_factory=dict)
    simulated: bool = False
    start_over: bool = False  # only simulated data is ever dropped


class Workspace:
    def __init__(self, location: str) -> None:
        self.location = location
        self._blobs = open_blobs(location)
        self._indexes = indexes.Indexes(self._blobs, location)
        self.cache = self._blobs.cache

    def manifest(self) -> Manifest:
        """The latest commit. A reader keeps it for the whole of its work."""
        return self._latest()[1]

    def settings_file(self) -> bytes | None:
        return self._blobs.read(SETTINGS_FILE)

    def local(self, file: File | BillPart) -> Path:
        """Checked against its digest: Parquet with a flipped bit is often still Parquet."""
        for again in (False, True):
            if integrity.is_intact(path := self._blobs.local(file.path, again)):
                return path
        raise Damaged(f"{self.location}/{file.path} is {'damaged' if path.exists() else 'missing'}.")

    def damaged(self, files: Iterable[File | BillPart]) -> list[str]:
        """A message for each file that is missing or is not what its name, a digest, says."""
        faults = ((file.path, integrity.fault(self._blobs, file.path)) for file in files)
        return [f"{self.location}/{path} is {fault}." for path, fault in faults if fault]

    def check(self, change: Change) -> None:
        """Raise what a commit of the change would, and write nothing."""
        _apply(self.manifest(), change, [], self.location)

    def commit(self, change: Change) -> bool:
        """False when the workspace already held all of it."""
        self.check(change)
        writing = superseded.Writing(self._blobs)
        files = self._write(change, writing)

        def edit(manifest: Manifest) -> None:
            _apply(manifest, change, files, self.location)
            change.bills.apply(manifest, self.local, writing.store)

        return self._update(edit, writing)

    def revise(self, edit: Callable[[Manifest], None]) -> bool:
        """Commit an edit of the owners or rates. It is made again if another writer commits first."""
        return self._update(edit)

    def merge_small_files(self, cluster: str) -> None:
        """Keep a day of an agent's pushes to a few files. No figure changes."""
        import pyarrow as pa

        from gpuhour.store import merging

        for files in merging.due(self.manifest().clusters.get(cluster, Cluster()).files):
            try:
                new, content = merging.merged(cluster, files, self.local)
            except (pa.ArrowException, OSError) as error:
                raise Damaged(next(iter(self.damaged(files)), f"{self.location}: {error}")) from error
            self._replace(cluster, files, new, content)

    def _replace(self, cluster: str, old: Sequence[File], new: File, content: bytes) -> None:
        def edit(manifest: Manifest) -> None:
            listed = set(manifest.clusters[cluster].files)
            if listed.issuperset(old):  # else another writer has merged some of them
                manifest.clusters[cluster].files = sorted(listed.difference(old) | {new})

        writing = superseded.Writing(self._blobs)
        writing.store(new.path, content)
        self._update(edit, writing)

    def index_files(self, dry_run: bool = False) -> int:
        """Move the names of settled files out of the manifest, and count them."""
        stored = self._stored()[1]
        manifest, writing = self._indexes.unfolded(stored), superseded.Writing(self._blobs)
        listed = {file for cluster in stored.clusters.values() for file in cluster.files}
        count = sum(file in listed for _, files in indexes.due(manifest) for file in files)
        if not dry_run:
            self._update(lambda _: None, writing, self._indexes.write(manifest, writing.store))
        return count

    def sweep(self, dry_run: bool = False, lately: Collection[str] = ()) -> superseded.Swept:
        """Delete the files that have been unused for a day. `lately` were in use a moment ago."""

        def listed() -> set[str]:
            stored = self._stored()[1]
            own = (
                copy for paths in stored.indexes.values() for path in paths for copy in indexes.copies(path)
            )
            return {*own, *self._indexes.unfolded(stored).paths()}

        return superseded.sweep(self._blobs, listed, dry_run, lately)

    def _write(self, change: Change, writing: superseded.Writing) -> list[File]:
        from gpuhour.store.tables import parquet_files

        files = []
        for batch in change.batches:
            for file, content in parquet_files(change.cluster, batch):
                writing.store(file.path, content)
                files.append(file)
        return files

    def _update(
        self,
        edit: Callable[[Manifest], None],
        writing: superseded.Writing | None = None,
        offered: Mapping[str, Sequence[str]] | None = None,
    ) -> bool:
        """`offered` are indexes to use in place of the manifest's own."""
        writing = writing or superseded.Writing(self._blobs)
        for attempt in range(_COMMIT_TRIES):
            number, stored = self._stored()
            before, manifest = manifests.encode(stored), self._indexes.unfolded(stored)
            edit(manifest)
            after = manifests.encode(self._indexes.folded(manifest, offered or stored.indexes))
            if after == before:
                return False
            writing.check()
            if self._publish(number + 1, manifest, manifests.sealed(after)):
                with suppress(GpuhourError):  # the commit has landed
                    writing.confirm()
                return True
            time.sleep(random.uniform(0, 0.01 * min(attempt, 20)))
        raise Unavailable(f"{self.location}: other writers kept committing first. Run the command again.")

    def _publish(self, number: int, manifest: Manifest, content: bytes) -> bool:
        if not self._blobs.create(manifest_path(number), content):
            return False
        commits = self._commits()
        # A writer that stalled for long may have taken a number that was used and then forgotten.
        earlier = commits.get(number, 0) - HOUR
        if any(n >= number + MOST_MANIFESTS or (n > number and at < earlier) for n, at in commits.items()):
            return False
        with suppress(GpuhourError):  # the commit has landed
            self._blobs.create(manifest_path(number, SPARES), content)
            for older in sorted(self._commits(SPARES))[:-1]:
                self._blobs.delete(manifest_path(older, SPARES))
        self._forget_old_manifests(manifest, commits)
        return True

    def _commits(self, folder: str = COMMITS) -> dict[int, float]:
        listed = self._blobs.list(folder)
        return {
            int(name[:12]): written for name, written in listed.items() if re.fullmatch(r"\d{12}\.json", name)
        }

    def _latest(self) -> tuple[int, Manifest]:
        number, stored = self._stored()
        return number, self._indexes.unfolded(stored)

    def _stored(self) -> tuple[int, Manifest]:
        for _ in range(_COMMIT_TRIES):
            spare = max(self._commits(SPARES), default=0)  # first, as it is written last
            if spare > (number := max(self._commits(), default=0)):
                raise Damaged(f"{self.location}/{manifest_path(spare)}, the latest commit, is missing.")
            if not number:
                return 0, Manifest()
            path = manifest_path(number)
            if (content := self._blobs.read(path)) is not None:
                return number, manifests.decode(content, f"{self.location}/{path}")
        raise Unavailable(f"{self.location}: the latest manifest is listed, but cannot be read. Try again.")

    def _forget_old_manifests(self, latest: Manifest, commits: Mapping[int, float]) -> None:
        """A manifest stays for a day after the next replaced it, unless very many follow it."""
        now = max(commits.values(), default=0)  # by the store's clock, which may not be ours
        oldest = max(commits, default=0) - MOST_MANIFESTS
        expired = [n for n in sorted(commits)[:-2] if n <= oldest or commits.get(n + 1, 0) < now - DAY]
        # The commit has landed, so nothing that goes wrong in tidying up may be reported as its failure.
        with suppress(GpuhourError):
            if expired and latest.simulated:
                kept = self._listed(commits.keys() - expired)
                for path in self._listed(expired) - kept:
                    self._blobs.delete(path)
            for number in expired:
                self._blobs.delete(manifest_path(number))

    def _listed(self, numbers: Iterable[int]) -> set[str]:
        contents = filter(None, (self._blobs.read(manifest_path(number)) for number in numbers))
        return {path for content in contents for path in manifests.decode(content, self.location).paths()}


def manifest_path(number: int, folder: str = COMMITS) -> str:
    return f"{folder}/{number:012d}.json"


def _apply(manifest: Manifest, change: Change, files: Iterable[File], location: str) -> None:
    if change.bills.parts:
        _check_kind(manifest, change, location)
    if change.batches or change.fetched:
        _check_kind(manifest, change, location)
        if change.start_over and manifest.simulated:
            manifest.clusters, manifest.bills, manifest.superseded_bills = {}, [], []
        manifest.simulated = change.simulated
        cluster = manifest.clusters.setdefault(change.cluster, Cluster())
        for batch in change.batches:
            if batch.cluster_uid:
                _bind(manifest, change.cluster, batch.cluster_uid)
            cluster.leases = leases.updated(cluster.leases, batch.objects)
            cluster.complete = merge([*cluster.complete, *batch.complete])
            for kind in batch.lists if batch.complete else ():
                cluster.listed[kind] = merge([*cluster.listed.get(kind, ()), *batch.complete])
        cluster.files = sorted({*cluster.files, *files})
        for source, spans in change.fetched.items():
            cluster.fetched[source] = merge([*cluster.fetched.get(source, ()), *spans])
    manifest.taken.update(change.taken)
    if change.rates or change.replace_rates:
        check_ties(change.rates)
        kept = {} if change.replace_rates else {rate.scope: rate for rate in manifest.rates}
        for rate in change.rates:
            if rate.scope not in kept or kept[rate.scope].amounts != rate.amounts:
                kept[rate.scope] = rate
        manifest.rates = sorted(kept.values(), key=lambda rate: repr(rate.scope))
        check_ties(manifest.rates)


def _check_kind(manifest: Manifest, change: Change, location: str) -> None:
    if (
        change.simulated
        and not manifest.simulated
        and (manifest.clusters or manifest.rates or manifest.bills)
    ):
        raise BadInput(f"{location} holds real data. Give the demo a folder of its own with --data.")
    if manifest.simulated and not change.simulated:
        raise BadInput(f"{location} is the simulated demo. Keep real data in another folder, with --data.")


def _bind(manifest: Manifest, name: str, uid: str) -> None:
    """One name for each cluster and one cluster for each name, or hours would be mixed or counted twice."""
    for other, cluster in manifest.clusters.items():
        if other == name and cluster.uid not in (None, uid):
            raise BadInput(
                f"The name {name!r} belongs to the cluster whose kube-system UID is {cluster.uid}, but this "
                f"data is from {uid}. Give it another name with --cluster."
            )
        if other != name and cluster.uid == uid:
            raise BadInput(f"This cluster is already in the workspace as {other!r}. Use --cluster {other}.")
    manifest.clusters[name].uid = uid
