"""Would the sharers' pods be scheduled on nodes divided so? The placement engine says."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from gpuhour.diagnosis.words import count, listed
from gpuhour.model import resources as res
from gpuhour.model.cluster import Host
from gpuhour.model.facts import Container, Demand, Pod
from gpuhour.model.layout import Unit
from gpuhour.model.names import plain
from gpuhour.placement.engine import Engine, stays_with_node
from gpuhour.placement.fit import Fit
from gpuhour.placement.nodes import HOSTNAME
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.sharing.sharers import Sharer

_LASTING = ("taint", "selector", "node-affinity", "volume")
_RULES = {
    "resource": "its request for",
    "pod-anti-affinity": "its anti-affinity on",
    "repelled": "another pod's anti-affinity on",
    "pod-affinity": "its affinity on",
    "spread": "its spread constraint on",
    "selector": "its node selector",
    "node-affinity": "its node affinity",
    "volume": "its volume",
}


@dataclass(frozen=True, kw_only=True)
class Cut:
    """What becomes of one node."""

    cards: int  # that stop being whole
    offers: Mapping[str, int]
    units: Mapping[str, Unit]
    labels: Mapping[str, str]
    selected: bool = False  # the sharers select these labels, so no other node will do
    layout: Sequence[Mapping[str, int]] = field(default=())  # the MIG instances of each of those cards


def offered(host: Host) -> dict[str, float]:
    """Its NVIDIA devices, by plain name."""
    stated = res.extended(host.node.allocatable or host.node.capacity)
    return {name: amount for name, amount in stated.items() if name.startswith("nvidia_com_")}


def is_unshared(host: Host) -> bool:
    layout = host.layout
    by_size = layout.hami or layout.vgpu
    return not by_size and not layout.devices and all(unit.replicas == 1 for _, unit in layout.units)


def is_whole(host: Host) -> bool:
    return is_unshared(host) and not any(unit.mig for _, unit in host.layout.units)


def gpu_pods(engine: Engine, node: str) -> list[Pod]:
    pods = engine.pods_on(engine.index[node]) if node in engine.index else ()
    return [pod for pod in pods if pod.demand]


class Trial:
    def __init__(self, dossier: Dossier, pods: Mapping[Sharer, int]) -> None:
        self._pods, self._engine = pods, dossier.case.engine.copy()
        self._stand_ins = {one: _asking(one.pod, one.asks) for one in pods}
        self._homes = Counter[str | None]()
        for pod in (pod for one in pods for work in one.works for pod in work.live):
            self._engine.release(pod)
            self._homes[pod.node] += 1

    def ranked(self, hosts: Sequence[Host]) -> list[Host]:
        """Those that most sharers may use come first, then those where least other work has to stop."""
        engine = self._engine
        barred = np.zeros(len(engine.hosts))
        for pod in self._stand_ins.values():
            refused = [flags for one, flags in engine.check(pod).refused.items() if one.rule in _LASTING]
            barred += np.logical_or.reduce(refused, initial=False)

        def rank(host: Host) -> tuple[float, float, int, str]:
            row = engine.index[host.name]
            return barred[row], round(engine.held_gpus[row], 3), -self._homes[host.name], host.name

        return sorted(hosts, key=rank)

    def fewest_nodes(self, like: Host) -> int:
        """By CPU and memory alone: a lower bound that saves trials."""
        has = like.node.allocatable or like.node.capacity
        parts = (
            sum(one.pod.requests.get(name, 0) * pods for one, pods in self._pods.items()) / has[name]
            for name in ("cpu", "memory")
            if has.get(name)
        )
        return math.ceil(max(parts, default=1))

    def extended(self, hosts: Sequence[Host], like: Host, nodes: int) -> list[Host]:
        """So many of them, with copies for those that are yet to be launched."""
        found, patterns = list(hosts[:nodes]), hosts or [like]
        for number in range(len(found), nodes):
            host, name = patterns[number % len(patterns)], f"{like.pool}/new-{number + 1}"
            labels = host.node.labels and {**host.node.labels, HOSTNAME: name}
            found.append(replace(host, node=structs.replace(host.node, name=name, labels=labels)))
        return found

    def unplaced(self, cuts: Sequence[tuple[Host, Cut]]) -> dict[Sharer, str]:
        """With the reason. Each needs room for its pods at the peak, and then for one more in a rollout."""
        engine, found = self._engine.copy(), {}
        for host, cut in cuts:
            for pod in gpu_pods(engine, host.name):
                if not stays_with_node(pod):
                    engine.release(pod)
            engine.set_host(_divided(host, cut))
        names = [host.name for host, _ in cuts]
        selector = cuts[0][1].labels if cuts and cuts[0][1].selected else {}
        stand_ins = {one: _selecting(pod, selector) for one, pod in self._stand_ins.items()}
        for one in sorted(self._pods, key=self._ease):
            pod = stand_ins[one]
            for number in range(max(1, self._pods[one])):
                if (spot := engine.choose(pod)) is None:
                    found[one] = _reason(engine, engine.check(pod), one, names, number)
                    break
                if self._pods[one]:
                    engine.bind(structs.replace(pod, uid=f"{pod.uid}/{number}"), spot.node, spot.cards)
        for one, pods in self._pods.items():
            if one.surge and one not in found and not (fit := engine.check(stand_ins[one])).nodes.any():
                found[one] = _reason(engine, fit, one, names, pods)
        return found

    def _ease(self, one: Sharer) -> tuple[bool, bool, float]:
        """Those that do not run at the peak are only checked, while there is room. Then the choosiest."""
        choosy = one.pod.scheduling.keys() & {"affinity", "topologySpreadConstraints", "hostPorts"}
        return bool(self._pods[one]), not choosy, -one.pod.requests.get("cpu", 0)


def _asking(pod: Pod, resource: str) -> Pod:
    dropped = res.extended(pod.requests)
    requests = {name: amount for name, amount in pod.requests.items() if plain(name) not in dropped}
    demand = Demand(containers=[Container("app", {plain(resource): 1})])
    return structs.replace(pod, node=None, requests={**requests, resource: 1}, demand=demand)


def _selecting(pod: Pod, labels: Mapping[str, str]) -> Pod:
    selector = {**pod.scheduling.get("nodeSelector", {}), **labels}
    return structs.replace(pod, scheduling={**pod.scheduling, "nodeSelector": selector}) if labels else pod


def _divided(host: Host, cut: Cut) -> Host:
    node, layout = host.node, host.layout
    devices = offered(host)
    has = {
        name: amount
        for name, amount in (node.allocatable or node.capacity).items()
        if plain(name) not in devices
    }
    has |= {"nvidia.com/gpu": layout.cards - cut.cards, **cut.offers}
    units = {**dict(layout.units), **{plain(name): unit for name, unit in cut.units.items()}}
    labels = None if node.labels is None else {**node.labels, **cut.labels}
    return replace(
        host,
        node=structs.replace(node, allocatable=has, capacity=has, labels=labels),
        layout=replace(layout, units=tuple(sorted(units.items()))),
    )


def _reason(engine: Engine, fit: Fit, one: Sharer, nodes: Sequence[str], placed: int) -> str:
    rows = [engine.index[name] for name in nodes] or list(range(len(engine.hosts)))
    causes = listed(
        f"{_RULES.get(obstacle.rule, obstacle.rule)} {obstacle.key}".strip()
        for obstacle, flags in fit.refused.items()
        if flags[rows].any() and plain(obstacle.key) != plain(one.asks) and obstacle.rule != "cards"
    )
    return (
        f"It needs room for {count(one.peak + min(1, one.surge), 'pod')}"
        f"{', one of them in a rollout' if one.surge else ''}, and only {placed} would be scheduled on the "
        f"{count(len(nodes), 'node')} worth dividing{f', because of {causes}' if causes else ''}. "
        "Relax that, and it can share."
    )
