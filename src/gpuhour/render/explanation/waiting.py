"""The pods and jobs that wait."""

from collections import defaultdict
from collections.abc import Iterator

from gpuhour.diagnosis.words import count, duration, listed
from gpuhour.model.explanation import Pending
from gpuhour.render.explanation.figures import Figures, amount
from gpuhour.render.page import Block, Entry, Grid, Paragraph
from gpuhour.render.words import more


def groups(pending: list[Pending]) -> list[list[Pending]]:
    """A workload's pods that wait for the same cause, those that ask for most first."""
    found = defaultdict(list)
    for one in pending:
        found[one.cluster, one.workload or (one.namespace, one.pod), one.cause, one.topic].append(one)
    return sorted(found.values(), key=lambda group: -sum(one.gpus for one in group))


def overview(figures: Figures, most: int) -> Iterator[Block]:
    found = groups(figures.explanation.pending)
    yield from (_entry(figures, group, whole=False) for group in found[:most])
    yield Paragraph(more(sum(map(len, found[most:])), "pod"), "note")


def in_full(figures: Figures) -> Iterator[Block]:
    for group in groups(figures.explanation.pending):
        yield _entry(figures, group, whole=True)
        if blockers := group[0].blockers:
            rows = [[one.reason, f"{one.nodes:,}", amount(one.free_gpus)] for one in blockers]
            yield Grid(["Why nodes refuse it", "Nodes", "Their free GPUs"], rows)


def _entry(figures: Figures, group: list[Pending], whole: bool) -> Entry:
    first = group[0]
    name = figures.place(first.cluster, f"{first.namespace}/{first.pod}")
    name = name if first.kind == "Pod" else f"{first.kind} {name}"
    name += f" and {len(group) - 1:,} more like it" if len(group) > 1 else ""
    gpus = sum(one.gpus for one in group)
    waited = max((one.waiting_seconds or 0 for one in group), default=0)
    facts = [count(gpus, "GPU")] * bool(gpus) + [f"waiting {duration(waited)}"] * bool(waited)
    lines = [("Why", first.detail), ("Fix", first.fix)]
    if whole:
        lines += [("Move", f"{move.pod} from {move.from_node} to {move.to_node}") for move in first.moves]
        lines += [("Said", text) for text in first.said]
    if first.unmodelled:
        lines.append(("Not checked", listed(first.unmodelled, 20)))
    title = f"{name}: {', '.join(facts)}" if facts else name
    return Entry(title, [(label, text) for label, text in lines if text], first.cause)
