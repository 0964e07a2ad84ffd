"""A machine's steps towards leaving. The condition `Leaving` says why."""

from typing import Literal

from gpuhour.burst.controller.tools import Tools
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import find
from gpuhour.model.burst.plans import Quote

Reason = Literal[
    "ReturningHome", "Empty", "NotAllowed", "Deleted", "Unreachable",  # of a machine that served
    "Withdrawn", "SoldOut", "OverQuota", "LaunchFailed", "JoinTimedOut",  # of one that never did
    "MachineGone",
]  # fmt: skip
_PLANNED = ("ReturningHome", "Empty", "NotAllowed", "Deleted", "Withdrawn")


def leaving_for(machine: Machine) -> str:
    found = find(machine.status.conditions, "Leaving")
    return found.reason if found and found.status == "True" else ""


def retire(tools: Tools, machine: Machine, reason: Reason, message: str, **changes: object) -> Machine:
    """One that has served drains first, and may yet stay. Any other goes straight to removal."""
    if leaving_for(machine) == reason:
        return tools.store.set(machine, **changes)
    drains = machine.status.phase in ("Ready", "Draining") and reason != "MachineGone"
    phase = "Draining" if drains else "Terminating"
    machine = tools.store.mark(machine, "Leaving", True, reason, message, phase=phase, **changes)
    tools.store.event(machine, reason, f"{machine.spec.node}: {message}", warning=reason not in _PLANNED)
    return machine


def hourly_cost(quote: Quote) -> float:
    """Transfer included. Nothing is bought without a price."""
    return (quote.price_per_gpu_hour or 0) * quote.offer.gpus
