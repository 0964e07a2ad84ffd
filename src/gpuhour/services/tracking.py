"""What `propose` keeps of its proposals, what people decide about them, and what came of it.

The ledger is read with no lock held. What it showed is then stored only for rounds that nobody changed
meanwhile.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from gpuhour.model.errors import BadInput, GpuhourError, excerpt
from gpuhour.model.proposals import Proposals, Status
from gpuhour.model.report import Notice
from gpuhour.model.times import format_time
from gpuhour.model.tracking import Event, Tracked, Tracking
from gpuhour.proposals.verify import lifecycle, recording
from gpuhour.services.context import Context
from gpuhour.store.decisions import Decisions
from gpuhour.store.manifest import Manifest

SET_ASIDE: frozenset[Status] = frozenset({"dismissed", "snoozed", "applied", "verified"})

VERBS: Mapping[str, Status] = {
    "approve": "approved",
    "dismiss": "dismissed",
    "snooze": "snoozed",
    "reopen": "open",
    "applied": "applied",
}

_LONGEST_NOTE = 2000


def statuses(context: Context, now: int) -> dict[str, Status]:
    """By id. One that was applied is left out once there is enough new history to propose it again."""
    manifest = context.workspace.manifest()
    known = {name: _observed_until(manifest, name) for name in manifest.clusters}
    return {
        head.id: status
        for head in _decisions(context, manifest).heads()
        if (status := lifecycle.standing(head, now, known.get(head.cluster, 0)))
    }


def record(context: Context, result: Proposals) -> list[Notice]:
    """Store new proposals, and refresh the figures of open ones that nobody has begun to apply."""
    manifest = context.workspace.manifest()
    decisions, notices = _decisions(context, manifest), list[Notice]()
    # A window that was cut short knows nothing of what the cluster has shown since.
    looked = {
        name: _looked_until(manifest, name)
        for name in manifest.clusters
        if _observed_until(manifest, name) <= result.end.timestamp()
    }

    def change(stored: list[Tracked]) -> list[Tracked]:
        changed, said = recording.recorded(stored, result, looked, int(time.time()))
        notices.extend(said)
        return changed

    try:
        notices += _notice(context, manifest, int(time.time()), thorough=False)
        if result.proposals or decisions.heads():
            decisions.revise(change)
    except GpuhourError as error:
        return [Notice("not-recorded", f"These proposals were not stored, so cannot be tracked. {error}")]
    return notices


def notice_applied(context: Context) -> list[Notice]:
    """Mark what the cluster shows to have been applied. Call it before `statuses`."""
    try:
        return _notice(context, context.workspace.manifest(), int(time.time()), thorough=False)
    except GpuhourError as error:
        return [Notice("not-checked", f"Earlier proposals were not checked against the cluster. {error}")]


def listing(context: Context, now: int, wanted: Collection[Status] = ()) -> Tracking:
    return _result(context, listed(_stored(context, now), wanted))


def listed(rounds: Sequence[Tracked], wanted: Collection[Status]) -> list[Tracked]:
    """The largest promise first."""
    found = [one for one in rounds if not wanted or one.status in wanted]
    return sorted(found, key=lambda one: (-(one.promise.monthly_saving or 0), one.key))


def find(context: Context, prefix: str, now: int) -> Tracking:
    """One proposal's rounds, oldest first."""
    _decisions(context, context.workspace.manifest()).require("tracked proposals")
    return _result(context, lifecycle.rounds_of(_stored(context, now), prefix))


def decide(
    context: Context,
    prefix: str,
    status: Status,
    *,
    actor: str,
    now: int,
    note: str = "",
    at: int | None = None,
    check: Callable[[Tracked], object] = bool,
) -> Tracking:
    """Move a proposal's latest round. `at` is when a snooze ends, or when the change was applied.

    `check` sees the round under the write lock, and may refuse by raising.
    """
    for name, text in (("note", note), ("actor", actor)):
        if len(text) > _LONGEST_NOTE or not text.replace("\n", "").isprintable():
            raise BadInput(
                f"The {name} {excerpt(text)} must be printable text of at most {_LONGEST_NOTE:,} characters."
            )
    id = find(context, prefix, now).proposals[-1].id

    def change(stored: list[Tracked]) -> list[Tracked]:
        one = lifecycle.awake(lifecycle.rounds_of(stored, id)[-1], now)
        check(one)
        return [lifecycle.decided(one, Event(now, actor, status, note), at)]

    action = "proposal." + next((verb for verb, result in VERBS.items() if result == status), status)
    return _result(context, _decisions(context, context.workspace.manifest()).revise(change, action))


def verify(context: Context, now: int, prefix: str | None = None) -> Tracking:
    """Applied proposals, and those applied in part. A final result is measured again only when named."""
    from gpuhour.proposals.verify import groups
    from gpuhour.services import verifying

    manifest = context.workspace.manifest()
    id = None if prefix is None else find(context, prefix, now).proposals[-1].id
    notices = _notice(context, manifest, now, thorough=True)
    stored = [one for one in _stored(context, now) if one.promise.cluster in manifest.clusters]
    due = {one.key for one in stored if (one.id == id if id else not lifecycle.is_final(one))}
    by_cluster, dropped = defaultdict(list), list[Notice]()
    for group in groups.groups(one for one in stored if one.applied_at is not None):
        cluster, asked = group[0].promise.cluster, [one.id for one in group if one.key in due]
        if asked and groups.can_measure(group, manifest.clusters[cluster].kept_from):
            by_cluster[cluster].append(group)
        elif asked:
            message = f"{', '.join(asked)} cannot be measured: keep_months dropped the history before it."
            dropped.append(Notice("history-dropped", message))
    # All of a group are measured again, so that its shares still add up.
    found = {
        key: one
        for own in by_cluster.values()
        for key, one in verifying.measure(context, manifest, own).items()
    }
    measured = [one for one in stored if one.key in found]
    _update(context, manifest, measured, now, lambda one: lifecycle.measured(one, found[one.key], now))
    shown = [
        one
        for one in listing(context, now).proposals
        if (one.id == id if id else one.applied_at is not None or lifecycle.is_begun(one))
    ]
    return _result(context, shown, dropped if id else notices + dropped)


def _notice(context: Context, manifest: Manifest, now: int, thorough: bool) -> list[Notice]:
    watched = defaultdict(list)
    looked = {name: _looked_until(manifest, name) for name in manifest.clusters}
    for one in _stored(context, now):
        if lifecycle.is_watched(one, looked.get(one.promise.cluster, 0), thorough):
            watched[one.promise.cluster].append(one)
    if not watched:
        return []
    from gpuhour.services import verifying

    found = {
        key: one
        for own in watched.values()
        for key, one in verifying.look_for_signs(context, manifest, own, thorough).items()
    }

    def change(one: Tracked) -> Tracked:
        noticed = found[one.key]
        return lifecycle.noticed(one, noticed.applied_at, noticed.note, looked[one.promise.cluster], now)

    return [
        Notice(
            "applied",
            f"{one.id} was applied at {format_time(one.applied_at)}. "
            "`gpuhour proposals verify` shows what it saves.",
        )
        for one in _update(context, manifest, [one for own in watched.values() for one in own], now, change)
        if one.applied_at is not None
    ]


def _update(
    context: Context,
    manifest: Manifest,
    rounds: Sequence[Tracked],
    now: int,
    change: Callable[[Tracked], Tracked],
) -> Sequence[Tracked]:
    read = {one.key: one for one in rounds}

    def unless_changed(stored: list[Tracked]) -> list[Tracked]:
        return [change(read[one.key]) for one in stored if read.get(one.key) == lifecycle.awake(one, now)]

    return _decisions(context, manifest).revise(unless_changed) if rounds else []


def _stored(context: Context, now: int) -> list[Tracked]:
    return [lifecycle.awake(one, now) for one in _decisions(context, context.workspace.manifest()).tracked()]


def _result(context: Context, rounds: Sequence[Tracked], notices: Sequence[Notice] = ()) -> Tracking:
    manifest = context.workspace.manifest()
    _decisions(context, manifest).require("tracked proposals")
    return Tracking(
        proposals=[replace(one, promise=replace(one.promise, status=one.status)) for one in rounds],
        time_zone=context.settings.time_zone,
        simulated=manifest.simulated,
        warnings=list(notices),
    )


def _decisions(context: Context, manifest: Manifest) -> Decisions:
    return Decisions(context.workspace.location, manifest.simulated)


def _observed_until(manifest: Manifest, cluster: str) -> int:
    return max((span.end for span in manifest.clusters[cluster].complete if span.seconds), default=0)


def _looked_until(manifest: Manifest, cluster: str) -> int:
    files = (file for file in manifest.clusters[cluster].files if file.kind in ("nodes", "pods", "objects"))
    return max((file.end for file in files), default=0)
