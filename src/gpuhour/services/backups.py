"""`hub backup` and `hub restore`: a workspace and its decisions, as one file."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from gpuhour.model.errors import BadInput, GpuhourError
from gpuhour.model.times import format_time
from gpuhour.store import archive, audit, database, dumps, salvage
from gpuhour.store import manifest as manifests
from gpuhour.store.archive import DECISIONS, MANIFEST, Archive
from gpuhour.store.blobs import Blobs, open_blobs
from gpuhour.store.decisions import VARIABLE, Decisions
from gpuhour.store.manifest import Manifest
from gpuhour.store.workspace import SETTINGS_FILE, SPARES, Workspace, manifest_path

_FIRST_COMMIT = manifest_path(1)
_UNFINISHED = "restoring"  # names the backup, so that a restore that was killed can be run again
_HARMLESS = {"cache", "lost+found"}


@dataclass(frozen=True)
class Contents:
    created: int
    clusters: int
    files: int
    decisions: int | None  # rows; None without a database


def back_up(workspace: Workspace, file: IO[bytes]) -> Contents:
    """It only reads, and a hub may be running."""
    decisions = Decisions(workspace.location, workspace.manifest().simulated)
    # Decisions first: whatever they rest on is then in the commit, which is no older.
    dump = None
    if decisions.exists:
        salvage.check(decisions.require())  # or damage would replace the last good backup
        dump = dumps.dump(decisions.require())
    manifest, settings, blobs = (
        workspace.manifest(),
        workspace.settings_file(),
        open_blobs(workspace.location),
    )
    if dump is None and manifest == Manifest():
        raise BadInput(f"{workspace.location} holds nothing to back up. Name the workspace with --data.")

    def members() -> Iterator[tuple[str, bytes]]:
        yield MANIFEST, manifests.sealed(manifests.encode(manifest))
        if settings is not None:
            yield SETTINGS_FILE, settings
        if dump:
            yield DECISIONS, msgspec.json.encode(dump)
        for path in manifest.paths():
            content = blobs.read(path)
            if content is None or manifests.content_digest(content) not in path:
                raise BadInput(
                    f"{workspace.location}/{path} is {'missing' if content is None else 'damaged'}, so no "
                    "backup was made. `gpuhour doctor --stored` says how to repair it."
                )
            yield path, content

    created = archive.write(file, members()).created
    return Contents(created, len(manifest.clusters), len(manifest.paths()), dump.rows if dump else None)


def restore(location: str, file: IO[bytes], name: str, actor: str) -> Contents:
    """Into an empty place. Nothing counts until the manifest, which comes last, and a failure is undone."""
    backup = Archive(file, name)
    manifest, dump = unpack(backup)
    blobs, decisions = open_blobs(location), Decisions(location, manifest.simulated)
    place = decisions.require("the backup's decisions") if dump or decisions.available else None
    mark = manifests.content_digest(msgspec.json.encode(backup.index)).encode()
    _check_empty(blobs, location, decisions, mark)
    created = backup.index.created
    with ExitStack() as undo:

        def create(path: str, content: bytes) -> None:
            if blobs.create(path, content):
                undo.callback(_discard, blobs, path)
            elif blobs.read(path) != content:
                raise BadInput(f"{location}/{path} came from elsewhere. Restore into an unused workspace.")

        create(_UNFINISHED, mark)
        for path in [*manifest.paths(), *({SETTINGS_FILE} & backup.index.sha256.keys())]:
            create(path, backup.read(path))
        if isinstance(place, Path):
            undo.callback(_discard_if_blank, place)
        with ExitStack() as transaction:
            if place:
                connection = transaction.enter_context(dumps.loading(place, dump))
                audit.write(connection, actor, "hub.restore", name, backed_up_at=format_time(created))
            create(_FIRST_COMMIT, backup.read(MANIFEST))
        undo.pop_all()
    _discard(blobs, _UNFINISHED)
    with suppress(GpuhourError):  # the restore has landed
        blobs.create(manifest_path(1, SPARES), backup.read(MANIFEST))
    return Contents(created, len(manifest.clusters), len(manifest.paths()), dump.rows if dump else None)


def unpack(backup: Archive) -> tuple[Manifest, dumps.Dump | None]:
    manifest, held = manifests.decode(backup.read(MANIFEST), backup.name), backup.index.sha256
    with backup.intact():
        if missing := [path for path in manifest.paths() if path not in held]:
            raise ValueError(f"{missing[0]} is missing")
        dump = msgspec.json.decode(backup.read(DECISIONS), type=dumps.Dump) if DECISIONS in held else None
    if dump:
        database.check_version(dump.version, backup.name)
    return manifest, dump


def _check_empty(blobs: Blobs, location: str, decisions: Decisions, mark: bytes) -> None:
    commits = {f"manifests/{name}" for name in blobs.list("manifests") if not name.startswith(".")}
    if blobs.read(_UNFINISHED) == mark:
        used = bool(commits - {_FIRST_COMMIT})
    else:
        # A failed restore leaves its folders, with nothing in them that counts.
        names = {name.partition("/")[0] for name in blobs.list("")}  # S3 lists all below, and its own folder
        others = names - _HARMLESS - {"", "manifests", "facts", "bills"}
        used = bool(commits or others or blobs.read(SETTINGS_FILE))
    if used:
        raise BadInput(
            f"{location} is not empty, and a restore replaces nothing. Name a new one with --data."
        )
    if decisions.exists and dumps.holds_rows(decisions.require()):
        raise BadInput(
            f"The decisions database is not empty, and a restore replaces nothing. Name a new one in "
            f"{VARIABLE}, or a new folder with --data."
        )


def _discard(blobs: Blobs, path: str) -> None:
    with suppress(GpuhourError):  # the first failure is the one to report
        blobs.delete(path)


def _discard_if_blank(file: Path) -> None:
    with suppress(OSError):
        if not file.stat().st_size:
            file.unlink()
