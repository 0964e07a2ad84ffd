"""The history as a series of moments, each divided by the classifier that divides the present."""

from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np

from gpuhour.diagnosis import queues
from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.free.classifier import classify
from gpuhour.diagnosis.free.division import Division
from gpuhour.diagnosis.free.emptiness import Emptiness
from gpuhour.diagnosis.free.fleet import Fleet
from gpuhour.diagnosis.free.load import Load
from gpuhour.diagnosis.free.outages import onsets
from gpuhour.diagnosis.free.timeline import Timeline
from gpuhour.diagnosis.free.wants import Wait, Waiting, podless_waits
from gpuhour.diagnosis.health.unusable import STARTING_SECONDS
from gpuhour.model.cluster import History, Host, State, held_span, waited_span
from gpuhour.model.facts import Pod
from gpuhour.model.times import BUCKET, DAY, Span
from gpuhour.placement.engine import Engine

A_MOMENT = 120  # a shorter wait is the scheduler at work, and strands nothing
# A moment costs one unit, and one more for each group of waiting pods.
_UNITS_A_DAY, _MOST_UNITS = 2000, 20_000


class Sweep:
    def __init__(self, case: Case, emptiness: Emptiness) -> None:
        history = self._history = case.history
        # Every node has its row from the start, as it was for longest: changing one is costly.
        usual = {host.name: host for host in sorted(history.hosts, key=lambda host: host.span.seconds)}
        hosts = [usual[name] for name in sorted(usual)]
        objects = {(one.kind, one.group, one.namespace, one.name): one for one in history.objects}
        engine = Engine(State(hosts=hosts, objects=list(objects.values()), namespaces=history.namespaces))
        self._load = Load(engine, history.pods)
        self.fleet = Fleet(case, engine, self._load, history.pods, emptiness)
        self.fleet.present[:] = False
        self._waiting = Waiting(history, engine)
        self._hosts = Timeline([(host, host.span) for host in history.hosts])
        self._waits = Timeline([(wait, span) for wait, span in _waits(history) if _lasts(span)])
        births = {(host.name, host.node.created) for host in history.hosts}
        starting = [(name, Span(at, at + STARTING_SECONDS)) for name, at in births if at]
        sound = {(host.name, Span(0, at)) for host in history.hosts for at in onsets(host)}
        self._excused = Timeline([*starting, *sound])
        lines = self._hosts, self._load, self._waits, self._excused
        edges = [edge for line in lines for edge in line.edges]
        faults = np.array([span for one in case.telemetry.faults for span in one.unusable], np.int64).ravel()
        self._changes = np.unique(np.concatenate([*edges, faults]))

    def steps(self, most_units: int = _MOST_UNITS) -> Iterator[tuple[Span, Division]]:
        """Every change while that is affordable. Otherwise a moment stands for five minutes or more."""
        observed = self._history.observed
        seconds = sum(span.seconds for span in observed)
        budget = min(most_units, _UNITS_A_DAY * max(1, seconds / DAY))
        changes = sum(int(np.ptp(self._changes.searchsorted(span))) for span in observed)
        for span in observed:
            at = span.start
            while at < span.end:
                self._advance(at)
                wants = self._waiting.wants(partial(_holds, at))
                if wants:
                    self._load.bind_in_engine(at)
                units = 1 + len(wants)
                least = 1 if changes * units <= budget else max(BUCKET, int(seconds * units / budget))
                following = self._changes[self._changes.searchsorted(at, "right") :][:1]
                end = min(span.end, max(at + least, int(following.min(initial=span.end))))
                yield Span(at, end), classify(self.fleet, wants)
                at = end

    def _advance(self, at: int) -> None:
        fleet, engine = self.fleet, self.fleet.engine
        touched = {engine.index[name] for name in self._excused.advance(at)[0]}
        went, came = self._hosts.advance(at)
        fleet.present[[engine.index[host.name] for host in went]] = False
        for host in came:
            node = engine.index[host.name]
            if not _alike(host, engine.hosts[node]):
                fleet.set_host(host)
                self._load.recount(node)
            fleet.present[node] = True
            touched.add(node)
        touched.update(self._load.advance(at))
        served, waiting = self._waits.advance(at)
        self._waiting.remove(served)
        self._waiting.add(waiting)
        fleet.refresh(touched, at, looking_ahead=True)


def _lasts(wait: Span | None) -> bool:
    return wait is not None and wait.seconds >= A_MOMENT


def _waits(history: History) -> Iterator[tuple[Wait, Span | None]]:
    """A pod waits for its queue until it is admitted, and for a node from then on."""
    yield from ((wait, waited_span(wait.pod)) for wait in podless_waits(history))
    admissions = queues.admissions(history)
    for pod in history.pods:
        brief = pod.bound is not None and pod.bound - (pod.created or 0) < A_MOMENT
        if pod.demand and not brief and (span := waited_span(pod)):
            admitted = admissions.get(pod.uid, (0, span.start))[1]
            admitted = span.end if queues.is_queue_held(history, pod) else admitted
            unbound = msgspec.structs.replace(pod, node=None)
            yield Wait(unbound, queued=True), Span(span.start, admitted).within(span)
            yield Wait(unbound, queued=False), Span(admitted, span.end).within(span)


def _holds(at: int, pod: Pod) -> bool:
    span = held_span(pod)
    return span is not None and span.start <= at < span.end


def _alike(one: Host, other: Host) -> bool:
    """The history has a host for each day, and most are the same as the day before."""
    node = msgspec.structs.replace(one.node, start=other.node.start, end=other.node.end)
    return (node, one.layout, one.platform) == (other.node, other.layout, other.platform)
