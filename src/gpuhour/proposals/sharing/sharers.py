"""Workloads that could share, and how many slices or replicas they need between them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuhour.diagnosis.bodies import once
from gpuhour.model.cluster import Host, held_span
from gpuhour.model.facts import Pod
from gpuhour.model.times import Span
from gpuhour.proposals.dossier import Dossier, Work
from gpuhour.proposals.drafts import Decline, Edit, PodChange
from gpuhour.proposals.needs import LEAST_DAYS, Need
from gpuhour.proposals.patches import owners
from gpuhour.proposals.sharing.methods import Candidate

_SURGING = ("Deployment", "Rollout", "InferenceService", "Service", "NIMService", "SeldonDeployment")
_ONE_OFF = ("Job", "Pod")


@dataclass(frozen=True, kw_only=True, eq=False)
class Sharer:
    """One workload, or all the notebooks that a hub spawns."""

    target: str
    works: Sequence[Work]
    need: Need
    held: float  # in cards, by each pod
    holds: str  # the resource that it asks for now
    asks: str  # and the one that it would
    part: float = 1  # of a card that one of those takes up
    memory_mib: float = 0  # that it could then use
    memory_fraction: float | None = None  # for a server that reserves memory
    # For a share that is several resources and not 1 of `asks`, which is then those in words.
    amounts: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # that its pods would need
    spans: Sequence[Span]
    mean: float  # pods
    surge: int

    @property
    def host(self) -> Host:
        return self.works[-1].host

    @property
    def pod(self) -> Pod:
        return self.works[-1].newest

    @cached_property
    def peak(self) -> int:
        return int(busiest((span, 1) for span in self.spans)[0])

    @property
    def gain(self) -> float:
        """In cards. Its slices are set aside all the time, though it may hold its cards for only some."""
        return self.mean * self.held - self.peak * self.part


def sharer_of(dossier: Dossier, target: str, ones: Sequence[Candidate], need: Need, asks: str) -> Sharer:
    history, works = dossier.case.history, [one.work for one in ones]
    spans = [span.within(history.window) for work in works for pod in work.pods if (span := held_span(pod))]
    observed = sum(span.seconds for span in history.observed)
    held = sum(span.within(seen).seconds for span in spans for seen in history.observed)
    # Pods that wait now, or that came after the window, need room too.
    live = sum(len(work.live) for work in works)
    mean = held / observed if observed else 0
    if len(works) == 1 and works[0].newest.workload_kind in ("Deployment", "StatefulSet") and spans:
        # One that is newer than the window has run ever since it came.
        since = Span(min(span.start for span in spans), history.window.end)
        mean = held / max(1, sum(seen.within(since).seconds for seen in history.observed))
    return Sharer(
        target=target,
        works=works,
        need=need,
        held=ones[-1].held,
        holds=ones[-1].resource,
        asks=asks,
        spans=[*spans, *[Span(history.window.end, history.window.end + 1)] * live],
        mean=mean,
        surge=_surge(dossier, works[-1]),
    )


def busiest(amounts: Iterable[tuple[Span, float]]) -> tuple[float, int]:
    """The highest sum at one moment, and the last moment with it."""
    changes: dict[int, float] = defaultdict(float)
    for span, amount in amounts:
        changes[span.start] += amount
        changes[span.end] -= amount
    level, best = 0.0, (0.0, 0)
    for time in sorted(changes):
        level += changes[time]
        best = max(best, (round(level, 6), time))
    return best


@dataclass(frozen=True)
class Wanted:
    """Slices or replicas by resource, for the busiest moment of each."""

    pods: Mapping[Sharer, int]
    peak: Counter[str] = field(default_factory=Counter)
    surge: Counter[str] = field(default_factory=Counter)  # for one rollout at a time
    headroom: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> Counter[str]:
        return self.peak + self.surge + self.headroom


def wanted_by(dossier: Dossier, sharers: Sequence[Sharer]) -> Wanted:
    sorts, pods = defaultdict(list), dict[Sharer, int]()
    found = Wanted(pods)
    for one in sharers:
        sorts[one.asks].append(one)
    for resource, own in sorts.items():
        peak, at = busiest((span, 1) for one in own for span in one.spans)
        pods |= {one: sum(span.start <= at < span.end for span in one.spans) for one in own}
        found.peak[resource], found.surge[resource] = int(peak), max(one.surge for one in own)
    # A free GPU was room for one more pod, so it becomes one more slice for the class's largest workload.
    by_size = sorted(sharers, key=lambda one: one.peak)
    for one in {one.works[-1].owned.work_class: one for one in by_size}.values():
        for pools, gpus in dossier.policy(one.works[-1].owned).headrooms:
            if not pools or one.host.pool in pools:
                found.headroom[one.asks] += math.ceil(round(gpus / one.held, 6))
    return found


def _surge(dossier: Dossier, work: Work) -> int:
    pod = work.newest
    if pod.workload_kind not in _SURGING:
        return 0
    strategy = _strategies(dossier).get((pod.namespace, pod.workload_name), {})
    if strategy.get("type") == "Recreate":
        return 0
    update = strategy.get("rollingUpdate")
    most = str(update.get("maxSurge") if isinstance(update, dict) else "")
    if most.isdecimal():
        return min(int(most), len(work.live))
    percent = int(most[:-1]) if most.endswith("%") and most[:-1].isdecimal() else 25
    return math.ceil(max(1, len(work.live)) * min(100, percent) / 100)


@once
def _strategies(dossier: Dossier) -> Mapping[tuple[str, str], Mapping[str, object]]:
    deployments = dossier.case.state.of_kind("Deployment")
    return {(one.namespace, one.name): one.get("spec.strategy", {}) for one in deployments}


def is_passing(dossier: Dossier, work: Work) -> bool:
    """A job that will be over before there is history enough to judge it."""
    footprint = dossier.footprints.workloads.get(work.name)
    young = footprint is None or footprint.days < LEAST_DAYS
    return young and work.newest.workload_kind in _ONE_OFF and work.owned.work_class != "interactive"


def require_allowed(dossier: Dossier, work: Work) -> None:
    if dossier.policy(work.owned).sharing is False:
        name = work.owned.work_class
        raise Decline(
            f"It would fit on part of a card, but the class {name} is declared with `sharing: no`. "
            f"Remove classes.{name}.sharing from the settings to allow it."
        )


def patch_owner(
    dossier: Dossier,
    one: Sharer,
    resource: str,
    selector: Mapping[str, str],
    tolerations: Sequence[dict[str, str]] = (),
) -> Edit:
    """Raises Decline."""
    change = PodChange(
        resources={} if resource == one.holds else {one.holds: None, **(one.amounts or {resource: 1})},
        labels=dict(one.labels),
        node_selector=dict(selector),
        tolerations=tolerations,
        memory_fraction=one.memory_fraction,
    )
    return owners.change_pods(dossier, one.target, change)
