"""`vgpu smi`."""

from collections.abc import Iterator

from gpuhour.model.vgpu import Policy
from gpuhour.model.vgpu_status import RECENT_SECONDS, CardStatus, ContainerStatus, NodeStatus, Survey
from gpuhour.render.page import Block, Grid, Heading, Page, Paragraph
from gpuhour.render.plain import plain
from gpuhour.render.words import DASH, percent

SCHEMA = "gpuhour.vgpu-smi/v1"
_POLICIES = {
    Policy.MEMORY_ONLY.value: "0 memory",
    Policy.ISOLATED.value: "1 isolated",
    Policy.BURST.value: "6 burst",
}
_LEGEND = (
    f"Use is of the whole card, over the last {RECENT_SECONDS} s. The limit is a ceiling under policy 1, "
    "and a guarantee under policy 6."
)


def survey_dict(survey: Survey) -> dict[str, object]:
    return {"schema": SCHEMA, **plain(survey)}


def survey_page(survey: Survey) -> Page:
    blocks = [block for node in survey.nodes for block in _node(node)]
    if any(node.containers for node in survey.nodes):
        blocks.append(Paragraph(_LEGEND, "note"))
    blocks += [
        Paragraph(f"Nothing is known of {one.node}: {one.reason}.", "alert") for one in survey.unreachable
    ]
    return Page("Virtual GPUs", blocks)


def _node(node: NodeStatus) -> Iterator[Block]:
    yield Heading(node.node)
    if not node.daemon_alive:
        yield Paragraph(
            "The turn daemon is down: compute is not limited, and no container can start.", "alert"
        )
    if node.cards:
        header = ["GPU", "Model", "UUID", "Compute promised", "MiB promised"]
        yield Grid(header, [_card(card, node.containers) for card in node.cards], 3)
    else:
        yield Paragraph("It offers no card.")
    for card in node.cards:
        if card.fault:
            yield Paragraph(f"GPU {card.index} is unhealthy: {card.fault}.", "alert")
    if node.containers:
        header = ["GPU", "Container", "Policy", "Use / limit", "MiB / quota"]
        yield Grid(header, list(map(_container, node.containers)), 3)
    elif node.cards:
        yield Paragraph("No container has a share.")


def _card(card: CardStatus, containers: list[ContainerStatus]) -> list[str]:
    own = [one for one in containers if one.uuid == card.uuid]
    compute, quotas = sum(one.compute_request or 0 for one in own), sum(one.memory_quota_bytes for one in own)
    return [
        str(card.index),
        card.model,
        card.uuid,
        f"{compute:.0%}",
        f"{quotas >> 20:,} / {card.memory_mib:,}",
    ]


def _container(one: ContainerStatus) -> list[str]:
    limit = DASH if one.compute_request is None else percent(one.compute_request)
    return [
        DASH if one.gpu is None else str(one.gpu),
        f"{one.namespace}/{one.pod}/{one.container}",
        _POLICIES.get(one.policy, str(one.policy)),
        f"{percent(one.compute_use)} / {limit}",
        f"{one.memory_used_bytes >> 20:,} / {one.memory_quota_bytes >> 20:,}",
    ]
