"""`repair`: mend what `doctor` finds in stored data. Nothing is deleted, or given up unless asked."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from gpuhour.ledger.retention import droppable
from gpuhour.model.checks import Check
from gpuhour.model.errors import Damaged
from gpuhour.model.times import MOST_SKEW, Span, format_time, merge
from gpuhour.services import backups, future
from gpuhour.store import database, salvage
from gpuhour.store.archive import Archive
from gpuhour.store.decisions import Decisions
from gpuhour.store.manifest import Manifest
from gpuhour.store.repair import Repairable

_CHOOSE = "Name a backup that has it with --from, or go on without it with --accept-loss."
_MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class Request:
    backup: Archive | None = None
    accept_loss: bool = False
    future: bool = False
    actor: str = "unknown"


def repair(location: str, request: Request) -> Iterator[Check]:
    """`ok` for what was mended, `warn` for what was given up and `fail` for what is left as it was."""
    workspace = Repairable(location)
    if request.backup and _fault(workspace):
        workspace.reindex(backups.unpack(request.backup)[0], droppable)
        if not _fault(workspace):
            yield Check("manifest", "ok", f"The indexes are back, from {request.backup.name}.")
    if fault := _fault(workspace):
        yield (outcome := _manifest(workspace, request, fault))
        if outcome.status == "fail":
            return
    if weak := workspace.weak_indexes():
        for path in weak:
            workspace.mend_index(path)
        yield Check("manifest", "ok", f"{len(weak)} index(es) have both of their copies again.")
    yield from (outcomes := list(_files(workspace, request)))
    if request.future and all(one.status != "fail" for one in outcomes):
        yield from _future(workspace)
    decisions = Decisions(location, workspace.manifest().simulated)
    try:
        if decisions.exists:
            salvage.check(decisions.require())
    except Damaged as error:
        yield _database(decisions, workspace.aside, request, error)


def _fault(workspace: Repairable) -> Damaged | None:
    try:
        workspace.manifest()
    except Damaged as error:
        return error
    return None


def _manifest(workspace: Repairable, request: Request, error: Damaged) -> Check:
    behind = workspace.commits_behind()
    if behind is None:
        return Check(
            "manifest", "fail", error.fault, "None can be read. Restore a backup in a new workspace."
        )
    if behind and not request.accept_loss:
        return Check("manifest", "fail", error.fault, f"To go back {behind} commit(s), give --accept-loss.")
    workspace.recover_manifest()
    if behind:
        return Check(
            "manifest", "warn", f"Went back {behind} commit(s).", "Import or scan again what they brought."
        )
    return Check("manifest", "ok", "The latest commit is back, from its spare.")


def _files(workspace: Repairable, request: Request) -> Iterator[Check]:
    before = workspace.manifest()
    lost = list(workspace.faults(before))
    if (backup := request.backup) and (held := [path for path in lost if path in backup.index.sha256]):
        for path in held:
            workspace.put_back(path, backup.read(path))
        lost = list(workspace.faults(before))
        yield Check("files", "ok", f"{len(set(held) - set(lost))} file(s) are back, from {backup.name}.")
    if lost and not request.accept_loss:
        yield Check("files", "fail", f"{len(lost)} file(s) cannot be read, such as {lost[0]}.", _CHOOSE)
    elif lost:
        workspace.give_up(lost)
        yield _given_up("files", workspace, before, lost)


def _future(workspace: Repairable) -> Iterator[Check]:
    before, now = workspace.manifest(), int(time.time())
    clusters = [one for one in before.clusters.values() if future.future_end(one, now)]
    if paths := [path for one in clusters for path in workspace.observed_after(one, now + MOST_SKEW)]:
        workspace.give_up(paths, after=now + MOST_SKEW)
        yield _given_up("future-data", workspace, before, paths)


def _given_up(name: str, workspace: Repairable, before: Manifest, paths: list[str]) -> Check:
    gone = set(paths)
    wanted = [
        f"{cluster}, from {format_time(span.start)} to {format_time(span.end)}"
        for cluster, one in before.clusters.items()
        for span in merge(Span(file.start, file.end) for file in one.files if file.path in gone)
    ]
    wanted += sorted(
        {
            f"the bill of {one.provider} {one.account} for {one.month}"
            for one in before.bills
            if one.path in gone
        }
    )
    more = [f"and {len(wanted) - _MOST_NAMED} more"] * (len(wanted) > _MOST_NAMED)
    return Check(
        name,
        "warn",
        f"{len(paths)} file(s) no longer count, and are set aside in {workspace.location}/{workspace.aside}.",
        "\n".join(["Import or scan these again:", *wanted[:_MOST_NAMED], *more]) if wanted else "",
    )


def _database(decisions: Decisions, folder: str, request: Request, error: Damaged) -> Check:
    outcome = partial(Check, "database")
    if not (file := database.sqlite_file(decisions.require())):
        return outcome("fail", error.fault, "Only SQLite is repaired. Restore PostgreSQL from a backup.")
    aside = file.parent / folder
    after = f"What is left of the old file is in {aside}. Start the hub again."
    backup = request.backup
    if backup and (dump := backups.unpack(backup)[1]) and salvage.replace(file, dump, aside, request.actor):
        since = format_time(backup.index.created)
        detail = f"The decisions are those of {since}. Make later ones again, and revoke tokens again."
        return outcome("warn", detail, after)
    if not request.accept_loss:
        return outcome("fail", error.fault, _CHOOSE)
    rows, lost = salvage.readable(file)
    if not salvage.replace(file, rows, aside, request.actor):
        salvage.replace(file, None, aside, request.actor)
        lost = ["everything"]
    return outcome("warn", f"The database is rebuilt. Lost: {', '.join(lost) or 'no row that shows'}.", after)
