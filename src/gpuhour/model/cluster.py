"""A cluster at one moment or over a window, as placement, diagnosis and simulation take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuhour.model.access import Ownership
from gpuhour.model.facts import Node, Object, Pod
from gpuhour.model.layout import Layout
from gpuhour.model.platform import Platform
from gpuhour.model.report import NONE
from gpuhour.model.times import Span

FINISHED = ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True, eq=False)
class Host:
    """A node from `node.start` to `node.end`, in which it has one layout and one price."""

    node: Node
    layout: Layout  # with no cards for an ordinary node
    platform: Platform
    cost_per_gpu_hour: float | None = None  # set for a replay, by ledger.node_prices

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def pool(self) -> str:
        return self.platform.pool

    @property
    def span(self) -> Span:
        return Span(self.node.start, self.node.end)


@dataclass(frozen=True, slots=True)
class Owned:
    """A pod's owner dimensions, as the ledger has them."""

    workload: str = ""  # namespace/Kind/name
    team: str = ""
    queue: str = NONE
    environment: str = "production"
    work_class: str = "single-gpu-batch"
    class_reason: str = ""


@dataclass(frozen=True, kw_only=True)
class _Cluster:
    cluster: str = ""
    hosts: Sequence[Host] = ()
    pods: Sequence[Pod] = ()
    owned: Mapping[str, Owned] = field(default_factory=dict)  # by UID, for pods that ask for a GPU
    objects: Sequence[Object] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # their labels

    def of_kind(self, kind: str) -> Sequence[Object]:
        return self._kinds.get(kind, ())

    @cached_property
    def _kinds(self) -> dict[str, list[Object]]:
        found: dict[str, list[Object]] = {}
        for one in self.objects:
            found.setdefault(one.kind, []).append(one)
        return found


@dataclass(frozen=True, kw_only=True)
class State(_Cluster):
    """Every node, in order of name, and the pods listed then: bound, waiting or finished."""

    at: int = 0
    lists_pods: bool = True  # without a list of pods, no GPU is known to be free
    owners: Sequence[Ownership] = ()


@dataclass(frozen=True, kw_only=True)
class History(_Cluster):
    """Each pod once, and a host for each span in which a GPU node stayed the same, by name and time.

    `objects` has every observation, oldest first. Nothing is known of pods outside `observed`.
    """

    window: Span
    observed: Sequence[Span] = ()


def workload_of(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.workload_kind}/{pod.workload_name or pod.name}"


def is_live(pod: Pod) -> bool:
    return pod.finished is None and pod.phase not in FINISHED


def is_waiting(pod: Pod) -> bool:
    """For a node. A bound pod whose containers have not started holds its GPUs, and does not wait."""
    return pod.node is None and is_live(pod) and pod.outcome is None


def held_span(pod: Pod) -> Span | None:
    """When it held its node, by the ledger's rule."""
    start = pod.bound if pod.bound is not None else pod.first_seen
    if pod.node is None or start is None:
        return None
    end = pod.last_seen if pod.finished is None else pod.finished
    return Span(start, end if end > start else start)


def waited_span(pod: Pod) -> Span | None:
    """From its creation until it was bound, or was last seen without a node."""
    held = held_span(pod)
    end = held.start if held else pod.last_seen if pod.finished is None else pod.finished
    return None if pod.created is None else Span(pod.created, max(pod.created, end))
