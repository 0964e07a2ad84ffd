"""The ledger as a private cache: a folder for each day, keyed by its facts, the settings and this code."""

import os
import shutil
import threading
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import duckdb

from gpuhour.ledger import folders
from gpuhour.ledger.entries import BillFacts, DamagedCache, DayFacts, Matched, MatchFacts
from gpuhour.ledger.plan import Plan, Planner
from gpuhour.ledger.room import MOST_AT_ONCE, room_for
from gpuhour.model.bills import BillPart
from gpuhour.model.errors import BadInput, Damaged, Unavailable, excerpt
from gpuhour.model.exchange import target_currency
from gpuhour.model.rates import PriceBook, Rate
from gpuhour.model.settings import Settings
from gpuhour.model.times import Span, format_time
from gpuhour.store.manifest import File, Manifest, content_digest
from gpuhour.store.pinned import Pinned
from gpuhour.store.workspace import Workspace

if TYPE_CHECKING:
    from gpuhour.store.scheduler import Scheduler

_LOCKS = [threading.Lock() for _ in range(256)]
# Settings that no row depends on, so that changing one rebuilds nothing.
_UNUSED = (
    *("metrics", "classes", "pool_terms", "warm_nodes", "dormant_after"),
    *("working_days", "working_hours", "team_time_zones", "keep_months"),
)
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Day:
    plan: Plan
    folder: Path
    facts: DayFacts


class Ledger:
    def __init__(
        self,
        workspace: Workspace,
        manifest: Manifest,
        settings: Settings,
        scheduler: "Scheduler | None" = None,
    ) -> None:
        self.planners = {
            name: Planner(name, one, manifest.owners) for name, one in sorted(manifest.clusters.items())
        }
        self._workspace, self._manifest, self._scheduler = workspace, manifest, scheduler
        self._parts = manifest.bills
        self._book = PriceBook(manifest.rates)
        self._root = workspace.cache / "ledger"
        # Without exchange rates, the currency only chooses among the rows of one and the same ledger.
        rates = settings.exchange_rates
        currency = target_currency(settings.currency, rates) if rates else None
        self._settings = replace(
            settings, currency=currency, **{name: getattr(Settings(), name) for name in _UNUSED}
        )
        self._basis = folders.key_of(self._settings)
        self._rates_by = cache(partial(_rates_key, manifest.rates))
        self._known: dict[Plan, Day] = {}

    def days(self, plans: Sequence[Plan], progress: Callable[[int, int], None]) -> list[Day]:
        for plan in plans:
            # Without its pods, a day would pass for idle.
            if (
                plan.window.start < (kept := self._manifest.clusters[plan.cluster].kept_from)
                and not plan.moment
            ):
                raise history_dropped(kept)
        days = [self._known.get(plan) for plan in plans]
        new = [plan for plan, day in zip(plans, days, strict=True) if not (day and folders.touch(day.folder))]
        self._known.update(zip(new, self._days(new, progress), strict=True))
        return [self._known[plan] for plan in plans]

    def _days(self, plans: Sequence[Plan], progress: Callable[[int, int], None]) -> list[Day]:
        found = {plan: self._folder(plan) for plan in plans}
        facts = {plan: known for plan, folder in found.items() if (known := folders.read(folder, DayFacts))}
        if missing := [plan for plan in found if plan not in facts]:
            work = self._build_apart if self._scheduler else self._build_here
            with closing(work({plan: found[plan] for plan in missing})) as built:
                for done, (plan, day) in enumerate(zip(missing, built, strict=True), 1):
                    facts[plan] = day
                    progress(done, len(missing))
        return [Day(plan, found[plan], facts[plan]) for plan in plans]

    def _build_here(self, missing: dict[Plan, Path]) -> Generator[DayFacts, None, None]:
        pool = ThreadPoolExecutor(min(MOST_AT_ONCE, os.cpu_count() or 1))
        try:
            yield from pool.map(self._build, missing, missing.values())
        finally:
            pool.shutdown(cancel_futures=True)

    def _build_apart(self, missing: dict[Plan, Path]) -> Generator[DayFacts, None, None]:
        """A worker on a shared folder has filled this very cache. From any other, the day is copied in."""
        assert self._scheduler
        orders = ((self._settings, plan) for plan in missing)
        with closing(self._scheduler.map_over(self._workspace, self._manifest, _on_worker, orders)) as built:
            for folder, (facts, files) in zip(missing.values(), built, strict=True):
                fill = partial(folders.unpack, files, facts)
                yield folders.read(folder, DayFacts) or folders.write(folder, fill)

    def clear(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    @cached_property
    def bills(self) -> BillFacts:
        """The bills, amortised. That takes no knowledge of any cluster."""
        if not self._parts:
            return BillFacts()
        return folders.read(self._lines, BillFacts) or self._amortise()

    @cached_property
    def matched(self) -> list[Matched]:
        """Each month of billed usage, resolved to prices for the nodes of every cluster."""
        return [self._month(span) for span in self.bills.usage]

    @cached_property
    def _lines(self) -> Path:
        return self._root / "bills" / folders.key_of(self._parts)

    def _amortise(self) -> BillFacts:
        from gpuhour.ledger.matching import write_lines

        paths = {part.path: self._workspace.local(part) for part in self._parts}
        with self._reading(self._parts):
            return folders.write(self._lines, lambda draft: write_lines(self._parts, paths, draft))

    def _month(self, span: Span) -> Matched:
        plans = [
            replace(plan, pods=(), namespaces=(), usage=(), owners=())
            for one in self.planners.values()
            for plan in one.days(span)
        ]
        folder = self._root / f"bills-{span.start}" / folders.key_of(self._lines.name, plans, self._basis)
        facts = folders.read(folder, MatchFacts)
        if facts is None:
            from gpuhour.ledger.matching import match_month

            paths = {file: self._workspace.local(file) for plan in plans for file in plan.files}
            with self._reading(paths):
                facts = folders.write(
                    folder, lambda draft: match_month(self._lines, span, plans, paths, self._settings, draft)
                )
        return Matched(span, folder, facts)

    def _billed(self, plan: Plan) -> list[Matched]:
        return [
            one
            for one in self.matched
            if plan.cluster in one.facts.clusters and one.span.start < plan.window.end
        ]

    def _folder(self, plan: Plan) -> Path:
        name = f"{folder_prefix(plan.cluster)}-{'now' if plan.moment else plan.day}"
        # A rate that starts later leaves the day as it is, so today's new price rebuilds no history.
        begun = self._book.changes[: bisect_right(self._book.changes, plan.window.end)]
        prices = self._rates_by(max(begun, default=-1)), [one.facts.digest for one in self._billed(plan)]
        return self._root / name / folders.key_of(self._basis, plan, prices)

    def _build(self, plan: Plan, folder: Path) -> DayFacts:
        from gpuhour.ledger.build import build_day

        paths = {file: self._workspace.local(file) for file in plan.files}
        billed = self._billed(plan)

        def build(draft: Path) -> DayFacts:
            return build_day(plan, paths, self._book, billed, self._settings, draft)

        # A server's requests may all miss the same day together.
        with _LOCKS[hash(folder) % len(_LOCKS)], self._reading(plan.files), room_for(plan, paths):
            return folders.read(folder, DayFacts) or folders.write(folder, build)

    @contextmanager
    def _reading(self, files: Iterable[File | BillPart]) -> Iterator[None]:
        """Tell a damaged fact, which a person must restore, from a damaged cache."""
        import pyarrow as pa

        try:
            yield
        except (pa.ArrowException, duckdb.Error, Unavailable) as error:
            if damaged := self._workspace.damaged(files):
                raise Damaged(damaged[0]) from error
            if isinstance(error, duckdb.IOException | duckdb.InvalidInputException):
                raise DamagedCache(str(error)) from error
            raise


def folder_prefix(cluster: str) -> str:
    return content_digest(cluster.encode())[:12]


def history_dropped(kept_from: int) -> BadInput:
    return BadInput(
        f"History before {format_time(kept_from)} was dropped by keep_months, so its figures cannot be "
        "worked out again. Begin there or later, export a frozen month, or restore a backup elsewhere."
    )


def _rates_key(rates: Sequence[Rate], latest_start: int) -> str:
    return folders.key_of([rate for rate in rates if rate.start <= latest_start])


def with_ledger_of(
    workspace: Workspace,
    manifest: Manifest,
    settings: Settings,
    work: Callable[[Ledger], _Result],
    scheduler: "Scheduler | None" = None,
) -> _Result:
    """The readers of a pinned commit share one. A damaged cache is cleared, and the work done again."""
    kept = workspace.kept if isinstance(workspace, Pinned) and workspace.manifest() is manifest else {}
    key, opened = repr(settings), partial(Ledger, workspace, manifest, settings, scheduler)
    ledger = kept.get(key) or kept.setdefault(key, opened())
    try:
        return work(ledger)
    except DamagedCache:
        ledger.clear()
        kept.clear()
    try:
        return work(opened())
    except DamagedCache as error:
        raise Unavailable(
            f"{workspace.cache} cannot be rebuilt ({excerpt(error, 300)}). Nothing that was stored is lost. "
            "Make room on that disk, or check it for faults, and try again."
        ) from error


def _on_worker(workspace: Pinned, order: tuple[Settings, Plan]) -> tuple[DayFacts, dict[str, bytes]]:
    settings, plan = order

    def work(ledger: Ledger) -> tuple[DayFacts, dict[str, bytes]]:
        [day] = ledger.days([plan], lambda *_: None)
        return day.facts, folders.packed(day.folder, without="rollups")

    return with_ledger_of(workspace, workspace.manifest(), settings, work)
