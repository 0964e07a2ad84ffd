"""The checks of `doctor` on what Prometheus holds."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuhour.model import demand, layout, platform, vgpu, workloads
from gpuhour.model.checks import Check
from gpuhour.model.facts import Batch
from gpuhour.model.names import plain
from gpuhour.model.settings import Settings
from gpuhour.model.times import BUCKET, DAY, HOUR, Span
from gpuhour.services.doctor_vgpu import check_virtual_gpus
from gpuhour.sources.metrics import ksm_nodes, ksm_pods
from gpuhour.sources.metrics.dcgm import Exporter
from gpuhour.sources.metrics.decode import POD_HEARTBEAT
from gpuhour.sources.metrics.series import Metrics
from gpuhour.sources.objects.nodes import DESCRIBING_ANNOTATIONS
from gpuhour.sources.prometheus import history
from gpuhour.sources.prometheus.survey import Store

_NODE_KEYS = (
    *platform.POOL_LABELS,
    *platform.HOME_MADE_POOL_LABELS,
    *platform.CAPACITY_LABELS,
    *platform.SPOT_FLAGS,
    platform.OPENSHIFT_SPOT,
    *platform.INSTANCE_LABELS[:1],
    *platform.REGION_LABELS[:1],
    *layout.HARDWARE_LABELS,
)
_ALWAYS = (
    platform.INSTANCE_LABELS[0],
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.replicas",
)


def check_store(store: Store, window: Span, live: Batch, settings: Settings) -> Iterator[Check]:
    filtered = f", filtered by {', '.join(store.scope.matchers)}" if store.scope.matchers else ""
    yield Check("prometheus", "ok", store.prometheus.name + filtered)
    for notice in store.scope.notices:
        yield Check("prometheus", "warn", notice.message, "Name this cluster's own with --prometheus URL.")
    recent = history.fetch(store, Span(window.end - 3 * BUCKET, window.end))
    if ksm_nodes.heartbeat(recent) and recent[POD_HEARTBEAT]:
        yield _depth(store, window)
        yield _allow_list(recent, live, settings)
    else:
        yield Check(
            "kube-state-metrics",
            "fail",
            "No recent node capacity and pod requests, so history cannot be rebuilt.",
            "Have this Prometheus scrape kube-state-metrics, and keep at least these:\n"
            f"kube_node_info\nkube_node_status_capacity\nkube_pod_info\n{ksm_pods.PHASE}\n{ksm_pods.REQUESTS}",
        )
    yield from _dcgm(recent, live, settings)
    yield from check_virtual_gpus(recent, live)


def _depth(store: Store, window: Span) -> Check:
    selector = store.selector(store.first_of(ksm_nodes.NODE_PRESENCE) or "")
    step = max(HOUR, window.seconds // 1000)
    points = Span(window.end - window.seconds // step * step, window.end)
    seen = store.prometheus.query_range(f"count({selector})", points, step)
    seconds = min(window.seconds, len(seen[0].times) * step if seen else 0)
    detail = f"About {seconds / DAY:.1f} of the last {window.seconds / DAY:.1f} days of history."
    if seconds >= 0.95 * window.seconds:
        return Check("kube-state-metrics", "ok", detail)
    cure = (
        f"Start Prometheus with --storage.tsdb.retention.time={window.seconds // DAY + 1}d, or scan "
        "often: the workspace keeps what it has fetched."
    )
    return Check("kube-state-metrics", "warn", detail, cure)


def _allow_list(recent: Metrics, live: Batch, settings: Settings) -> Check:
    """Asks for the keys gpuhour reads that are in use here, and says which of them are not exported."""
    pods = [pod for pod in live.pods if pod.demand]
    node_keys = (*settings.pool_labels, *_NODE_KEYS)
    on_nodes = {key for node in live.nodes for key in node.labels or ()}
    on_pods = {key for pod in pods for key in pod.labels or ()}
    owner_keys = (*settings.team_labels, *settings.environment_labels)
    pod_keys = (
        *owner_keys,
        *workloads.QUEUE_LABELS,
        *workloads.OWNER_LABELS,
        workloads.CLASS_LABEL,
        demand.GROUP_LABEL,
        vgpu.BURST_LABEL,
    )
    mig = {
        key for key in on_nodes if key.startswith("nvidia.com/mig-") and key.endswith((".count", ".replicas"))
    }
    labels = {
        "nodes": (on_nodes & {*node_keys, *_ALWAYS}) | mig,
        "pods": on_pods & set(pod_keys),
        "namespaces": {key for namespace in live.namespaces for key in namespace.labels} & set(owner_keys),
    }
    annotations = {
        "nodes": {key for node in live.nodes for key in node.annotations} & set(DESCRIBING_ANNOTATIONS),
        "pods": {key for pod in pods for key in pod.annotations or ()}
        & {*demand.DEMAND_ANNOTATIONS, *workloads.QUEUE_ANNOTATIONS, vgpu.POLICY},
    }
    missing = [
        key
        for family, prefix, wanted in (
            ("labels", "label_", labels),
            ("annotations", "annotation_", annotations),
        )
        for kind, keys in wanted.items()
        for key in _unexported(recent, f"kube_{kind[:-1]}_{family}", prefix, keys)
    ]
    if not missing and any(
        ksm_nodes.prefixed(series, "label_") for series in recent.get("kube_node_labels", ())
    ):
        return Check("labels", "ok", "kube-state-metrics exports the labels in use.")
    labels["nodes"] |= set(_ALWAYS)
    labels["pods"] |= set(owner_keys)
    labels["namespaces"] |= set(owner_keys)
    flags = [
        f"--metric-{family}-allowlist="
        + ",".join(f"{kind}=[{','.join(sorted(keys))}]" for kind, keys in wanted.items() if keys)
        for family, wanted in (("labels", labels), ("annotations", annotations))
        if any(wanted.values())
    ]
    named = ", ".join(sorted(set(missing))[:6]) or "node labels"
    return Check(
        "labels",
        "warn",
        f"kube-state-metrics does not export {named}, so nodes and pods that are gone may lose their pool "
        "or team.",
        "\n".join(["Start kube-state-metrics with this, added to any keys it already has:", *flags]),
    )


def _unexported(recent: Metrics, family: str, prefix: str, keys: Iterable[str]) -> list[str]:
    exported = {key for series in recent.get(family, ()) for key in ksm_nodes.prefixed(series, prefix)}
    return [key for key in keys if plain(key) not in exported]


def _dcgm(recent: Metrics, live: Batch, settings: Settings) -> Iterator[Check]:
    exporter = Exporter(recent, settings.metrics)
    usage = exporter.usage()

    def cards(*readings: str) -> set[str]:
        return {one.card for one in usage if any(not np.isnan(one.readings[name]).all() for name in readings)}

    active, engine = cards("engine_mean", "gpu_util_mean"), cards("engine_mean")
    if not active:
        yield Check(
            "dcgm",
            "fail",
            "No recent GPU activity from dcgm-exporter, so utilisation is unknown.",
            "Have this Prometheus scrape dcgm-exporter. With the GPU Operator's chart:\n"
            "--set dcgmExporter.serviceMonitor.enabled=true\nIf the metrics are renamed, name them under "
            "`metrics` in gpuhour.yaml.",
        )
        return
    yield Check(
        "dcgm", "ok", f"Activity of {len(active)} card(s), and memory of {len(cards('memory_mib_peak'))}."
    )
    if engine != active:
        yield Check(
            "dcgm-engine",
            "warn",
            f"{len(active - engine)} card(s) report no engine activity; GPU utilisation, which reads "
            "higher, stands in.",
            "On Volta or newer, add this line to the exporter's counters file:\n"
            "DCGM_FI_PROF_GR_ENGINE_ACTIVE, gauge, Engine activity.",
        )
    running = (pod.demand for pod in live.pods if pod.demand and pod.phase == "Running")
    if not any(one.pod for one in usage) and any(vgpu.CARD not in one.annotations for one in running):
        yield Check(
            "dcgm-pods",
            "warn",
            "No DCGM series names a pod, so utilisation is known for nodes and pools but for few owners.",
            "Set on dcgm-exporter (the second for DRA, the third for time-slicing):\n"
            "DCGM_EXPORTER_KUBERNETES=true\nKUBERNETES_ENABLE_DRA=true\nKUBERNETES_VIRTUAL_GPUS=true",
        )
    for notice in exporter.notices():
        yield Check("dcgm-scale", "warn", notice.message)
