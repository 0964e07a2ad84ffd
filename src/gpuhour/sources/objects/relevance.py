"""Which of a cluster's pods are worth storing: those that bear on where a GPU pod can run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from gpuhour.model import resources, vgpu
from gpuhour.model.cluster import is_live
from gpuhour.model.facts import Node, Pod
from gpuhour.model.groups import group_of
from gpuhour.model.names import Labels
from gpuhour.model.scheduling import Scheduling
from gpuhour.model.selectors import NamespaceLabels, Peers, spread_peers, term_peers


def relevant_pods(pods: list[Pod], nodes: list[Node], namespaces: NamespaceLabels | None = None) -> list[Pod]:
    """Pods that ask for an accelerator, their gangs, their neighbours, and those their terms involve."""
    ordinary = {node.name for node in nodes} - {node.name for node in nodes if _may_have_cards(node)}
    gangs = {group_of(pod) for pod in pods if pod.demand} - {None}
    placed = [pod for pod in pods if pod.demand or (gangs and group_of(pod) in gangs)]
    kept = {id(pod) for pod in placed}
    for pod in pods:
        node = pod.node or pod.scheduling.get("nominatedNodeName")
        if node and node not in ordinary:
            kept.add(id(pod))
    others = [pod for pod in pods if id(pod) not in kept and pod.node and is_live(pod)]
    kept.update(map(id, _involved(list(filter(is_live, placed)), others, namespaces or {})))
    return [pod for pod in pods if id(pod) in kept]


def _may_have_cards(node: Node) -> bool:
    labelled = Labels(node.labels).has_prefix(["nvidia.com/gpu", "cloud.google.com/gke-accelerator"])
    listed = vgpu.CARDS in Labels(node.annotations)
    return bool(labelled or listed or node.devices or resources.extended(node.capacity))


def _involved(placed: Sequence[Pod], others: Sequence[Pod], namespaces: NamespaceLabels) -> Iterator[Pod]:
    if not (placed and others):
        return
    among_others, among_placed = _by_label(others), _by_label(placed)
    for peers in {peers for pod in placed for peers in _aimed_at(pod, repelled_only=False)}:
        yield from _selected(peers, others, among_others, namespaces)
    repels: dict[Peers, bool] = {}
    for pod in others:
        for peers in _aimed_at(pod, repelled_only=True):
            if peers not in repels:
                repels[peers] = any(True for _ in _selected(peers, placed, among_placed, namespaces))
            if repels[peers]:
                yield pod


def _aimed_at(pod: Pod, repelled_only: bool) -> Iterator[Peers]:
    if "affinity" not in pod.scheduling and "topologySpreadConstraints" not in pod.scheduling:
        return
    stated = msgspec.convert(pod.scheduling, Scheduling, strict=False)
    yield from (term_peers(term, pod) for term in stated.affinity.pod_anti_affinity.required)
    if not repelled_only:
        yield from (term_peers(term, pod) for term in stated.affinity.pod_affinity.required)
        for constraint in stated.topology_spread_constraints:
            if constraint.when_unsatisfiable == "DoNotSchedule":
                yield spread_peers(constraint, pod)


def _by_label(pods: Iterable[Pod]) -> dict[tuple[str, str], list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        for label in (pod.labels or {}).items():
            found[label].append(pod)
    return found


def _selected(
    peers: Peers, pods: Iterable[Pod], index: Mapping[tuple[str, str], list[Pod]], namespaces: NamespaceLabels
) -> Iterator[Pod]:
    if anchor := peers.anchor:
        pods = (pod for value in anchor.values for pod in index.get((anchor.key, value), ()))
    return (pod for pod in pods if peers.include(pod, namespaces))
