"""Whether a container may start. The controller has decided, but it may have erred or been bypassed."""

from collections.abc import Iterable, Sequence

from gpuhour.kube.client import Object
from gpuhour.model.errors import GpuhourError, excerpt
from gpuhour.model.vgpu import CARD, CORES, MEMORY, POLICIES, POLICY, UNIT_MIB, Holder, Limits, Policy
from gpuhour.model.vgpu_status import CardStatus
from gpuhour.vgpu import selection
from gpuhour.vgpu.node.holdings import Holding
from gpuhour.vgpu.shares import Share

_AGAIN = "Delete the pod, so that its replacement is placed afresh."


class Refused(GpuhourError):
    """Read the cure in the pod's events. The kubelet tries again."""


def named(holder: Holder) -> str:
    return f"{holder.namespace}/{holder.pod}/{holder.container}"


def limits_of(pod: Object, holding: Holding) -> Limits:
    """The amounts are the kubelet's own count of the container's IDs."""
    who, notes, spec = named(holding.holder), pod["metadata"].get("annotations") or {}, pod["spec"]
    card, policy = notes.get(CARD), POLICIES.get(notes.get(POLICY, ""))
    if not card or policy is None:
        raise Refused(
            f"{who} was not placed by gpuhour's controller: its pod lacks {CARD} or a valid {POLICY}. "
            "Check that the webhook covers its namespace, and create the pod again without nodeName."
        )
    starters = spec.get("initContainers") or []
    for starter in starters:
        asked = (starter.get("resources") or {}).get("limits") or {}
        if starter.get("restartPolicy") != "Always" and any(
            asked.get(one, "0") != "0" for one in (MEMORY, CORES)
        ):
            raise Refused(f"{who}: the init container {starter['name']} cannot have a virtual GPU.")
    units, percent = (len(holding.ids.get(resource, ())) for resource in (MEMORY, CORES))
    if percent and policy is Policy.MEMORY_ONLY:
        raise Refused(f"{who} asks for {CORES}, which policy 0 does not manage. {_AGAIN}")
    if not percent and policy is not Policy.MEMORY_ONLY:
        raise Refused(f"{who} has policy {policy.value} and asks for no {CORES}. Give it a percentage.")
    for container in (*spec["containers"], *starters):
        if container["name"] == holding.holder.container:
            if fault := selection.fault(container):
                raise Refused(f"{who} {fault}")
            return Limits(card, policy, percent, units * UNIT_MIB << 20)
    raise Refused(f"{who} belongs to a pod that has been replaced.")


def check_card(
    who: str,
    limits: Limits,
    cards: Sequence[CardStatus],
    others: Sequence[Share],
    holdings: Iterable[Holding],
) -> None:
    card = next((one for one in cards if one.uuid == limits.card), None)
    if card is None:
        raise Refused(f"{who} is placed on {excerpt(limits.card)}, which this node does not offer. {_AGAIN}")
    where = f"{who} is placed on GPU {card.index}"
    if card.fault:
        raise Refused(f"{where}, which is unhealthy ({card.fault}). {_AGAIN}")
    neighbours = [share for share in others if share.limits.card == card.uuid]
    for share in neighbours:
        if share.limits.policy != limits.policy:
            raise Refused(
                f"{where} with policy {limits.policy.value}, but {named(share.holder)} is there with policy "
                f"{share.limits.policy.value}, and policies never share a card. {_AGAIN}"
            )
    for holding in holdings:
        for resource, ids in holding.ids.items():
            # NVIDIA's plugin names a whole card by its UUID, and a time-sliced replica by UUID::N.
            sliced = any(one.startswith(f"{card.uuid}::") for one in ids)
            if card.uuid in ids or (sliced and limits.policy is not Policy.MEMORY_ONLY):
                raise Refused(
                    f"{where}, which {named(holding.holder)} holds as {resource}. Offer each card through "
                    "one device plugin only."
                )
    promised = [limits, *(share.limits for share in neighbours)]
    if (percent := sum(one.percent for one in promised)) > 100:
        raise Refused(f"{where}, whose compute would be {percent}% promised. {_AGAIN}")
    if (mib := sum(one.quota_bytes for one in promised) >> 20) > card.memory_mib:
        raise Refused(f"{where}, whose quotas would come to {mib:,} of {card.memory_mib:,} MiB. {_AGAIN}")
