"""Scrapes, histories and API replies saved to files, as batches of facts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gpuhour.model.errors import BadInput
from gpuhour.model.facts import Batch
from gpuhour.model.report import Notice
from gpuhour.model.settings import MetricRule
from gpuhour.model.times import BUCKET, EARLIEST, LATEST, LONGEST_WINDOW, Span
from gpuhour.model.workloads import Owners
from gpuhour.sources.metrics import dcgm, ksm_nodes, ksm_pods, vgpu, vllm
from gpuhour.sources.metrics.decode import NAMESPACE_LABELS, decode
from gpuhour.sources.metrics.selection import CLUSTER_LABELS, several_clusters
from gpuhour.sources.metrics.series import Metrics, Samples, bucketize, is_blank

_KSM = {*ksm_nodes.NODE_FAMILIES, *ksm_pods.POD_FAMILIES, *ksm_pods.OWNER_FAMILIES, NAMESPACE_LABELS}


class SavedMetrics:
    def __init__(
        self, rules: Mapping[str, MetricRule], filters: Mapping[str, str], cluster: str | None
    ) -> None:
        self._rules = rules
        self._filters = filters
        self._cluster = cluster
        self._scrapes: list[Samples] = []
        self._timed: list[Samples] = []
        self.notices: list[Notice] = []

    def add(self, samples: Sequence[Samples], where: str) -> bool:
        """Take one file's series. True if they carry no time of their own."""
        for one in samples:
            one.name = re.sub(r"^prometheus\.googleapis\.com/([\w:]+)/[\w:]+$", r"\1", one.name)
        if samples and not any(one.name for one in samples):
            raise BadInput(
                f"{where}: its series have no metric name, as after a function. Query the bare metric, "
                "such as DCGM_FI_DEV_GPU_UTIL[1d]."
            )
        wanted = {*_KSM, *dcgm.metric_rules(self._rules), *dcgm.XID_METRICS, *vllm.FAMILIES, *vgpu.FAMILIES}
        useful = [one for one in samples if one.name in wanted]
        if not useful:
            if samples and not any(
                one.name.startswith(("DCGM_", "kube_", "vllm:", "vllm_", "gpuhour_vgpu_")) for one in samples
            ):
                raise BadInput(
                    f"{where} has no dcgm-exporter or kube-state-metrics series, and none of vLLM's. If "
                    "yours are renamed, name them under `metrics` in gpuhour.yaml."
                )
            self.notices.append(
                Notice("nothing-to-import", f"{where} has no utilisation, memory, token, node or pod series.")
            )
        if any(one.name in vllm.FAMILIES and not vllm.pod_of(one.labels) for one in useful):
            message = f"{where}: vLLM series without `namespace` and `pod` labels are left out."
            self.notices.append(Notice("vllm-without-pod", f"{message} Export them from Prometheus."))
        untimed = False
        for one in self._one_cluster(useful, where):
            missing = np.isnan(one.times)
            if missing.any() and not missing.all():
                raise BadInput(
                    f"{where}: only some samples of {one.name} have a time. Was the file cut short?"
                )
            if not missing.any() and not EARLIEST < one.times.min() <= one.times.max() < LATEST:
                raise BadInput(f"{where}: {one.name} has a time outside the years 1970 to 2199.")
            (self._scrapes if missing.any() else self._timed).append(one)
            untimed |= bool(missing.any())
        return untimed

    def _one_cluster(self, samples: list[Samples], where: str) -> list[Samples]:
        filters = dict(self._filters)
        for label in () if filters else CLUSTER_LABELS:
            values = sorted({one.labels[label] for one in samples if label in one.labels})
            if len(values) > 1:
                if self._cluster not in values:
                    raise several_clusters(where, label, values)
                filters = {label: self._cluster}
                break
        chosen = [
            one for one in samples if all(one.labels.get(k, "") == value for k, value in filters.items())
        ]
        if samples and not chosen:
            raise BadInput(f"{where}: no series matches --prometheus-filter. Check the label and its value.")
        return chosen

    def batches(self, at: int, complete_since: int | None, owners: Owners) -> list[Batch]:
        found = []
        if self._scrapes:
            found.append(self._decode(self._scrapes, Span(complete_since or at, at), owners, moment=True))
        if self._timed:
            first = int(min(one.times.min() for one in self._timed))
            last = int(max(one.times.max() for one in self._timed))
            if last - first > LONGEST_WINDOW:
                raise BadInput("The metrics span more than ten years. Check the unit of their timestamps.")
            if last - first < BUCKET and all(len(one.times) == 1 for one in self._timed):
                found.append(self._decode(self._timed, Span(last, last), owners, moment=True))
            else:
                found.append(self._decode(self._timed, Span(first, last), owners, moment=False))
        return found

    def _tokens(self, samples: Sequence[Samples]) -> Metrics:
        counters = [one for one in samples if one.name in vllm.COUNTERS and vllm.pod_of(one.labels)]
        counted = vllm.count_tokens(one for one in counters if not np.isnan(one.times[0]))
        if counters and not counted:
            message = "One scrape of vLLM's token counters gives no rate. Export a range, such as"
            self.notices.append(Notice("one-scrape", f"{message} {counters[0].name}[1d]."))
        return counted

    def _decode(self, samples: Sequence[Samples], span: Span, owners: Owners, moment: bool) -> Batch:
        # A single scrape is placed in the bucket that ends at it, beside a dump taken at the same time.
        gauges = [one for one in samples if one.name not in vllm.COUNTERS]
        metrics = _bucketed(gauges, span.end - 1 if moment else None) | self._tokens(samples)
        if not moment and metrics:
            ends = (int(series.starts[-1]) + BUCKET for family in metrics.values() for series in family)
            span = Span(span.start // BUCKET * BUCKET, max(ends))
        lists_pods = any(metrics.get(family) for family in ksm_pods.POD_PRESENCE) and (
            ksm_pods.REQUESTS in metrics
            or "kube_pod_container_resource_limits" in metrics
            or ksm_pods.CLAIMS in metrics
        )
        batch, notices = decode(
            metrics,
            span,
            observed_at=span.end,
            rules=self._rules,
            owners=owners,
            lists_pods=lists_pods,
            moment=moment,
        )
        self.notices += notices
        if batch.complete:  # what is listed to the last scrape is present, though the bucket goes on
            batch.span = Span(span.start, batch.complete[-1].end)
        if metrics.keys() & _KSM and not batch.complete:
            self.notices.append(
                Notice(
                    "incomplete-history",
                    "Time counts as observed only when kube_node_status_capacity, kube_pod_info and "
                    f"{ksm_pods.REQUESTS} are imported in one command.",
                )
            )
        return batch


def _bucketed(samples: Sequence[Samples], at: int | None) -> Metrics:
    parts = defaultdict(list)
    for one in samples:
        parts[one.name, tuple(sorted(one.labels.items()))].append(one)
    steps = {key: _step(group) if at is None else None for key, group in parts.items()}
    # A series with one sample was sampled as often as the others of its exporter.
    usual = {
        ksm: float(
            np.median([step for (name, _), step in steps.items() if step and (name in _KSM) == ksm] or 0)
        )
        for ksm in (False, True)
    }
    metrics: Metrics = defaultdict(list)
    for key, group in sorted(parts.items()):
        name = key[0]
        times = np.concatenate([one.times for one in group])
        values = np.concatenate([one.values for one in group])
        keep = np.isfinite(values) if name in _KSM or name in vgpu.FAMILIES else ~is_blank(values)
        if name in ksm_pods.POD_FLAGS:
            keep &= values > 0
        if not keep.any():
            continue
        times, values = times[keep], values[keep]
        if at is not None:  # the same series twice, as in two scrapes in one file, is still one reading
            times, values = (
                np.array([float(at)]),
                values[-1:] if len(group) == 1 else values.max(keepdims=True),
            )
        order = np.lexsort((-values, times))
        distinct, first = np.unique(times[order], return_index=True)
        step = steps[key] or usual[name in _KSM]
        metrics[name].append(bucketize(group[0].labels, distinct, values[order][first], step))
    return dict(metrics)


def _step(group: Sequence[Samples]) -> float | None:
    times = np.unique(np.concatenate([one.times for one in group]))
    return float(np.median(np.diff(times))) if len(times) > 1 else None
