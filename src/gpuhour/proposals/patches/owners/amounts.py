"""A container's requests and limits, changed so that the API server still accepts them together."""

import math
import re
from collections.abc import Mapping
from typing import Any

from gpuhour.model import resources as res
from gpuhour.model.names import parse_quantity, plain
from gpuhour.model.vgpu import CORES, MEMORY

Json = dict[str, Any]

_SPELLINGS = {
    plain(name): name
    for name in ("nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu", "ephemeral-storage", MEMORY, CORES)
}
_SLICE = re.compile(rf"{res.MIG_PREFIX}(\d+g)_(\d+gb)(_shared)?")


def respelled(name: str) -> str:
    """As Kubernetes has it, where kube-state-metrics' spelling can be undone."""
    if found := _SLICE.fullmatch(name):
        return f"nvidia.com/mig-{found[1]}.{found[2]}" + (".shared" if found[3] else "")
    return _SPELLINGS.get(name, name)


def is_gpu(name: str) -> bool:
    return bool(res.extended({name: 1}))


def gpus_of(container: Json) -> dict[str, float]:
    stated = container.get("resources", {})
    asked = {**stated.get("requests", {}), **stated.get("limits", {})}
    found = {name: parse_quantity(str(amount)) for name, amount in asked.items() if is_gpu(name)}
    return {name: amount for name, amount in found.items() if amount}


def has_gpus(container: Json) -> bool:
    return bool(gpus_of(container))


def set_amounts(container: Json, amounts: Mapping[str, float | None]) -> None:
    """A new kind of GPU takes the place of the old. A limit rises to meet a request, and never falls."""
    wanted = {respelled(name): amount for name, amount in amounts.items()}
    if any(amount and _counts_cards(name) for name, amount in wanted.items()):
        wanted = {name: None for name in gpus_of(container) if _counts_cards(name)} | wanted
    stated = container.setdefault("resources", {})
    for name, amount in wanted.items():
        if amount is None:
            for side in stated.values():
                side.pop(name, None)
            continue
        text, limit = quantity(name, amount), stated.get("limits", {}).get(name)
        exact = "/" in name or name.startswith("hugepages-")
        raised = limit is not None and parse_quantity(str(limit)) < parse_quantity(text)
        for side in ("requests", "limits") if exact or raised else ("requests",):
            now = stated.get(side, {}).get(name)
            if now is None or parse_quantity(str(now)) != parse_quantity(text):
                stated.setdefault(side, {})[name] = text


def quantity(name: str, amount: float) -> str:
    """Rounded up to what a person would write."""
    if name == "cpu":
        milli = math.ceil(round(amount * 1000, 6))
        return f"{milli}m" if milli % 1000 else str(milli // 1000)
    if "/" in name or not amount:
        return str(math.ceil(amount))
    mebibytes = math.ceil(amount / 2**20)
    return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"


def _counts_cards(name: str) -> bool:
    return is_gpu(name) and plain(name) not in res.MEASURES
