"""Elastic shares: a memory quota and a guaranteed percentage of a card, with the idle rest to borrow."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from gpuhour.diagnosis.words import count
from gpuhour.model import vgpu
from gpuhour.model.proposals import Canary, Declined, Isolation
from gpuhour.proposals.dossier import Dossier
from gpuhour.proposals.drafts import Draft
from gpuhour.proposals.needs import gib
from gpuhour.proposals.rules.elastic_share.planning import plan_shares
from gpuhour.proposals.rules.elastic_share.rollout import is_installed, rollout_of
from gpuhour.proposals.rules.elastic_share.sizing import Overlap, is_live_service, overlap_of, usual_load
from gpuhour.proposals.sharing.drafting import Pitch, drafts_of
from gpuhour.proposals.sharing.methods import bears_latency
from gpuhour.proposals.sharing.sharers import Sharer

_ISOLATION = Isolation(
    isolated=[
        "GPU memory: an allocation past the quota fails in that pod alone",
        "Compute: while it has work, it gets at least its percentage of the card's time",
        "Address spaces: one pod cannot read another's GPU memory",
    ],
    not_isolated=[
        "Security: it is a quota for cooperative workloads, not a security boundary. A program can avoid it",
        "Latency: the guarantee is a share of time. A request waits for a busy neighbour's turn to end",
        "Bursts: above its percentage it gets only what its neighbours leave",
        "Faults: an error that resets the card stops every pod on it, in production or not",
    ],
)


def propose(dossier: Dossier) -> Iterable[Draft | Declined]:
    found = plan_shares(dossier)
    for plan in found.plans:
        pitch = partial(_pitch, dossier, overlap_of(dossier, plan.sharers))
        for one in drafts_of(dossier, "elastic-share", plan, rollout_of(dossier, plan), pitch):
            yield replace(one, optional=not is_installed(dossier)) if isinstance(one, Draft) else one
    for target, reason in found.reasons.items():
        yield Declined(kind="elastic-share", cluster=dossier.cluster, target=target, reason=reason)


def _pitch(dossier: Dossier, overlap: Overlap | None, one: Sharer) -> Pitch:
    work, percent, quota = one.works[-1], one.amounts[vgpu.CORES], gib(one.memory_mib)
    serving, busiest = is_live_service(work), one.need.compute
    why = [
        f"A guarantee of {percent}% covers its {'busiest hour' if serving else 'mean load'}, "
        f"{usual_load(dossier, one):.0%}, with 30% headroom or more."
    ]
    if busiest > percent / 100:
        why.append(
            f"Its bursts borrow the rest. While every neighbour is busy too, one can take "
            f"{100 * busiest / percent:.1f} times as long, or more."
        )
    if overlap:
        why.append(
            f"In their busiest hour, the sharers kept {count(round(overlap.busiest, 1), 'card')} busy."
        )
    return Pitch(
        title=f"Run {one.target} on a virtual GPU: {quota}, and {percent}% of a card or more",
        risk="high" if serving and not bears_latency(dossier, work) else "medium",
        change={
            "memory_quota_mib": round(one.memory_mib),
            "guaranteed_percent": percent,
            "needs_install": not is_installed(dossier),
        },
        why=why,
        canary=Canary(
            scope=f"One copy of a pod of {one.target} on a virtual GPU under real load, on a card with busy "
            "neighbours, beside the rest as they are. Change the first node for it, and move no workload "
            "until it passes.",
            duration="24 hours, with the daily peak" if serving else "One full run, or a working day",
            criteria=[
                "It starts: its image must use glibc, so one built on Alpine will not do",
                "Its p95 and p99 latency meet its objective while its neighbours are busy"
                if work.owned.work_class == "online-inference"
                else "It is still quick enough while its neighbours are busy",
                f"No out-of-memory error or restart, and `gpuhour vgpu smi` shows its memory under {quota}",
            ],
        ),
        isolation=_ISOLATION,
    )
