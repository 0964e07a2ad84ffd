"""Dossiers built in memory from a list of objects, with each pod's readings given as spans of hours."""

from dataclasses import replace

from gpuhour.diagnosis.case import Case
from gpuhour.ledger.describe import profile_of
from gpuhour.model import classes
from gpuhour.model.cluster import History, Host, Owned, State
from gpuhour.model.footprints import Footprint, Footprints, PodUse
from gpuhour.model.report import NONE
from gpuhour.model.settings import Settings
from gpuhour.model.telemetry import Telemetry
from gpuhour.model.times import Span
from gpuhour.placement.engine import Engine
from gpuhour.proposals.dossier import Dossier, gather_work
from gpuhour.proposals.pools import read_pools
from gpuhour.sources.objects.snapshot import Snapshot
from tests.builders import seconds

WELL_MEASURED = Footprint(measured_share=1, memory_measured_share=1, days=14)


def readings(measured, working=(), cards=1, used=1):
    def spans(hours):
        return [Span(seconds(start), seconds(end)) for start, end in hours]

    return PodUse(measured=spans(measured), working=spans(working), cards_measured=cards, cards_used=used)


def dossier(*objects, since=0, until=336, uses=None, footprint=None, meters=None, **settings):
    """`uses` is by pod name, and `footprint` has what differs from a well measured one."""
    snapshot, window, chosen = Snapshot(), Span(seconds(since), seconds(until)), Settings(**settings)
    for item in objects:
        snapshot.add(item, "test")
    batch = snapshot.batch(window, complete=True)
    profiles = [(one, profile_of(one, chosen)) for one in sorted(batch.nodes, key=lambda one: one.name)]
    known = {
        "cluster": "c",
        "hosts": [Host(one, profile.layout, profile.platform) for one, profile in profiles],
        "pods": batch.pods,
        "owned": {pod.uid: _owned(pod) for pod in batch.pods if pod.demand},
        "objects": batch.objects,
    }
    state, history = State(at=window.end, **known), History(window=window, observed=[window], **known)
    case = Case(state, Engine(state), history, Telemetry(meters=meters or {}), chosen)
    work = gather_work(state, history)
    footprints = Footprints(
        workloads=dict.fromkeys(work, replace(WELL_MEASURED, **footprint or {})),
        pods={pod.uid: uses[pod.name] for pod in batch.pods if pod.name in (uses or {})},
    )
    return Dossier(
        case=case,
        currency="USD",
        pools=read_pools(case, {}),
        work=work,
        footprints=footprints,
    )


def _owned(pod):
    labels = pod.labels or {}
    signs = classes.Signs(
        pod.workload_kind, pod.requests.get("nvidia.com/gpu", 0) > 1, labels.get("gpuhour.io/class", "")
    )
    return Owned(
        f"{pod.namespace}/{pod.workload_kind}/{pod.workload_name}",
        labels.get("team", pod.namespace),
        labels.get("kueue.x-k8s.io/queue-name", NONE),
        "non-production" if labels.get("env") == "dev" else "production",
        *classes.classify(signs),
    )
