"""`vgpu burst status`."""

from gpuhour.model.vgpu import BURST_LABEL, SWITCH, Policy
from gpuhour.model.vgpu_status import Standing
from gpuhour.render.page import Block, Grid, Page, Paragraph
from gpuhour.render.plain import plain
from gpuhour.render.words import DASH

SCHEMA = "gpuhour.vgpu-burst/v1"
_NAMES = {Policy.MEMORY_ONLY: "0, memory only", Policy.ISOLATED: "1, isolated", Policy.BURST: "6, burst"}


def standing_dict(found: Standing) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        SWITCH: found.burst,
        "held_by": found.holding,
        "workloads": plain(found.workloads),
    }


def standing_page(found: Standing) -> Page:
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
