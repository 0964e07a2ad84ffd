"""The smallest safe change that lifts each kind of scale-down blocker."""

from typing import NamedTuple

from gpuhour.diagnosis.autoscalers import Stay, karpenter
from gpuhour.diagnosis.autoscalers.budgets import budgets_of
from gpuhour.diagnosis.bodies import mappings, text, whole, words
from gpuhour.model.cluster import Host, workload_of
from gpuhour.model.facts import Pod
from gpuhour.model.proposals import Patch, Ref, Sign
from gpuhour.placement.engine import stays_with_node
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline, Edit, PodChange
from gpuhour.proposals.patches.owners import change_pods
from gpuhour.proposals.rules.placement.moving import restartable

_APP_LABELS = ("k8s-app", "app.kubernetes.io/name", "app")
_REASONS = ("Empty", "Drifted", "Underutilized")
_DECLARE = "If it can be restarted without loss, declare `checkpoints` or `preemptible` for its class."


class Lift(NamedTuple):
    step: str  # the same for every node that one change frees
    edit: Edit
    sign: Sign | None = None


def is_liftable(stay: Stay) -> bool:
    """A pool's size, policy and delay are other rules' to change."""
    return bool(stay.pod or stay.annotation or stay.code == "node-budget")


def lift(dossier: Dossier, host: Host, stay: Stay) -> Lift:
    if stay.pod is None:
        return _node_annotation(host, stay.annotation) if stay.annotation else _node_budget(dossier, host)
    if stay.annotation:
        return _pod_annotation(dossier, stay.pod, stay)
    return (
        _budget(dossier, stay.pod, stay) if stay.code == "disruption-budget" else _system_pod(stay.pod, stay)
    )


def require_restartable(dossier: Dossier, pod: Pod, told: str) -> None:
    if not restartable(dossier, pod):
        cure = (
            _DECLARE
            if pod.demand and pod.workload_kind != "Pod"
            else "Move it off GPU nodes when it can stop."
        )
        raise Decline(f"{told} Nothing shows that {workload_of(pod)} can be restarted, so it stays. {cure}")


def _merge(name: str, summary: str, ref: Ref, do: object, undo: object) -> Edit:
    return Edit(
        [Patch(name=name, summary=summary, how="merge", target=ref, body=do)],
        [
            Patch(
                name=f"{name}-undo",
                summary=f"Restore {ref.kind} {ref.name}",
                how="merge",
                target=ref,
                body=undo,
            )
        ],
    )


def _node_annotation(host: Host, key: str) -> Lift:
    do, undo = ({"metadata": {"annotations": {key: value}}} for value in (None, "true"))
    name = f"{host.name}-{key.rpartition('/')[2]}"
    edit = _merge(name, f"Remove {key} from {host.name}", Ref("v1", "Node", host.name), do, undo)
    return Lift(f"Ask who set {key} on {host.name}, then remove it. The node's disks go with the node.", edit)


def _pod_annotation(dossier: Dossier, pod: Pod, stay: Stay) -> Lift:
    require_restartable(dossier, pod, stay.message)
    name = workload_of(pod)
    edit = change_pods(dossier, name, PodChange(annotations={stay.annotation: None}))
    where = "on every node" if stays_with_node(pod) else "once"
    step = f"Remove {stay.annotation} from {name}, if its owners agree. That restarts its pods {where}."
    sign = Sign("pod-field", name, path=("annotations", stay.annotation))
    return Lift(step, edit, sign if pod.demand else None)


def _budget(dossier: Dossier, pod: Pod, stay: Stay) -> Lift:
    require_restartable(dossier, pod, stay.message)
    budget, *more = budgets_of(dossier.case.state, pod)
    expected, healthy = (whole(budget.get(f"status.{name}")) for name in ("expectedPods", "currentHealthy"))
    if more:
        raise Decline(f"{stay.message} Delete all but one of them.")
    if (expected or 0) < 2:
        raise Decline(f"{stay.message} With no second replica seen, an eviction would be an outage. Add one.")
    if healthy != expected:
        raise Decline(f"{stay.message} Not all its {expected} pods are healthy, so mend those first.")
    ref = Ref("policy/v1", "PodDisruptionBudget", budget.name, pod.namespace)
    before = {name: budget.get(f"spec.{name}") for name in ("minAvailable", "maxUnavailable")}
    summary = f"Let {ref.namespace}/{ref.name} evict one of its {expected} pods at a time"
    after = {"minAvailable": None, "maxUnavailable": 1}
    edit = _merge(f"{ref.namespace}-{ref.name}-budget", summary, ref, {"spec": after}, {"spec": before})
    sign = Sign("object", f"{ref.kind}/{ref.namespace}/{ref.name}", value=1, path=("spec", "maxUnavailable"))
    return Lift(f"{summary}, if the rest can carry its load.", edit, sign)


def _system_pod(pod: Pod, stay: Stay) -> Lift:
    """A budget, since a platform would undo a change to its own add-on."""
    labels = pod.labels or {}
    key = next((key for key in _APP_LABELS if key in labels), None)
    if pod.workload_kind != "Deployment" or key is None:
        raise Decline(
            f"{stay.message} It may not come back if evicted. Move it off GPU nodes when it can stop."
        )
    ref = Ref("policy/v1", "PodDisruptionBudget", pod.workload_name, pod.namespace)
    body = {
        "apiVersion": ref.api_version,
        "kind": ref.kind,
        "metadata": {"name": ref.name, "namespace": ref.namespace},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {key: labels[key]}}},
    }
    name, summary = f"{ref.namespace}-{ref.name}-budget", f"Give {workload_of(pod)} a disruption budget"
    edit = Edit(
        [Patch(name=name, summary=summary, how="apply", target=ref, body=body)],
        [Patch(name=f"{name}-delete", summary="Delete that budget", how="delete", target=ref)],
    )
    step = (
        f"{summary}, which lets Cluster Autoscaler move one pod at a time. Check first that it has none "
        f"(`kubectl -n {ref.namespace} get pdb`), as two forbid every eviction."
    )
    return Lift(step, edit, Sign("object", f"{ref.kind}/{ref.namespace}/{ref.name}"))


def _node_budget(dossier: Dossier, host: Host) -> Lift:
    pool = karpenter.node_pools(dossier.case.state)[karpenter.owner_of(host)]
    before, after = mappings(pool.get("spec.disruption.budgets")), []
    for budget in before:
        if text(budget.get("nodes")) not in ("0", "0%") or budget.get("schedule"):
            after.append(budget)
        elif rest := [one for one in words(budget.get("reasons")) or _REASONS if one != "Empty"]:
            after.append({**budget, "reasons": rest})
    after.append({"nodes": "1", "reasons": ["Empty"]})
    summary = f"Let NodePool {pool.name} remove one empty node at a time"
    do, undo = ({"spec": {"disruption": {"budgets": budgets}}} for budgets in (after, before))
    edit = _merge(f"{pool.name}-budgets", summary, Ref("karpenter.sh/v1", "NodePool", pool.name), do, undo)
    sign = Sign("object", f"NodePool/{pool.name}", value=after, path=("spec", "disruption", "budgets"))
    return Lift(f"{summary}. Nodes with pods stay protected.", edit, sign)
