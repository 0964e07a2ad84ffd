"""The controller's and the webhook's figures, for Prometheus."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuhour.vgpu.control.controller import Controller
from gpuhour.vgpu.control.webhook import Reviewer

_PREFIX = "gpuhour_vgpu_control_"
_Counts = Mapping[tuple[str, ...], int]


class Metrics(Collector):
    """Only the leader has the cluster's figures, so that sums over replicas are right."""

    def __init__(self, controller: Controller, reviewer: Reviewer, leads: Callable[[], bool]) -> None:
        self._controller, self._reviewer, self._leads = controller, reviewer, leads

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        own = self._controller
        yield _gauge("leader", "1 on the replica that leads.", self._leads())
        yield _counter("admissions", "The webhook's answers.", "hook answer", dict(self._reviewer.counts))
        placed: _Counts = {(f"{policy:d}",): count for policy, count in dict(own.placed).items()}
        yield _counter("placements", "Pods given a card.", "policy", placed)
        events: _Counts = {(reason,): count for reason, count in dict(own.events.counts).items()}
        yield _counter("events", "Events, by reason.", "reason", events)
        if self._leads() and own.passed:
            yield _gauge("last_pass_timestamp_seconds", "When the last whole pass ended.", own.passed)
            if own.burst is not None:
                yield _gauge("burst_enabled", "The switch enabled_xgpu_burst.", own.burst)
            waiting = GaugeMetricFamily(_PREFIX + "waiting_pods", "Pods with no node.", labels=["reason"])
            for reason, count in sorted(own.waiting.items()):
                waiting.add_metric([reason], count)
            yield waiting


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, text, float(value))


def _counter(name: str, text: str, labels: str, counts: _Counts) -> Metric:
    family = CounterMetricFamily(_PREFIX + name, text, labels=labels.split())
    for key, count in sorted(counts.items()):
        family.add_metric(key, count)
    return family
