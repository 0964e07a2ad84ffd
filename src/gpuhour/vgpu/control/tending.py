"""Pods that have a card and a trouble: the scheduler does not bind them, or the card has failed."""

from collections.abc import Callable, Iterator, Mapping

from gpuhour.kube.write import Api
from gpuhour.model.cluster import State
from gpuhour.model.errors import GpuhourError
from gpuhour.model.names import Labels
from gpuhour.model.vgpu import CARDS
from gpuhour.model.virtual_cards import listed_cards
from gpuhour.placement.needs import DEFAULT_SCHEDULER
from gpuhour.vgpu.control.planning import Remark
from gpuhour.vgpu.control.tenants import Tenant, fetch

# These replace a pod at no cost. A Job would count it as a failure.
_REPLACING = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")
_SHUN_SECONDS = 900
_SLOW_SECONDS = 60  # for a scheduler that says nothing


class Tender:
    def __init__(self, api: Api, clock: Callable[[], float], patience: float) -> None:
        self._api, self._clock, self._patience = api, clock, patience
        self._unbound: dict[str, float] = {}  # since when, by UID
        self._shunned: dict[str, dict[str, float]] = {}  # until when, by workload and node

    def shunned(self, tenant: Tenant) -> list[str]:
        """Nodes that did not bind its workload's pods, by some rule that we may not know."""
        return [
            node for node, until in self._shunned.get(tenant.workload, {}).items() if until > self._clock()
        ]

    def tend(self, state: State, tenants: Mapping[str, Tenant]) -> list[Remark]:
        now, placed = self._clock(), [one for one in tenants.values() if one.seat and not one.leaving]
        self._unbound = {one.uid: self._unbound.get(one.uid, now) for one in placed if not one.bound}
        self._shunned = {key: nodes for key, nodes in self._shunned.items() if max(nodes.values()) > now}
        unbound = (self._stuck(one, now - self._unbound[one.uid]) for one in placed if not one.bound)
        return [*_on_failed_cards(state, placed), *filter(None, unbound)]

    def _stuck(self, one: Tenant, waited: float) -> Remark | None:
        """Kubernetes lets no pod be pinned twice, so only a new pod can go elsewhere."""
        if not (one.seat and one.fact):
            return None
        scheduler = one.fact.scheduling.get("schedulerName", DEFAULT_SCHEDULER)
        refused = one.fact.waiting_reason == "Unschedulable"
        if "nominatedNodeName" in one.fact.scheduling or not (refused or waited >= _SLOW_SECONDS):
            return None
        said = f"It has a card on {one.seat.node}, where {scheduler} has not bound it."
        # Another scheduler may be keeping it in a queue, or for the rest of its gang.
        if not (refused and self._patience and scheduler == DEFAULT_SCHEDULER and one.owner in _REPLACING):
            return Remark(one, "NotBound", f"{said} It keeps the card. Make the pod anew to try other nodes.")
        if waited < self._patience:
            return Remark(one, "NotBound", f"{said} After {self._patience:g} s it will be replaced.")
        self._unbound[one.uid] = self._clock()
        try:
            if not (fresh := fetch(self._api, one.namespace, one.name, one.uid)) or fresh.bound:
                return None
            self._api.evict(one.namespace, one.name, one.uid)
        except GpuhourError as error:
            return Remark(one, "NotBound", f"{said} It could not be replaced: {error}")
        self._shunned.setdefault(one.workload, {})[one.seat.node] = self._clock() + _SHUN_SECONDS
        return Remark(one, "Replaced", f"{said} It was evicted, so that its {one.owner} makes another.")


def _on_failed_cards(state: State, placed: list[Tenant]) -> Iterator[Remark]:
    nodes = {one.seat.node for one in placed if one.seat}
    healthy = {
        host.name: {card.uuid: card.healthy for card in listed_cards(Labels(host.node.annotations))}
        for host in state.hosts
        if host.name in nodes and CARDS in (host.node.annotations or ())
    }
    for one in placed:
        if one.seat and one.seat.node in healthy and not healthy[one.seat.node].get(one.seat.card):
            how = "unhealthy" if one.seat.card in healthy[one.seat.node] else "no longer offered"
            message = f"Its card {one.seat.card} is {how}. Delete the pod to have another card chosen."
            yield Remark(one, "CardUnhealthy", message)
