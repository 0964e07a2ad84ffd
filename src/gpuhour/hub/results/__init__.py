"""Results for the routes, each already cut down to what its caller may see."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

from gpuhour.hub.config import Config
from gpuhour.hub.results import work as calls
from gpuhour.hub.results.editions import EXPLANATION, PROPOSALS, Edition, Editions, Health
from gpuhour.hub.results.memo import Call, NotReady
from gpuhour.hub.results.schedule import Refresh
from gpuhour.hub.results.work import Advice
from gpuhour.ledger.mentions import words_in
from gpuhour.model.access import Ownership, Scope
from gpuhour.model.explanation import Explanation
from gpuhour.model.proposals import Proposal, Proposals
from gpuhour.model.report import Notice, Report
from gpuhour.model.settings import Settings
from gpuhour.services import redacting, scoping, tracking
from gpuhour.services.context import Context
from gpuhour.services.redacting import Redactor
from gpuhour.services.reporting import Request

__all__ = ["Call", "Health", "NotReady", "Refresh", "Results", "report_call"]

_Result = TypeVar("_Result")
_Marked = TypeVar("_Marked", Report, Explanation, Proposals)
_RESTATING = Notice("restating", "Rates or owners have changed since. This is being worked out again.")
_MOST_ADVISING = 2  # at once, outside the schedule; each holds a cluster's history in memory


def report_call(scope: Scope | None, request: Request) -> Call:
    return Call(calls.report, (_hashable(request), scope))


class Results:
    """A scope of None is everything. With `fresh`, the answer is of the latest commit, however slow.
    Advice that takes longer than `patience` seconds raises NotReady, and is worked out meanwhile.

    Results are shared between callers, so they are not to be edited.
    """

    def __init__(self, context: Context, config: Config) -> None:
        self._editions = Editions(context, config)
        self._advising = threading.Semaphore(_MOST_ADVISING)

    def start(self, ahead: Callable[[Context], Sequence[Call]], after: Callable[[], object]) -> None:
        """Begin refreshing in the background. `after` follows each turn of the ledger, with new data or not.

        `ahead` names views to work out before an edition is shown: `report_call(...)`, or
        `Call(work, arguments)` for `derived(work, *arguments)`. That happens in another process, so `work`
        is a module's own function.
        """
        self._editions.start(ahead, after)

    def stop(self) -> None:
        self._editions.stop()

    def changed(self) -> None:
        """The workspace has a new commit. New rates and owners are applied at once, new facts on schedule."""
        self._editions.latest(certain=True)

    def health(self) -> Health:
        return self._editions.health()

    def owners(self) -> Sequence[Ownership]:
        """As of the latest commit, and cheap enough for every request."""
        return self._editions.latest().manifest().owners

    def simulated(self) -> bool:
        return self._editions.latest().manifest().simulated

    def restating(self) -> bool:
        """Whether reports still show the figures from before a change of rates or owners."""
        return self._editions.is_restated(self._editions.ledger())

    def report(
        self, scope: Scope | None, request: Request, fresh: bool = False, settings: Settings | None = None
    ) -> Report:
        """A page should set `most_rows`: a team may have had 20,000 workloads, and each row takes time.

        Other `settings` than the hub's apply only to a fresh answer.
        """
        edition = self._editions.fresh(settings) if fresh else self._editions.ledger()
        result: Report = edition.get(report_call(scope, request))
        return self._marked(edition, result)

    def explanation(
        self,
        scope: Scope | None,
        request: Request,
        subject: str | None = None,
        fresh: bool = False,
        settings: Settings | None = None,
        patience: float | None = None,
    ) -> Explanation:
        asked = (subject, scope) if subject else ()
        call = Call(calls.explanation, (self._for_advice(scope, request), *asked))
        edition = self._editions.fresh(settings) if fresh else self._editions.advice(call, patience is None)
        advice: Advice[Explanation] = self._advice(edition, call, patience)
        result = Redactor(scope, advice.mentions).explanation(advice.whole) if scope else advice.whole
        return self._marked(edition, result)

    def proposals(
        self,
        scope: Scope | None,
        request: Request,
        fresh: bool = False,
        settings: Settings | None = None,
        patience: float | None = None,
    ) -> Proposals:
        """Each has its status as of now, whenever the rest was worked out."""
        tracked = settings in (None, self._editions.ledger().context.settings)
        call = Call(calls.proposals, (self._for_advice(scope, request), *(() if tracked else (False,))))
        edition = self._editions.fresh(settings) if fresh else self._editions.advice(call, patience is None)
        whole, mentions = self._advice(edition, call, patience)
        result, outdated = _as_decided(edition.context, whole)
        if outdated and (fresh or self._editions.is_small()):
            edition.forget(call)
            whole, mentions = self._advice(edition, call, patience)
            result, _ = _as_decided(edition.context, whole)
        elif outdated:
            self._editions.advise_again()
        return self._marked(edition, Redactor(scope, mentions).proposals(result) if scope else result)

    def promises(self, scope: Scope | None, stored: Sequence[Proposal]) -> list[Proposal | None]:
        """Stored proposals as the scope may see them; None for each that it may not."""
        if scope is None:
            return list(stored)
        own = [one for one in stored if scope.allows(one.cluster, one.target.partition("/")[0])]
        if not own:
            return [None] * len(stored)
        words = frozenset(words_in(own))
        return list(map(Redactor(scope, self.derived(redacting.mentions_ever, words)).proposal, stored))

    def derived(self, work: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """`work(context, *arguments)`, once for the commit that reports show. The scope is its to apply."""
        plain = tuple(_hashable(one) if isinstance(one, Request) else one for one in arguments)
        result: _Result = self._editions.ledger().get(Call(work, plain))
        return result

    def _for_advice(self, scope: Scope | None, request: Request) -> Request:
        if scope:
            scoping.reachable(self._editions.latest().manifest().clusters, request.clusters, scope)
        return Request(
            start=request.start, end=request.end, seconds=request.seconds, clusters=tuple(request.clusters)
        )

    def _marked(self, edition: Edition, result: _Marked) -> _Marked:
        return (
            replace(result, warnings=[_RESTATING, *result.warnings])
            if self._editions.is_restated(edition)
            else result
        )

    def _advice(self, edition: Edition, call: Call, patience: float | None) -> Advice[Any]:
        with nullcontext() if call in (EXPLANATION, PROPOSALS) else self._advising:
            advice: Advice[Any] = edition.get(call, patience)
        return advice


def _hashable(request: Request) -> Request:
    return replace(
        request, by=tuple(request.by), clusters=tuple(request.clusters), where=tuple(request.where)
    )


def _as_decided(context: Context, result: Proposals) -> tuple[Proposals, bool]:
    """With whether other proposals are set aside than were, which may change what the rest save."""
    statuses = tracking.statuses(context, int(time.time()))
    aside = {id for id, status in statuses.items() if status in tracking.SET_ASIDE}
    left = [
        replace(one, status=statuses.get(one.id, "open")) for one in result.proposals if one.id not in aside
    ]
    if gone := [one.id for one in result.proposals if one.id in aside]:
        return redacting.only(replace(result, set_aside=[*result.set_aside, *gone]), left), True
    return replace(result, proposals=left), not aside.issuperset(result.set_aside)
