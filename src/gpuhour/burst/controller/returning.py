"""When a machine's pods go home, and when that is called off.

Four things keep it from flapping: a cooldown after the launch, a hold while home has room, a last look at
the evicted pods before the machine goes, and a cooldown after a return that failed.
"""

from dataclasses import replace

from msgspec.structs import replace as changed

from gpuhour.burst.controller import conditions
from gpuhour.burst.controller.probing import Probes
from gpuhour.burst.controller.retiring import retire
from gpuhour.burst.controller.sight import Sight
from gpuhour.burst.controller.tools import Tools
from gpuhour.burst.planning.homecoming import homecoming
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import find
from gpuhour.model.resources import extended
from gpuhour.model.taints import CORDON

_SETTLE_SECONDS = 60
_LOOK_SECONDS = 15  # between looks at home for one machine, unless its hold is shorter


def consider(tools: Tools, sight: Sight, probes: Probes, machine: Machine) -> Machine:
    """For a ready machine that has GPU pods."""
    store, records, status = tools.store, sight.records, machine.status
    policy, now = records.policy_of(machine), records.at
    if policy is None or not policy.spec.return_home:
        return store.set(machine, conditions=conditions.without(status.conditions, "HomeHasRoom", "Probing"))
    timing = policy.spec.timing
    failed = find(status.conditions, "Leaving")
    calm = conditions.age(
        failed.last_transition_time if failed else status.launched_at or status.ready_at, now
    )
    if not tools.due("home", machine.spec.node, min(_LOOK_SECONDS, timing.hold_seconds / 4)):
        probes.keep(machine)
        return machine
    found = homecoming(probes.view(machine), machine)
    had_room = conditions.holds(status.conditions, "HomeHasRoom")
    machine = store.mark(machine, "HomeHasRoom", found.fits, "Fits" if found.fits else "NoRoom", found.reason)
    if not found.fits:
        # A node that a probe calls up waits out the hold, so the probe may begin that much sooner.
        soon = calm >= timing.cooldown_seconds - timing.hold_seconds
        # A placeholder cannot share a DRA claim, and without one it would ask for no GPU.
        worth_it = soon and found.probe and all(extended(pod.requests) for pod in found.probe)
        return probes.run(machine, found.probe) if worth_it else machine
    probes.keep(machine)
    if not had_room:
        store.event(machine, "HomeHasRoom", f"The pods of {machine.spec.node} would fit at home.")
    held = conditions.lasted(machine.status.conditions, "HomeHasRoom", True, timing.hold_seconds, now)
    if held and calm >= timing.cooldown_seconds:
        message = f"Home has had room for its pods for {timing.hold_seconds} seconds, so it drains."
        return retire(tools, machine, "ReturningHome", message)
    return machine


def called_off(sight: Sight, probes: Probes, machine: Machine) -> str:
    policy = sight.records.policy_of(machine)
    if policy and not policy.spec.return_home:
        return "The policy no longer sends pods home."
    if any(pod.outcome is None for pod in sight.guests(machine)):
        found = homecoming(probes.view(machine), machine)
        if not found.fits:
            return f"Home no longer has room. {found.reason}"
    return "A pod found no room at home, and would need a new machine." if _is_missed(sight, machine) else ""


def settle(tools: Tools, sight: Sight, machine: Machine) -> tuple[Machine, bool]:
    """An emptied machine waits a little, since one that is needed again at once would be bought again."""
    machine = tools.store.mark(machine, "Drained", True, "Empty")
    seconds = min(_SETTLE_SECONDS, sight.records.timing_of(machine).hold_seconds)
    return machine, conditions.lasted(machine.status.conditions, "Drained", True, seconds, sight.records.at)


def _is_missed(sight: Sight, machine: Machine) -> bool:
    """Does a pod wait that has no place but this machine?"""
    host = sight.hosts.get(machine.spec.node)
    if not (host and sight.waiting):
        return False
    engine = sight.view().engine
    homeless = [pod for pod in sight.waiting if not engine.check(pod).nodes.any()]
    if not homeless:
        return False
    engine = engine.copy()
    for pod in sight.guests(machine):
        if pod.outcome:
            engine.release(pod)
    taints = [one for one in host.node.taints if one["key"] != CORDON]
    index = engine.set_host(replace(host, node=changed(host.node, unschedulable=False, taints=taints)))
    return any(engine.check(pod).nodes[index] for pod in homeless)
