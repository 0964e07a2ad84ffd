"""The switch and the workloads that have a card, for `vgpu burst status`."""

from collections import defaultdict
from dataclasses import dataclass

from gpuhour.kube.write import Api
from gpuhour.model.vgpu import BURST_LABEL, SWITCH, UNIT_MIB, Policy
from gpuhour.render.page import Block, Grid, Page, Paragraph
from gpuhour.render.plain import plain
from gpuhour.render.words import DASH
from gpuhour.vgpu.control.switch import read_switch
from gpuhour.vgpu.control.tenants import Tenant, seated

SCHEMA = "gpuhour.vgpu-burst/v1"
_NAMES = {Policy.MEMORY_ONLY: "0, memory only", Policy.ISOLATED: "1, isolated", Policy.BURST: "6, burst"}


@dataclass(frozen=True)
class Workload:
    """Amounts are the sums over its pods."""

    workload: str
    policy: Policy
    pods: int
    cards: int
    memory_mib: int
    compute_percent: int | None


@dataclass(frozen=True)
class Standing:
    burst: bool
    workloads: list[Workload]

    @property
    def holding(self) -> list[str]:
        """The workloads that keep the switch as it is."""
        policy = Policy.BURST if self.burst else Policy.ISOLATED
        return [one.workload for one in self.workloads if one.policy is policy]


def read_standing(api: Api, namespace: str) -> Standing:
    burst, groups = read_switch(api, namespace).burst, defaultdict[tuple[str, Policy], list[Tenant]](list)
    for one in seated(api):
        groups[one.workload, one.policy].append(one)
    workloads = [
        Workload(
            *key,
            pods=len(pods),
            cards=len({one.seat for one in pods}),
            memory_mib=sum(one.request.units for one in pods) * UNIT_MIB,
            compute_percent=sum(one.request.percent for one in pods) or None,
        )
        for key, pods in sorted(groups.items())
    ]
    return Standing(burst, workloads)


def as_dict(found: Standing) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        SWITCH: found.burst,
        "held_by": found.holding,
        "workloads": plain(found.workloads),
    }


def as_page(found: Standing) -> Page:
    lead = (
        f'Burst is on. A pod that asks for compute needs the label {BURST_LABEL}: "true".'
        if found.burst
        else "Burst is off. A pod that asks for compute is capped at its request."
    )
    rows = [
        [
            one.workload,
            _NAMES[one.policy],
            f"{one.pods:,}",
            f"{one.cards:,}",
            f"{one.memory_mib:,} MiB",
            f"{one.compute_percent:,}%" if one.compute_percent else DASH,
        ]
        for one in found.workloads
    ]
    header = ["Workload", "Policy", "Pods", "Cards", "Memory", "Compute"]
    blocks: list[Block] = [
        Paragraph(lead, "lead"),
        Grid(header, rows, keys=2) if rows else Paragraph("No pod has a virtual GPU."),
    ]
    if found.holding:
        action, policy = ("off", Policy.BURST) if found.burst else ("on", Policy.ISOLATED)
        blocks.append(
            Paragraph(f"It cannot be switched {action} while pods run under policy {policy:d}.", "note")
        )
    return Page("Virtual GPUs", blocks)
