"""dcgm-exporter's series, in both generations of names and every labelling, to device usage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuhour.model.demand import RESERVATION_NAMESPACES
from gpuhour.model.facts import Usage, Xids
from gpuhour.model.report import Notice
from gpuhour.model.settings import MetricRule, Reading
from gpuhour.model.times import Span
from gpuhour.sources.metrics.drivers import by_driver
from gpuhour.sources.metrics.series import Floats, Ints, LabelSet, Metrics, Series, combine, highest, is_blank

_BYTES = 1 / 2**20
PERCENT_UTILISATION = "DCGM_FI_DEV_GPU_UTIL"
METRICS = {
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": MetricRule("engine"),
    "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": MetricRule("engine"),
    PERCENT_UTILISATION: MetricRule("gpu_util", 0.01),
    "DCGM_FI_DEV_GPU_UTIL_RATIO": MetricRule("gpu_util"),
    "DCGM_FI_DEV_FB_USED": MetricRule("memory_used"),
    "DCGM_FI_DEV_FB_USED_BYTES": MetricRule("memory_used", _BYTES),
    "DCGM_FI_DEV_FB_FREE": MetricRule("memory_free"),
    "DCGM_FI_DEV_FB_FREE_BYTES": MetricRule("memory_free", _BYTES),
    "DCGM_FI_DEV_FB_RESERVED": MetricRule("memory_reserved"),
    "DCGM_FI_DEV_FB_RESERVED_BYTES": MetricRule("memory_reserved", _BYTES),
    "DCGM_FI_DEV_FB_TOTAL": MetricRule("memory_total"),
    "DCGM_FI_DEV_FB_CAPACITY_BYTES": MetricRule("memory_total", _BYTES),
    "DCGM_FI_DEV_POWER_USAGE": MetricRule("power"),
    "DCGM_FI_DEV_BOARD_POWER_WATTS": MetricRule("power"),
}
XID_METRICS = ("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR")
ACTIVITY: tuple[Reading, ...] = ("engine", "gpu_util")
_PER_POD: tuple[Reading, ...] = ("gpu_util", "memory_used")
_MEMORY: tuple[Reading, ...] = ("memory_used", "memory_total", "memory_reserved")
_PLAUSIBLE_RATIO = 2  # MIG instances are known to report a little over 1
_PLAUSIBLE_AMOUNT = 1e7
_HOST_LABELS = ("node", "kubernetes_node", "node_name", "Hostname", "hostname")
_OWN_LABELS = {
    *_HOST_LABELS, "gpu", "UUID", "device", "pci_bus_id", "modelName", "GPU_I_ID", "GPU_I_PROFILE", "vgpu",
    "pod", "namespace", "container", "pod_name", "pod_namespace", "container_name", "pod_uid", "instance",
}  # fmt: skip

PodName = tuple[str, str]


class _Key(NamedTuple):
    card: str
    instance: str
    holder: PodName
    per_pod: bool = False


@dataclass
class Holders:
    """What the exporter tells about pods that kube-state-metrics may not."""

    labels: dict[PodName, LabelSet] = field(default_factory=dict)
    devices: dict[PodName, set[str]] = field(default_factory=lambda: defaultdict(set))
    cards: dict[PodName, str] = field(default_factory=dict)  # of virtual GPUs, from their own series


def metric_rules(custom: Mapping[str, MetricRule]) -> dict[str, MetricRule]:
    return {**METRICS, **custom}


class Exporter:
    def __init__(self, metrics: Metrics, custom: Mapping[str, MetricRule]) -> None:
        self._custom = custom
        self._metrics = metrics
        self._series = [
            (rule, one) for name, rule in metric_rules(custom).items() for one in metrics.get(name, ())
        ]
        self._xids = [one for name in XID_METRICS for one in metrics.get(name, ())]
        self._exporters = {
            one.labels["pod"]
            for one in (*(one for _, one in self._series), *self._xids)
            if "pod" in one.labels
            and (
                "exported_pod" in one.labels
                or "pod_name" in one.labels
                or one.labels["pod"] in (one.labels.get("Hostname"), one.labels.get("hostname"))
                or "dcgm-exporter" in one.labels["pod"] + " " + one.labels.get("container", "")
            )
        }

    def _holder(self, series: Series) -> PodName:
        labels = series.labels
        if "pod_name" in labels:
            holder = labels.get("pod_namespace", ""), labels["pod_name"]
        else:
            holder = series.label("namespace"), series.label("pod")
        nobody = not holder[1] or holder[1] in self._exporters or holder[0] in RESERVATION_NAMESPACES
        return ("", "") if nobody else holder

    def _hosts(self, series: Series) -> list[str]:
        exporter = series.labels.get("pod", "")
        names = (*map(series.label, _HOST_LABELS), exporter if exporter in self._exporters else "")
        return [name for name in (*names, series.labels.get("instance", "")) if name]

    def _card(self, series: Series) -> str:
        labels = series.labels
        if uuid := labels.get("UUID") or labels.get("uuid"):
            return uuid
        hosts = self._hosts(series)
        return f"{hosts[0]}/{labels['gpu']}" if hosts and "gpu" in labels else ""

    def xids(self, window: Span | None) -> Iterator[Xids]:
        """Each code starts a series of its own, by its `err_code`, and each MIG instance repeats it."""
        parts = defaultdict(list)
        for series in self._xids:
            valid = (series.peak >= 0) & (series.peak <= _PLAUSIBLE_AMOUNT) & series.inside(window)
            if (card := self._card(series)) and valid.any():
                parts[card, self._holder(series)].append(series.where(valid))
        for (card, (namespace, pod)), own in parts.items():
            hosts, merged = " ".join(sorted({host for one in own for host in self._hosts(one)})), highest(own)
            codes = merged.peak.astype(np.int64)
            yield Xids(
                hosts=hosts, card=card, namespace=namespace, pod=pod, starts=merged.starts, codes=codes
            )

    def usage(self) -> list[Usage]:
        copies: dict[tuple[_Key, Reading], list[Series]] = defaultdict(list)
        for rule, raw in self._series:
            if (card := self._card(raw)) and len((series := _scaled(raw, rule)).starts):
                key = _Key(card, raw.labels.get("GPU_I_ID", ""), self._holder(raw))
                copies[key, rule.reading].append(series)
        merged = {
            key: combine(sorted(group, key=lambda one: sorted(one.labels.items())))
            for key, group in copies.items()
        }

        partitioned = defaultdict(list)
        for (key, _), series in merged.items():
            if key.instance:
                partitioned[key.card].append(series.starts)
        devices: dict[_Key, dict[Reading, Series]] = defaultdict(dict)
        hosts_of: dict[str, dict[str, None]] = defaultdict(dict)
        for (key, reading), series in sorted(merged.items()):
            hosts_of[key.card].update(
                dict.fromkeys(sorted({host for one in copies[key, reading] for host in self._hosts(one)}))
            )
            if key.instance and reading == "gpu_util":
                continue  # absent or always 0 under MIG, by design
            if not key.instance and key.card in partitioned:
                series = series.where(~np.isin(series.starts, np.concatenate(partitioned[key.card])))
            whole_card = merged.get((key._replace(holder=("", "")), reading))
            per_pod = reading in _PER_POD and bool(key.holder[1]) and _is_per_pod(series, whole_card)
            if len(series.starts):
                devices[key._replace(per_pod=per_pod)][reading] = series
        found = []
        for key, readings in devices.items():
            sources = (one for reading in readings for one in copies[key._replace(per_pod=False), reading])
            found += by_driver(_usage(key, readings, " ".join(hosts_of[key.card])), sources)
        return found

    def holders(self) -> Holders:
        found = Holders()
        # A label of the scrape target is on unheld devices too, or has one value everywhere.
        not_pods = set(_OWN_LABELS)
        values = defaultdict(set)
        held = [(self._holder(series), series) for _, series in self._series]
        for holder, series in held:
            if not holder[1]:
                not_pods.update(series.labels)
            for name, value in series.labels.items():
                values[name].add(value)
        not_pods.update(
            name
            for name, seen in values.items()
            if len(seen) == 1 and all(name in one.labels for _, one in held)
        )
        for holder, series in held:
            labels = {
                name: value
                for name, value in series.labels.items()
                if name not in not_pods
                and not name.startswith(("exported_", "dra_", "DCGM_", "prometheus", "__"))
            }
            if labels:
                found.labels[holder] = labels
            if holder[1] and "dra_device_name" in series.labels:
                found.devices[holder].add(
                    f"{series.label('dra_pool_name')}/{series.label('dra_device_name')}"
                )
        return found

    def notices(self) -> Iterator[Notice]:
        series = () if PERCENT_UTILISATION in self._custom else self._metrics.get(PERCENT_UTILISATION, ())
        peaks = np.concatenate([np.zeros(1), *(one.peak[~is_blank(one.peak)] for one in series)])
        if peaks.max() <= 1 and (peaks % 1).any():
            yield Notice(
                "metric-scale",
                f"{PERCENT_UTILISATION} is read as a percentage, but has fractions and never passes 1. If "
                f"your pipeline rescales it, put `metrics: {{{PERCENT_UTILISATION}: "
                f"{{reading: gpu_util, scale: 1}}}}` in gpuhour.yaml and collect again.",
            )


def _scaled(series: Series, rule: MetricRule) -> Series:
    mean, peak = series.mean * rule.scale, series.peak * rule.scale
    ratio = rule.reading in ACTIVITY
    valid = (mean >= 0) & (peak <= (_PLAUSIBLE_RATIO if ratio else _PLAUSIBLE_AMOUNT))
    if not np.abs(series.peak).max(initial=0) <= _PLAUSIBLE_AMOUNT:  # every blank is far above, or NaN
        valid &= ~is_blank(series.peak)
    if ratio:
        mean, peak = np.minimum(mean, 1), np.minimum(peak, 1)
    scaled = Series(series.labels, series.starts, mean, peak, series.count)
    return scaled if valid.all() else scaled.where(valid)


def _is_per_pod(series: Series, whole_card: Series | None) -> bool:
    """From 4.8.2, a sharer's own series comes with one for the card. Before, it is a copy of the card's."""
    if "vgpu" not in series.labels or whole_card is None:
        return False
    at = np.minimum(np.searchsorted(whole_card.starts, series.starts), len(whole_card.starts) - 1)
    return bool(((whole_card.starts[at] == series.starts) & (whole_card.count[at] >= series.count)).all())


def _buckets(readings: dict[Reading, Series]) -> tuple[Ints, dict[Reading, Ints | slice]]:
    """Those that any reading has, and where each reading's are among them. Most often all have the same."""
    first, *others = (series.starts for series in readings.values())
    if all(np.array_equal(first, other) for other in others) and (first[1:] > first[:-1]).all():
        return first, dict.fromkeys(readings, slice(None))
    starts = np.unique(np.concatenate([first, *others]))
    return starts, {reading: np.searchsorted(starts, series.starts) for reading, series in readings.items()}


def _usage(key: _Key, readings: dict[Reading, Series], hosts: str) -> Usage:
    starts, places = _buckets(readings)
    samples, unknown = np.ones(len(starts), np.int64), np.full(len(starts), np.nan)
    for reading, at in places.items():
        samples[at] = np.maximum(samples[at], readings[reading].count)

    def aligned(reading: Reading, statistic: str) -> Floats:
        values = unknown.copy()
        if series := readings.get(reading):
            values[places[reading]] = getattr(series, statistic)
        return values

    used, stated, reserved = (aligned(one, "mean") for one in _MEMORY)
    summed = used + aligned("memory_free", "mean") + np.where(np.isnan(reserved), 0, reserved)
    labels = next(iter(readings.values())).labels
    return Usage(
        hosts=hosts,
        card=key.card,
        card_index=labels.get("gpu", ""),
        instance=key.instance,
        profile=labels.get("GPU_I_PROFILE") or labels.get("dra_mig_profile", ""),
        model=labels.get("modelName", ""),
        namespace=key.holder[0],
        pod=key.holder[1],
        per_pod=key.per_pod,
        starts=starts,
        readings={
            "engine_mean": aligned("engine", "mean"),
            "engine_peak": aligned("engine", "peak"),
            "gpu_util_mean": aligned("gpu_util", "mean"),
            "gpu_util_peak": aligned("gpu_util", "peak"),
            "memory_mib_mean": used,
            "memory_mib_peak": aligned("memory_used", "peak"),
            "memory_total_mib": np.where(np.isnan(stated), summed, stated),
            "power_watts_mean": aligned("power", "mean"),
        },
        samples=samples,
    )
