"""What each team and class asked of each pool, as jobs, and which of them were crowded out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuhour.diagnosis.reach import misfit, pools_of, usable_nodes
from gpuhour.ledger.arrays import Floats, Ints
from gpuhour.model.cluster import is_waiting
from gpuhour.model.facts import Pod
from gpuhour.model.names import plain
from gpuhour.model.times import BUCKET
from gpuhour.model.workloads import ENDLESS_KINDS
from gpuhour.proposals.dossier import Dossier

LONG_WAIT = 900
BATCH = ("distributed-training", "single-gpu-batch", "opportunistic")
_MOST_SHAPES = 200  # of pods that wait now


class Tenant(NamedTuple):
    """Only batch work is told apart by team."""

    pool: str
    work_class: str
    team: str = ""

    @property
    def batch(self) -> bool:
        return self.work_class in BATCH

    @property
    def title(self) -> str:
        return f"{self.team}'s {self.work_class} work" if self.team else f"{self.work_class} work"


class Job(NamedTuple):
    """Pods that were asked for together."""

    workload: str
    pods: list[Pod]
    arrival: int
    start: int  # its end, if it still waits
    end: int


@dataclass(frozen=True, eq=False)
class Load:
    """One tenant's jobs, in the window. `needs` has a row for each, and a column for each resource."""

    jobs: Sequence[Job]
    times: Ints  # arrival, start and end
    needs: Floats

    def peak(self) -> Floats:
        """Of what was wanted at once, waiting or running."""
        moments = np.concatenate([self.times[:, 2], self.times[:, 0]])
        steps = np.concatenate([-self.needs, self.needs])[np.argsort(moments, kind="stable")]
        found: Floats = steps.cumsum(axis=0).max(axis=0).round(3)
        return found

    def held_at(self, moments: Ints, column: int) -> Floats:
        def until(times: Ints) -> Floats:
            order = np.argsort(times)
            totals = np.concatenate([[0], self.needs[order, column].cumsum()])
            found: Floats = totals[np.searchsorted(times[order], moments, "right")]
            return found

        return until(self.times[:, 1]) - until(self.times[:, 2])


def pool_by_node(dossier: Dossier) -> dict[str, str]:
    case = dossier.case
    return {host.name: host.pool for host in (*case.history.hosts, *case.state.hosts) if host.layout.cards}


def waiting_now(dossier: Dossier) -> dict[str, list[Pod]]:
    """By the largest pool that each could use. A pod that no node would ever take is not demand."""
    case, found = dossier.case, defaultdict(list)
    homes: dict[Hashable, str] = {}
    for pod in case.state.pods:
        if is_waiting(pod) and pod.demand and pod.created and not pod.scheduling.get("schedulingGates"):
            key = id(pod.scheduling), id(pod.requests)
            if key not in homes and len(homes) < _MOST_SHAPES:
                pools = [] if misfit(case, pod)[0] else pools_of(case, usable_nodes(case, pod))
                known = (dossier.pools[name] for name in pools if name in dossier.pools)
                homes[key] = max(((len(pool.hosts), pool.name) for pool in known), default=(0, ""))[1]
            if home := homes.get(key):
                found[home].append(pod)
    return found


def long_waits(dossier: Dossier, waiting: dict[str, list[Pod]]) -> Counter[str]:
    """Pods, by pool."""
    history, pools = dossier.case.history, pool_by_node(dossier)
    found = Counter(
        pools.get(pod.node or "", "")
        for pod in history.pods
        if (bound := pod.bound) and bound - (pod.created or bound) >= LONG_WAIT and pod.demand
    )
    since = dossier.case.state.at - LONG_WAIT
    found.update(pool for pool, pods in waiting.items() for pod in pods if (pod.created or 0) <= since)
    return found


def read_jobs(
    dossier: Dossier, pools: Collection[str], waiting: dict[str, list[Pod]]
) -> dict[Tenant, list[Job]]:
    history, state = dossier.case.history, dossier.case.state
    homes = {node: pool for node, pool in pool_by_node(dossier).items() if pool in pools}
    first, last = history.window
    placed = ((homes[p.node], p, history.owned[p.uid]) for p in history.pods if p.node in homes and p.demand)
    unplaced = ((pool, pod, state.owned[pod.uid]) for pool in pools for pod in waiting.get(pool, ()))
    found: dict[tuple[str, str, str], list[Job]] = defaultdict(list)
    for source in (placed, unplaced):
        for pool, pod, owned in source:
            end = min(last, pod.last_seen if pod.finished is None else pod.finished) if pod.node else last
            start = max(first, pod.bound or pod.first_seen or first) if pod.node else end
            # Without the time of binding, a pod that was first seen late did not necessarily wait.
            asked = pod.created if pod.created and (pod.bound or not pod.node) else start
            if (arrival := max(first, min(asked, start))) < end and start <= end:
                # A service that runs at a low priority is still no job for a queue.
                name = owned.work_class
                name = "online-inference" if name in BATCH and pod.workload_kind in ENDLESS_KINDS else name
                key = pool, name, owned.team if name in BATCH else ""
                found[key].append(Job(owned.workload, [pod], arrival, start, end))
    return {
        Tenant(*key): list(_gangs(jobs)) if key[1] == "distributed-training" else jobs
        for key, jobs in sorted(found.items())
    }


def _gangs(jobs: Iterable[Job]) -> Iterator[Job]:
    gang: Job | None = None
    for job in sorted(jobs, key=lambda job: (job.workload, job.arrival)):
        if gang and gang.workload == job.workload and job.arrival < min(gang.end, gang.arrival + BUCKET):
            gang.pods.extend(job.pods)
            gang = gang._replace(start=max(gang.start, job.start), end=max(gang.end, job.end))
        else:
            if gang:
                yield gang
            gang = job
    if gang:
        yield gang


def read_load(jobs: Sequence[Job], resources: Sequence[str]) -> Load:
    codes: dict[int, int] = {}  # equal requests are one object
    rows, owners, kinds = list[list[float]](), list[int](), list[int]()
    for number, job in enumerate(jobs):
        for pod in job.pods:
            if (key := id(pod.requests)) not in codes:
                asked = {plain(name): amount for name, amount in pod.requests.items()}
                codes[key] = len(rows)
                rows.append([asked.get(plain(name), 0) for name in resources])
            owners.append(number)
            kinds.append(codes[key])
    each = np.array(rows, np.float64)[kinds]
    needs = np.stack([np.bincount(owners, column, len(jobs)) for column in each.T], axis=1, dtype=np.float64)
    return Load(jobs, np.array([job[2:] for job in jobs], np.int64), needs)


def crowded_out(loads: dict[Tenant, Load], column: int, gpus: float) -> dict[Tenant, list[int]]:
    """Of one pool's tenants: the jobs that waited long, for GPUs that the batch work of others held.

    A team that held its equal part of the pool already waited behind itself.
    """
    waits = {t: np.flatnonzero(one.times[:, 1] - one.times[:, 0] >= LONG_WAIT) for t, one in loads.items()}
    moments = np.concatenate([loads[t].times[own, 0] + LONG_WAIT // 2 for t, own in waits.items()])
    total, batch, own_part, position = np.zeros(len(moments)), np.zeros(len(moments)), {}, 0
    for tenant, load in loads.items():
        held = load.held_at(moments, column)
        total, batch = total + held, batch + held * tenant.batch
        place = slice(position, position := position + len(waits[tenant]))
        own_part[tenant] = place, held[place].copy()
    found = {}
    for tenant, (place, own) in own_part.items():
        need = loads[tenant].needs[waits[tenant], column]
        blocked = (gpus - total[place] < need) & (batch[place] - own * tenant.batch > 0) & (need > 0)
        blocked &= gpus - total[place] + batch[place] - own * tenant.batch >= need
        if tenant.batch:
            blocked &= own + need <= np.maximum(need, gpus / len(loads))
        if blocked.any():
            found[tenant] = waits[tenant][blocked].tolist()
    return found
