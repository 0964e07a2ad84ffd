"""A taint for GPU nodes on which ordinary pods stranded GPUs or kept nodes up."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from msgspec import structs

from gpuhour.diagnosis.health.fleet import Fleet
from gpuhour.diagnosis.health.intruders import belongs, dedicating, ordinary_pods, tolerations_of
from gpuhour.diagnosis.words import count, listed
from gpuhour.model.cluster import is_live, is_waiting, workload_of
from gpuhour.model.effects import Effect
from gpuhour.model.facts import Pod
from gpuhour.model.proposals import Declined, Sign
from gpuhour.placement.engine import Engine, stays_with_node
from gpuhour.placement.needs import is_sketched
from gpuhour.placement.node_rules import Taint, tolerates
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Decline, Draft, Edit, PodChange, attempt
from gpuhour.proposals.patches.owners import change_pods
from gpuhour.proposals.patches.pools import taint_nodes
from gpuhour.proposals.pools import Pool
from gpuhour.proposals.rules.placement import kept as nodes
from gpuhour.proposals.rules.placement.moving import rehome, rolls_safely
from gpuhour.proposals.rules.placement.strain import Survey, require_history
from gpuhour.proposals.rules.placement.tolerations import drop_tolerations, without_tolerations

TAINT = Taint("nvidia.com/gpu", "present", "NoSchedule")
TOLERATION = {"key": TAINT.key, "operator": "Exists", "effect": TAINT.effect}
_LEAST_TAKEN = 0.1  # of a host's CPU or memory, by its ordinary pods together
_CURE = (
    "Turn on the ExtendedResourceToleration admission plugin, which gives every GPU pod the toleration, or "
    "add it to their manifests."
)


def propose(dossier: Dossier, survey: Survey) -> Iterator[Draft | Declined]:
    found = _Intruders(dossier)
    for pool in dossier.pools.values():
        own = survey.pools.get(pool.name)
        stranded = own is not None and (
            own.kept_waiting(own.host_taken) or (pool.autoscaled and own.kept_nodes(own.host_taken))
        )
        kept = [one for one in nodes.kept_nodes(dossier, pool) if _only_intruded(one)]
        kept = [one for one in kept if len(found.by_node.get(one.host.name, ())) == len(one.movable)]
        kept = kept[: nodes.spare_nodes(pool)]
        stranded = stranded and _took_hosts(found, survey, pool)
        if stranded or kept:
            draft = partial(_draft, dossier, survey if stranded else None, pool, found, kept)
            yield from attempt("taint", dossier.cluster, pool.name, draft)


class _Intruders:
    def __init__(self, dossier: Dossier) -> None:
        self._dossier = dossier

    @cached_property
    def by_node(self) -> dict[str, list[Pod]]:
        return ordinary_pods(Fleet(self._dossier.case))


def _only_intruded(kept: nodes.Kept) -> bool:
    """Karpenter's WhenEmpty, with nothing else in the way."""
    return not kept.has_gpu_work and all(one.code == "ordinary-pod" and not one.pod for one in kept.stays)


def _took_hosts(found: _Intruders, survey: Survey, pool: Pool) -> bool:
    takers = survey.pools[pool.name].takers
    for host in pool.hosts:
        pods = [pod for pod in found.by_node.get(host.name, ()) if workload_of(pod) in takers]
        has = host.node.allocatable or host.node.capacity
        for name in ("cpu", "memory", "pods"):
            taken = sum(pod.requests.get(name, name == "pods") for pod in pods)
            if taken and taken >= _LEAST_TAKEN * has.get(name, float("inf")):
                return True
    return False


def _draft(
    dossier: Dossier, survey: Survey | None, pool: Pool, found: _Intruders, kept: Sequence[nodes.Kept]
) -> Draft:
    require_history(dossier)
    ordinary = [pod for host in pool.hosts for pod in found.by_node.get(host.name, ())]
    names = _workloads(ordinary)
    harm = f"Pods without GPUs ({listed(names)}) {'strand its GPUs' if survey else 'keep its nodes up'}"
    bare = any(not dedicating(host) for host in pool.hosts)
    taints = [TAINT] if bare else sorted({taint for host in pool.hosts for taint in dedicating(host)})
    needing = _needing(dossier, pool, ordinary, harm) if bare else {}
    _prove(dossier, pool, ordinary, taints, bare, harm)
    edit, steps = Edit(), list[str]()
    for name in needing:
        edit += (given := change_pods(dossier, name, PodChange(tolerations=[TOLERATION])))
        if any(patch.how == "file" for patch in given.do):
            raise Decline(f"{harm}, but a taint would also keep out work like {name}. {_CURE}")
    fragile = [name for name, pod in needing.items() if not rolls_safely(dossier, pod)]
    if needing:
        care = f" Wait until {listed(fragile)} can restart without loss." if fragile else ""
        steps.append(f"Give {listed(needing, 8)} the toleration, which restarts their pods.{care}")
    if bare:
        steps.append(
            "Check that every DaemonSet these nodes need (CNI, CSI, driver, device plugin, exporter) "
            f"tolerates {TAINT}, also in the Helm values or operator that would undo a patch."
        )
        # Karpenter replaces every node of a pool whose template changes.
        drifting = _unrestartable(dossier, pool) if pool.platform == "karpenter" else []
        care = f" Its nodes are replaced, so first let {listed(drifting)} finish or save." if drifting else ""
        steps.append(f"Taint the pool.{care}")
        fragile += drifting
        edit += taint_nodes(dossier, pool, TAINT._asdict())
    tolerant = {workload_of(pod): pod for pod in ordinary if _tolerates(pod, taints)}
    for name, pod in tolerant.items():
        edit += drop_tolerations(name, pod, taints, harm)
    if tolerant:
        steps.append(f"Take the toleration from {listed(tolerant)}, unless it must run beside the GPUs.")
    steps.append(
        "Check that the nodes without GPUs have room: their pods are not collected. Then restart "
        f"{listed(names, 8)}, as a NoSchedule taint moves no running pod."
    )
    why = [f"{count(len(ordinary), 'pod')} with no GPU ran on its nodes: {listed(names)}."]
    evidence = {"ordinary_workloads": names, "given_toleration": list(needing)}
    if survey:
        own = survey.pools[pool.name]
        waited = f", and {own.host_taken.waits}" if own.kept_waiting(own.host_taken) else ""
        hours = count(round(own.host_taken.gpu_hours), "GPU-hour")
        why.append(f"In {survey.period}, {hours} had no CPU or memory left to use them{waited}.")
        evidence |= own.host_taken.evidence
    why += [nodes.told(kept)] if kept else []
    why.append("Every GPU pod and DaemonSet still fits its node, and the others fit on nodes without GPUs.")
    return Draft(
        kind="taint",
        target=pool.name,
        title=f"Taint the GPU nodes of {pool.name}" if bare else f"Keep pods without GPUs off {pool.name}",
        risk="high" if fragile else "medium",
        pool=pool.name,
        workloads=names,
        change={"taint": str(TAINT) if bare else None, "leaving": names},
        why=why,
        evidence=evidence,
        edit=edit,
        steps=steps,
        rollback=["Remove the taint, and give back the tolerations that were taken. Added ones can stay."],
        signs=[Sign("node-taint", pool.name, TAINT.key)] if bare else [],
        **(
            nodes.priced(dossier, pool, kept)
            if kept
            else {"effect": Effect(pool=pool.name, leaving=frozenset(names))}
        ),
    )


def _unrestartable(dossier: Dossier, pool: Pool) -> list[str]:
    running = (work for work in dossier.work.values() if work.live and work.pool == pool.name)
    return [work.name for work in running if not rolls_safely(dossier, work.newest)]


def _workloads(pods: Iterable[Pod]) -> list[str]:
    return sorted({workload_of(pod) for pod in pods})


def _tolerates(pod: Pod, taints: Iterable[Taint]) -> bool:
    return all(tolerates(tolerations_of(pod), taint) for taint in taints)


def _needing(dossier: Dossier, pool: Pool, ordinary: Sequence[Pod], harm: str) -> dict[str, Pod]:
    """By workload, those that belong on these nodes and that the taint would keep out."""
    case, leaving = dossier.case, {pod.uid for pod in ordinary}
    names = {host.name for host in (*case.history.hosts, *pool.hosts) if host.pool == pool.name}
    now = [pod for pod in case.state.pods if is_live(pod) and pod.uid not in leaving]
    now = [pod for pod in now if pod.node in names or (pod.demand and is_waiting(pod))]
    past = [pod for pod in case.history.pods if pod.demand and pod.node in names and not is_live(pod)]
    if any(is_sketched(pod) for pod in now if pod.demand):
        raise Decline(
            f"{harm}, but Prometheus does not show which pods tolerate a taint. Import a dump or scan."
        )
    newest = {workload_of(pod): pod for pod in (*past, *now) if not is_sketched(pod)}
    found = {}
    for name, pod in sorted(newest.items()):
        static = stays_with_node(pod) and pod.workload_kind != "DaemonSet"
        if static or _tolerates(pod, [TAINT]):
            continue
        if pod.demand and not (name in dossier.work and dossier.work[name].standing):
            raise Decline(f"{harm}, but a taint would also keep out work like {name}. {_CURE}")
        # System pods that are not a node's own are free to land elsewhere when they next start.
        if pod.demand or stays_with_node(pod) or not belongs(pod):
            found[name] = pod
    return found


def _prove(
    dossier: Dossier, pool: Pool, ordinary: Sequence[Pod], taints: Sequence[Taint], bare: bool, harm: str
) -> None:
    engine = dossier.case.engine.copy()
    if pod := rehome(engine, [without_tolerations(one, taints) for one in ordinary], engine.gpus == 0):
        raise Decline(
            f"{harm}, but {workload_of(pod)} fits on no node without GPUs. Add such a node, or loosen its "
            "selector."
        )
    for host in pool.hosts if bare else ():
        tainted = structs.replace(host.node, taints=[*host.node.taints, TAINT._asdict()])
        if any(one.get("key") == TAINT.key and one.get("value") != TAINT.value for one in host.node.taints):
            raise Decline(f"{harm}, but {host.name} has another {TAINT.key} taint. Give every node that one.")
        if pod := _kept_out(engine, engine.set_host(replace(host, node=tainted))):
            raise Decline(f"{harm}, but {workload_of(pod)} would no longer fit on {host.name}.")


def _kept_out(engine: Engine, node: int) -> Pod | None:
    for pod in engine.pods_on(node):
        if pod.demand or pod.workload_kind == "DaemonSet":
            tolerations = [*pod.scheduling.get("tolerations", ()), TOLERATION]
            patched = structs.replace(
                pod, node=None, scheduling={**pod.scheduling, "tolerations": tolerations}
            )
            refused = engine.check(patched).refused
            if any(one.rule == "taint" and one.key == str(TAINT) and refused[one][node] for one in refused):
                return pod
    return None
