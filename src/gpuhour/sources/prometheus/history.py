"""Fetching history a chunk at a time. Prometheus does the bucketing, which keeps replies small."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gpuhour.model.resources import NOT_ACCELERATORS
from gpuhour.model.times import BUCKET, HOUR, Span
from gpuhour.sources.metrics import dcgm, ksm_nodes, ksm_pods, vgpu, vllm
from gpuhour.sources.metrics.decode import POD_HEARTBEAT
from gpuhour.sources.metrics.series import Metrics, Samples, Series
from gpuhour.sources.prometheus.survey import Store

SHORTEST_CHUNK = 3 * BUCKET
_AT_ONCE = 4
_MOST_NODE_HOURS = 3000  # bounds a chunk's memory; but each chunk decodes every pod again
_FUNCTIONS = {"mean": "avg_over_time", "peak": "max_over_time", "count": "count_over_time"}
_ACCELERATOR = f"resource!~{json.dumps(NOT_ACCELERATORS.pattern)}"
_POD_IDENTITY = "namespace, pod, exported_namespace, exported_pod"
_USED_RESOURCE = 'resource!~"hugepages.*|attachable.*|ephemeral.*"'
_QUIET = ('condition=~".*Pressure|NetworkUnavailable"', 'status="false"')  # on every healthy node


@dataclass(frozen=True)
class _Query:
    family: str
    statistic: str
    promql: str
    by_bucket: bool


def chunks(missing: Sequence[Span], nodes: int) -> list[Span]:
    """Newest first, and never across a UTC midnight. Larger clusters get shorter chunks."""
    size = HOUR * next((hours for hours in (24, 12, 8, 6, 4, 3) if hours * nodes <= _MOST_NODE_HOURS), 2)
    return sorted(
        (
            Span(max(start, span.start), min(start + size, span.end))
            for span in missing
            for start in range(span.start // size * size, span.end, size)
        ),
        reverse=True,
    )


def fetch(store: Store, chunk: Span) -> Metrics:
    """The chunk's series, with one more bucket on each side."""
    wide = Span(chunk.start - BUCKET, chunk.end + BUCKET)

    def run(query: _Query) -> list[Samples]:
        if query.by_bucket:
            return store.prometheus.query_range(query.promql, Span(wide.start + BUCKET, wide.end), BUCKET)
        return store.prometheus.query(query.promql, wide.end)

    queries = list(_queries(store, wide, _others_abound(store, chunk)))
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        counters = [pool.submit(_raw, store, name, chunk) for name in vllm.COUNTERS if name in store.families]
        answers = list(pool.map(run, queries))
        tokens = vllm.count_tokens(one for counter in counters for one in counter.result())
    finally:
        pool.shutdown(cancel_futures=True)
    statistics: dict[tuple[str, tuple[tuple[str, str], ...]], dict[str, Samples]] = defaultdict(dict)
    for query, answer in zip(queries, answers, strict=True):
        for samples in answer:
            statistics[query.family, tuple(sorted(samples.labels.items()))][query.statistic] = samples
    metrics: Metrics = defaultdict(list, {POD_HEARTBEAT: []})
    for (family, _), found in sorted(statistics.items()):
        if len((series := _series(found)).starts):
            metrics[family].append(series)
    return {**metrics, **tokens}


def _raw(store: Store, family: str, chunk: Span) -> list[Samples]:
    """With the samples on each side that a rise across the chunk's edge needs."""
    seconds = chunk.seconds + 2 * vllm.LONGEST_GAP
    found = store.prometheus.query(f"{store.selector(family)}[{seconds}s]", chunk.end + vllm.LONGEST_GAP)
    return [replace(one, name=family) for one in found]


def _series(found: Mapping[str, Samples]) -> Series:
    first, *others = found.values()
    times, values = first.times, {name: one.values for name, one in found.items()}
    if any(other.times.tobytes() != times.tobytes() for other in others):  # a scrape landed between queries
        times = reduce(np.intersect1d, (one.times for one in found.values()))
        values = {name: one.values[np.searchsorted(one.times, times)] for name, one in found.items()}
    ones = np.ones(len(times))
    level = values.get("peak", values.get("mean", ones))
    series = Series(
        first.labels,
        np.rint(times).astype(np.int64) - BUCKET,
        values.get("mean", level),
        level,
        values.get("count", ones).astype(np.int64),
    )
    finite = np.isfinite(level)
    return series if np.count_nonzero(finite) == len(finite) else series.where(finite)


def _over(store: Store, function: str, family: str, seconds: int, *matchers: str) -> str:
    # The offset makes the range hold its start and not its end, in Prometheus 2 and 3 alike.
    return f"{function}({store.selector(family, *matchers)}[{seconds}s] offset 1ms)"


def _gpu_pods(store: Store, seconds: int) -> str:
    """Pods that ask for an accelerator or are on a node with one; a big cluster has many others."""

    def held(family: str, *matchers: str) -> str:
        return _over(store, "max_over_time", family, seconds, *matchers)

    asking = (ksm_pods.REQUESTS, ksm_pods.INIT_REQUESTS)
    parts = [held(family, _ACCELERATOR) for family in asking if family in store.families]
    if capacity := store.first_of(ksm_nodes.NODE_PRESENCE[1:]):
        parts.append(f"({held('kube_pod_info')} and on (node, exported_node) {held(capacity, _ACCELERATOR)})")
    if ksm_pods.CLAIMS in store.families:
        parts.append(held(ksm_pods.CLAIMS))
    if "kube_pod_annotations" in store.families:  # fractions that still wait for a node
        parts += [
            held("kube_pod_annotations", f'annotation_gpu_{name}!=""') for name in ("fraction", "memory")
        ]
    return " or ".join(parts)


def _others_abound(store: Store, chunk: Span) -> bool:
    """Picking the GPU pods out triples the store's work on pods, so it must save over half of the reply."""
    if not store.has_history:
        return False
    every = _over(store, "count_over_time", store.first_of(ksm_pods.POD_PRESENCE) or "", BUCKET)
    pods = f"count(count by ({_POD_IDENTITY}) (%s))"
    promql = f"{pods % every} <= 2 * {pods % _gpu_pods(store, BUCKET)}"
    return not store.prometheus.query(promql, chunk.end - chunk.seconds // 2)


def _queries(store: Store, wide: Span, picked: bool) -> Iterator[_Query]:
    node_presence, pod_presence = (
        store.first_of(ksm_nodes.NODE_PRESENCE),
        store.first_of(ksm_pods.POD_PRESENCE),
    )
    if store.has_history:
        listed = _over(store, "count_over_time", ksm_pods.REQUESTS, BUCKET)
        yield _Query(POD_HEARTBEAT, "count", f"max({listed})", True)
    for family in sorted(store.families):
        if rule := store.rules.get(family):
            activity, memory = rule.reading in dcgm.ACTIVITY, rule.reading == "memory_used"
            for statistic in (
                ("mean", "peak", "count") if activity else ("mean", "peak") if memory else ("mean",)
            ):
                yield _Query(family, statistic, _over(store, _FUNCTIONS[statistic], family, BUCKET), True)
        elif family in vgpu.FAMILIES:
            for statistic, function in _FUNCTIONS.items():
                yield _Query(family, statistic, _over(store, function, family, BUCKET), True)
        elif family in (*dcgm.XID_METRICS, *vllm.GAUGES):
            yield _Query(family, "peak", _over(store, "max_over_time", family, BUCKET), True)
        elif family in vllm.COUNTERS or not store.has_history:
            continue
        elif family == ksm_nodes.CONDITION:
            held = _over(store, "avg_over_time", family, BUCKET)
            quiet = _over(store, "count_over_time", family, BUCKET, *_QUIET)
            yield _Query(family, "mean", f"{held} >= {ksm_nodes.MOSTLY} unless {quiet}", True)
        elif family in ksm_nodes.NODE_FAMILIES:
            matchers = (_USED_RESOURCE,) if "_status_" in family else ()
            counted = ("count",) if family == node_presence else ()
            for statistic in counted if family == "kube_node_info" else ("peak", *counted):
                yield _Query(
                    family, statistic, _over(store, _FUNCTIONS[statistic], family, BUCKET, *matchers), True
                )
        elif family in ksm_pods.POD_FAMILIES:
            yield from _pod_queries(store, family, wide, family in (pod_presence, ksm_pods.PHASE), picked)
        else:
            yield _Query(family, "peak", _over(store, "max_over_time", family, wide.seconds), False)


def _pod_queries(store: Store, family: str, wide: Span, by_bucket: bool, picked: bool) -> Iterator[_Query]:
    seconds = BUCKET if by_bucket else wide.seconds
    functions = {"count": "count_over_time"} if by_bucket else {}
    if family == ksm_pods.PHASE:
        functions = {"count": "sum_over_time"}  # the samples in which it had this phase
    elif family != "kube_pod_info":
        functions["peak"] = "max_over_time"
    for statistic, function in functions.items():
        values = _over(store, function, family, seconds) + (" > 0" if family in ksm_pods.POD_FLAGS else "")
        promql = f"{values} and on ({_POD_IDENTITY}) ({_gpu_pods(store, seconds)})" if picked else values
        yield _Query(family, statistic, promql, by_bucket)
