"""What the webhook makes of a new pod. Each change is made only if it is missing, so it may run twice."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuhour.kube.client import Object
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.scheduling import REQUIRED
from gpuhour.model.vgpu import BURST_LABEL, CORES, GATE, SWITCH, Policy
from gpuhour.placement.needs import DEFAULT_SCHEDULER
from gpuhour.placement.nodes import HOSTNAME
from gpuhour.placement.virtual import OTHER_LABEL
from gpuhour.vgpu.control.requests import (
    NEEDS_LABEL,
    Request,
    amounts,
    check_request,
    containers_of,
    other_gpus,
    read_request,
)
from gpuhour.vgpu.selection import CUDA_VISIBLE, VISIBLE, from_card, needed

VOLCANO = "volcano"

# CUDA images set `all`, which would show a container every card of the node, with no quota.
_NO_CARD = {"name": VISIBLE, "value": "void"}
# The scheduler honours this both ways, which covers a plugin that comes to a node after our pods did.
APART = {
    "topologyKey": HOSTNAME,
    "labelSelector": {"matchLabels": {OTHER_LABEL: "true"}},
    "namespaceSelector": {},
}


class Changes(NamedTuple):
    patch: list[Object]  # JSON Patch
    warnings: list[str]


def admit(pod: Object, burst: Callable[[], bool | None], has_volcano: Callable[[], bool]) -> Changes:
    """`burst` only words a warning: the policy is settled when the pod is placed."""
    if (request := read_request(pod)) is None:
        return Changes([], [])
    check_request(pod)
    spec = pod["spec"]
    if spec.get("nodeName"):
        raise BadInput(
            "A pod with a virtual GPU cannot set nodeName, since its card is chosen first. "
            f"Use a nodeSelector on {HOSTNAME}."
        )
    patch, warnings = list(_variables(pod)), list(_doubts(pod, request, burst))
    if {"name": GATE} not in (gates := spec.get("schedulingGates") or []):
        patch.append(_set("/spec/schedulingGates", [*gates, {"name": GATE}]))
    if OTHER_LABEL in (labels := pod["metadata"].get("labels") or {}):
        # Copied from a pod that had a whole card, it would keep this one and its neighbours apart for good.
        patch.append(_set("/metadata/labels", {key: labels[key] for key in labels if key != OTHER_LABEL}))
    affinity = spec.get("affinity") or {}
    apart = affinity.get("podAntiAffinity") or {}
    if APART not in (terms := apart.get(REQUIRED) or []):
        patch.append(
            _set("/spec/affinity", affinity | {"podAntiAffinity": apart | {REQUIRED: [*terms, APART]}})
        )
    if spec.get("schedulerName") == VOLCANO and not has_volcano():
        patch.append(_set("/spec/schedulerName", DEFAULT_SCHEDULER))
        warnings.append("This cluster has no Volcano, so the default scheduler takes the pod.")
    return Changes(patch, warnings)


def mark_other(pod: Object) -> Changes:
    """The label that `APART` looks for. Many charts write `nvidia.com/gpu: 0`, which asks for nothing."""
    labels = pod["metadata"].get("labels") or {}
    marked = labels | {OTHER_LABEL: "true"} if any(other_gpus(pod)) else labels
    return Changes([] if marked == labels else [_set("/metadata/labels", marked)], [])


def _variables(pod: Object) -> Iterator[Object]:
    for kind in ("containers", "initContainers"):
        for number, container in enumerate(containers_of(pod, kind)):
            env = container.get("env") or []
            if any(amounts(container)):
                wanted = [from_card(name) for name in needed(container)]
            else:
                wanted = _stated(env, VISIBLE) or [_NO_CARD]
            if any(_stated(env, one["name"]) != _stated(wanted, one["name"]) for one in wanted):
                names = [one["name"] for one in wanted]
                others = [one for one in env if one.get("name") not in names]
                yield _set(f"/spec/{kind}/{number}/env", [*wanted, *others])


def _stated(env: list[Object], name: str) -> list[Object]:
    return [one for one in env if one.get("name") == name]


def _doubts(pod: Object, request: Request, burst: Callable[[], bool | None]) -> Iterator[str]:
    for container in (one for one in containers_of(pod) if any(amounts(one))):
        name, env = excerpt(container.get("name"), 63), container.get("env") or []
        for variable in needed(container):
            if any(one != from_card(variable) for one in _stated(env, variable)):
                yield f"{variable} of {name} is replaced by the card that the pod is given."
        chosen = _stated(env, CUDA_VISIBLE)
        if CUDA_VISIBLE in needed(container):
            if not chosen:
                yield f"The container {name} is privileged, so only {CUDA_VISIBLE} keeps it to its card."
        elif any("valueFrom" not in one and one.get("value", "").split(",")[0] != "0" for one in chosen):
            yield f"{CUDA_VISIBLE} of {name} may hide its card, which is always number 0. Remove it."
    if not request.percent:
        if request.labelled:
            yield f"{BURST_LABEL} does nothing without {CORES}: the pod's compute is not managed."
    elif (on := burst()) is not None:
        if (policy := request.policy(on)) is None:
            yield f"The pod will wait. {NEEDS_LABEL}"
        elif policy is Policy.ISOLATED and request.labelled:
            yield f"Burst is off in this cluster ({SWITCH}), so the pod's compute is capped at its request."


def _set(path: str, value: object) -> Object:
    return {"op": "add", "path": path, "value": value}
