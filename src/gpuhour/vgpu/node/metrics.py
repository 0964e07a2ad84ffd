"""A node's status, for Prometheus."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuhour.model import vgpu
from gpuhour.model.vgpu_status import AVERAGE_SECONDS, ContainerStatus, NodeStatus

_OF_CONTAINERS: dict[str, tuple[str, Callable[[ContainerStatus], float | None]]] = {
    vgpu.USE_METRIC: (f"Of the whole card, over {AVERAGE_SECONDS} s.", lambda one: one.compute_use_average),
    vgpu.REQUEST_METRIC: ("The part of the card that was asked for.", lambda one: one.compute_request),
    vgpu.MEMORY_METRIC: ("What counts against the quota.", lambda one: one.memory_used_bytes),
    vgpu.QUOTA_METRIC: ("The memory quota.", lambda one: one.memory_quota_bytes),
}


def exposition(status: NodeStatus | None) -> bytes:
    """Nothing without a current status, so that old figures never pass for new."""
    registry = CollectorRegistry()
    if status:
        registry.register(_Figures(status))
    return generate_latest(registry)


@dataclass(frozen=True, eq=False)
class _Figures(Collector):
    status: NodeStatus

    def collect(self) -> Iterator[Metric]:
        node = self.status.node
        # A pod deleted by force can outlast the start of its namesake, and a series may appear only once.
        labelled = {_labels(node, one): one for one in self.status.containers}
        for name, (text, read) in _OF_CONTAINERS.items():
            family = GaugeMetricFamily(name, text, labels=vgpu.METRIC_LABELS)
            for labels, container in labelled.items():
                if (value := read(container)) is not None:
                    family.add_metric(labels, value)
            yield family
        cards = GaugeMetricFamily(
            "gpuhour_vgpu_card_healthy", "0 for a fault.", labels=("node", "uuid", "gpu")
        )
        for card in self.status.cards:
            cards.add_metric((node, card.uuid, str(card.index)), not card.fault)
        yield cards
        alive = GaugeMetricFamily("gpuhour_vgpu_daemon_up", "1 while turns are kept.", labels=("node",))
        alive.add_metric((node,), self.status.daemon_alive)
        yield alive


def _labels(node: str, one: ContainerStatus) -> tuple[str, ...]:
    gpu = "" if one.gpu is None else str(one.gpu)
    return node, one.uuid, gpu, one.namespace, one.pod, one.container, str(one.policy)
