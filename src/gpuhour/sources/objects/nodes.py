"""Node objects to facts."""

import re
from collections.abc import Sequence
from typing import Any

from gpuhour.model import platform, vgpu
from gpuhour.model.facts import Device, Node
from gpuhour.model.layout import REGISTER_ANNOTATIONS
from gpuhour.model.times import Span
from gpuhour.sources.objects.schema import Condition, NodeObject, quantities, seconds, text, texts

DESCRIBING_ANNOTATIONS = (
    *REGISTER_ANNOTATIONS,
    vgpu.CARDS,
    platform.OPENSHIFT_MACHINE,
    platform.CLUSTER_API_OWNER,
)
NODE_ANNOTATIONS = (
    *DESCRIBING_ANNOTATIONS,
    "hami.io/node-handshake",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
# Conditions that are true of a sound node, such as Ready and EKS's AcceleratedHardwareReady.
_GOOD = re.compile(r".*(Ready|Healthy|Ok)")
# Others are trouble only by these words: some that are always true, such as EtcdIsVoter, just inform.
_BAD = re.compile(
    r"pressure|unavailable|problem|deadlock|readonly|frequent|corrupt|unhealthy|notready|error|fail|fault"
    r"|missing|degraded|lost|xid|^ecc|gpu.*(watch|ecc|count)|nvlink|nvswitch",
    re.IGNORECASE,
)
_LONGEST_MESSAGE = 500


def node_fact(
    node: NodeObject, span: Span, devices: Sequence[Device], unknown_drivers: Sequence[str]
) -> Node:
    metadata, status = node.metadata, node.status
    created = seconds(metadata.creation_timestamp)
    ready = next((condition.status for condition in status.conditions if condition.type == "Ready"), None)
    return Node(
        name=metadata.name,
        start=min(max(span.start, created or 0), span.end),
        end=span.end,
        created=created,
        provider_id=node.spec.provider_id,
        labels=texts(metadata.labels),
        annotations={
            key: text(value) for key, value in metadata.annotations.items() if key in NODE_ANNOTATIONS
        },
        # A driver we cannot read is kept as a resource, so that it is flagged like any unknown one.
        capacity={**quantities(status.capacity or status.allocatable), **dict.fromkeys(unknown_drivers, 1)},
        allocatable=quantities(status.allocatable or status.capacity),
        devices=list(devices),
        taints=[{"key": t.key, "value": text(t.value), "effect": t.effect} for t in node.spec.taints],
        unschedulable=node.spec.unschedulable,
        ready=None if ready is None else text(ready).lower() == "true",
        conditions=[_described(condition) for condition in status.conditions if _is_trouble(condition)],
        addresses=sorted({entry.address for entry in status.addresses}),
    )


def _is_trouble(condition: Condition) -> bool:
    state = text(condition.status).lower()
    if condition.type == "Ready":
        return state != "true"
    if _GOOD.fullmatch(condition.type) and "Not" not in condition.type:
        return state == "false"
    return state == "true" and bool(_BAD.search(condition.type))


def _described(condition: Condition) -> dict[str, Any]:
    return {
        "type": condition.type,
        "reason": condition.reason,
        "message": condition.message[:_LONGEST_MESSAGE],
        "since": seconds(condition.last_transition_time),
    }
