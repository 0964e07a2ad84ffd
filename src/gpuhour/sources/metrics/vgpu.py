"""What the virtual GPU nodes say of each container, as each pod's own part of its card."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuhour.model.facts import USAGE_READINGS, Usage
from gpuhour.model.vgpu import MEMORY_METRIC, USE_METRIC
from gpuhour.sources.metrics.dcgm import PodName
from gpuhour.sources.metrics.series import Floats, Ints, Metrics, Series, aligned, combine

FAMILIES = (USE_METRIC, MEMORY_METRIC)
_PLAUSIBLE = {USE_METRIC: 2, MEMORY_METRIC: 2**43}

_Container = dict[str, Series]  # by family


def _named(metrics: Metrics) -> Iterator[tuple[str, PodName, Series]]:
    for family in FAMILIES:
        for series in metrics.get(family, ()):
            pod = series.label("workload_namespace"), series.label("workload_pod")
            valid = (series.mean >= 0) & (series.peak <= _PLAUSIBLE[family])
            if all(pod) and series.label("uuid") and valid.any():
                yield family, pod, series.where(valid)


def cards_of(metrics: Metrics) -> dict[PodName, str]:
    """Without a name that was seen on several cards, as a StatefulSet's may be."""
    seen = defaultdict(set)
    for _, pod, series in _named(metrics):
        seen[pod].add(series.label("uuid"))
    return {pod: cards.pop() for pod, cards in seen.items() if len(cards) == 1}


def read_usage(metrics: Metrics) -> list[Usage]:
    """Copies of a container's series count once, and the containers of a pod add up."""
    copies = defaultdict(list)
    for family, pod, series in _named(metrics):
        copies[series.label("uuid"), pod, series.label("workload_container"), family].append(series)
    pods: dict[tuple[str, PodName], dict[str, _Container]] = defaultdict(lambda: defaultdict(dict))
    for (card, pod, container, family), group in sorted(copies.items()):
        pods[card, pod][container][family] = combine(
            sorted(group, key=lambda one: sorted(one.labels.items()))
        )
    return [_usage(card, pod, list(containers.values())) for (card, pod), containers in pods.items()]


def _usage(card: str, pod: PodName, containers: Sequence[_Container]) -> Usage:
    every = [series for container in containers for series in container.values()]
    starts = np.unique(np.concatenate([series.starts for series in every]))
    counts = [_count(container, starts) for container in containers]
    samples = np.maximum.reduce(counts)

    def summed(family: str, statistic: str) -> Floats:
        """Unknown while any container that is there lacks the reading. Summed peaks are an upper bound."""
        total = np.zeros(len(starts))
        for container, count in zip(containers, counts, strict=True):
            series = container.get(family)
            values = aligned(series, getattr(series, statistic), starts) if series else np.nan
            total += np.where(count > 0, values * (count / samples if statistic == "mean" else 1), 0)
        return total

    readings = {name: np.full(len(starts), np.nan) for name in USAGE_READINGS}
    for statistic in ("mean", "peak"):
        readings[f"gpu_util_{statistic}"] = np.minimum(1, summed(USE_METRIC, statistic))
        readings[f"memory_mib_{statistic}"] = summed(MEMORY_METRIC, statistic) / 2**20
    return Usage(
        hosts=" ".join(sorted({series.label("node") for series in every} - {""})),
        card=card,
        card_index=every[0].label("gpu"),
        namespace=pod[0],
        pod=pod[1],
        per_pod=True,
        starts=starts,
        samples=samples.astype(np.int64),
        readings=readings,
    )


def _count(container: _Container, starts: Ints) -> Floats:
    counts = (aligned(series, series.count.astype(np.float64), starts) for series in container.values())
    most: Floats = np.nan_to_num(np.fmax.reduce(list(counts)))
    return most


def beside(exported: Sequence[Usage], own: Sequence[Usage]) -> list[Usage]:
    """Both, less the buckets in which dcgm-exporter also gives one of these pods its own part."""
    told = {(one.card, one.namespace, one.pod): one.starts for one in own}
    found = list(own)
    for one in exported:
        starts = told.get((one.card, one.namespace, one.pod)) if one.per_pod else None
        if starts is None:
            found.append(one)
        elif (keep := ~np.isin(one.starts, starts)).any():
            readings = {name: values[keep] for name, values in one.readings.items()}
            found.append(replace(one, starts=one.starts[keep], samples=one.samples[keep], readings=readings))
    return found
