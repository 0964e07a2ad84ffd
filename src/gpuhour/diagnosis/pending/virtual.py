"""Pods behind the gate of virtual GPUs, which the scheduler has not seen: why they have no card yet.

The cards are judged by the code that the controller places with, and the pods in its order.
"""

from collections.abc import Sequence

from gpuhour.diagnosis.bodies import mappings
from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.pending.answer import Answer
from gpuhour.diagnosis.pending.barriers import Taint, cause_of
from gpuhour.diagnosis.virtual_gpus import occupied_cards, switch_shown
from gpuhour.diagnosis.words import count
from gpuhour.model import vgpu
from gpuhour.model.demand import virtual_request
from gpuhour.model.explanation import Cause
from gpuhour.model.facts import Pod
from gpuhour.model.names import Labels
from gpuhour.model.vgpu import Policy
from gpuhour.placement.virtual import Claim, Code, Refusal, Seat, VirtualCards, precedence

_Cure = tuple[Cause, str, str]
_LABEL = f'{vgpu.BURST_LABEL}: "true"'
_ADD_NODE = "label another node gpuhour.io/vgpu=true"
_CONTROLLER = "see that the Deployment gpuhour-vgpu-control is ready, and read the pod's events"
# By what refused it on the cards that came nearest to taking it.
_CURES: dict[Code, _Cure] = {
    "policy": (
        "affinity",
        "co-location",
        "Containers of different policies never share a card. Ask for the same resources as the pods there, "
        f"move them off a card, or {_ADD_NODE}.",
    ),
    "too-small": ("too-large", "vgpu", f"Ask for less {vgpu.MEMORY}, or add a node with larger cards."),
    "memory": ("no-capacity", "vgpu", f"Ask for less {vgpu.MEMORY}, free a share, or {_ADD_NODE}."),
    "compute": ("no-capacity", "vgpu", f"Ask for less {vgpu.CORES}, free a share, or {_ADD_NODE}."),
    "unhealthy": ("unhealthy", "vgpu", f"Repair the card, which `gpuhour vgpu smi` names, or {_ADD_NODE}."),
    "taint": ("taint", "vgpu", "Add a toleration for that taint."),
    "cordon": ("cordoned", "vgpu", f"Uncordon the node, or {_ADD_NODE}."),
    "not-ready": (
        "unhealthy",
        "vgpu",
        f"Mend the node, whose conditions `kubectl describe node` shows, or {_ADD_NODE}.",
    ),
    "resource": ("cpu-or-memory", "vgpu", f"Lower its requests, or {_ADD_NODE}."),
    "other-plugin": (
        "gated",
        "vgpu",
        "Stop the other device plugin on that node, and move its GPU pods away.",
    ),
    "dra-driver": ("gated", "vgpu", "Stop the DRA driver on that node, and move its GPU pods away."),
}
_LEAVING: _Cure = "cordoned", "vgpu", f"The node is being removed. Wait for its replacement, or {_ADD_NODE}."
_OTHER_CURE: _Cure = "affinity", "vgpu", f"Relax that rule, or {_ADD_NODE} that meets it."


def answers(case: Case, pods: Sequence[Pod]) -> dict[str, Answer]:
    """By UID, for those that no other gate holds: the controller waits until those are lifted."""
    gated = [pod for pod in pods if _gates(pod) == [vgpu.GATE]]
    if not gated:
        return {}
    cards, burst, found = occupied_cards(case.state), switch_shown(case.state), {}
    pools = sorted({host.pool for host in case.state.hosts if host.layout.vgpu})
    for pod in sorted(gated, key=precedence):
        cause, topic, detail, fix = _judge(cards, pod, burst)
        found[pod.uid] = Answer(cause, detail, fix, topic, pools)
    return found


def _gates(pod: Pod) -> list[object]:
    return [gate.get("name") for gate in mappings(pod.scheduling.get("schedulingGates"))]


def _judge(cards: VirtualCards, pod: Pod, burst: bool | None) -> tuple[Cause, str, str, str]:
    units, percent = map(int, virtual_request(pod.demand)) if pod.demand else (0, 0)
    unlabelled = bool(percent) and Labels(pod.labels).get(vgpu.BURST_LABEL) != "true"
    add_label = f"the label {_LABEL} to its pod template, or ask for {vgpu.MEMORY} alone"
    if unlabelled and burst:
        detail = f"Burst is on in this cluster, and it asks for {vgpu.CORES} without the label {_LABEL}."
        return "gated", "burst-label", detail, f"Add {add_label}."
    policy = Policy.ISOLATED if unlabelled or burst is False else Policy.BURST
    claim = Claim(policy if percent else Policy.MEMORY_ONLY, units, percent)
    if seat := cards.choose(pod, claim):
        cards.hold(pod, seat, claim)
        return _while_it_fits(seat, add_label if unlabelled and burst is None else "")
    if not (causes := cards.causes(pod, claim)):
        fix = "Label a node gpuhour.io/vgpu=true, and see that its pod of gpuhour-vgpu-node is ready."
        return "no-capacity", "vgpu", "It asks for a virtual GPU, and no node offers any.", fix
    each = "; ".join(f"{one.text} ({count(number, 'card')})" for one, number in causes)
    nearest, _ = causes[-1]
    cause, topic, fix = _cure(nearest)
    return cause, topic, f"No card takes its {claim}: {each}.", fix


def _cure(refusal: Refusal) -> _Cure:
    obstacle = refusal.obstacle
    if not obstacle or obstacle.rule != "taint" or cause_of(obstacle) == "taint":
        return _CURES.get(refusal.code, _OTHER_CURE)
    taint = Taint.parse(obstacle.key)
    if cause_of(obstacle) == "cordoned":
        return _LEAVING if taint.is_leaving else _CURES["cordon"]
    return _CURES["unhealthy" if "unhealthy" in taint.key else "not-ready"]  # health checkers mark a card so


def _while_it_fits(seat: Seat, add_label: str) -> tuple[Cause, str, str, str]:
    room = f"A card on {seat.node} has room for it"
    if add_label:
        detail = f"{room}, but it lacks the label {_LABEL}, without which it gets no card while burst is on."
        fix = f"If `gpuhour vgpu burst status` says on, add {add_label}. Otherwise {_CONTROLLER}."
        return "gated", "burst-label", detail, fix
    detail = f"{room}, and the controller has not yet lifted its scheduling gate {vgpu.GATE}."
    return "gated", "vgpu", detail, f"That takes seconds. If it lasts, {_CONTROLLER}."
