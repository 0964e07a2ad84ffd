"""Pods, with their lifetimes and requests, from kube-state-metrics."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuhour.model import demand, vgpu, workloads
from gpuhour.model.cluster import FINISHED
from gpuhour.model.facts import ClaimedDevice, Container, NamedContainer, Pod
from gpuhour.model.names import plain
from gpuhour.model.times import Span
from gpuhour.model.workloads import Owner, Owners
from gpuhour.sources.metrics.dcgm import Holders
from gpuhour.sources.metrics.ksm_nodes import NodeNames, prefixed, timestamp
from gpuhour.sources.metrics.series import Metrics, Presence, Series, combine, total
from gpuhour.sources.objects.pods import POD_ANNOTATIONS, outcome

REQUESTS = "kube_pod_container_resource_requests"
INIT_REQUESTS = "kube_pod_init_container_resource_requests"
CLAIMS = "kube_pod_resourceclaim_info"
PHASE = "kube_pod_status_phase"
_RESTARTS = ("kube_pod_container_status_restarts_total", "kube_pod_init_container_status_restarts_total")
POD_PRESENCE = ("kube_pod_info", REQUESTS)
# One series for each possible state, of which the true one has the value 1.
POD_FLAGS = (
    PHASE,
    "kube_pod_status_reason",
    "kube_pod_status_unschedulable",
    "kube_pod_container_status_terminated_reason",
    "kube_pod_container_status_waiting_reason",
)
POD_FAMILIES = (
    *POD_PRESENCE,
    *POD_FLAGS,
    *_RESTARTS,
    CLAIMS,
    "kube_pod_container_resource_limits",
    INIT_REQUESTS,
    "kube_pod_init_container_info",
    "kube_pod_created",
    "kube_pod_status_scheduled_time",
    "kube_pod_start_time",
    "kube_pod_container_state_started",
    "kube_pod_completion_time",
    "kube_pod_owner",
    "kube_pod_labels",
    "kube_pod_annotations",
    "kube_pod_tolerations",
)
OWNER_FAMILIES = {
    "kube_replicaset_owner": ("ReplicaSet", "replicaset"),
    "kube_job_owner": ("Job", "job_name"),
}
_KEPT_ANNOTATIONS = {plain(key): key for key in POD_ANNOTATIONS}


@dataclass(frozen=True)
class _Context:
    presence: Presence
    window: Span
    observed: list[Span]
    names: NodeNames
    owners: Owners
    holders: Holders
    fractions_seen: bool


def read_pods(
    metrics: Metrics,
    presence: Presence,
    window: Span,
    observed: list[Span],
    names: NodeNames,
    live: Owners,
    holders: Holders,
) -> Iterator[Pod]:
    by_pod: dict[tuple[str, str, str], Metrics] = defaultdict(lambda: defaultdict(list))
    for family in POD_FAMILIES:
        for series in metrics.get(family, ()):
            by_pod[series.label("namespace"), series.label("pod"), series.label("uid")][family].append(series)
    owners = dict(live)
    for family, (kind, label) in OWNER_FAMILIES.items():
        for series in metrics.get(family, ()):
            owners[series.label("namespace"), Owner(kind, series.label(label))] = _owner(series, "owner")
    fractions_seen = any(
        prefixed(series, "annotation_").keys() & {"gpu_fraction", "gpu_memory"}
        for series in metrics.get("kube_pod_annotations", ())
    )
    context = _Context(presence, window, observed, names, owners, holders, fractions_seen)
    for (namespace, name, uid), own in by_pod.items():
        # Relabelling sometimes drops the UID from a few families.
        nameless = by_pod.get((namespace, name, ""), {}) if uid else {}
        if name and (pod := _pod(namespace, name, uid, defaultdict(list, {**nameless, **own}), context)):
            yield pod


def _owner(series: Series, prefix: str) -> Owner | None:
    kind, name = series.label(prefix + "_kind"), series.label(prefix + "_name")
    return None if kind in ("", "<none>") else Owner(kind, name)


def _time(own: Metrics, family: str) -> int | None:
    return max(filter(None, (timestamp(series.peak.max()) for series in own[family])), default=None)


def _pod(namespace: str, name: str, uid: str, own: Metrics, context: _Context) -> Pod | None:
    listed = own["kube_pod_info"] or own[REQUESTS]
    if not listed:
        return None
    placed = [series for series in listed if context.names.of(series)]
    created = _time(own, "kube_pod_created")
    bound = _time(own, "kube_pod_status_scheduled_time") or _time(own, "kube_pod_start_time")
    phases = _phases(own)
    alive = [series for phase, series in phases.items() if phase not in FINISHED]
    ended = next((phase for phase in FINISHED if phase in phases), None)
    runs = context.presence.runs(total(alive) if alive else combine(listed), created or bound or 0)
    first_seen = (
        max(context.presence.runs(combine(placed), created or 0)[0].start, created or 0) if placed else None
    )

    # A completion time appears as soon as any one container ends, so the phase has the last word.
    finished = _time(own, "kube_pod_completion_time") if ended or not phases else None
    first = min(time for time in (created, bound, runs[0].start) if time is not None)
    last_seen = (bound or first) if ended and not alive else max(runs[-1].end, bound or 0)
    window = context.window
    if window.seconds and (first >= window.end or (finished or last_seen) <= window.start):
        return None

    vanished = last_seen < window.end and any(span.start <= last_seen < span.end for span in context.observed)

    labels = _merged(own["kube_pod_labels"], "label_") or context.holders.labels.get((namespace, name))
    noted = _merged(own["kube_pod_annotations"], "annotation_")
    annotations = {
        key: noted[spelled] for spelled, key in _KEPT_ANNOTATIONS.items() if spelled in noted
    } or None
    owned = [_owner(series, "owner") for series in sorted(own["kube_pod_owner"], key=_controller_first)]
    owner = next(filter(None, [*owned, _owner(listed[0], "created_by")]), None)
    workload = workloads.top_workload(namespace, name, owner, labels, context.owners)
    containers = _containers(own)
    devices = [ClaimedDevice(device) for device in sorted(context.holders.devices.get((namespace, name), ()))]
    hidden_sharers = namespace in demand.RESERVATION_NAMESPACES and not context.fractions_seen
    reasons = _reasons(own, "kube_pod_status_reason", "kube_pod_container_status_terminated_reason")
    starts = (timestamp(series.peak.min()) for series in own["kube_pod_container_state_started"])
    unseen = bool(own[CLAIMS]) or hidden_sharers
    card = context.holders.cards.get((namespace, name))
    claimed = {vgpu.CARD: card, **(annotations or {})} if card else annotations
    asked = demand.read_demand(namespace, labels, claimed, containers, None, devices, unseen)
    return Pod(
        uid=uid or f"{namespace}/{name}",
        namespace=namespace,
        name=name,
        first_seen=first_seen,
        last_seen=min(last_seen, window.end),
        created=created,
        bound=bound if placed else None,
        started=min(filter(None, starts), default=None),
        finished=finished,
        node=max((context.names.of(series) for series in placed), default=None),
        phase=ended or max(phases, key=lambda phase: (phases[phase].starts[-1], phase), default=None),
        outcome=outcome(ended, reasons) if ended else "deleted" if vanished else None,
        waiting_reason=_waiting_reason(own),
        restarts=_restarts(own),
        workload_kind=workload.kind,
        workload_name=workload.name,
        labels=labels,
        annotations=annotations,
        requests=demand.effective_requests(containers, {}),
        demand=asked,
        scheduling=_scheduling(own, listed[0]),
        containers=_named_containers(own) if asked else None,
    )


def _restarts(own: Metrics) -> int | None:
    """Containers add, and scrapes of the same container do not."""
    counts: dict[str, float] = defaultdict(float)
    for series in (one for family in _RESTARTS for one in own[family]):
        name = series.label("container")
        counts[name] = max(counts[name], min(series.peak.max(), 2**31))
    return int(sum(counts.values())) if counts else None


def _controller_first(series: Series) -> tuple[bool, str]:
    return series.label("owner_is_controller") != "true", series.label("owner_name")


def _phases(own: Metrics) -> dict[str, Series]:
    """Azure's store can answer in lower case."""
    copies = defaultdict(list)
    for series in own[PHASE]:
        copies[series.label("phase").capitalize()].append(series)
    return {phase: combine(group) for phase, group in copies.items()}


def _waiting_reason(own: Metrics) -> str | None:
    """The latest; a container's reason can only follow the scheduler's."""
    waits = own["kube_pod_container_status_waiting_reason"]
    if waits:
        return max((series.starts[-1], series.label("reason")) for series in waits)[1]
    return "Unschedulable" if own["kube_pod_status_unschedulable"] else None


def _reasons(own: Metrics, *families: str) -> list[str]:
    return [
        reason for family in families for reason in sorted(series.label("reason") for series in own[family])
    ]


def _merged(family: list[Series], prefix: str) -> dict[str, str]:
    ordered = sorted(family, key=lambda series: (series.starts[-1], sorted(series.labels.items())))
    return {key: value for series in ordered for key, value in prefixed(series, prefix).items()}


def _containers(own: Metrics) -> list[Container]:
    def by_container(*families: str) -> dict[str, dict[str, float]]:
        asked: dict[str, dict[str, float]] = defaultdict(dict)
        for series in (one for family in families for one in own[family]):
            asked[series.label("container")][series.label("resource")] = float(series.peak.max())
        return dict(sorted(asked.items()))

    sidecars = {
        series.label("container")
        for series in own["kube_pod_init_container_info"]
        if series.label("restart_policy") == "Always"
    }
    starting = by_container(INIT_REQUESTS)
    # Their order is not exported, so init containers are taken to run before any sidecar.
    return [
        *(Container("init", asked) for name, asked in starting.items() if name not in sidecars),
        *(Container("sidecar", asked) for name, asked in starting.items() if name in sidecars),
        *(
            Container("app", asked)
            for asked in by_container("kube_pod_container_resource_limits", REQUESTS).values()
        ),
    ]


def _named_containers(own: Metrics) -> list[NamedContainer]:
    """In order of name, and with resources in `plain` spelling, as no more is exported."""
    found: dict[tuple[bool, str], tuple[dict[str, str], dict[str, str]]] = {}
    for family, side in ((INIT_REQUESTS, 0), (REQUESTS, 0), ("kube_pod_container_resource_limits", 1)):
        for series in own[family]:
            sides = found.setdefault((family == INIT_REQUESTS, series.label("container")), ({}, {}))
            sides[side][series.label("resource")] = f"{series.peak.max():.3f}".rstrip("0").rstrip(".")
    return [NamedContainer(name, *found[init, name], init) for init, name in sorted(found)]


def _scheduling(own: Metrics, info: Series) -> dict[str, Any]:
    parts = ("key", "operator", "value", "effect")
    tolerated = sorted(
        {tuple(series.label(part) for part in parts) for series in own["kube_pod_tolerations"]}
    )
    found = {
        "priorityClassName": info.label("priority_class"),
        "tolerations": [
            {part: text for part, text in zip(parts, one, strict=True) if text} for one in tolerated
        ],
    }
    return {name: value for name, value in found.items() if value}
