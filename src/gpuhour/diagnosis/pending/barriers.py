"""The rules, other than room, that keep a pod off a node: what each means, and the pod without it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from gpuhour.model import taints
from gpuhour.model.explanation import Cause
from gpuhour.model.facts import Pod
from gpuhour.model.names import plain
from gpuhour.model.scheduling import REQUIRED
from gpuhour.placement.fit import Obstacle
from gpuhour.placement.room import Flags

PINS = ("selector", "node-affinity")

_CAUSES: dict[str, Cause] = {
    "cordon": "cordoned",
    "not-ready": "unhealthy",
    "volume": "volume",
    "device-claim": "device-claim",
}
_TOPICS = (
    ("driver", re.compile(r"cuda|driver")),
    ("partition", re.compile(r"(^|_)mig(_|$)|sharing|replicas|partition|shared_clients")),
    (
        "topology",
        re.compile(
            r"clique|nvlink|fabric|rdma|infiniband|numa|zone|region|topology|nvme|ssd|disk|network"
            r"|placement_group|(^|_)(rack|block|efa|roce|ib)(_|$)"
        ),
    ),
    ("model", re.compile(r"product|accelerator|(gpu|card)_(name|family|memory|model|type|compute)")),
)


class Barrier(NamedTuple):
    obstacle: Obstacle
    cause: Cause
    nodes: Flags


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Taint":
        pair, _, effect = text.rpartition(":") if ":" in text else (text, "", "")
        key, _, value = pair.partition("=")
        return cls(key, value, effect)

    @property
    def is_leaving(self) -> bool:
        return taints.marks_leaving(self.key)

    @property
    def toleration(self) -> dict[str, str]:
        operator = "Equal" if self.value else "Exists"
        fields = {"key": self.key, "operator": operator, "value": self.value, "effect": self.effect}
        return {name: text for name, text in fields.items() if text}


@lru_cache(maxsize=4096)
def cause_of(obstacle: Obstacle) -> Cause:
    if obstacle.rule != "taint":
        return _CAUSES.get(obstacle.rule, "affinity")
    taint = Taint.parse(obstacle.key)
    if taint.key == taints.CORDON or taint.is_leaving:
        return "cordoned"
    return "unhealthy" if taints.marks_trouble(taint.key) else "taint"


@lru_cache(maxsize=4096)
def topic_of(obstacle: Obstacle) -> str:
    """By the name of its label alone. A host port has none."""
    if obstacle.rule not in PINS:
        return "" if obstacle.rule == "host-port" else "topology"
    name = plain(obstacle.key or obstacle.text)
    return next((topic for topic, pattern in _TOPICS if pattern.search(name)), "pin")


def without(pod: Pod, obstacles: Iterable[Obstacle]) -> Pod:
    """The pod with these taints tolerated and these pins dropped."""
    spec = dict(pod.scheduling)
    for rule, key, _ in obstacles:
        if rule == "taint":
            spec["tolerations"] = [*_items(spec, "tolerations"), Taint.parse(key).toleration]
        elif rule == "selector":
            spec["nodeSelector"] = {k: v for k, v in _part(spec, "nodeSelector").items() if k != key}
        elif rule == "node-affinity":
            affinity = _part(spec, "affinity")
            terms = _items(_part(_part(affinity, "nodeAffinity"), REQUIRED), "nodeSelectorTerms")
            left = [kept for term in terms if key and (kept := _term_without(term, key))]
            required = {REQUIRED: {"nodeSelectorTerms": left}} if left else {}
            spec["affinity"] = {**affinity, "nodeAffinity": required}
    return msgspec.structs.replace(pod, scheduling=spec)


def wanted_values(pod: Pod, obstacle: Obstacle) -> list[str]:
    """The values of its label that a pin lists."""
    if obstacle.rule == "selector":
        return [str(_part(pod.scheduling, "nodeSelector").get(obstacle.key, ""))]
    required = _part(_part(_part(pod.scheduling, "affinity"), "nodeAffinity"), REQUIRED)
    return [
        str(value)
        for term in _items(required, "nodeSelectorTerms")
        for one in _items(term, "matchExpressions")
        if _part(one).get("key") == obstacle.key and one.get("operator") == "In"
        for value in _items(one, "values")
    ]


def _term_without(term: Any, key: str) -> dict[str, list[Any]]:
    names = "matchExpressions", "matchFields"
    kept = {name: [one for one in _items(term, name) if _part(one).get("key") != key] for name in names}
    return {name: found for name, found in kept.items() if found}


def _part(value: Any, name: str | None = None) -> dict[str, Any]:
    found = value if name is None else _part(value).get(name)
    return found if isinstance(found, dict) else {}


def _items(value: Any, name: str) -> list[Any]:
    found = _part(value).get(name)
    return found if isinstance(found, list) else []
