"""Virtual GPUs on named cards. The engine judges the nodes; here memory and compute are counted apart.

The engine's own cards have one dimension, the larger of the two, which would keep a pod that wants memory
from a card where the others want compute. So the engine is shown pods without their `demand`.
"""

import dataclasses
import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuhour.model.cluster import Host, State
from gpuhour.model.demand import SHARED_BY_ANNOTATION
from gpuhour.model.facts import Pod
from gpuhour.model.names import Labels
from gpuhour.model.vgpu import UNIT_MIB, Policy
from gpuhour.model.virtual_cards import listed_cards
from gpuhour.placement.engine import Engine
from gpuhour.placement.fit import Obstacle, Rule
from gpuhour.placement.room import Flags

# Resources by which other plugins hand out NVIDIA's cards. The chart's webhook has the same expression.
OTHER_PLUGINS = re.compile(
    "^(nvidia[.]com/(gpu|mig-)|volcano[.]sh/(vgpu-|gpu-number|gpu-memory)|(aliyun|alibabacloud)[.]com/gpu"
    "|tencent[.]com/vcuda|tke[.]cloud[.]tencent[.]com/qgpu|koordinator[.]sh/gpu)"
)
OTHER_LABEL = "gpuhour.io/other-gpu"  # the webhook puts it on their pods, and on those shared by annotation
_MOST_CAUSES = 6
_WORDING = {
    "taint": "the pod does not tolerate {}",
    "selector": "the node is not {}",
    "node-affinity": "the node is not {}",
    "resource": "the node lacks {}",
}


class Claim(NamedTuple):
    """Of one card, by all of a pod's containers."""

    policy: Policy
    units: int
    percent: int

    def __str__(self) -> str:
        compute = f" and {self.percent}%" if self.percent else ""
        return f"{self.units * UNIT_MIB:,} MiB{compute} under policy {self.policy:d}"


class Seat(NamedTuple):
    node: str
    card: str


Code = (
    Rule
    | Literal["other-plugin", "dra-driver", "unhealthy", "too-small", "policy", "memory", "compute", "others"]
)


class Refusal(NamedTuple):
    code: Code
    text: str
    obstacle: Obstacle | None = None  # where the engine refused the node


def precedence(pod: Pod) -> tuple[int, int, str, str]:
    """The order in which waiting pods get their cards: by priority, then age."""
    return -pod.scheduling.get("priority", 0), pod.created or 0, pod.namespace, pod.name


class VirtualCards:
    """Every listed card starts empty. `hold` each pod that has been given one, bound or not."""

    def __init__(self, state: State) -> None:
        pods = [replace(pod, demand=None) if pod.demand else pod for pod in state.pods]
        self._engine = engine = Engine(dataclasses.replace(state, pods=pods))
        listed = [
            (row, card)
            for row, host in enumerate(engine.hosts)
            for card in sorted(listed_cards(Labels(host.node.annotations)), key=lambda card: card.index)
        ]
        self._seats = [Seat(engine.hosts[row].name, card.uuid) for row, card in listed]
        self._index = {seat: number for number, seat in enumerate(self._seats)}
        self._rows = np.array([row for row, _ in listed], np.int64)
        self._healthy = np.array([card.healthy for _, card in listed], bool)
        self._size = np.array([int(card.units) for _, card in listed], np.int64)
        self._units, self._percent = self._size.copy(), np.full(len(listed), 100, np.int64)
        self._policies = np.zeros(len(listed), np.int64)  # a bit for each that is on the card
        self._taken: dict[Refusal, Flags] = {}
        for row in np.unique(self._rows).tolist():
            if cause := _other_plugin(engine.hosts[row], engine.pods_on(row)):
                self._taken.setdefault(cause, np.zeros(len(engine.hosts), bool))[row] = True

    def hold(self, pod: Pod | None, seat: Seat, claim: Claim) -> None:
        """Unchecked. `pod` is None if the state shows it bound, and so counts it against its node."""
        if (card := self._index.get(seat)) is not None:
            self._units[card] -= claim.units
            self._percent[card] -= claim.percent
            self._policies[card] |= 1 << claim.policy
        if pod and (row := self._engine.index.get(seat.node)) is not None:
            self._engine.bind(replace(pod, demand=None), row)

    def choose(self, pod: Pod, claim: Claim, shunned: Collection[str] = ()) -> Seat | None:
        """The tightest fit, which keeps cards empty for other policies. Shunned nodes come last."""
        fits = np.ones(len(self._seats), bool)
        for _, refused in self._refusals(pod, claim):
            fits &= ~refused
        cards = np.flatnonzero(fits)
        if not len(cards):
            return None
        rows, index, empty = self._rows[cards], self._engine.index, self._policies == 0
        left = (self._units[cards] - claim.units) / self._size[cards]
        if claim.percent:
            left = left + (self._percent[cards] - claim.percent) / 100
        order = np.lexsort(
            (
                np.bincount(self._rows, empty)[rows],
                left,
                empty[cards],
                np.isin(rows, [index[name] for name in shunned if name in index]),
            )
        )
        return self._seats[int(cards[order[0]])]

    def causes(self, pod: Pod, claim: Claim) -> list[tuple[Refusal, int]]:
        """Why no card takes it, with the number of cards. Each counts once, for its first cause."""
        left, found = np.ones(len(self._seats), bool), []
        for cause, refused in self._refusals(pod, claim):
            if count := int((left & refused).sum()):
                found.append((cause, count))
            left &= ~refused
        rest = sum(count for _, count in found[_MOST_CAUSES:])
        return found[:_MOST_CAUSES] + ([(Refusal("others", "another rule forbids it"), rest)] if rest else [])

    def _refusals(self, pod: Pod, claim: Claim) -> Iterator[tuple[Refusal, Flags]]:
        """What lasts comes first, and a card's room before its node's, which only sums that."""
        refused = self._engine.check(replace(pod, demand=None)).refused
        for obstacle, nodes in refused.items():
            if obstacle.rule != "resource":
                yield _worded(obstacle), nodes[self._rows]
        for cause, nodes in self._taken.items():
            yield cause, nodes[self._rows]
        yield Refusal("unhealthy", "the card is unhealthy"), ~self._healthy
        yield Refusal("too-small", "the card's whole memory is too small"), self._size < claim.units
        for other in Policy:
            if other != claim.policy:
                text = f"the card has containers of policy {other:d}"
                yield Refusal("policy", text), self._policies & (1 << other) > 0
        yield Refusal("memory", "too little of the card's memory is free"), self._units < claim.units
        yield Refusal("compute", "too little of the card's compute is free"), self._percent < claim.percent
        for obstacle, nodes in refused.items():
            if obstacle.rule == "resource":
                yield _worded(obstacle), nodes[self._rows]


def _worded(obstacle: Obstacle) -> Refusal:
    return Refusal(obstacle.rule, _WORDING.get(obstacle.rule, "{}").format(obstacle.text), obstacle)


def _other_plugin(host: Host, pods: Collection[Pod]) -> Refusal | None:
    """Another plugin picks its pods' cards unseen, so a node that it serves is its own altogether."""
    node = host.node
    offered = (name for name, amount in node.capacity.items() if amount > 0 and OTHER_PLUGINS.match(name))
    if name := min(offered, default=""):
        return Refusal("other-plugin", f"another device plugin offers the node's cards as {name}")
    if node.devices:
        return Refusal("dra-driver", "a DRA driver offers the node's cards")
    for pod in pods:
        asks = any(amount > 0 and OTHER_PLUGINS.match(name) for name, amount in pod.requests.items())
        noted = any(key in (pod.annotations or ()) for key in SHARED_BY_ANNOTATION)
        if asks or noted or (pod.labels or {}).get(OTHER_LABEL) == "true":
            return Refusal("other-plugin", "the node has a pod with a GPU from another plugin")
    return None
