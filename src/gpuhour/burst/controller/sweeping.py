"""Whatever is ours and has no record: after a record was forced away, or a call landed very late.

Things are listed before the records are. A record precedes what it stands for, and node names never recur,
so what then has no record never will.
"""

from gpuhour.burst.controller.conditions import age, holds, moment
from gpuhour.burst.controller.draining import drain
from gpuhour.burst.controller.launching import LATE_SECONDS
from gpuhour.burst.controller.receipts import close_receipt
from gpuhour.burst.controller.records import SETTLED, open_receipts
from gpuhour.burst.controller.tools import Tools
from gpuhour.kube.resource import NODES
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.plans import Plan
from gpuhour.model.cluster import State
from gpuhour.model.errors import GpuhourError

SWEEP_SECONDS = 300
_MARK = "orphan"


def sweep_location(tools: Tools, location: Location) -> None:
    """It also tells whether the location answers, and lets a deleted one go once it is clear."""
    store = tools.store
    try:
        provider = tools.provider(location)
        listed = {one.name: one for one in provider.instances()}
    except GpuhourError as error:
        problem = type(error).__name__, str(error)
        store.amend(location, lambda one: store.mark(one, "Ready", False, *problem))
        raise
    receipts = {
        one.node: (plan, one)
        for plan, one in open_receipts(store.every(Plan, f"!{SETTLED}"))
        if one.quote.offer.location == location.id
    }
    machines = store.every(Machine)
    orphans = sorted((listed.keys() | receipts.keys()) - {one.spec.node for one in machines})
    for node in orphans:
        with tools.step("sweeping", node):
            found, began = listed.get(node), tools.clock()
            if found and found.state != "ending":
                progress = drain(tools, node, _MARK, began)
                if progress.held and tools.due("blocked", node, 6 * 3600):
                    tools.alert(location, "DrainBlocked", f"{node} has no record. {progress.held[0]}")
                if not (progress.empty and tools.fresh(began)):
                    continue
                store.event(location, "Orphan", f"{node} has no record, and is being removed.", warning=True)
            elif not found and age(receipts[node][1].launched_at, began) <= LATE_SECONDS:
                continue
            zone = found.zone if found else receipts[node][1].quote.offer.zone
            gone = provider.terminate(node, zone, tools.joiner.leave_script(node, location))
            tools.api.delete(NODES, node)
            if gone and node in receipts:
                close_receipt(tools, receipts[node][0], node, moment(tools.clock()))
    used = orphans or any(one.spec.quote.offer.location == location.id for one in machines)
    if location.metadata.deletion_timestamp and not used:
        store.release(location)
    else:
        store.amend(location, lambda one: store.mark(one, "Ready", True, "Answers"))


def sweep_cluster(tools: Tools, state: State, plans: list[Plan]) -> None:
    """Tokens, peers and Nodes. A Node is ours only if our own records name it, whatever its labels say."""
    bought = {node for plan in plans for node in plan.status.machines}
    named = tools.joiner.known() | bought.intersection(host.name for host in state.hosts)
    machines = {one.spec.node: one for one in tools.store.every(Machine)}
    running = {one.node for _, one in open_receipts(plans)}
    for node in sorted(named):
        with tools.step("sweeping", node):
            if machine := machines.get(node):
                if holds(machine.status.conditions, "Registered"):
                    tools.joiner.revoke(node)  # a controller that was held up may have made another
            elif node not in running and drain(tools, node, _MARK, tools.clock()).empty:
                tools.api.delete(NODES, node)
                tools.joiner.remove(node)
