"""What a rule hands over: a change that is not yet backtested or priced, or a reason against one."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuhour.model.effects import Effect
from gpuhour.model.proposals import Backtest, Canary, Declined, Isolation, Kind, Patch, Risk, Sign


class Decline(Exception):
    """Make no proposal, and tell the user this reason: whole sentences, with the cure if there is one."""


@dataclass(frozen=True)
class Edit:
    """Patches in the order of applying, and those that take them back, in theirs."""

    do: Sequence[Patch] = ()
    undo: Sequence[Patch] = ()
    notes: Sequence[str] = ()  # steps that go with the patches

    def __add__(self, later: "Edit") -> "Edit":
        return Edit([*self.do, *later.do], [*later.undo, *self.undo], [*self.notes, *later.notes])


@dataclass(frozen=True, kw_only=True)
class Draft:
    kind: Kind
    target: str
    topic: str = ""  # tells apart two of one kind and target
    title: str  # an imperative line, without money
    risk: Risk
    pool: str
    workloads: Sequence[str] = ()  # those that it changes. Two drafts that change the same one overlap
    change: dict[str, Any]
    why: list[str]
    evidence: dict[str, Any]
    edit: Edit
    steps: list[str]  # in order, without the canary, and without giving nodes back unless that is the change
    rollback: list[str]
    canary: Canary | None = None
    isolation: Isolation | None = None
    signs: Sequence[Sign] = ()
    gpus_freed: float = 0  # on average
    effect: Effect | None = None  # replayed to find who would have waited, and which nodes can go
    backtest: Backtest | None = None  # what the rule itself replayed; added to that of the effect
    added_cost_per_hour: float = 0  # outside the pool, such as for a smaller GPU
    saving_per_hour: float | None = None  # only where no effect can show it, such as another instance type
    bundle: str = ""  # drafts of one bundle share a layout, and are applied together
    optional: bool = False  # it needs an install that the cluster lacks, so it displaces no other change

    def id_in(self, cluster: str) -> str:
        """The same for as long as the same thing is proposed, whatever the window, prices and figures."""
        subject = "\n".join((cluster, self.kind, self.target, self.topic))
        return f"{self.kind}-{hashlib.sha256(subject.encode()).hexdigest()[:8]}"


def attempt(
    kind: Kind, cluster: str, target: str, draft: Callable[[], Draft | None]
) -> list[Draft | Declined]:
    """None means that there is nothing to propose, and nothing worth saying either."""
    try:
        return [found] if (found := draft()) else []
    except Decline as reason:
        return [Declined(kind=kind, cluster=cluster, target=target, reason=str(reason))]


@dataclass(frozen=True, kw_only=True)
class PodChange:
    """A change to a workload's pods. In each mapping, None removes the key."""

    resources: dict[str, float | None] = field(default_factory=dict)  # of the container that has the GPUs
    node_selector: dict[str, str | None] = field(default_factory=dict)  # a removal covers node affinity too
    labels: dict[str, str | None] = field(default_factory=dict)
    annotations: dict[str, str | None] = field(default_factory=dict)
    tolerations: Sequence[dict[str, str]] = ()  # added
    scheduler_name: str | None = None
    memory_fraction: float | None = None  # that a server which reserves memory may take of its device
