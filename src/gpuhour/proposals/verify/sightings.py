"""When the cluster showed a sign, and when it showed the opposite. Other time is unknown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from gpuhour.model.cluster import History, Host, State, held_span, is_live, workload_of
from gpuhour.model.demand import shares
from gpuhour.model.facts import Object, Pod
from gpuhour.model.hardware import model_matches
from gpuhour.model.names import plain
from gpuhour.model.proposals import Sign
from gpuhour.model.times import Span

_SLACK = 1e-6
# Prometheus gives no other part of a pod's scheduling, so there an absent field proves nothing.
_FROM_PROMETHEUS = {"tolerations", "priorityClassName"}


class Sighting(NamedTuple):
    span: Span  # an instant, for a single look
    holds: bool
    good: int  # nodes, pods or objects that show it
    bad: int


def cards_held(pod: Pod, host: Host) -> float:
    return sum(share.cards for share in shares(pod.demand, host.layout)) if pod.demand else 0


class Seen:
    """A cluster's history and latest state, by pool and by workload."""

    def __init__(self, state: State | None, history: History) -> None:
        self.state, self.history = state, history
        self._sightings: dict[str, list[Sighting]] = {}

    @cached_property
    def pools(self) -> Mapping[str, list[Host]]:
        return _grouped(self.history.hosts, lambda host: host.pool)

    @cached_property
    def workloads(self) -> Mapping[str, list[Pod]]:
        pods = {pod.uid: pod for pod in (*self.history.pods, *(self.state.pods if self.state else ()))}
        return _grouped(pods.values(), workload_of)

    @cached_property
    def _nodes(self) -> Mapping[str, list[Host]]:
        return _grouped(
            (*self.history.hosts, *(self.state.hosts if self.state else ())), lambda host: host.name
        )

    @cached_property
    def _live(self) -> Mapping[str, list[Pod]]:
        return _grouped(filter(is_live, self.state.pods if self.state else ()), workload_of)

    @cached_property
    def _objects(self) -> Mapping[str, list[Object]]:
        objects = (*self.history.objects, *(self.state.objects if self.state else ()))
        return _grouped(objects, _object_name)

    def host_of(self, pod: Pod) -> Host | None:
        """Its node as it was when the pod was last there, by when a new layout has been published."""
        hosts, held = self._nodes.get(pod.node or ""), held_span(pod)
        if not (hosts and held):
            return None
        return next((host for host in reversed(hosts) if host.node.start < held.end), hosts[0])

    def sightings(self, sign: Sign) -> list[Sighting]:
        """Oldest first."""
        key = repr(sign)
        if key not in self._sightings:
            if sign.kind == "object":
                found = self._of_object(sign)
            else:
                found = self._of_pods(sign) if sign.kind.startswith("pod") else self._of_nodes(sign)
            self._sightings[key] = list(found)
        return self._sightings[key]

    def _of_nodes(self, sign: Sign) -> Iterator[Sighting]:
        past = [(host.span, _node_shows(host, sign)) for host in self.pools.get(sign.subject, ())]
        counts = list(_tally(past, self.history.observed))
        if self.state and self.state.hosts:
            now = [
                _node_shows(host, sign)
                for host in self.state.hosts
                if host.pool == sign.subject and host.layout.cards
            ]
            counts.append((Span(self.state.at, self.state.at), now.count(True), now.count(False)))
        for span, good, bad in counts:
            if sign.kind in ("node-label", "node-taint"):
                if good or bad:
                    yield Sighting(span, bool(good) if sign.kind == "node-label" else not bad, good, bad)
            # A pool that is gone altogether was more likely renamed than shrunk.
            elif good or not sign.value or sign.kind == "pool-dips":
                yield Sighting(span, good <= sign.value, good, 0)

    def _of_pods(self, sign: Sign) -> Iterator[Sighting]:
        pods, state = self.workloads.get(sign.subject, ()), self.state
        if sign.kind == "pods-gone":
            held = [(span, False) for pod in pods if self._on_gpus(pod) and (span := held_span(pod))]
            counts = list(_tally(held, self.history.observed))
            if state and state.lists_pods:
                holding = sum(1 for pod in self._live.get(sign.subject, ()) if self._on_gpus(pod))
                counts.append((Span(state.at, state.at), 0, holding))
            yield from (Sighting(span, not bad, 0, bad) for span, _, bad in counts)
            return
        lives = [(_life(pod), self._pod_shows(pod, sign)) for pod in pods]
        if lives:
            whole = Span(min(span.start for span, _ in lives), max(span.end for span, _ in lives))
            yield from (
                Sighting(span, not bad, good, bad)
                for span, good, bad in _tally(lives, [whole])
                if good or bad
            )

    def _on_gpus(self, pod: Pod) -> bool:
        """It holds a GPU, or takes up room on a node that has some."""
        host = self.host_of(pod)
        return bool(pod.node and (pod.demand or (host and host.layout.cards)))

    def _pod_shows(self, pod: Pod, sign: Sign) -> bool | None:
        if sign.kind == "pod-field":
            return _field_shows(pod, sign)
        if sign.kind == "pod-request":
            asked = {plain(name): amount for name, amount in pod.requests.items()}
            known = asked and (pod.demand or "/" not in sign.key)
            return _equal(asked.get(plain(sign.key), 0), sign.value or 0) if known else None
        host = self.host_of(pod)
        if not (host and pod.demand and host.layout.cards):
            return None
        if sign.kind == "pod-model":
            return model_matches(sign.value, host.layout.model) if host.layout.model else None
        return bool(cards_held(pod, host) <= sign.value + _SLACK)

    def _of_object(self, sign: Sign) -> Iterator[Sighting]:
        looks = sorted(self._objects.get(sign.subject, ()), key=lambda one: one.seen)
        for one in looks:
            holds = not sign.path or _equal(_at(_whole(one), sign.path), sign.value)
            since = one.created if one is looks[0] and not sign.path and one.created else one.seen
            yield Sighting(Span(min(since, one.seen), one.seen), holds, int(holds), int(not holds))
        # Only a look that lists others of its kind shows that it is gone.
        others = self.state.of_kind(sign.subject.partition("/")[0]) if self.state else ()
        if looks and others and all(_object_name(one) != sign.subject for one in others):
            at = max(one.seen for one in others)
            if at > looks[-1].seen:
                yield Sighting(Span(at, at), False, 0, 1)


def _grouped(items: Iterable[Any], key: Callable[[Any], str]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def _tally(
    items: Iterable[tuple[Span, bool | None]], within: Sequence[Span]
) -> Iterator[tuple[Span, int, int]]:
    """How many are good and how many bad, for each part of `within` in which neither changes."""
    steps: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
    marks = [(span, 0 if good else 1) for span, good in items if good is not None]
    for span, index in (*marks, *((span, 2) for span in within)):
        steps[span.start][index] += 1
        steps[span.end][index] -= 1
    counts = [0, 0, 0]
    for start, end in pairwise(sorted(steps)):
        counts = [count + step for count, step in zip(counts, steps[start], strict=True)]
        if counts[2]:
            yield Span(start, end), counts[0], counts[1]


def _life(pod: Pod) -> Span:
    end = pod.last_seen if pod.finished is None else pod.finished
    start = pod.created or pod.bound or pod.first_seen or end
    return Span(start, max(end, start + 1))


def _node_shows(host: Host, sign: Sign) -> bool | None:
    if sign.kind == "node-taint":
        return any(taint.get("key") == sign.key for taint in host.node.taints)
    if sign.kind != "node-label":
        return True
    if host.node.labels is None:
        return None
    return any(
        plain(key) == plain(sign.key) and _equal(text, sign.value) for key, text in host.node.labels.items()
    )


def _field_shows(pod: Pod, sign: Sign) -> bool | None:
    whole = getattr(pod, sign.path[0], None) if sign.path else None
    if whole is None:
        return None
    found = _at(msgspec.to_builtins(whole), sign.path[1:])
    partial = sign.path[0] == "scheduling" and _FROM_PROMETHEUS.issuperset(whole)
    if found is None and partial and pod.annotations is None:
        return None
    return _equal(found, sign.value)


def _object_name(one: Object) -> str:
    return "/".join(filter(None, (one.kind, one.namespace, one.name)))


def _whole(one: Object) -> dict[str, Any]:
    named = {"labels": one.labels, "annotations": one.annotations}
    return {**named, **one.body, "metadata": named}


def _at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        if isinstance(value, list):
            value = value[int(name)] if name.isdecimal() and int(name) < len(value) else None
        else:
            value = value.get(name) if isinstance(value, dict) else None
    return value


def _equal(found: Any, wanted: Any) -> bool:
    if isinstance(found, int | float) and isinstance(wanted, int | float):
        return bool(abs(found - wanted) <= _SLACK * max(1, abs(wanted)))
    return bool(found == wanted) or (found is not None and wanted is not None and str(found) == str(wanted))
