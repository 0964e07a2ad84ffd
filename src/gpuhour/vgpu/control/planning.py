"""Which waiting pod gets which card, and why the others get none. No I/O."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from gpuhour.model.cluster import State
from gpuhour.model.vgpu import GATE
from gpuhour.placement.virtual import Claim, Refusal, VirtualCards, precedence
from gpuhour.vgpu.control.requests import NEEDS_LABEL
from gpuhour.vgpu.control.switch import Intent
from gpuhour.vgpu.control.tenants import Tenant

MOST_AT_ONCE = 100  # their intents must fit in an annotation
_NO_CARDS = (
    "No node offers virtual GPUs. Label one gpuhour.io/vgpu=true, and see that its pod of "
    "gpuhour-vgpu-node is ready."
)


class Remark(NamedTuple):
    """For an event."""

    tenant: Tenant
    reason: str
    message: str


class Plan(NamedTuple):
    intents: list[Intent]
    waits: list[Remark]


def plan(
    state: State,
    tenants: Iterable[Tenant],
    burst: bool,
    shunned: Callable[[Tenant], Collection[str]] = lambda _: (),
) -> Plan:
    """By priority, then age. A pod that fits nowhere holds up no other."""
    tenants, found = list(tenants), Plan([], [])
    if not (waiting := [one for one in tenants if one.waits]):
        return found
    cards, bound = VirtualCards(state), {pod.uid for pod in state.pods if pod.node}
    for one in tenants:
        if one.seat:
            cards.hold(None if one.uid in bound else one.fact, one.seat, one.claim)
    for one in sorted(waiting, key=_rank):
        if len(found.intents) == MOST_AT_ONCE:
            break
        policy = one.request.policy(burst)
        if one.problem or one.fact is None:
            found.waits.append(Remark(one, "InvalidRequest", one.problem))
        elif others := [gate for gate in one.gates if gate != GATE]:
            # Their owners may yet narrow its nodes, or keep it for hours.
            message = f"It gets a card once its other scheduling gates are lifted: {', '.join(others)}."
            found.waits.append(Remark(one, "OtherGates", message))
        elif policy is None:
            found.waits.append(Remark(one, "BurstLabelMissing", NEEDS_LABEL))
        else:
            claim = Claim(policy, one.request.units, one.request.percent)
            if seat := cards.choose(one.fact, claim, shunned(one)):
                cards.hold(one.fact, seat, claim)
                found.intents.append(Intent(one.namespace, one.name, one.uid, one.version, *seat, policy))
            else:
                found.waits.append(Remark(one, "NoCardFits", _no_card(claim, cards.causes(one.fact, claim))))
    return found


def _rank(one: Tenant) -> tuple[int, int, str, str]:
    return precedence(one.fact) if one.fact else (0, 0, one.namespace, one.name)


def _no_card(claim: Claim, causes: list[tuple[Refusal, int]]) -> str:
    each = "; ".join(f"{cause.text} ({count} card{'s' * (count > 1)})" for cause, count in causes)
    return f"No card takes {claim}: {each}." if causes else _NO_CARDS
