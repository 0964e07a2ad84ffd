"""What a workload needs before it can ask for a virtual GPU: the install, the switch and the nodes."""

from gpuhour.diagnosis.bodies import once
from gpuhour.diagnosis.virtual_gpus import seated, switch_shown
from gpuhour.diagnosis.words import listed
from gpuhour.model import vgpu
from gpuhour.model.proposals import Sign
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.patches import pools
from gpuhour.proposals.patches.operator import runs_operator
from gpuhour.proposals.rules.elastic_share.siting import NODE_LABEL
from gpuhour.proposals.sharing.rollout import Rollout, stopping_pods
from gpuhour.proposals.sharing.siting import Plan

_OPERATORS_PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
_MOST_NAMED = 12
_CANARY = "Go on only once the canary has passed. Move the workloads with the largest shares first."


@once
def is_installed(dossier: Dossier) -> bool:
    return any(host.layout.vgpu for host in dossier.case.state.hosts)


@once
def prerequisites(dossier: Dossier) -> list[str]:
    state, found = dossier.case.state, []
    if not is_installed(dossier):
        found.append(
            "Install the Helm chart gpuhour-vgpu, which is experimental and has permissions of its own. "
            "First run `gpuhour vgpu check` on a free card of this model, and go on only if it passes."
        )
    if (burst := switch_shown(state)) is not True:
        unless = ", if it is off" if burst is None and is_installed(dossier) else ""
        found.append(
            f"Switch burst on for the whole cluster with `gpuhour vgpu burst on`{unless}. From then on, a "
            f"pod with {vgpu.CORES} and without the label {vgpu.BURST_LABEL} is not scheduled."
        )
    if burst is False:
        capped = (pod for pod, _, claim in seated(state) if claim.policy == vgpu.Policy.ISOLATED)
        names = listed(sorted({f"{pod.namespace}/{pod.name}" for pod in capped}), _MOST_NAMED)
        found[-1] += f" That is refused while these run, so stop them and give them the label: {names}."
    return found


def rollout_of(dossier: Dossier, plan: Plan) -> Rollout:
    nodes = [node for node, cut in plan.cuts.items() if cut.labels]
    if not nodes:
        room = (
            f"No node changes: {listed(plan.cuts, _MOST_NAMED)} can take these pods as virtual GPUs already."
        )
        return Rollout(before=[*prerequisites(dossier), room, _CANARY])
    operator = runs_operator(dossier, plan.sharers[0].host)
    labels = {NODE_LABEL: "true", **({_OPERATORS_PLUGIN: "false"} if operator else {})}
    labelling = pools.label_nodes(dossier, plan.pool, labels, nodes, {})
    stopping, waiting = stopping_pods(dossier, plan, nodes)
    names, pairs = listed(nodes, _MOST_NAMED), listed(f"{key}={value}" for key, value in labels.items())
    by_hand = (
        "Keep NVIDIA's device plugin off there, by its DaemonSet's node affinity or your platform's setting."
    )
    return Rollout(
        edit=labelling,
        before=[
            *prerequisites(dossier),
            *([waiting] if waiting else []),
            f"Cordon {names}.",
            f"Stop every GPU pod there, since a node has one device plugin: {listed(stopping, _MOST_NAMED)}. "
            "`kubectl drain NODE --ignore-daemonsets` does it within their disruption budgets."
            if stopping
            else "Check that no GPU pod has started there, since a node has one device plugin.",
            *([] if operator else [by_hand]),
            f"Label {names} {pairs}. Wait until each node's capacity has {vgpu.MEMORY} and no "
            "nvidia.com/gpu above 0, which can take five minutes.",
            *labelling.notes,
            f"Uncordon {names}.",
            _CANARY,
        ],
        rollback=[
            f"To have whole cards again, roll back every workload that shares them, drain {names}, restore "
            "the labels and NVIDIA's device plugin, and uncordon. Do this first if the pool has no whole "
            "card free.",
            "Leave the chart and the switch: others may use them, and alone they share nothing.",
        ],
        nodes=nodes,
        stop_first=stopping,
        outage=bool(waiting),
        signs=[Sign("node-label", plan.pool.name, NODE_LABEL, "true")],
    )
