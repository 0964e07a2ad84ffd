"""All that the rules know of one cluster."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpuhour.diagnosis.case import Case
from gpuhour.model.classes import HELD_OPEN, ClassPolicy
from gpuhour.model.cluster import History, Host, Owned, State, is_live
from gpuhour.model.facts import Pod
from gpuhour.model.footprints import Footprints, PodUse
from gpuhour.model.leases import is_burst_pool
from gpuhour.model.rates import Rate
from gpuhour.model.settings import Settings
from gpuhour.model.times import BUCKET, DAY, HOUR, parse_duration
from gpuhour.model.workloads import RECURRING_KINDS
from gpuhour.proposals.pools import Pool
from gpuhour.simulation.backtest import Backtester, Bearable, Scaling, pool_histories


@dataclass(frozen=True, eq=False)
class Work:
    """A workload that holds GPUs now, recurs, or is of a class that holds them without working."""

    name: str  # namespace/Kind/name
    owned: Owned
    pods: Sequence[Pod]  # in the window, oldest first
    live: Sequence[Pod]  # now, bound or waiting
    host: Host  # where its newest bound pod ran
    pools: Mapping[str, int]  # its pods in each

    @property
    def newest(self) -> Pod:
        return (self.live or self.pods)[-1]

    @property
    def pool(self) -> str:
        return self.host.pool

    @property
    def standing(self) -> bool:
        """It will have pods again, so that a change to it can still save something."""
        return bool(self.live) or self.newest.workload_kind in RECURRING_KINDS


def gather_work(state: State, history: History) -> dict[str, Work]:
    """By name. Jobs that are over are left out: they count as demand, and there is nothing to change."""
    live, past = defaultdict(list), defaultdict(list)
    for pod in state.pods:
        if pod.uid in state.owned and is_live(pod):
            live[state.owned[pod.uid].workload].append(pod)
    for pod in history.pods:
        owned = history.owned.get(pod.uid)
        if owned and (
            owned.workload in live or owned.work_class in HELD_OPEN or pod.workload_kind in RECURRING_KINDS
        ):
            past[owned.workload].append(pod)
    hosts = {host.name: host for host in (*history.hosts, *state.hosts) if host.layout.cards}
    found = {}
    for name in sorted(live.keys() | past.keys()):
        pods, now = sorted(past[name], key=_age), sorted(live[name], key=_age)
        bound = [hosts[pod.node] for pod in (*pods, *now) if pod.node in hosts]
        if bound:
            owned = state.owned[now[-1].uid] if now else history.owned[pods[-1].uid]
            pools = Counter(hosts[pod.node].pool for pod in pods or now if pod.node in hosts)
            found[name] = Work(name, owned, pods, now, bound[-1], pools)
    return found


def _age(pod: Pod) -> tuple[int, str]:
    return pod.created or pod.bound or pod.first_seen or pod.last_seen, pod.name


@dataclass(frozen=True, kw_only=True, eq=False)
class Dossier:
    case: Case  # the hosts of its history have their prices
    currency: str
    pools: Mapping[str, Pool]
    work: Mapping[str, Work]
    footprints: Footprints  # of that work
    rates: Sequence[Rate] = ()
    find_starved: Callable[[], Sequence[str]] = tuple  # workloads whose GPUs wait for input; slow

    @property
    def cluster(self) -> str:
        return self.case.state.cluster

    @property
    def settings(self) -> Settings:
        return self.case.settings

    @property
    def own_pools(self) -> list[Pool]:
        """Without burst's, whose nodes come and go by their policy."""
        return [pool for name, pool in self.pools.items() if not is_burst_pool(name)]

    @cached_property
    def observed_days(self) -> float:
        return sum(span.seconds for span in self.case.history.observed) / DAY

    def policy(self, owned: Owned) -> ClassPolicy:
        declared = {str(name): policy for name, policy in self.settings.classes.items()}
        return declared.get(owned.work_class, ClassPolicy())

    def backtester(self, pool: str) -> Backtester | None:
        """For trying sizes, policies and other effects. None if the pool was never observed."""
        if pool not in self._backtesters:
            self._backtesters[pool] = self._new_backtester(pool)
        return self._backtesters[pool]

    @cached_property
    def _backtesters(self) -> dict[str, Backtester | None]:
        return {}

    @cached_property
    def _histories(self) -> dict[str, History]:
        return pool_histories(self.case.history)

    @cached_property
    def _uses(self) -> Mapping[str, PodUse]:
        """A server that reserves memory would reserve less on a smaller device, so only its need counts."""
        pods, needs = self.footprints.pods, dict[str, PodUse]()
        for name, used in self.footprints.workloads.items():
            server = used.server
            if server and server.weights_mib is not None and server.kv_cache_peak_mib is not None:
                need = server.weights_mib + server.kv_cache_peak_mib
                uids = (pod.uid for pod in self.work[name].pods if pod.uid in pods)
                needs |= {uid: replace(pods[uid], memory_mib=need) for uid in uids}
        return {**pods, **needs} if needs else pods

    def _new_backtester(self, name: str) -> Backtester | None:
        pool, history = self.pools.get(name), self._histories.get(name)
        if pool is None or history is None:
            return None
        nodes = (host.node for host in history.hosts)
        if not any(
            max(one.start, start) < min(one.end, end) for one in nodes for start, end in history.observed
        ):
            return None
        classes = self.settings.classes.items()
        waits = {str(key): parse_duration(one.max_wait, "max_wait") for key, one in classes if one.max_wait}
        scaling = Scaling(
            after_seconds=pool.scale_down_after_seconds, minimum=pool.minimum or 0, maximum=pool.maximum
        )
        return Backtester(
            history,
            scaling=scaling if pool.autoscaled else None,
            bearable=Bearable(
                max_waits=waits, restartable=frozenset(key for key, one in classes if one.restartable)
            ),
            uses=self._uses,
            grace=parse_duration(self.settings.dormant_after, "dormant_after") + HOUR + BUCKET,
        )
