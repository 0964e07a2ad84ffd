"""A pool's nodes as rows of whole numbers, and its pods' sizes in the same units."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuhour.model.cluster import History, Host, State
from gpuhour.model.resources import extended
from gpuhour.placement.cards import is_by_card
from gpuhour.placement.engine import Engine
from gpuhour.placement.fit import OF_THE_NODE
from gpuhour.placement.needs import Needs, read_amounts, read_needs
from gpuhour.simulation.replay.floor import cards_on, suits_layout
from gpuhour.simulation.replay.jobs import Job
from gpuhour.simulation.replay.lanes import Lane, Lease, Stay, machine_kind, renamed
from gpuhour.simulation.replay.sizing import is_closed, usual_lease, working

CARD = 840_000  # halves to eighths, and thousandths, are whole numbers of these
_UNLIMITED = 2**62
_MANY_PODS = 100  # a node that takes so many runs out of GPUs first


@dataclass(frozen=True, slots=True)
class Row:
    """A place for one node of one kind."""

    host: Host
    node: str  # the last that had it; empty for one that an autoscaler could add
    price: float | None
    starts_on: bool
    present: bool  # when the window closes
    closed: bool
    spans: Sequence[tuple[int, int]]


@dataclass(slots=True, eq=False)
class Shape:
    gpu: int
    cpu: int
    memory: int
    extras: tuple[tuple[str, int], ...]  # other resources that can run out
    sample: Job
    slot: int = -1  # the sort of divided device that it takes
    allowed: bytes | None = None  # by row; worked out when a pod first has to leave its own node


class Ground:
    def __init__(
        self,
        history: History,
        lanes: Sequence[Lane],
        stays: Mapping[str, Sequence[Stay]],
        end: int,
        most: int,
    ) -> None:
        """Copies of the commonest node are added until there are `most` rows."""
        self._history = history
        self.rows: list[Row] = []
        self.of_lane: dict[str, dict[Hashable, int]] = {}
        last = {(stay.lane, stay.end): name for name, own in stays.items() for stay in own}
        for lane in lanes:
            kinds = defaultdict(list)
            for lease in lane.leases:
                kinds[machine_kind(lease.host)].append(lease)
            self.of_lane[lane.name] = {kind: len(self.rows) + at for at, kind in enumerate(kinds)}
            for at, leases in enumerate(kinds.values()):
                name = f"{lane.name}~kind-{at}" if at else lane.name
                node = last.get((lane, leases[-1].end), "")
                self.rows.append(_row(renamed(leases, name), node, end))
        self.real = len(self.rows)
        alike = defaultdict(list)
        for row in self.rows:
            alike[machine_kind(row.host)].append(row)
        self.usual = max(alike.values(), key=lambda own: (sum(row.present for row in own), len(own)))[0]
        for number in range(self.real, most):
            (lease,) = renamed([Lease(0, end, self.usual.host, None)], f"~new-{number}", new_machine=True)
            self.rows.append(Row(lease.host, "", self.usual.price, False, False, False, ()))
        self._empty = self.engine()
        self.gpu: list[int] = np.rint(self._empty.offered_gpus * CARD).astype(int).tolist()
        self.cpu, self.memory = self.limits("cpu"), self.limits("memory")
        self._layouts = [replace(row.host.layout, devices=()) for row in self.rows]
        units = {layout.units for layout in self._layouts}
        self._one_unit = len(units) == 1 and len(next(iter(units))) == 1
        self._allowed: dict[Hashable, bytes] = {}

    def engine(self) -> Engine:
        """With no pods."""
        history = self._history
        hosts = [row.host for row in self.rows]
        return Engine(State(hosts=hosts, objects=history.objects, namespaces=history.namespaces))

    def limits(self, resource: str) -> list[int]:
        amounts = self._empty.allocatable(resource) * (1000 if resource == "cpu" else 1)
        return [round(min(amount, _UNLIMITED)) for amount in amounts.tolist()]

    @cached_property
    def _few_pods(self) -> bool:
        return min(self.limits("pods")) < _MANY_PODS or not self._one_unit

    def home(self, job: Job, lanes: Mapping[str, Lane]) -> int:
        rows = self.of_lane.get(job.home)
        if not rows:
            return -1
        lane = lanes[job.home]
        lease = next((one for one in lane.leases if one.end > (job.start or 0)), lane.leases[-1])
        return rows[machine_kind(lease.host)]

    def shape(self, job: Job) -> Shape:
        asked = {one.resource: one.units for one in read_amounts(job.pod.requests)}
        cpu, memory = asked.pop("cpu", 0), asked.pop("memory", 0)
        if not self._few_pods:
            del asked["pods"]
        layout, demand = self.usual.host.layout, job.pod.demand
        if demand and is_by_card(demand, layout):
            asked = {name: amount for name, amount in asked.items() if not extended({name: amount})}
        elif self._one_unit:
            asked.pop(layout.units[0][0], None)
        # History shows that the pod ran, so a resource that no node states is no obstacle.
        extras = tuple((name, amount) for name, amount in asked.items() if any(self.limits(name)))
        return Shape(int(job.cards * CARD + 1e-3), cpu, memory, extras, job)

    def allowed(self, job: Job) -> bytes:
        """The rows whose labels, taints and cards suit it."""
        pod = job.pod
        namespace = pod.namespace if pod.scheduling else ""
        key = id(pod.scheduling), id(pod.demand), namespace, job.model, job.cards
        if key not in self._allowed:
            refused = [at for one, at in self._empty.check(pod).refused.items() if one.rule in OF_THE_NODE]
            barred = np.logical_or.reduce([np.zeros(len(self.rows), bool), *refused])
            # If its own node refuses it, the node has changed since, and its rules say nothing.
            own = self.of_lane.get(job.home, {}).values()
            if barred.all() or (own and all(barred[row] for row in own)):
                barred[:] = False
            suited = {
                layout: suits_layout(job, layout) and cards_on(job, layout) <= job.cards * 1.05
                for layout in set(self._layouts)
            }
            self._allowed[key] = bytes(
                (job.model is None or suited[layout]) and not (row.closed or refusal)
                for row, layout, refusal in zip(self.rows, self._layouts, barred.tolist(), strict=True)
            )
        return self._allowed[key]

    def intricate(self, jobs: Sequence[Job]) -> list[bool]:
        """Whether each needs the engine: it minds other pods, others mind it, or cards are shared by size."""
        samples = {id(job.pod.demand): job.pod.demand for job in jobs}.values()
        if any(one and is_by_card(one, layout) for layout in set(self._layouts) for one in samples):
            return [True] * len(jobs)
        stated = {id(job.pod.scheduling): job.pod for job in jobs if job.pod.scheduling}
        minding = {
            key for key, pod in stated.items() if _may_mind(pod.scheduling) and _minds(read_needs(pod))
        }
        if not minding:
            return [False] * len(jobs)
        labels: dict[str, set[str]] = defaultdict(set)
        everyone = False
        for needs in (read_needs(stated[key]) for key in minding):
            for peers in [one.peers for one in needs.near + needs.apart] + [
                one.peers for one in needs.spread
            ]:
                test = next((one for one in peers.labels or () if one.operator == "In"), None)
                everyone |= test is None and peers.labels is not None
                if test:
                    labels[test.key].update(test.values)
        return [
            everyone
            or id(job.pod.scheduling) in minding
            or any((job.pod.labels or {}).get(key) in values for key, values in labels.items())
            for job in jobs
        ]


def _row(leases: Sequence[Lease], node: str, end: int) -> Row:
    usual, present = usual_lease(leases).host, leases[-1].end == end
    prices = [lease.price for lease in leases if lease.price is not None]
    return Row(
        host=working(usual),
        node=node,
        price=prices[-1] if prices else None,
        starts_on=leases[0].start == 0,
        present=present,
        closed=present and is_closed(leases[-1].host),
        spans=[(lease.start, lease.end) for lease in leases],
    )


def _may_mind(scheduling: Mapping[str, object]) -> bool:
    return any(name in scheduling for name in ("affinity", "topologySpreadConstraints", "hostPorts"))


def _minds(needs: Needs) -> bool:
    return needs.involves_peers or bool(needs.ports)
