"""Emptying a node through the Eviction API. No pod is ever deleted, so no budget can be broken."""

from dataclasses import dataclass
from datetime import datetime

from gpuhour.burst.controller import conditions
from gpuhour.burst.controller.retiring import hourly_cost
from gpuhour.burst.controller.tools import Tools
from gpuhour.kube.client import Object
from gpuhour.kube.resource import NODES, PODS
from gpuhour.kube.write import EvictionRefused
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import GROUP, find
from gpuhour.model.cluster import FINISHED
from gpuhour.model.scheduling import MIRROR

CORDONED = f"{GROUP}/cordoned"  # tells our cordon from an administrator's
_OVERSTAY = 60  # seconds past its grace period, after which a pod is one that its node cannot confirm
_PATIENCE = 900  # seconds for which a budget may hold a drain before people are alerted


@dataclass(frozen=True)
class Progress:
    empty: bool
    held: tuple[str, ...] = ()  # a sentence for each pod that a budget holds


def drain(tools: Tools, node: str, mark: str, read_at: float) -> Progress:
    """`mark` differs from drain to drain, so that a late `uncordon` of an earlier one fails."""
    found = tools.api.get(NODES, node)
    if found is None:
        return Progress(empty=True)
    ours = found["metadata"].get("annotations", {}).get(CORDONED)
    closed = found.get("spec", {}).get("unschedulable")
    if not closed or ours not in (None, mark):
        meta = {"annotations": {CORDONED: mark}, "resourceVersion": found["metadata"]["resourceVersion"]}
        tools.api.patch(NODES, node, {"metadata": meta, "spec": {"unschedulable": True}})
    now, held = tools.clock(), []
    pods = [one for one in tools.api.list(PODS, fields=f"spec.nodeName={node}") if _must_leave(one, now)]
    for meta in (pod["metadata"] for pod in pods):
        if not meta.get("deletionTimestamp") and tools.fresh(read_at):
            try:
                tools.api.evict(meta["namespace"], meta["name"], meta["uid"])
            except EvictionRefused as error:
                held.append(f"{meta['namespace']}/{meta['name']} is held: {str(error).rstrip('.')}.")
    # The scheduler may have been binding a pod as we cordoned, so only a later look finds the node empty.
    return Progress(empty=bool(closed) and not pods, held=tuple(held))


def drain_machine(tools: Tools, machine: Machine, read_at: float) -> tuple[Machine, bool]:
    """Whether it is empty. A budget that holds it is named, with what the wait costs."""
    store, node, now = tools.store, machine.spec.node, tools.clock()
    leaving = find(machine.status.conditions, "Leaving")
    progress = drain(tools, node, leaving.last_transition_time.isoformat() if leaving else "", read_at)
    before = find(machine.status.conditions, "Blocked")
    if not progress.held:
        return store.set(
            machine, conditions=conditions.without(machine.status.conditions, "Blocked")
        ), progress.empty
    cost = hourly_cost(machine.spec.quote)
    message = (
        f"{' '.join(progress.held[:3])} "
        f"Meanwhile {node} costs ${cost:,.2f} an hour (${cost * 24:,.0f} a day). "
        "Run `kubectl rollout restart` on a Deployment, which surges, or add a replica, or loosen the budget."
    )
    machine = store.mark(machine, "Blocked", True, "DisruptionBudget", message)
    if before is None:
        store.event(machine, "DrainBlocked", message, warning=True)
    elif conditions.age(before.last_transition_time, now) >= _PATIENCE and tools.due(
        "blocked", node, 6 * 3600
    ):
        tools.alert(machine, "DrainBlocked", message)
    return machine, False


def uncordon(tools: Tools, machine: Machine) -> None:
    found = tools.api.get(NODES, machine.spec.node)
    if not found or CORDONED not in found["metadata"].get("annotations", {}):
        return
    # Read after the node: a drain that begins later changes the node, and so fails the patch.
    if (current := tools.store.again(machine)) and current.status.phase == "Ready":
        meta = {"annotations": {CORDONED: None}, "resourceVersion": found["metadata"]["resourceVersion"]}
        tools.api.patch(NODES, machine.spec.node, {"metadata": meta, "spec": {"unschedulable": None}})


def _must_leave(pod: Object, now: float) -> bool:
    meta = pod["metadata"]
    if pod.get("status", {}).get("phase") in FINISHED or MIRROR in meta.get("annotations", {}):
        return False
    if any(owner.get("kind") == "DaemonSet" for owner in meta.get("ownerReferences", ())):
        return False
    ends = meta.get("deletionTimestamp")
    return not ends or conditions.age(datetime.fromisoformat(ends), now) < _OVERSTAY
