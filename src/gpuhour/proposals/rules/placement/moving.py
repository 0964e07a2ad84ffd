"""Which pods can be restarted, and whether they have somewhere else to go."""

from collections.abc import Iterable

from msgspec import structs

from gpuhour.model.facts import Pod
from gpuhour.model.workloads import RECURRING_KINDS
from gpuhour.placement.engine import Engine
from gpuhour.placement.room import Flags
from gpuhour.proposals.dossier import Dossier

_STATELESS = ("Deployment", "ReplicaSet", "Rollout", "DaemonSet")


def restartable(dossier: Dossier, pod: Pod) -> bool:
    """GPU work only when its class is declared so. A bare pod has nothing to bring it back."""
    if owned := dossier.case.state.owned.get(pod.uid) or dossier.case.history.owned.get(pod.uid):
        return pod.workload_kind != "Pod" and dossier.policy(owned).restartable
    return pod.workload_kind in _STATELESS and not pod.scheduling.get("volumeClaims")


def rolls_safely(dossier: Dossier, pod: Pod) -> bool:
    """A change to its template loses no work: it rolls as any release does, or waits for a new run."""
    owned = dossier.case.state.owned.get(pod.uid) or dossier.case.history.owned.get(pod.uid)
    serves = owned is not None and owned.work_class == "online-inference"
    return serves or pod.workload_kind in RECURRING_KINDS or restartable(dossier, pod)


def rehome(engine: Engine, pods: Iterable[Pod], allowed: Flags) -> Pod | None:
    """Move them in the engine, the largest first, until one fits nowhere. That one is returned."""
    for pod in sorted(pods, key=lambda pod: (-engine.gpus_of(pod), -pod.requests.get("cpu", 0), pod.name)):
        engine.release(pod)
        spot = engine.choose(structs.replace(pod, node=None), allowed=allowed)
        if spot is None:
            return pod
        engine.bind(pod, spot.node, spot.cards)
    return None
