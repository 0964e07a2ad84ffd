"""Taking away a machine, its Node, token and peer, and last its record, which stands for them all."""

from gpuhour.burst.controller.conditions import age, holds, lasted, moment
from gpuhour.burst.controller.draining import drain_machine
from gpuhour.burst.controller.launching import LATE_SECONDS, note
from gpuhour.burst.controller.receipts import write_receipt
from gpuhour.burst.controller.retiring import leaving_for
from gpuhour.burst.controller.tools import Tools
from gpuhour.kube.resource import NODES
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.plans import Plan
from gpuhour.model.errors import Unavailable

_PATIENCE = 900


def remove(tools: Tools, machine: Machine, location: Location) -> None:
    store, node, zone = tools.store, machine.spec.node, machine.spec.quote.offer.zone
    tools.joiner.revoke(node)
    provider = tools.provider(location)
    found = provider.find(node, zone)
    began = tools.clock()
    # What a stock-out leaves behind never ran.
    if found and (found.state != "ending" or leaving_for(machine) not in ("SoldOut", "OverQuota")):
        machine = store.mark(note(tools, machine, found), "Listed", True, "Found", terminated_at=None)
    if leaving_for(machine) != "MachineGone" and not (found and found.state == "ending"):
        # Its node may have registered, or come back, since the decision.
        machine, empty = drain_machine(tools, machine, began)
        if not (empty and tools.fresh(began)):
            return
    if not provider.terminate(node, zone, tools.joiner.leave_script(node, location)):
        store.set(machine, terminated_at=None)
        return
    listed = holds(machine.status.conditions, "Listed")
    if not (listed or machine.spec.quote.offer.owned) and _answers(tools, node):
        raise Unavailable(
            f"{location.id} does not list {node}, though its node still answers. If the location's Secret "
            "is now of another account, put the old one back."
        )
    # One that was never listed may have run until the wait for it is over.
    ended = machine.status.terminated_at if listed else None
    machine = store.set(machine, terminated_at=ended or moment(tools.clock()))
    status = machine.status
    unsure = status.open_tries > 0 or (status.instance_id and not listed)
    if not unsure or age(status.tried_at, began) > LATE_SECONDS:
        forget(tools, machine)
    elif not found:
        tools.api.delete(NODES, node)


def forget(tools: Tools, machine: Machine) -> None:
    """For a machine that is known to be gone, or was never asked for."""
    store, node = tools.store, machine.spec.node
    tools.api.delete(NODES, node)
    write_receipt(tools, machine, store.get(Plan, machine.spec.plan), final=True)
    if not tools.joiner.remove(node):
        problem = "The gateway has yet to drop its peer."
        machine = store.mark(machine, "PeerRemoved", False, "AwaitingGateway", problem)
        long = lasted(machine.status.conditions, "PeerRemoved", False, _PATIENCE, tools.clock())
        if long and tools.due("gateway alert", node, 6 * 3600):
            held = f"{node} has ended, but keeps its place under maxNodes."
            tools.alert(machine, "AwaitingGateway", f"{held} {problem} Read the log of the gateway's pod.")
        return
    store.release(machine)
    store.delete(machine)
    if machine.status.launched_at:
        store.event(machine, "Removed", f"{node} is gone, with its disks, Node, token and tunnel peer.")


def _answers(tools: Tools, node: str) -> bool:
    conditions = (tools.api.get(NODES, node) or {}).get("status", {}).get("conditions") or ()
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
