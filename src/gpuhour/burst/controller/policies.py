"""A policy's status, and its finalizer."""

from gpuhour.burst.controller import conditions
from gpuhour.burst.controller.providing import Standing
from gpuhour.burst.controller.records import Records
from gpuhour.burst.controller.retiring import hourly_cost
from gpuhour.burst.controller.tools import Tools
from gpuhour.model.burst.meta import find
from gpuhour.model.burst.policies import Policy

_UNSCOPED = (
    "The policy is Automatic and has no workloads.namespaceSelector, so anyone who may create a pod "
    "can make it buy machines, up to its limits."
)
_FINE = ("Idle", "Buying")


def report(tools: Tools, records: Records, policy: Policy, standing: Standing) -> Policy:
    spec, now, before = policy.spec, records.at, policy.status.conditions
    missing = [one for one in spec.locations if one not in records.locations]
    lacking = f"There is no BurstLocation for {', '.join(missing)}." if missing else ""
    usable = len(missing) < len(spec.locations)
    after = conditions.put(before, "Ready", usable, "LocationMissing" if missing else "Ready", lacking, now)
    after = conditions.put(
        after, "PodsWaiting", standing.reason not in _FINE, standing.reason, standing.message, now
    )
    selector = spec.workloads.namespace_selector or {}
    if spec.mode == "Automatic" and not any(selector.values()):
        after = conditions.put(after, "Unscoped", True, "NoNamespaceSelector", _UNSCOPED, now)
    else:
        after = conditions.without(after, "Unscoped")
    running = [
        one for one in records.machines_of(policy) if one.status.launched_at and not one.status.terminated_at
    ]
    policy = tools.store.set(
        policy,
        observed_generation=policy.metadata.generation,
        nodes=len(records.nodes_of(policy)),
        node_names=tuple(sorted(records.nodes_of(policy))),
        waiting_pods=standing.waiting,
        cost_per_hour=round(sum(hourly_cost(one.spec.quote) for one in running), 4),
        conditions=after,
    )
    if conditions.holds(after, "Unscoped") and not conditions.holds(before, "Unscoped"):
        tools.alert(policy, "NoNamespaceSelector", _UNSCOPED)
    old = find(before, "PodsWaiting")
    if standing.reason in ("NoOffer", "AtLimit") and not (old and old.reason == standing.reason):
        tools.store.event(policy, standing.reason, standing.message, warning=True)
    return policy


def finish(tools: Tools, records: Records, policy: Policy) -> None:
    """A deleted policy stays in view until its last machine has gone."""
    if not records.nodes_of(policy):
        tools.store.release(policy)
    else:
        report(
            tools, records, policy, Standing(0, "Idle", "It is deleted, and waits for its machines to go.")
        )
