"""Which way of sharing suits a workload, from what it is and what it holds. No readings are needed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from gpuhour.diagnosis.bodies import once
from gpuhour.model import hardware
from gpuhour.model import resources as res
from gpuhour.model.cluster import Host
from gpuhour.model.demand import shares
from gpuhour.model.mig import mig_profiles
from gpuhour.model.names import Labels
from gpuhour.model.times import DAY
from gpuhour.proposals.dossier import Dossier, Work

WHOLE = "nvidia.com/gpu"
ISOLATION_LABEL = "gpuhour.io/isolation"
LATENCY_LABEL = "gpuhour.io/latency"
_NO = ("", "none", "no", "false")
_NEVER = ("distributed-training", "maintenance")
# A job on one card has no class that tells training from other batch work, so its name has to.
_TRAINING = re.compile(r"(?<![a-z])((pre|re)?train(er|ing)?|fine-?tun(e|ing)|sft)(?![a-z])")
_RESTING = 3 * DAY  # a notebook that was stopped for a weekend will be started again

# `tolerant` is time-slicing for production, which never shares a card with `relaxed` work.
# `undeclared` would be `tolerant`, if its owner said that it can bear the latency.
Method = Literal["mig", "relaxed", "tolerant", "undeclared"]


@dataclass(frozen=True, eq=False)
class Candidate:
    work: Work
    resource: str  # that each pod asks for one of
    held: float  # in cards


def mig_resource(profile: str) -> str:
    return f"nvidia.com/mig-{profile}"


def has_mig(host: Host) -> bool:
    # Feature discovery says no on a virtual GPU, though the model is one that has MIG.
    refused = Labels(host.node.labels).get("nvidia.com/mig.capable") == "false"
    return bool(mig_profiles(host.layout.model, host.layout.memory_mib)) and not refused


@once
def candidates(dossier: Dossier) -> Mapping[Method, Sequence[Candidate]]:
    found: dict[Method, list[Candidate]] = {method: [] for method in get_args(Method)}
    for work in dossier.work.values():
        notebook = work.owned.work_class == "interactive"
        if work.owned.work_class in _NEVER or work.pool not in dossier.pools:
            continue
        if (work.standing or notebook) and (one := _holding(work)):
            method = _method(dossier, one)
            if method and (will_return(dossier, work) or (method == "relaxed" and is_spawned(work))):
                found[method].append(one)
    return found


def will_return(dossier: Dossier, work: Work) -> bool:
    pod = work.newest
    lately = (pod.finished or pod.last_seen) > dossier.case.state.at - _RESTING
    return work.standing or (pod.workload_kind == "Notebook" and lately)


def is_spawned(work: Work) -> bool:
    """By JupyterHub, which makes bare pods from its own settings."""
    return work.newest.workload_kind == "Pod" and "hub.jupyter.org/username" in Labels(work.newest.labels)


def _holding(work: Work) -> Candidate | None:
    """Only for pods that each hold one NVIDIA card or one MIG instance, alone, from a device plugin."""
    demand, layout = work.newest.demand, work.host.layout
    if not demand or demand.devices or demand.unseen or layout.hami or len(demand.containers) != 1:
        return None
    (name, amount), *more = demand.containers[0].resources.items()
    held = shares(demand, layout)
    if more or amount != 1 or len(held) != 1 or held[0].shared or demand.annotations:
        return None
    # The replicas of one workload can differ, as a head and its workers do, and one patch cannot suit both.
    if any(pod.demand and pod.demand.containers != demand.containers for pod in work.live):
        return None
    if name == res.NVIDIA:
        return Candidate(work, WHOLE, held[0].cards)
    profile = hardware.find_profile(name) if name.startswith(res.MIG_PREFIX) and name.endswith("gb") else ""
    return Candidate(work, mig_resource(profile), held[0].cards) if profile else None


def _declared(dossier: Dossier, work: Work, key: str) -> str:
    pod = work.newest
    return (
        Labels(dossier.case.state.namespaces.get(pod.namespace), pod.annotations, pod.labels).get(key).lower()
    )


def stays_apart(dossier: Dossier, work: Work) -> bool:
    """It must not take turns with others on a card."""
    training = work.owned.work_class != "interactive" and _TRAINING.search(work.newest.workload_name.lower())
    strict = _declared(dossier, work, LATENCY_LABEL) == "strict"
    return bool(training) or strict or _declared(dossier, work, ISOLATION_LABEL) not in _NO


def bears_latency(dossier: Dossier, work: Work) -> bool:
    serving = work.owned.work_class == "online-inference"
    declared = _declared(dossier, work, LATENCY_LABEL) == "tolerant" or dossier.policy(work.owned).sharing
    return not serving or bool(declared)


def _method(dossier: Dossier, one: Candidate) -> Method | None:
    owned, apart = one.work.owned, stays_apart(dossier, one.work)
    notebook = owned.work_class == "interactive"
    if one.held < 1 or one.resource != WHOLE:
        return "mig"
    if (notebook or owned.environment != "production") and not apart:
        return "relaxed"
    if has_mig(one.work.host):
        return "mig"
    return None if apart else "tolerant" if bears_latency(dossier, one.work) else "undeclared"
