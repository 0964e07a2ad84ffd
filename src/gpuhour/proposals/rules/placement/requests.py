"""CPU and memory requests so large that the free GPUs beside them cannot be used."""

import math
from collections.abc import Collection, Iterator
from functools import partial

from msgspec import structs

from gpuhour.diagnosis.bodies import once
from gpuhour.diagnosis.free.takers import NOTABLE
from gpuhour.diagnosis.free.typical import Typical, typical_requests
from gpuhour.diagnosis.words import count, listed, quantity
from gpuhour.model.cluster import State, is_live, is_waiting, workload_of
from gpuhour.model.effects import Effect
from gpuhour.model.facts import Pod
from gpuhour.model.proposals import Canary, Declined, Sign
from gpuhour.placement.engine import Engine, stays_with_node
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline, Draft, PodChange, attempt
from gpuhour.proposals.patches.owners import change_pods
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.rules.placement.moving import rolls_safely
from gpuhour.proposals.rules.placement.strain import Survey, Taker, require_history

_STEPS = {"cpu": 0.5, "memory": 2**30}
_DEEPEST_MEMORY_CUT = 0.5
_LEAST_PART = 0.1  # of the pool's stranded time
_MOST_TAKERS = 5


def propose(dossier: Dossier, survey: Survey, leaving: Collection[str]) -> Iterator[Draft | Declined]:
    """`leaving` are workloads that another draft moves off GPU nodes."""
    done = set(leaving)
    for name, own in sorted(survey.pools.items()):
        pool, strain = dossier.pools.get(name), own.host_taken
        if not (pool and (own.kept_waiting(strain) or (pool.autoscaled and own.kept_nodes(strain)))):
            continue
        found: list[Draft | Declined] = []
        for workload, taker in sorted(own.takers.items(), key=lambda item: (-item[1].gpu_hours, item[0])):
            if len(found) == _MOST_TAKERS or taker.gpu_hours < _LEAST_PART * strain.gpu_hours:
                break
            if workload not in done:
                done.add(workload)
                draft = partial(_draft, dossier, survey, pool, workload, taker)
                found += attempt("requests", dossier.cluster, workload, draft)
        yield from found


def _draft(dossier: Dossier, survey: Survey, pool: Pool, workload: str, taker: Taker) -> Draft | None:
    state, work = dossier.case.state, dossier.work.get(workload)
    host = next((host for host in pool.hosts if host.name == taker.node), pool.usual)
    there = [pod for pod in state.pods if pod.node == host.name and is_live(pod)]
    if work and work.standing:
        pod = work.newest
    elif taker.pod.demand is None and (live := [pod for pod in there if workload_of(pod) == workload]):
        pod = live[-1]
    else:
        return None
    if stays_with_node(pod):
        return None
    bare = Engine(State(hosts=[host], pods=[one for one in there if stays_with_node(one)]))
    lower = _lower(dossier, bare, pod, there)
    if not lower:
        return None
    require_history(dossier)
    was = listed(quantity(name, pod.requests[name]) for name in lower)
    becomes = listed(quantity(name, amount) for name, amount in lower.items())
    least_memory = _DEEPEST_MEMORY_CUT * pod.requests.get("memory", 0)
    if min(lower.values()) <= 0 or lower.get("memory", math.inf) < least_memory:
        raise Decline(
            f"It asks for {was}, which strands GPUs in {pool.name}. Freeing them would leave it {becomes}, "
            "too deep a cut to advise with no measure of what it uses. Check that, or use larger machines."
        )
    started = _started_now(dossier, workload, lower)
    own, strain = survey.pools[pool.name], survey.pools[pool.name].host_taken
    cards = bare.gpus_of(pod, 0)
    why = [
        f"Each pod asks for {was} with {count(cards, 'GPU') if cards else 'no GPU'}, on nodes with "
        f"{listed(quantity(name, bare.allocatable(name).item(0)) for name in lower)} for "
        f"{count(host.layout.cards, 'GPU')}.",
        f"In {survey.period}, {count(round(taker.gpu_hours), 'GPU-hour')} beside it could not be used"
        + (f", and {strain.waits}." if own.kept_waiting(strain) else ", so the pool ran more nodes."),
        *([f"With the change, {count(started, 'waiting pod')} would start now."] if started else []),
        "What it really uses is not measured here. " + (_DANGERS["memory" if "memory" in lower else "cpu"]),
    ]
    edit = change_pods(dossier, workload, PodChange(resources=dict(lower)))
    restart = (
        "" if rolls_safely(dossier, pod) else " That restarts its pods, so wait until no work would be lost."
    )
    return Draft(
        kind="requests",
        target=workload,
        topic="lower",
        title=f"Lower the requests of {workload} from {was} to {becomes}",
        risk="high" if "memory" in lower else "medium",
        pool=pool.name,
        workloads=[workload],
        change={"from": {name: pod.requests[name] for name in lower}, "to": lower},
        why=why,
        evidence=strain.evidence | {"gpu_hours_beside_it": round(taker.gpu_hours, 1), "use_measured": False},
        edit=edit,
        steps=[
            *(_check(name, amount, pod) for name, amount in lower.items()),
            f"Patch {workload}.{restart}",
        ],
        rollback=[f"Set the requests back to {was}."],
        canary=Canary(
            scope=f"One pod of {workload}",
            duration="3 days, or one whole run, with its busiest hour",
            criteria=[_CRITERIA[name] for name in lower]
            + ["GPU activity and latency are within 5% of before."],
        ),
        signs=[Sign("pod-request", workload, name, amount) for name, amount in lower.items()],
        effect=Effect(pool=pool.name, requests={workload: lower}),
    )


_DANGERS = {
    "cpu": "Its limit stays, but on a full node it may get no more CPU than it asks for.",
    "memory": "Its limit stays, but if it uses more memory than it asks for, a full node may evict it.",
}
_CRITERIA = {
    "cpu": "CPU use stays under the new request, and under 5% of its CPU periods are throttled.",
    "memory": "No container is OOMKilled or evicted, and the working set stays under 80% of the new request.",
}


def _check(resource: str, amount: float, pod: Pod) -> str:
    pods = f'{{namespace="{pod.namespace}",pod=~"{pod.workload_name or pod.name}.*",container!=""}}'
    use = (
        f"rate(container_cpu_usage_seconds_total{pods}[5m])"
        if resource == "cpu"
        else f"container_memory_working_set_bytes{pods}"
    )
    return (
        f"Check real use first, and stop if it is over 80% of {quantity(resource, amount)}: "
        f"`max_over_time(sum by (pod) ({use})[14d:5m])`."
    )


@once
def _typical(dossier: Dossier) -> dict[str, Typical]:
    return typical_requests(dossier.case.engine, list(filter(is_live, dossier.case.state.pods)))


def _lower(dossier: Dossier, bare: Engine, pod: Pod, there: list[Pod]) -> dict[str, float]:
    """A GPU pod's even share of the machine, or for another pod what the pool's usual GPU pods leave."""
    cards, whole = bare.gpus_of(pod, 0), bare.gpus.item(0)
    typical = None if cards else _typical(dossier)
    alike = max(1, sum(workload_of(one) == workload_of(pod) for one in there))
    found = {}
    for name, step in _STEPS.items():
        room, asked = bare.free(name).item(0), pod.requests.get(name, 0)
        if typical is None:
            fair = room * cards / whole
        else:
            fair = (room - getattr(typical[bare.hosts[0].pool], name) * whole) / alike
        if math.isfinite(room) and asked - max(0, fair) >= NOTABLE * room:
            found[name] = float(max(0, math.floor(fair / step)) * step)
    return found


def _started_now(dossier: Dossier, workload: str, lower: dict[str, float]) -> int:
    state = dossier.case.state
    stuck = [
        pod
        for pod in state.pods
        if pod.demand and is_waiting(pod) and not dossier.case.engine.check(pod).nodes.any()
    ]
    if not stuck:
        return 0
    engine, started = dossier.case.engine.copy(), 0

    def changed(pod: Pod) -> Pod:
        return structs.replace(pod, requests=pod.requests | lower) if workload_of(pod) == workload else pod

    for pod in state.pods:
        if pod.node in engine.index and is_live(pod) and workload_of(pod) == workload:
            engine.bind(changed(pod), engine.index[pod.node or ""])
    for pod in map(changed, stuck):
        if spot := engine.choose(pod):
            engine.bind(pod, spot.node, spot.cards)
            started += 1
    return started
