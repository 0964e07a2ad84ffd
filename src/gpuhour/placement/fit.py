"""The engine's answer: which nodes take a pod, and every reason for which each of the others does not."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpuhour.placement.room import Flags

Rule = Literal[
    "cordon",
    "not-ready",  # `ready` is false, whether or not the taint for it has been set yet
    "taint",  # key: the taint, as key=value:Effect
    "selector",  # key: the label, one obstacle for each entry of nodeSelector
    "node-affinity",  # key: the label when there is one term (an obstacle for each expression), else empty
    "resource",  # key: its name as the pod spells it, or `pods`
    "cards",  # a fraction for which no single card, or too few, has room
    "device-claim",  # key: the claim
    "host-port",
    "volume",  # key: the PersistentVolumeClaim
    "pod-affinity",  # key, for this and those below: the topology key
    "pod-anti-affinity",
    "repelled",  # by the anti-affinity of a pod that is already there
    "spread",
]
# What the node is decides these, and not who else runs on it.
OF_THE_NODE: tuple[Rule, ...] = ("taint", "selector", "node-affinity", "volume", "device-claim")


class Obstacle(NamedTuple):
    rule: Rule
    key: str
    text: str  # the constraint in a few words, such as `nvidia.com/gpu.product in (A100, H100)`


@dataclass(frozen=True)
class Fit:
    """Flags are by index into the engine's hosts, and must not be changed: equal pods share them."""

    nodes: Flags
    refused: dict[Obstacle, Flags]  # every rule is tried on every node; only those that refuse some are here
    unmodelled: tuple[str, ...] = ()  # constraints that were taken to pass, in words
