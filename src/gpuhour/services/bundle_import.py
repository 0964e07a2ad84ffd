"""The bundles among the files of one `import`. There may be thousands, so only one is in memory at a time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuhour.model.errors import BadInput
from gpuhour.model.facts import Batch
from gpuhour.model.report import Imported
from gpuhour.model.times import DAY, LONGEST_WINDOW, Span
from gpuhour.services.context import Context, check_cluster_name
from gpuhour.services.ingesting import check_times, ingest
from gpuhour.sources.bundles.format import MOST_PACKED_BYTES, SUFFIX, Bundle
from gpuhour.sources.bundles.reading import HEAD, decode, is_bundle
from gpuhour.store.workspace import Change


def find_bundles(paths: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The bundles, given by themselves or as a folder, and the other paths."""
    bundles, others = [], []
    for given in dict.fromkeys(paths):
        path, found = Path(given), []
        with suppress(OSError, ValueError):  # whoever reads the other paths says what is wrong
            if path.is_dir():
                found = sorted(path.glob(f"*{SUFFIX}"))
            elif path.is_file():
                with path.open("rb") as file:
                    found = [path] if path.suffix == SUFFIX or is_bundle(file.read(HEAD)) else []
        bundles += found
        others += [] if found else [given]
    return bundles, others


class BundleImport:
    """Every bundle is checked when this is made, so that a bad one stops the import before any commit."""

    def __init__(self, context: Context, paths: Sequence[Path], cluster: str | None) -> None:
        self._context, self._paths = context, paths
        self._names: dict[str | None, str] = {}  # by kube-system UID
        self._seen: dict[str, set[tuple[str | None, ...]]] = {}
        manifest = context.workspace.manifest()
        for done, path in enumerate(paths, 1):
            bundle = _read(path)
            check_times(bundle, str(path), LONGEST_WINDOW // DAY)
            uid = bundle.batch.cluster_uid
            if uid not in self._names:
                self._name(path, uid, cluster or manifest.cluster_with_uid(uid) or bundle.cluster)
            self._count(bundle.batch)
            context.progress.step("Checking bundles", done, len(paths))

    def _name(self, path: Path, uid: str | None, name: str) -> None:
        if not name:
            raise BadInput(f"{path} does not name its cluster. Give the name with --cluster.")
        check_cluster_name(name)
        if name in self._names.values():
            raise BadInput(
                f"{path} is from another cluster than the bundles before it, and both would be {name!r}. "
                "Import each cluster's by themselves, with their own --cluster."
            )
        claim = Batch(source="watch", observed_at=0, span=Span(0, 0), cluster_uid=uid)
        self._context.workspace.check(Change(cluster=name, batches=[claim]))
        self._names[uid] = name

    def _count(self, batch: Batch) -> None:
        found: dict[str, list[tuple[str, ...]]] = {
            "nodes": [(node.name,) for node in batch.nodes],
            "gpu_pods": [(pod.uid,) for pod in batch.pods if pod.demand],
            "devices": [(one.card, one.instance) for one in batch.usage],
            "model_servers": [(one.namespace, one.pod) for one in batch.serving],
            "objects": [(one.kind, one.namespace, one.name) for one in batch.objects],
        }
        for name, keys in found.items():
            self._seen.setdefault(name, set()).update((batch.cluster_uid, *key) for key in keys)

    def commit(self, others: Imported) -> Imported:
        """Adds to what the command's other files brought."""
        workspace, changed = self._context.workspace, others.changed
        for done, path in enumerate(self._paths, 1):
            bundle = _read(path)
            name = self._names[bundle.batch.cluster_uid]
            changed |= ingest(workspace, name, bundle)
            workspace.merge_small_files(name)
            self._context.progress.step("Importing bundles", done, len(self._paths))
        if self._paths:
            workspace.sweep()  # there may be no hub to do it
        counts = {name: getattr(others, name) + len(keys) for name, keys in self._seen.items()}
        names = {*self._names.values(), *filter(None, [others.cluster])}
        return replace(others, cluster=names.pop() if len(names) == 1 else None, changed=changed, **counts)


def _read(path: Path) -> Bundle:
    try:
        with path.open("rb") as file:
            return decode(file.read(MOST_PACKED_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Make the file readable by this user.") from None
