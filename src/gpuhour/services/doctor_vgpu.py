"""The check of `doctor` on the series of virtual GPU nodes."""

from collections.abc import Iterator

import numpy as np

from gpuhour.diagnosis.words import count, listed
from gpuhour.model import vgpu
from gpuhour.model.checks import Check
from gpuhour.model.facts import Batch
from gpuhour.sources.metrics.series import Metrics
from gpuhour.sources.metrics.vgpu import read_usage


def check_virtual_gpus(recent: Metrics, live: Batch) -> Iterator[Check]:
    """Only a node with a running virtual GPU has anything to tell."""
    running = {
        pod.node
        for pod in live.pods
        if pod.node and pod.phase == "Running" and vgpu.CARD in (pod.annotations or ())
    }
    if not running:
        return
    usage = read_usage(recent)
    heard = {node for one in usage for node in one.hosts.split()}
    busy = [one for one in usage if not np.isnan(one.readings["gpu_util_mean"]).all()]
    if silent := sorted(running - heard):
        yield Check(
            "vgpu",
            "warn",
            f"No recent {vgpu.MEMORY_METRIC} from {listed(silent)}, so the owners of virtual GPUs there have "
            "no utilisation or memory of their own.",
            "Have this Prometheus scrape port 9410 of the gpuhour-vgpu-node pods, and keep the labels node, "
            "uuid and workload_*. For the Prometheus Operator, upgrade the chart gpuhour-vgpu with:\n"
            "--set podMonitor.enabled=true",
        )
    elif blind := sorted(running - {node for one in busy for node in one.hosts.split()}):
        yield Check(
            "vgpu",
            "warn",
            f"No recent {vgpu.USE_METRIC} from {listed(blind)}, so the owners of virtual GPUs there have "
            "memory and no utilisation.",
            "Check that no relabelling drops it. If `gpuhour vgpu smi` on the node shows no use either, the "
            "driver does not give it for each process.",
        )
    else:
        yield Check("vgpu", "ok", f"Use and memory of {count(len(busy), 'pod')} with virtual GPUs.")
