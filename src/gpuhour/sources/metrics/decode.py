"""Bucketed series of one cluster, over one window, as a batch of facts."""

from collections.abc import Mapping
from dataclasses import replace

from gpuhour.model.facts import CLAIMS_SEEN, Batch, Namespace, Usage
from gpuhour.model.report import Notice
from gpuhour.model.settings import MetricRule
from gpuhour.model.times import Span, clip
from gpuhour.model.workloads import Owners
from gpuhour.sources.metrics import ksm_nodes, ksm_pods, vgpu, vllm
from gpuhour.sources.metrics.dcgm import Exporter
from gpuhour.sources.metrics.series import Metrics, Presence
from gpuhour.sources.objects.relevance import relevant_pods

NAMESPACE_LABELS = "kube_namespace_labels"
# Not a real metric: a source that asks for GPU pods only says under this name when any pod was listed.
POD_HEARTBEAT = "gpuhour:pods_listed"


def decode(
    metrics: Metrics,
    window: Span,
    *,
    observed_at: int,
    rules: Mapping[str, MetricRule],
    owners: Owners,
    lists_pods: bool,
    moment: bool = False,
) -> tuple[Batch, list[Notice]]:
    """Series may reach a bucket past the window on each side, which shows what carries on.

    Time is only observed if `lists_pods`: with nodes alone, every GPU would look idle.
    """
    beat = ksm_nodes.heartbeat(metrics)
    presence = Presence(beat, window if moment else None)
    names = ksm_nodes.NodeNames(metrics)
    exporter = Exporter(metrics, rules)
    holders = replace(exporter.holders(), cards=vgpu.cards_of(metrics))
    nodes = ksm_nodes.read_nodes(metrics, presence, window, names)
    if metrics.get(ksm_pods.CLAIMS) or holders.devices:
        for node in nodes:
            node.annotations[CLAIMS_SEEN] = "true"
    covered = clip(presence.runs(beat), window) if beat and lists_pods else []
    if POD_HEARTBEAT in metrics:
        listed = [span for series in metrics[POD_HEARTBEAT] for span in presence.runs(series)]
        covered = [part for span in covered for part in clip(listed, span)]
    pods = list(ksm_pods.read_pods(metrics, presence, window, covered, names, owners, holders))
    named = {(pod.namespace, pod.name) for pod in pods if "/" not in pod.uid}
    pods = [pod for pod in pods if "/" not in pod.uid or (pod.namespace, pod.name) not in named]
    namespaces = {
        series.label("namespace"): labels
        for series in sorted(metrics.get(NAMESPACE_LABELS, ()), key=lambda one: one.starts[-1])
        if (labels := ksm_nodes.prefixed(series, "label_"))
    }
    usage = vgpu.beside(exporter.usage(), vgpu.read_usage(metrics))
    batch = Batch(
        source="prometheus",
        observed_at=observed_at,
        span=window,
        complete=[span for span in covered if span.seconds or moment],
        nodes=nodes,
        pods=relevant_pods(pods, nodes),
        namespaces=[Namespace(name=name, labels=labels) for name, labels in namespaces.items()],
        usage=usage if moment else [inside for one in usage if len((inside := _within(one, window)).starts)],
        xids=list(exporter.xids(None if moment else window)),
        serving=vllm.read_serving(metrics, None if moment else window),
    )
    return batch, list(exporter.notices())


def _within(usage: Usage, window: Span) -> Usage:
    keep = (usage.starts >= window.start) & (usage.starts < window.end)
    if keep.all():
        return usage
    readings = {name: values[keep] for name, values in usage.readings.items()}
    return replace(usage, starts=usage.starts[keep], samples=usage.samples[keep], readings=readings)
