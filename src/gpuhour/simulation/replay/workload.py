"""A history made ready for any number of replays: its lanes, its jobs, and which pools bear on which."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from gpuhour.model.cluster import History, Host, State
from gpuhour.model.facts import Pod
from gpuhour.placement.engine import Engine
from gpuhour.placement.fit import OF_THE_NODE, Fit
from gpuhour.simulation.replay.clock import Clock
from gpuhour.simulation.replay.jobs import Job, read_jobs
from gpuhour.simulation.replay.lanes import Lane, read_lanes
from gpuhour.simulation.replay.sizing import usual_lease, working
from gpuhour.simulation.replay.waves import mark_gangs

MOST_KIN_PODS = 50_000  # with more, replaying pools together takes too long
_ALWAYS_KEPT = ("priority", "priorityClassName", "hostPorts")


@dataclass(frozen=True, eq=False)
class Family:
    """Pools of the same cards, divided the same way. No pod leaves its family, so each is replayed alone."""

    pools: dict[str, list[Lane]]
    jobs: list[Job]
    parted: bool = False  # from other pools of the same cards


class Workload:
    def __init__(self, history: History) -> None:
        self.history = history
        self.clock = Clock(history.observed)
        self.pools, stays = read_lanes(history, self.clock)
        latest = {(one.kind, one.group, one.namespace, one.name): one for one in history.objects}
        self._objects = list(latest.values())
        jobs = read_jobs(history, self.clock, self.pools, stays) if self.pools else []
        self.left_out = _Survey(self).settle(jobs)
        self.families = list(_families(self.pools, jobs))
        mark_gangs(history, (family.jobs for family in self.families))

    def engine(self, hosts: Sequence[Host]) -> Engine:
        """With no pods."""
        return Engine(State(hosts=hosts, objects=self._objects, namespaces=self.history.namespaces))


def _families(pools: dict[str, list[Lane]], jobs: Iterable[Job]) -> Iterator[Family]:
    kin, own = defaultdict(list), defaultdict(list)
    for pool, lanes in pools.items():
        layouts = {host.layout for host in {lease.host for lane in lanes for lease in lane.leases}}
        kin[frozenset((one.model or pool, one.units, one.hami) for one in layouts)].append(pool)
    for job in jobs:
        own[job.pool].append(job)
    for names in kin.values():
        together = [job for pool in names for job in own[pool]]
        if len(names) == 1 or (len(together) <= MOST_KIN_PODS and any(job.roams for job in together)):
            yield Family({pool: pools[pool] for pool in names}, together)
        else:
            yield from (Family({pool: pools[pool]}, own[pool], parted=True) for pool in names)


class _Survey:
    """Every lane's usual node, empty: what could ever run where."""

    def __init__(self, workload: Workload) -> None:
        lanes = [lane for own in workload.pools.values() for lane in own]
        self._engine = workload.engine([working(usual_lease(lane.leases).host) for lane in lanes])
        self._fits: dict[Hashable, Fit] = {}
        keys = {taint.get("key", "") for host in self._engine.hosts for taint in host.node.taints}
        self._tolerations = [{"key": key, "operator": "Exists"} for key in sorted(keys - {""})]

    def settle(self, jobs: Sequence[Job]) -> list[Job]:
        """Give a pool to each job that was never bound. Those that no node would take are returned."""
        unbound = [job for job in jobs if not job.pool]
        ran = [job for job in jobs if job.pool and not job.guest]
        for job in ran:
            self._believe(job)
        usual: dict[str, Counter[str]] = defaultdict(Counter)
        for job in ran if unbound else ():
            usual[job.owned.workload][job.pool] += 1
            usual[job.pod.namespace][job.pool] += 1
        for job in unbound:
            if not job.pod.scheduling.get("schedulingGates"):
                self._adopt(job, usual[job.owned.workload], usual[job.pod.namespace])
        return [job for job in unbound if not job.pool]

    def _fit(self, pod: Pod) -> Fit:
        shape = self._engine.shape(pod)
        if shape not in self._fits:
            self._fits[shape] = self._engine.check(pod)
        return self._fits[shape]

    def _believe(self, job: Job) -> None:
        """If its constraints refuse the node it ran on, the node has changed since. It keeps its pool."""
        row = self._engine.index.get(job.home)
        if row is None or not (job.pod.scheduling or self._engine.hosts[row].node.taints):
            return
        if any(one.rule in OF_THE_NODE and flags[row] for one, flags in self._fit(job.pod).refused.items()):
            kept = {name: value for name, value in job.pod.scheduling.items() if name in _ALWAYS_KEPT}
            affinity = job.pod.scheduling.get("affinity")
            if isinstance(affinity, dict) and "podAntiAffinity" in affinity:
                kept["affinity"] = {"podAntiAffinity": affinity["podAntiAffinity"]}
            job.pod = structs.replace(job.pod, scheduling={**kept, "tolerations": self._tolerations})
            job.roams, job.loosened = False, True

    def _adopt(self, job: Job, of_workload: Counter[str], of_namespace: Counter[str]) -> None:
        engine = self._engine
        rows = np.flatnonzero(self._fit(job.pod).nodes).tolist()
        counts = Counter(engine.hosts[row].pool for row in rows)
        if not counts:
            return
        pool = max(counts, key=lambda pool: (of_workload[pool], of_namespace[pool], counts[pool]))
        job.cards = engine.gpus_of(job.pod, next(row for row in rows if engine.hosts[row].pool == pool))
        job.pool = pool if job.cards else ""
