"""Each machine's next step in the cluster. No provider is called here, so none can hold it up."""

from gpuhour.burst.controller import conditions, offers, returning
from gpuhour.burst.controller.arriving import arrive
from gpuhour.burst.controller.draining import drain_machine, uncordon
from gpuhour.burst.controller.leaving import Cause, must_leave
from gpuhour.burst.controller.probing import Probes
from gpuhour.burst.controller.receipts import write_receipt
from gpuhour.burst.controller.removing import forget
from gpuhour.burst.controller.retiring import leaving_for, retire
from gpuhour.burst.controller.sight import Sight
from gpuhour.burst.controller.tools import Tools
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import find

_OF_A_DRAIN = ("Leaving", "Blocked", "Drained", "HomeHasRoom")


def tend(tools: Tools, sight: Sight) -> None:
    records, probes = sight.records, Probes(tools, sight)
    for node, machine in records.machines.items():
        if machine.status.phase in ("Ready", "Draining"):
            with tools.step("watching", machine.name):
                records.machines[node] = _observe(tools, sight, machine)
    causes = must_leave(tools, sight)
    for node, machine in list(records.machines.items()):
        if not tools.fresh(records.at):
            return
        with tools.step("tending", machine.name):
            if plan := write_receipt(tools, machine, records.plans.get(machine.spec.plan)):
                records.plans[plan.name] = plan
            machine = records.machines[node] = _advance(tools, sight, probes, machine, causes.get(node))
            if machine.status.phase == "Terminating" and machine.status.tried_at is None:
                forget(tools, machine)
    with tools.step("probing"):
        probes.clear_unwanted()


def _observe(tools: Tools, sight: Sight, machine: Machine) -> Machine:
    store, node, before = tools.store, machine.spec.node, machine.status.conditions
    host, now = sight.hosts.get(node), sight.records.at
    ready = bool(host and host.node.ready)
    health = "OffersGpus" if ready else "NodeNotReady" if host else "NodeMissing"
    after = conditions.put(before, "Ready", ready, health, "", now)
    used = find(before, "InUse")
    never = used is None or used.reason == "NeverUsed"
    if guests := sight.guests(machine):
        after = conditions.put(after, "InUse", True, "HasGpuPods", "", now)
    else:
        after = conditions.put(after, "InUse", False, "NeverUsed" if never else "Empty", "", now)
    machine = store.set(machine, conditions=after)
    if conditions.holds(before, "Ready") and not ready:
        store.event(machine, health, f"{node} has stopped answering.", warning=True)
    if guests and never and (location := sight.records.locations.get(machine.spec.quote.offer.location)):
        offers.vindicate(tools, location, machine.spec.quote.offer)
    return machine


def _advance(tools: Tools, sight: Sight, probes: Probes, machine: Machine, cause: Cause | None) -> Machine:
    if cause:
        machine = retire(tools, machine, *cause)
    elif machine.status.phase in ("Launching", "Joining"):
        return arrive(tools, sight, machine)
    elif machine.status.phase == "Ready":
        machine = _serve(tools, sight, probes, machine)
    elif machine.status.phase == "Draining" and (why := _reprieve(sight, probes, machine)):
        return _resume(tools, machine, why)
    if machine.status.phase != "Draining":
        return machine
    probes.give_way(machine)
    machine, empty = drain_machine(tools, machine, sight.records.at)
    if empty and leaving_for(machine) == "ReturningHome":
        machine, empty = returning.settle(tools, sight, machine)
    return tools.store.set(machine, phase="Terminating") if empty else machine


def _serve(tools: Tools, sight: Sight, probes: Probes, machine: Machine) -> Machine:
    records, host = sight.records, sight.hosts.get(machine.spec.node)
    if host and host.node.unschedulable:
        uncordon(tools, machine)
    if sight.guests(machine):
        return returning.consider(tools, sight, probes, machine)
    seconds, idle = (
        records.timing_of(machine).empty_seconds,
        find(machine.status.conditions, "InUse"),
    )
    if not (idle and conditions.lasted((idle,), "InUse", False, seconds, records.at)):
        return tools.store.set(
            machine, conditions=conditions.without(machine.status.conditions, "HomeHasRoom")
        )
    if idle.reason == "NeverUsed" and {pod.uid for pod in machine.spec.pods} & {
        pod.uid for pod in sight.waiting
    }:
        # Buying another of the kind would go the same way, without end.
        problem = f"The pods that {machine.spec.node} was bought for were never scheduled on it."
        offers.set_aside_in(tools, records, machine, problem, offers.PAID_IN_VAIN)
        tools.alert(machine, "NeverUsed", f"{problem} `gpuhour explain` may say why.")
    return retire(tools, machine, "Empty", f"It has had no GPU pod for {seconds} seconds.")


def _reprieve(sight: Sight, probes: Probes, machine: Machine) -> str:
    """Why a draining machine that nothing forces out should stay after all."""
    match leaving_for(machine):
        case "ReturningHome":
            return returning.called_off(sight, probes, machine)
        case "Empty":
            return "A GPU pod has come." if sight.guests(machine) else ""
        case "Unreachable":
            return "Its node is ready again."
    return "The policy allows it again." if sight.guests(machine) else ""


def _resume(tools: Tools, machine: Machine, why: str) -> Machine:
    kept = conditions.without(machine.status.conditions, *_OF_A_DRAIN)
    machine = tools.store.mark(machine, "Leaving", False, "CalledOff", why, phase="Ready", conditions=kept)
    tools.store.event(machine, "Staying", f"{machine.spec.node} stays. {why}")
    uncordon(tools, machine)
    return machine
