"""Node facts from every source as one timeline for each node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from gpuhour.ledger.plan import Plan
from gpuhour.model.facts import SOURCE_RANK, Source
from gpuhour.model.times import LATEST, Span
from gpuhour.store.manifest import File

STATUS = ("allocatable", "taints", "conditions", "unschedulable", "ready")


class Description(NamedTuple):
    """The JSON columns that say what a node is. Kept as text, since equal text is parsed once."""

    provider_id: str
    labels: str | None
    annotations: str
    capacity: str
    devices: str


@dataclass(frozen=True, slots=True)
class NodeFact:
    name: str
    start: int
    end: int
    created: int | None
    machines: int
    addresses: str
    source: Source
    observed_at: int
    description: Description
    file: File
    status: tuple[Any, ...] = ()  # the STATUS columns, when they were asked for

    @property
    def priority(self) -> tuple[int, int, str]:
        return SOURCE_RANK[self.source], self.observed_at, self.file.path


def read_node_facts(
    files: Sequence[File], paths: dict[File, Path], with_status: bool = False
) -> dict[str, list[NodeFact]]:
    own = ("name", "start", "end", "created", "machines", "addresses", "source", "observed_at")
    width = len(Description._fields)
    by_name = defaultdict(list)
    for file in files:
        columns = [*own, *Description._fields, *STATUS * with_status]
        table = pq.ParquetFile(paths[file]).read(columns, use_threads=False)
        values = (
            table[name].to_pylist() if name in table.column_names else [None] * len(table) for name in columns
        )
        for row in zip(*values, strict=True):
            name, start, end, created, machines, addresses, source, observed_at, *rest = row
            description, status = Description(*rest[:width]), tuple(rest[width:])
            by_name[name].append(
                NodeFact(
                    name,
                    start,
                    end,
                    created,
                    machines,
                    addresses,
                    source,
                    observed_at,
                    description,
                    file,
                    status,
                )
            )
    return dict(sorted(by_name.items()))


def timeline(facts: Sequence[NodeFact], plan: Plan) -> Iterator[tuple[Span, NodeFact]]:
    """When the node existed within the plan's window, and the fact that describes it then."""
    window = plan.window
    if plan.moment:
        present = [fact for fact in facts if fact.file in plan.moment.fresh and fact.end >= fact.file.end]
        if present:
            yield window, max(present, key=lambda fact: fact.priority)
        return
    if len(facts) == 1 and facts[0].start <= window.start and facts[0].end >= window.end:
        yield window, facts[0]
        return
    if len(facts) == 1 and facts[0].end <= window.start and _gone(facts[0], plan.node_lists) >= window.end:
        yield window, facts[0]  # as on every day after the last look
        return
    claims = [
        claim for fact in facts for claim in _claims(fact, plan.node_lists) if claim[0].within(window).seconds
    ]
    times = sorted({time for span, _, _ in claims for time in span.within(window)})
    last: tuple[Span, NodeFact] | None = None
    for start, end in pairwise(times):
        covering = [(strength, fact) for span, strength, fact in claims if span.start <= start < span.end]
        if not covering:
            continue
        best = max(covering, key=lambda claim: (claim[0], claim[1].priority))[1]
        if last and last[0].end == start and _same(last[1], best):
            last = Span(last[0].start, end), last[1]
            continue
        if last:
            yield last
        last = Span(start, end), best
    if last:
        yield last


def _same(one: NodeFact, other: NodeFact) -> bool:
    compared = ("description", "created", "machines", "status")
    return all(getattr(one, name) == getattr(other, name) for name in compared)


def _claims(fact: NodeFact, complete: Sequence[Span]) -> Iterator[tuple[Span, tuple[int, int], NodeFact]]:
    """A fact is firm for its own span. It also shows the node existed since creation, and may still."""
    yield Span(fact.start, fact.end), (2, 0), fact
    if fact.created is not None and fact.created < fact.start:
        yield Span(fact.created, fact.start), (1, -fact.start), fact
    yield Span(fact.end, _gone(fact, complete)), (0, fact.end), fact


def _gone(fact: NodeFact, complete: Sequence[Span]) -> int:
    """Only a complete list proves absence."""
    return next((max(span.start, fact.end) for span in complete if span.end > fact.end), LATEST)
