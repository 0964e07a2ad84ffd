"""How much each workload sends for each GPU-hour, from the kubelets' cAdvisor counters in Prometheus.

All that a pod sends is counted, wherever it goes, so the figure errs on the high side.
"""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from decimal import ROUND_CEILING, Context

from msgspec.structs import asdict

from gpuhour.burst import config
from gpuhour.burst.planning.packing import gpus_asked
from gpuhour.kube.client import KubeClient
from gpuhour.model.cluster import State, is_live, workload_of
from gpuhour.model.errors import GpuhourError
from gpuhour.model.times import HOUR
from gpuhour.sources.metrics.selection import parse_filters
from gpuhour.sources.prometheus.client import Prometheus
from gpuhour.sources.prometheus.connect import Options, connect
from gpuhour.sources.prometheus.scope import matchers_of

METRIC = "container_network_transmit_bytes_total"
_WINDOW = 6 * HOUR
_YOUNGEST = 900  # a pod that is still loading its model sends nothing
_LEAST_GB = 0.01
_REFRESH_SECONDS = 900
_RETRY_SECONDS = 30
# Rounded up to two digits, so that noise does not raise a price between its approval and the purchase.
_ROUNDING = Context(prec=2, rounding=ROUND_CEILING)

log = logging.getLogger(__name__)


class Meter:
    def __init__(self, prometheus: Prometheus, filters: Mapping[str, str]) -> None:
        self._prometheus = prometheus
        matchers = ",".join(('pod!=""', 'interface!="lo"', *matchers_of(filters)))
        # cAdvisor repeats a pod's counter for each container, and a kubelet may be scraped twice.
        once = f"max by (namespace, pod, interface) (rate({METRIC}{{{matchers}}}[5m]))"
        self._query = f"avg_over_time((sum by (namespace, pod) ({once}))[{_WINDOW}s:5m])"
        self.latest: Mapping[str, float] = {}

    def measure(self, state: State) -> Mapping[str, float]:
        """GB for each GPU-hour, by workload. One whose pods all wait keeps its last figure."""
        sent = {
            (one.labels.get("namespace"), one.labels.get("pod")): float(one.values[-1])
            for one in self._prometheus.query(self._query, state.at)
            if len(one.values) and math.isfinite(one.values[-1])
        }
        totals: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        pods = [pod for pod in state.pods if pod.demand and is_live(pod)]
        for pod in pods:
            rate, settled = (
                sent.get((pod.namespace, pod.name)),
                state.at - (pod.bound or state.at) >= _YOUNGEST,
            )
            if rate is not None and settled and (gpus := gpus_asked(pod)):
                totals[workload_of(pod)][0] += rate * HOUR / 1e9
                totals[workload_of(pod)][1] += gpus
        present = set(map(workload_of, pods))
        self.latest = {name: gb for name, gb in self.latest.items() if name in present} | {
            name: max(_LEAST_GB, float(_ROUNDING.create_decimal(f"{gb / gpus:.6g}")))
            for name, (gb, gpus) in totals.items()
        }
        return self.latest

    def keep_current(self, observe: Callable[[], State | None], stop: threading.Event) -> None:
        """Until `stop`. While Prometheus does not answer, the last figures stand."""
        while True:
            if state := observe():
                try:
                    self.measure(state)
                except GpuhourError as error:
                    log.warning("Transfer was not measured: %s", error)
            if stop.wait(_REFRESH_SECONDS if state else _RETRY_SECONDS):
                return


def open_meter(settings: config.Prometheus, client: KubeClient, stack: ExitStack) -> Meter:
    options = Options(**asdict(settings))
    return Meter(connect(options, client, stack), parse_filters(options.filters))
