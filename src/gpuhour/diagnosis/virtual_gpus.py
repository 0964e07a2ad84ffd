"""Who has which virtual GPU, from the annotations that the controller leaves on pods."""

from collections.abc import Iterator

from gpuhour.model import vgpu
from gpuhour.model.cluster import State, is_live
from gpuhour.model.demand import virtual_request
from gpuhour.model.facts import Pod
from gpuhour.model.vgpu import Policy
from gpuhour.placement.virtual import Claim, Seat, VirtualCards


def seated(state: State) -> Iterator[tuple[Pod, Seat, Claim]]:
    """Bound or not."""
    for pod in state.pods:
        if pod.demand and (card := pod.demand.annotations.get(vgpu.CARD)) and is_live(pod):
            noted = pod.annotations or {}
            policy = vgpu.POLICIES.get(noted.get(vgpu.POLICY, ""), Policy.MEMORY_ONLY)
            units, percent = virtual_request(pod.demand)
            yield (
                pod,
                Seat(pod.node or noted.get(vgpu.NODE, ""), card),
                Claim(policy, int(units), int(percent)),
            )


def occupied_cards(state: State) -> VirtualCards:
    cards = VirtualCards(state)
    for pod, seat, claim in seated(state):
        cards.hold(None if pod.node else pod, seat, claim)
    return cards


def switch_shown(state: State) -> bool | None:
    """Whether burst is on. It cannot be turned while pods of the other policy run, so they show it."""
    policies = {claim.policy for _, _, claim in seated(state)}
    return True if Policy.BURST in policies else False if Policy.ISOLATED in policies else None
