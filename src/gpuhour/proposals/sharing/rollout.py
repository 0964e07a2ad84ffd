"""From a plan to the patches and steps that all of its sharers have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuhour.diagnosis.words import count, listed
from gpuhour.model.proposals import Sign
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Edit
from gpuhour.proposals.patches import pools
from gpuhour.proposals.patches.pools.groups import joined
from gpuhour.proposals.sharing.managed import NewPool
from gpuhour.proposals.sharing.methods import WHOLE
from gpuhour.proposals.sharing.siting import Plan
from gpuhour.proposals.sharing.trial import gpu_pods

_MOST_NAMED = 12


@dataclass(frozen=True, kw_only=True)
class Rollout:
    edit: Edit = field(default_factory=Edit)  # its notes are in the steps
    before: Sequence[str] = ()  # the workload's own patch
    after: Sequence[str] = ()
    rollback: Sequence[str] = ()  # once the workload is as it was
    nodes: Sequence[str] = ()
    stop_first: Sequence[str] = ()
    outage: bool = False  # production pods that stop have nowhere else to run meanwhile
    signs: Sequence[Sign] = ()
    resource: str = ""  # that the pods ask for, if not the sharers' own
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[dict[str, str]] = ()


def in_place(
    dossier: Dossier, plan: Plan, setup: Edit, reason: str, ready: str, selector: Mapping[str, str]
) -> Rollout:
    """Relabel the pool's nodes. `reason` is why their pods stop, and `ready` shows a node is done."""
    if not plan.cuts:
        return Rollout(before=["No node changes: enough slices stand unused already."])
    pool, alike = plan.pool, defaultdict(list)
    for resource in plan.wanted.total:
        pools.require_launchable(dossier, pool, {resource: 1}, selector)
    for node, cut in plan.cuts.items():
        alike[tuple(cut.labels.items())].append(node)
    edits, results = [], []
    for labels, named in alike.items():
        cut = plan.cuts[named[0]]
        offers = {**cut.offers, WHOLE: plan.sharers[0].host.layout.cards - cut.cards}
        edits.append(pools.label_nodes(dossier, pool, dict(labels), named, offers))
        where = f"the template of {pool.name}" if plan.templated else listed(named, _MOST_NAMED)
        pairs = listed(f"{key}={value}" for key, value in labels)
        has = listed((f"{amount} {name}" for name, amount in offers.items() if amount), 6)
        results.append(f"Label {where} {pairs}. Wait until {ready}each node's allocatable has {has}.")
    labelling = joined(edits)
    nodes = [host.name for host in pool.hosts] if plan.templated else list(plan.cuts)
    stopping, waiting = stopping_pods(dossier, plan, nodes)
    names = listed(nodes, _MOST_NAMED) or "its nodes"
    before = [
        *setup.notes,
        f"{'; '.join(one.summary for one in setup.do)}. No card changes yet.",
        *([waiting] if waiting else []),
        f"Cordon {names}."
        + (" The template changes every node of the pool." if plan.templated else _one_first(nodes)),
        f"Stop every GPU pod there, since {reason}: {listed(stopping, _MOST_NAMED)}. `kubectl drain NODE "
        "--ignore-daemonsets` does it within their disruption budgets. Let jobs finish first, and tell the "
        "users of notebooks, whose kernels lose their state."
        if stopping
        else f"Check that no GPU pod has started there, since {reason}.",
        *results,
        *labelling.notes,
        f"Uncordon {names}.",
        "Go on only once the canary has passed.",
    ]
    key, value = next(iter(alike))[0]
    return Rollout(
        edit=Edit([*setup.do, *labelling.do], labelling.undo),
        before=before,
        rollback=[
            f"To have whole cards again, roll back every workload that shares them, drain {names}, "
            f"restore the label {key} and uncordon. Do this first if the pool has no whole card free.",
            "Leave the ConfigMap and the ClusterPolicy: others may use them, and alone they divide nothing.",
        ],
        nodes=nodes,
        stop_first=stopping,
        outage=bool(waiting),
        signs=[Sign("node-label", pool.name, key, value)],
        selector=selector,
    )


def _one_first(nodes: Sequence[str]) -> str:
    return " Take one through these steps first, for the canary, and then the others." * (len(nodes) > 1)


def stopping_pods(dossier: Dossier, plan: Plan, nodes: Sequence[str]) -> tuple[list[str], str]:
    """The pods, and a warning if production ones would find no card while their node is away."""
    engine, owned, chosen = dossier.case.engine, dossier.case.state.owned, set(nodes)
    pods = [pod for node in nodes for pod in gpu_pods(engine, node)]
    needed = sum(
        engine.gpus_of(pod)
        for pod in pods
        if (owner := owned.get(pod.uid))
        and owner.environment == "production"
        and owner.work_class not in ("interactive", "maintenance")
    )
    rest = [host for host in plan.pool.hosts if host.name not in chosen and not host.node.unschedulable]
    free = sum(engine.free_gpus[engine.index[host.name]] for host in rest)
    # A pod that still asks for a whole card cannot go back to one that was divided.
    whole = sum(plan.sharers[0].host.layout.cards - cut.cards for cut in plan.cuts.values())
    until = (
        "the node is back. Add a node for the while, or choose a quiet time"
        if needed <= free + whole + 1e-6
        else "their workload is patched, as too few cards stay whole. Add nodes for the while"
    )
    warning = (
        f"Production pods hold {count(needed, 'GPU')} on the nodes to drain, and the rest of the pool has "
        f"{count(free, 'GPU')} free, so some would be down until {until}."
    )
    names = sorted(f"{pod.namespace}/{pod.name}" for pod in pods)
    return names, warning if needed > free + 1e-6 else ""


def on_new_pool(plan: Plan, made: NewPool) -> Rollout:
    nodes = count(len(plan.cuts), "node")
    return Rollout(
        edit=Edit(made.edit.do, made.edit.undo),
        before=[
            f"Create the pool {made.name} with {nodes}: {plan.pool.platform.upper()} sets sharing only when "
            "a pool is created. Nothing has to stop first.",
            *made.edit.notes,
        ],
        after=[
            f"Take {nodes} out of {plan.pool.name}, which {made.name} replaces, or let its autoscaler do so. "
            f"Any size given for {plan.pool.name} below is for the two pools together."
        ],
        rollback=[f"Once every workload has left it, delete the pool {made.name}."],
        resource=WHOLE,
        selector=made.selector,
        tolerations=[made.toleration],
    )
