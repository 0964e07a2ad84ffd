"""Mending a workspace. Each step is a commit like any other, and what it replaces is set aside."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from gpuhour.model.bills import BillPart
from gpuhour.model.errors import Damaged, Unavailable
from gpuhour.model.times import Span, gaps
from gpuhour.store import indexes, integrity
from gpuhour.store import manifest as manifests
from gpuhour.store.manifest import Cluster, File, Manifest
from gpuhour.store.workspace import COMMITS, SPARES, Workspace, manifest_path

_PROOF = ("nodes", "pods", "namespaces")  # without one, held time would pass for idle, or be another team's


class Repairable(Workspace):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.aside = integrity.aside_folder()

    def commits_behind(self) -> int | None:
        """How many would be lost in going to the latest manifest that can be read. None without one."""
        found = self._readable()
        return found and self._last() - found[0]

    def recover_manifest(self) -> None:
        """As a new commit, so that a running hub sees it and no number is used twice."""
        last, found = self._last(), self._readable()
        assert found
        if found[0] < last:  # or compaction would delete what the lost commits brought
            stored = {path for folder in ("facts", "bills") for path in self._blobs.sizes(folder)}
            for path in stored.difference(found[1].paths()):
                self._set_aside(path)
        if not self._publish(last + 1, found[1], manifests.sealed(manifests.encode(found[1]))):
            raise Unavailable(f"{self.location}: another repair is under way. Run the command again.")
        self._set_aside(manifest_path(last))

    def reindex(self, backed_up: Manifest, droppable: Callable[[Cluster, int], Iterable[File]]) -> None:
        """An index is named by its content, so it is found among those that the backup's files could have."""
        _, latest = next(self._decoded(), (0, Manifest()))
        for name, wanted in latest.indexes.items():
            cluster = backed_up.clusters.get(name, Cluster())
            dropped = set(droppable(cluster, latest.clusters[name].kept_from))
            for files in (cluster.files, [file for file in cluster.files if file not in dropped]):
                for path, content in indexes.possible(files):
                    for copy in indexes.copies(path) if path in wanted else ():
                        self.put_back(copy, content)

    def weak_indexes(self) -> list[str]:
        """Those with a copy that is not whole. On S3, a local copy hides even the loss of both."""
        paths = (path for own in self._stored()[1].indexes.values() for path in own)
        return [p for p in paths if any(integrity.fault(self._blobs, copy) for copy in indexes.copies(p))]

    def mend_index(self, path: str) -> None:
        content = self._indexes.content(path)
        for copy in indexes.copies(path):
            self.put_back(copy, content)

    def _last(self) -> int:
        return max([*self._commits(), *self._commits(SPARES)], default=0)

    def _decoded(self) -> Iterator[tuple[int, Manifest]]:
        """As they are stored, from the latest back."""
        copies = [(number, folder) for folder in (COMMITS, SPARES) for number in self._commits(folder)]
        for number, folder in sorted(copies, reverse=True):
            path = manifest_path(number, folder)
            with suppress(Damaged):
                yield number, manifests.decode(self._blobs.read(path) or b"", f"{self.location}/{path}")

    def _readable(self) -> tuple[int, Manifest] | None:
        for number, stored in self._decoded():
            with suppress(Damaged):
                return number, self._indexes.unfolded(stored)
        return None

    def faults(self, manifest: Manifest) -> dict[str, str]:
        """`missing` or `damaged`, by path. Every file is read."""
        found = {path: integrity.fault(self._blobs, path) for path in manifest.paths()}
        return {path: fault for path, fault in found.items() if fault}

    def put_back(self, path: str, content: bytes) -> None:
        integrity.store(self._blobs, path, content, self.aside)

    def observed_after(self, cluster: Cluster, time: int) -> list[str]:
        """A dump that was given a wrong time has files in the days before it too."""
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        def observed(file: File) -> int:
            return pc.max(pq.ParquetFile(self.local(file)).read(["observed_at"])[0]).as_py() or 0

        files = [file for file in cluster.files if file.source != "trace"]
        return [file.path for file in files if file.end > time or observed(file) > time]

    def give_up(self, paths: Collection[str], after: int | None = None) -> None:
        """What these files stood for becomes unknown, as does all time `after`, and may be imported again."""
        gone = set(paths)

        def edit(manifest: Manifest) -> None:
            self._blobs.create(f"{self.aside}/manifest.json", manifests.sealed(manifests.encode(manifest)))
            for cluster in manifest.clusters.values():
                _forget(cluster, gone, after)
            # Part of a month's bill would pass for the whole of it.
            months = {_month(part) for part in manifest.bills if part.path in gone}
            manifest.bills, manifest.superseded_bills = (
                [part for part in parts if part.path not in gone and _month(part) not in months]
                for parts in (manifest.bills, manifest.superseded_bills)
            )
            manifest.taken = {key: at for key, at in manifest.taken.items() if after is None or at <= after}

        before = self.manifest()
        self.revise(edit)
        listed = set(self.manifest().paths())
        for path in gone | {part.path for part in (*before.bills, *before.superseded_bills)} - listed:
            self._set_aside(path)

    def _set_aside(self, path: str) -> None:
        self._blobs.move(path, f"{self.aside}/{path}")


def _month(part: BillPart) -> tuple[str, str, str]:
    return part.provider, part.account, part.month


def _forget(cluster: Cluster, paths: Collection[str], after: int | None) -> None:
    lost = [file for file in cluster.files if file.path in paths]
    cluster.files = [file for file in cluster.files if file.path not in paths]
    future = [] if after is None or not lost else [Span(after, 2**62)]
    unproven = [*future, *(Span(file.start, file.end) for file in lost if file.kind in _PROOF)]
    wanted = [*future, *(Span(file.start, file.end) for file in lost)]
    cluster.complete = _without(cluster.complete, unproven)
    cluster.listed = {kind: _without(spans, unproven) for kind, spans in cluster.listed.items()}
    cluster.fetched = {source: _without(spans, wanted) for source, spans in cluster.fetched.items()}


def _without(spans: Iterable[Span], cuts: Collection[Span]) -> list[Span]:
    kept = []
    for span in spans:
        if span.seconds:
            kept += gaps(cuts, span)
        elif not any(cut.start <= span.start <= cut.end for cut in cuts):
            kept.append(span)
    return kept
