"""How long a node goes without a GPU pod, and why it stays."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

from gpuhour.diagnosis import autoscalers
from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.free.reasons import Reason
from gpuhour.model.cluster import Host, held_span
from gpuhour.model.facts import Pod
from gpuhour.model.times import BUCKET, Span, merge

_SAME_LOOK = 3 * BUCKET  # metrics end a little before the list that is taken with them


class Emptiness:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._observed = case.history.observed
        self._merged: dict[str, list[Span]] = {}

    def reason(self, host: Host, others: Sequence[Pod], at: int, until: int) -> Reason | None:
        """None for a spell that is over, by `until`, within the normal delay. A longer one counts whole."""
        ask = partial(autoscalers.why_it_stays, self._case, host, others, at=until)
        seen, earliest = self.seen_since(host, at), self._earliest(host, at)
        stay = None if seen is None else ask(seen)
        # Unless we saw the spell begin, it may be of any length since the last sign of a pod.
        if not stay and (seen is None or seen != earliest):
            stay = ask(None)
            stay = stay if stay and (earliest is None or ask(earliest)) else None
        return Reason("empty-nodes", stay.code, stay.message, stay.fix) if stay else None

    def seen_since(self, host: Host, at: int) -> int | None:
        """Only observed time counts: a pod may have come and gone in any other."""
        span = self._watch(at)
        return max(span.start, self._earliest(host, at) or 0) if span else None

    def end(self, host: Host, at: int) -> int:
        """When the next GPU pod came, the node went, or we stopped looking."""
        busy, life = self._busy(host.name), self._lives[host.name]
        following = bisect_right(busy, at, key=lambda span: span.start)
        ends = [span.start for span in busy[following : following + 1]]
        ends += [span.end for span in (*life, self._watch(at)) if span and span.start <= at < span.end]
        return min(ends, default=at)

    def _earliest(self, host: Host, at: int) -> int | None:
        busy = self._busy(host.name)
        before = bisect_right(busy, at, key=lambda span: span.start)
        times = (host.node.created, min(at, busy[before - 1].end) if before else None)
        return max((time for time in times if time is not None), default=None)

    def _watch(self, at: int) -> Span | None:
        before = bisect_right(self._observed, at, key=lambda span: span.start)
        return (
            self._observed[before - 1]
            if before and at <= self._observed[before - 1].end + _SAME_LOOK
            else None
        )

    def _busy(self, node: str) -> list[Span]:
        if node not in self._merged:
            spans = map(held_span, self._pods.get(node, ()))
            self._merged[node] = merge(span for span in spans if span and span.seconds)
        return self._merged[node]

    @cached_property
    def _pods(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in (*self._case.history.pods, *self._case.state.pods):
            if pod.demand and pod.node:
                found[pod.node].append(pod)
        return found

    @cached_property
    def _lives(self) -> dict[str, list[Span]]:
        found = defaultdict(list)
        for host in self._case.history.hosts:
            found[host.name].append(host.span)
        return {name: merge(spans) for name, spans in found.items()}
