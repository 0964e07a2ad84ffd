"""Editions: the commits that pages show, each replaced only once the next is ready."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from gpuhour.hub.config import Config
from gpuhour.hub.results import work
from gpuhour.hub.results.memo import Call, Memo, NotReady, Outcome, attempt
from gpuhour.hub.results.schedule import Job, Refresh
from gpuhour.hub.results.worker import Workers
from gpuhour.model.bills import BillPart
from gpuhour.model.errors import GpuhourError, Unavailable
from gpuhour.model.settings import Settings
from gpuhour.model.times import HOUR
from gpuhour.services.context import Context
from gpuhour.services.reporting import Request
from gpuhour.store.manifest import File, Manifest
from gpuhour.store.pinned import Pinned

SMALL_BYTES = 256 * 1024  # of facts. With less, the work is quicker than starting a process for it
HUGE_BYTES = 16 * 2**20  # with more, advice or a new ledger takes longer than even a program should wait
_MANY_FILES = 1000
EXPLANATION, PROPOSALS = Call(work.explanation, (Request(),)), Call(work.proposals, (Request(),))
_LEDGER = Call(work.ledger)
# Plans the days and opens their files in this process too, which would otherwise fall to the first page.
_OPENING = Call(work.report, (Request(by=("team",)), None))
_LONGEST_LIFE = HOUR  # with no commit at all, since results say how old their data is
_FRESH_LIFE = 60
_REMOTE_LOOK_SECONDS = 1
# A view this slow, and asked for this lately, is worked out ahead for the next edition.
_COSTLY_SECONDS, _LATELY, _MOST_CARRIED = 0.3, 15 * 60, 12


@dataclass(frozen=True, kw_only=True)
class Health:
    commit: int  # that pages show
    latest_commit: int
    refreshes: list[Refresh]  # bills, if any are set; ledger; advice


class Edition(Memo):
    def __init__(self, workspace: Pinned, settings: Settings) -> None:
        super().__init__(Context(workspace, settings))
        self.workspace, self.at, self.filled = workspace, time.time(), False

    def serves(self, workspace: Pinned, life: float = _LONGEST_LIFE) -> bool:
        return self.workspace is workspace and self.at > time.time() - life


class Editions:
    def __init__(self, context: Context, config: Config) -> None:
        self._settings, self._bills = context.settings, config.bills
        self._lock, self._workers = threading.RLock(), Workers()
        self._latest, self._looked_at = Pinned(context.workspace.location), time.monotonic()
        self._small = _is_small(self._latest)
        self._ledger, self._advice, self._fresh = (self._edition() for _ in range(3))
        self._ahead: Callable[[Context], Sequence[Call]] = lambda _: ()
        self._after: Callable[[], object] = lambda: None
        self._ledger_job = Job("ledger", config.ledger_every_seconds, self._refresh_ledger)
        self._advice_job = Job("advice", config.advice_every_seconds, self._refresh_advice)
        bills = [Job("bills", config.bills_every_seconds, self._refresh_bills)] if config.bills else []
        self._jobs = [*bills, self._ledger_job, self._advice_job]
        self._advice_is_due = False

    def start(self, ahead: Callable[[Context], Sequence[Call]], after: Callable[[], object]) -> None:
        self._ahead, self._after = ahead, after
        self._promise_advice()
        for job in self._jobs:
            job.start()

    def stop(self) -> None:
        for job in self._jobs:
            job.stop()
        self._workers.stop()
        for job in self._jobs:
            job.join()
        self._advice.break_promises(Unavailable("The hub is stopping."))

    def latest(self, certain: bool = False, thorough: bool = False) -> Pinned:
        """A look costs one failed read, which in S3 is worth spacing out."""
        with self._lock:
            remote = "://" in self._latest.location
            if certain or thorough or not remote or time.monotonic() > self._looked_at + _REMOTE_LOOK_SECONDS:
                newest, self._looked_at = self._latest.newest(thorough), time.monotonic()
                if newest is not self._latest:
                    self._latest, self._small = newest, _is_small(newest)
                    self._publish_if_urgent()
            return self._latest

    def ledger(self) -> Edition:
        self.latest()
        return self._ledger

    def advice(self, call: Call, patient: bool) -> Edition:
        self.latest()
        edition = self._advice
        if edition.is_promised(call) and not (patient and _is_under(edition.workspace, HUGE_BYTES)):
            raise NotReady
        return edition

    def fresh(self, settings: Settings | None = None) -> Edition:
        with self._lock:
            latest = self.latest(certain=True)
            if settings not in (None, self._settings):
                return Edition(latest, settings or self._settings)
            if not self._fresh.serves(latest, _FRESH_LIFE):
                self._fresh = self._edition()
            return self._fresh

    def is_small(self) -> bool:
        return self._small

    def is_restated(self, edition: Edition) -> bool:
        return _terms(edition.workspace.manifest()) != _terms(self._latest.manifest())

    def advise_again(self) -> None:
        if not (self._advice_is_due or self._advice_job.state.running):
            self._advice_is_due = True
            self._advice_job.wake()

    def health(self) -> Health:
        return Health(
            latest_commit=self.latest().number,
            commit=self._ledger.workspace.number,
            refreshes=[job.state for job in self._jobs],
        )

    def _edition(self) -> Edition:
        return Edition(self._latest, self._settings)

    def _promise_advice(self) -> None:
        """With no earlier advice to show, callers await the background's rather than do it over."""
        if not self._small:
            self._advice.promise(EXPLANATION)
            self._advice.promise(PROPOSALS)

    def _publish_if_urgent(self) -> None:
        """Whoever changed a price or an owner would rather wait than be shown the old figures, unless
        the wait is long. Then those are shown, marked, until the new are ready.
        """
        shown, restated = self._ledger.workspace.manifest(), self.is_restated(self._ledger)
        if self._small or not shown.clusters or (restated and _is_under(self._latest, HUGE_BYTES)):
            self._ledger = self._edition()
        if self._small or not self._advice.workspace.manifest().clusters:
            self._advice.break_promises(Unavailable("The workspace has changed. Try again."))
            self._advice = self._edition()
            if self._advice_job.state.finished_at or self._advice_job.state.running:
                self._promise_advice()
        if not self._small and (restated or not shown.clusters):
            self._ledger_job.wake()
            self._advice_job.wake()

    def _run(self, edition: Edition, calls: Sequence[Call], awaited: bool) -> Iterator[tuple[Call, Outcome]]:
        if _is_small(edition.workspace):
            return ((call, attempt(Call(_shared, (edition, call)), edition.context)) for call in calls)
        return self._workers.run(edition.workspace, self._settings, calls, awaited)

    def _refresh_ledger(self) -> None:
        with self._lock:
            latest, shown = self.latest(thorough=True), self._ledger
            edition = shown if shown.serves(latest) else self._edition()
        failure = None
        if not edition.filled and latest.manifest().clusters:
            carried = dict(list(shown.costly(_COSTLY_SECONDS, time.time() - _LATELY).items())[:_MOST_CARRIED])
            views = [] if self._small else [*self._ahead(edition.context), *carried]
            for call, outcome in self._run(edition, [_LEDGER, *dict.fromkeys(views)], edition is shown):
                if call == _LEDGER and isinstance(failure := outcome.error, Unavailable):
                    raise failure  # the older figures are better than none
                if not outcome.error:
                    edition.put(call, outcome, carried.get(call, 0))
            if not (self._small or failure):
                attempt(_OPENING, edition.context)
        edition.filled = not failure
        with self._lock:
            if self._ledger is shown:
                self._ledger = edition
        if failure:
            raise failure
        self._after()

    def _refresh_advice(self) -> None:
        self._ledger_job.once_done.wait()
        with self._lock:
            workspace, shown = self._ledger.workspace, self._advice
            again, self._advice_is_due = self._advice_is_due, False
            first = not (shown.filled or again) and shown.workspace.number >= workspace.number
            if shown.filled and shown.serves(workspace) and not again:
                return
            edition = shown if first else Edition(workspace, self._settings)
        failures = []
        try:
            calls = [EXPLANATION, PROPOSALS] if edition.workspace.manifest().clusters else []
            awaited = not shown.filled and _is_under(edition.workspace, HUGE_BYTES)
            for call, outcome in self._run(edition, calls, awaited):
                failures += [outcome.error] if outcome.error else []
                edition.put(call, outcome)
                if not shown.filled:
                    shown.put(call, outcome)
        except GpuhourError as error:
            shown.break_promises(error)
            raise
        edition.filled = not failures
        with self._lock:
            if self._advice is shown and not (
                shown.filled and any(isinstance(one, Unavailable) for one in failures)
            ):
                self._advice = edition
        if failures:
            raise failures[0]

    def _refresh_bills(self) -> None:
        before = self.latest()
        for _, outcome in self._workers.run(before, self._settings, [Call(work.bills, (self._bills,))]):
            if outcome.error:
                raise outcome.error
        if self.latest(certain=True) is not before:
            self._ledger_job.wake()


def _shared(_: Context, edition: Edition, call: Call) -> object:
    return edition.get(call)


def _terms(manifest: Manifest) -> object:
    return manifest.rates, manifest.owners, manifest.simulated


def _is_small(workspace: Pinned) -> bool:
    return _is_under(workspace, SMALL_BYTES)


def _is_under(workspace: Pinned, most_bytes: int) -> bool:
    manifest = workspace.manifest()
    files: list[File | BillPart] = [
        *manifest.bills,
        *(file for cluster in manifest.clusters.values() for file in cluster.files),
    ]
    sizes = accumulate(workspace.local(file).stat().st_size for file in files)
    try:
        return len(files) < _MANY_FILES and all(size < most_bytes for size in sizes)
    except (GpuhourError, OSError):
        return True  # whoever reads the file says what is wrong with it
