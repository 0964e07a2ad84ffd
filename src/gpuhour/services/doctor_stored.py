"""The checks of `doctor` on what gpuhour has stored, each with the command that repairs it."""

import os
import shlex
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gpuhour.model.checks import Check
from gpuhour.model.errors import Damaged, GpuhourError
from gpuhour.services import future
from gpuhour.store import indexes
from gpuhour.store.decisions import Decisions
from gpuhour.store.manifest import Manifest
from gpuhour.store.repair import Repairable

_MIB = 2**20
_FULL, _NEARLY_FULL = _MIB, 256 * _MIB
_RESTORE = "gpuhour hub restore BACKUP --data NEW"
_MOST_NAMED = 5


def check_stored(location: str) -> Iterator[Check]:
    workspace, manifest = Repairable(location), None
    try:
        try:
            manifest = workspace.manifest()
        except Damaged as error:
            yield Check("workspace", "fail", error.fault, _manifest_cure(workspace, error))
        else:
            yield _files(workspace, manifest)
    except GpuhourError as error:
        yield Check("workspace", "fail", str(error))
    if manifest and (ahead := future.future_notices(manifest.clusters, int(time.time()))):
        cure = f"If this machine's clock is right, set that data aside:\n{_repair(location, '--future')}"
        yield Check("future-data", "warn", ahead[0].message.partition(" See ")[0], cure)
    yield from _database(location, Decisions(location, bool(manifest and manifest.simulated)))
    folders = [workspace.cache, Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")]
    yield from _disks([*([] if "://" in location else [Path(location).expanduser()]), *folders], workspace)


def _repair(location: str, flags: str = "") -> str:
    return f"gpuhour repair --data {shlex.quote(location)} {flags}".rstrip()


def _manifest_cure(workspace: Repairable, error: Damaged) -> str:
    behind = workspace.commits_behind()
    if f"/{indexes.FOLDER}/" in error.fault.removeprefix(workspace.location):
        way, command = (
            ("start a new workspace", _RESTORE)
            if behind is None
            else ("go back to a commit before it", _repair(workspace.location, "--accept-loss"))
        )
        return (
            f"Take it from a backup in which its month is whole. Else {way}:\n"
            f"{_repair(workspace.location, '--from BACKUP')}\n{command}"
        )
    if behind is None:
        return (
            "No manifest can be read. Import the sources into a new workspace, or restore a backup:\n"
            f"{_RESTORE}"
        )
    if behind:
        return f"Go back {behind} commit(s), then import or scan again what they brought:\n" + _repair(
            workspace.location, "--accept-loss"
        )
    return f"Its spare is intact, so nothing is lost:\n{_repair(workspace.location)}"


def _files(workspace: Repairable, manifest: Manifest) -> Check:
    location, total = workspace.location, len(manifest.paths())
    if not (faults := workspace.faults(manifest)):
        if weak := workspace.weak_indexes():
            detail = f"A copy of {len(weak)} index(es) in {location} cannot be read, such as {weak[0]}."
            return Check("workspace", "warn", detail, f"Nothing is lost yet:\n{_repair(location)}")
        held = f"{len(manifest.clusters)} cluster(s), {total} intact file(s), {len(manifest.rates)} rate(s)"
        return Check("workspace", "ok", f"{location}: {held}")
    named = " ".join(f"{path} is {fault}." for path, fault in list(faults.items())[:_MOST_NAMED])
    return Check(
        "workspace",
        "fail",
        f"{len(faults)} of {total} files in {location} cannot be read. {named}",
        "Take them from a backup. Without one, let what they held count as unknown, and then import or scan "
        f"it again:\n{_repair(location, '--from BACKUP')}\n{_repair(location, '--accept-loss')}",
    )


def _database(location: str, decisions: Decisions) -> Iterator[Check]:
    if not decisions.exists:
        return
    from gpuhour.store import database, salvage

    try:
        salvage.check(decisions.require())
    except Damaged as error:
        cure = "Restore PostgreSQL from its own backup, or with `gpuhour hub restore` into an empty database."
        if database.sqlite_file(decisions.require()):
            cure = (
                "Stop the hub. Go back to a backup's decisions, or keep those that can still be read:\n"
                f"{_repair(location, '--from BACKUP')}\n{_repair(location, '--accept-loss')}"
            )
        yield Check("database", "fail", error.fault, cure)
    except GpuhourError as error:
        yield Check("database", "fail", str(error))
    else:
        yield Check("database", "ok", "The decisions can be read, and frozen statements are as written.")


def _disks(folders: list[Path], workspace: Repairable) -> Iterator[Check]:
    """Only those that are short of room, and each disk once."""
    seen = set()
    for folder in folders:
        place = next(
            one for one in (folder.absolute(), *folder.absolute().parents) if os.access(one, os.F_OK)
        )
        disk, device = os.statvfs(place), place.stat().st_dev
        free = 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize
        if device not in seen and free < _NEARLY_FULL:
            yield Check(
                "disk",
                "fail" if free < _FULL else "warn",
                f"The disk of {folder} has room for {free / _MIB:.1f} MiB more.",
                f"Make room, and run again what failed. {workspace.cache} may be deleted, and is rebuilt.",
            )
        seen.add(device)
