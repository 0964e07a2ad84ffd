"""Prometheus: readings for all time, and nodes and pods too for the time that no watch covered."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from gpuhour.agent.spool import Spool
from gpuhour.kube.client import KubeClient
from gpuhour.model.errors import Unavailable
from gpuhour.model.facts import Batch, Node
from gpuhour.model.report import Notice
from gpuhour.model.settings import MetricRule
from gpuhour.model.times import BUCKET, HOUR, Span, gaps, merge
from gpuhour.model.workloads import Owners
from gpuhour.sources.bundles.format import Bundle, Covers, TooLarge, encode
from gpuhour.sources.metrics.decode import decode
from gpuhour.sources.prometheus import history
from gpuhour.sources.prometheus.client import Partial, TooBig
from gpuhour.sources.prometheus.connect import Options
from gpuhour.sources.prometheus.survey import Store, find_store

_SETTLING = 120  # a bucket is fetched once, so its last samples must have arrived
_NODE_HOURS = 600  # in one fetch, which bounds its memory
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Known:
    """What the watch knows that Prometheus's series are read with."""

    nodes: Sequence[Node]
    owners: Owners
    since: int | None  # the time from here on is watched, and not yet in a bundle


@dataclass(kw_only=True)
class Backfill:
    kube: KubeClient
    spool: Spool
    options: Options
    rules: Mapping[str, MetricRule]
    seconds: int
    cluster: str
    cluster_uid: str

    def __post_init__(self) -> None:
        self._stack = ExitStack()
        self._store: Store | None = None
        self._renew_at = 0.0
        self._longest = 6 * HOUR
        self._resting: dict[Span, float] = {}  # spans that gave nothing usable, and when to ask again
        self._said: set[str] = set()

    def close(self) -> None:
        self._stack.close()

    def step(self, known: Known, clock: Callable[[], float] = time.time) -> bool:
        """Spool one span, the newest that is missing. False when there is nothing to do for now."""
        now = int(clock())
        end = (now - _SETTLING) // BUCKET * BUCKET
        window = Span(max(0, end - self.seconds) // BUCKET * BUCKET, end)
        store = self._find(window, known.nodes, now)
        if store is None or self.spool.is_half_full():
            return False
        self._resting = {span: until for span, until in self._resting.items() if until > now}
        if not (missing := self._missing(store, window, known.since)):
            return False
        span, covers = max(missing, key=lambda pair: pair[0].end)
        by_size = max(BUCKET, _NODE_HOURS * HOUR // max(1, len(known.nodes)) // BUCKET * BUCKET)
        chunk = Span(max(span.start, span.end - min(self._longest, by_size)), span.end)
        try:
            self._fetch(store, chunk, covers, known.owners, now)
        except (TooBig, TooLarge) as error:
            if chunk.seconds <= BUCKET:
                raise Unavailable(str(error)) from None
            self._longest = chunk.seconds // (2 * BUCKET) * BUCKET
        except Partial as error:
            self._say([Notice("partial-reply", f"{error} That time is asked for again in an hour.")])
            self._resting[chunk] = now + HOUR
        except Exception:
            self._renew_at = 0  # its address or token may have changed
            raise
        return True

    def _find(self, window: Span, nodes: Sequence[Node], now: int) -> Store | None:
        """Looked for again from time to time, since exporters come and tokens are rotated."""
        if now >= self._renew_at:
            self._stack.close()
            self._store = None
            found = find_store(self.kube, self.options, self._stack, window, self.rules, nodes)
            if isinstance(found, Notice):
                self._say([found])
            else:
                self._say([*found.scope.notices, *found.lacking])
                self._store = found if found.has_history or found.has_usage else None
            self._renew_at = now + (HOUR if self._store else BUCKET)
        return self._store

    def _missing(self, store: Store, window: Span, since: int | None) -> list[tuple[Span, Covers]]:
        watched = [*self.spool.done("watch"), *([Span(since, max(since, window.end))] if since else [])]
        unwatched = merge(
            Span(gap.start // BUCKET * BUCKET, -(-gap.end // BUCKET) * BUCKET)
            for gap in (gaps(watched, window) if store.has_history else ())
        )
        settled = [*self.spool.done("history"), *self._resting]
        missing: list[tuple[Span, Covers]] = [
            (part, "history") for gap in unwatched for part in gaps(settled, gap)
        ]
        if store.has_usage:
            missing += [
                (one, "usage") for one in gaps([*settled, *unwatched, *self.spool.done("usage")], window)
            ]
        return missing

    def _fetch(self, store: Store, chunk: Span, covers: Covers, owners: Owners, now: int) -> None:
        if any(span.within(chunk).seconds for span in store.scope.unsure):
            raise Partial(store.scope.doubt)
        if covers == "usage":
            store = replace(store, families=frozenset(n for n in store.families if not n.startswith("kube_")))
        metrics = history.fetch(store, chunk)

        def read(span: Span) -> Batch:
            batch, notices = decode(
                metrics, span, observed_at=now, rules=self.rules, owners=owners, lists_pods=store.has_history
            )
            self._say(notices)
            batch.cluster_uid = self.cluster_uid
            return batch

        batch = read(chunk)
        # Silence in the last hour may be a remote write that lags, so it is asked about again.
        heard = [span.end for span in batch.complete] or [int(one.starts[-1]) + BUCKET for one in batch.usage]
        end = max(chunk.start, min(chunk.end, max([now - HOUR, *heard]) // BUCKET * BUCKET))
        if end < chunk.end:
            self._resting[Span(end, chunk.end)] = now + BUCKET
        if answered := (span := Span(chunk.start, end)).seconds:
            batch = batch if answered == chunk.seconds else read(span)
            self.spool.add(span, covers, encode(Bundle(cluster=self.cluster, covers=covers, batch=batch)))

    def _say(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if notice.code not in self._said:
                self._said.add(notice.code)
                _log.warning("%s", notice.message)
