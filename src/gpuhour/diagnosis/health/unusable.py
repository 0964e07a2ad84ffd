"""Which of a node's unheld cards nobody can use, and why."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuhour.model.cluster import Host
from gpuhour.model.facts import Node
from gpuhour.model.names import Labels, plain
from gpuhour.model.nvidia import PRODUCT
from gpuhour.model.taints import DOWN, UNREACHABLE, marks_leaving, marks_trouble
from gpuhour.model.telemetry import Fault

STARTING_SECONDS = 15 * 60  # for a new node to load its driver and start its device plugin
MIG_STATE = "nvidia.com/mig.config.state"
_LEAST = 1e-6
_ABOUT_GPUS = re.compile(r"gpu|xid|nvlink|nvswitch|nvidia|accelerat|dcgm|neuron|(^|_)ecc")
_ONLY_SLOWS = re.compile(r"warn|throttl|thermal|temperature|power|clock|degrad")

_WORDS = {
    "node-not-ready": (
        "a node that is not ready",
        "Read its conditions with `kubectl describe node`, then restart its kubelet or replace the node.",
    ),
    "node-unreachable": (
        "a node that stopped reporting to the API server",
        "Check that the machine runs and can reach the API server. If it is gone, delete the node.",
    ),
    "gpu-condition": (
        "a node condition that reports faulty GPUs",
        "Read the condition with `kubectl describe node`, then drain the node and restart or replace it.",
    ),
    "trouble-taint": (
        "a taint that marks the node as under pressure, faulty or still not set up",
        "Read its taints and conditions with `kubectl describe node`, and repair or replace it. Do not "
        "tolerate such a taint.",
    ),
    "disabled-by-xid": (
        "an Xid error that needs a reset, with no work on the card after it",
        "Drain the node and restart it. If the card was already reset, restart dcgm-exporter, which keeps "
        "showing the last code.",
    ),
    "unhealthy-devices": (
        "a device plugin that marked them unhealthy or stopped, leaving them in capacity but not allocatable",
        "Read the device plugin's log on the node, and look for Xid errors in `dmesg`. Once the cause is "
        "gone, restart the plugin's pod.",
    ),
    "mig-layout": (
        "a MIG layout that is invalid or was not applied",
        "Read the MIG manager's log on the node, and set nvidia.com/mig.config to a layout that the cards "
        "support. The `single` strategy needs one profile on every card.",
    ),
    "unadvertised-devices": (
        "a node that does not advertise them, so that no pod can ask for them",
        "Check that `nvidia-smi`, or your vendor's tool, lists every card on the node, and that the device "
        "plugin or DRA driver runs there and tolerates the node's taints.",
    ),
}


class Loss(NamedTuple):
    gpus: float
    code: str
    message: str  # the cause, in the same words for every node with this code so that they can be grouped
    fix: str


def losses(host: Host, offered_gpus: float, held_gpus: float, faults: Sequence[Fault], at: int) -> list[Loss]:
    """Of the node's unheld cards, those that nobody can use. They sum to at most cards less held."""
    node, cards = host.node, host.layout.cards
    unheld, down = cards - held_gpus, is_down(node)
    shut = not is_starting(node, at) and any(map(_shuts_for_trouble, node.taints))
    if unheld < _LEAST or not (down or shut or faults or node.conditions or offered_gpus < cards - _LEAST):
        return []
    if not offered_gpus and is_starting(node, at) and not _in_capacity(host):
        return []
    if down and any(marks_leaving(taint.get("key", "")) for taint in node.taints):
        return []  # every machine that an autoscaler shuts down is unready for its last minutes
    if down:
        return _bounded({"node-unreachable" if _is_unreachable(node) else "node-not-ready": unheld}, unheld)
    missing = _missing(host, offered_gpus, at)
    broken = len({one.card for one in faults if one.node == node.name and one.unusable_at(at)})
    # The device plugin withdraws a card after an Xid error, so both signs are most likely of the same card.
    found = _bounded({"disabled-by-xid": broken, **missing}, min(unheld, max(broken, sum(missing.values()))))
    if not found and any(map(disables_gpus, node.conditions)):
        return _bounded({"gpu-condition": unheld}, unheld)
    rest = unheld - sum(loss.gpus for loss in found)
    return [*found, *_bounded({"trouble-taint": rest}, rest)] if shut else found


def _shuts_for_trouble(taint: Mapping[str, str]) -> bool:
    """The taints for readiness follow the node's condition, which is judged itself."""
    key = taint.get("key", "")
    return marks_trouble(key) and key not in DOWN and taint.get("effect") != "PreferNoSchedule"


def is_down(node: Node) -> bool:
    if node.ready is None:
        return any(taint.get("key") in DOWN for taint in node.taints)
    return not node.ready


def is_starting(node: Node, at: int, seconds: int = STARTING_SECONDS) -> bool:
    return node.created is not None and at - node.created < seconds


def is_about_gpus(condition: Mapping[str, Any]) -> bool:
    return bool(_ABOUT_GPUS.search(plain(str(condition.get("type")))))


def disables_gpus(condition: Mapping[str, Any]) -> bool:
    return is_about_gpus(condition) and not _ONLY_SLOWS.search(plain(str(condition.get("type"))))


def _is_unreachable(node: Node) -> bool:
    return any(taint.get("key") == UNREACHABLE for taint in node.taints) or any(
        one.get("reason") == "NodeStatusUnknown" for one in node.conditions
    )


def _bounded(amounts: Mapping[str, float], most: float) -> list[Loss]:
    """The first codes take theirs first."""
    found = []
    for code, amount in amounts.items():
        if (gpus := min(amount, most)) > _LEAST:
            found.append(Loss(round(float(gpus), 9), code, *_WORDS[code]))
            most -= gpus
    return found


def _in_capacity(host: Host) -> bool:
    known = {name for name, _ in (*host.layout.units, *host.layout.per_card)}
    return any(amount and plain(name) in known for name, amount in host.node.capacity.items())


def _missing(host: Host, offered: float, at: int) -> dict[str, float]:
    """The cards that are not offered, by code."""
    layout, node = host.layout, host.node
    short = layout.cards - offered
    if short < _LEAST or not node.capacity:
        return {}
    labels = Labels(node.labels)
    if not offered and (
        labels.get(PRODUCT).endswith("-MIG-INVALID") or labels.get(MIG_STATE) not in ("", "success")
    ):
        return {"mig-layout": short}
    unhealthy = min(short, _withdrawn(host, labels, offered))
    partitioned = any(unit.mig for _, unit in layout.units) or any(one.profile for one in layout.devices)
    # Its cards may go to virtual machines under another name, or be in ResourceSlices that we cannot see.
    elsewhere = layout.unknown or (
        labels.get("nvidia.com/dra-kubelet-plugin") == "true" and not layout.devices
    )
    explained = (partitioned and offered) or (elsewhere and not offered) or is_starting(node, at)
    return {"unhealthy-devices": unhealthy, "unadvertised-devices": 0 if explained else short - unhealthy}


def _withdrawn(host: Host, labels: Labels, offered: float) -> float:
    """In cards: what is in capacity and not allocatable."""
    capacity, allocatable = (
        {plain(name): amount for name, amount in amounts.items()}
        for amounts in (host.node.capacity, host.node.allocatable or host.node.capacity)
    )
    cards = 0.0
    for name, unit in host.layout.units:
        left = allocatable.get(name, 0)
        # A resource of an earlier MIG layout lingers in capacity, with none allocatable and no label.
        if left or not offered or (unit.mig and labels.count(name.removesuffix("_shared") + "_count")):
            cards += max(0, capacity.get(name, 0) - left) * unit.device / unit.replicas
    measures = [name for name, _ in host.layout.per_card if capacity.get(name)]
    kept = min((allocatable.get(name, 0) / capacity[name] for name in measures), default=1)
    return max(cards, host.layout.cards * (1 - kept))
