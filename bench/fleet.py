"""A simulated month for benchmarks, written through the real store.

Nine nodes in ten hold whole cards, and DCGM names each holder. The tenth is time-sliced four ways, and
its series name nobody. Every card has a reading in every five-minute bucket.
"""

import shutil
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import structs

from gpuhour.model.facts import Batch, Container, Demand, Namespace, Node, Pod, Usage
from gpuhour.model.rates import Rate
from gpuhour.model.times import BUCKET, DAY, Span, day_span
from gpuhour.store.integrity import is_intact
from gpuhour.store.tables import parquet_file
from gpuhour.store.workspace import Change, Workspace

FIRST_DAY = 20544  # 2026-04-01
DAYS = 30
MONTH = Span(FIRST_DAY * DAY, (FIRST_DAY + DAYS) * DAY)
CARDS = 8
REPLICAS = 4
POOLS = 10
TEAMS = 50
# Ways to divide a node into lanes; each lane runs one pod after another.
LANES = (
    [8],
    [4, 4],
    [4, 2, 1, 1],
    [2, 2, 2, 2],
    [1] * 8,
    [1] * 8,
    [2, 2, 1, 1, 1, 1],
    [1] * 8,
    [4, 1, 1, 1, 1],
)
_NAMES = {"uid", "name", "node", "workload_name", "labels", "hosts", "card", "pod"}


def usd_per_node_hour(pool):
    return 20 + 3 * pool


def is_sliced(number):
    return number % POOLS == POOLS - 1


def _node(number, span):
    replicas = REPLICAS if is_sliced(number) else 1
    capacity = {"cpu": 192.0, "memory": 2.0**41, "nvidia.com/gpu": float(CARDS * replicas)}
    labels = {
        "kubernetes.io/hostname": f"node-{number}",
        "karpenter.sh/nodepool": f"pool-{number % POOLS}",
        "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" + ("-SHARED" if replicas > 1 else ""),
        "nvidia.com/gpu.count": str(CARDS),
        "nvidia.com/gpu.replicas": str(replicas),
        **{f"feature.node.kubernetes.io/cpu-{index}": "true" for index in range(30)},
    }
    return Node(
        name=f"node-{number}",
        start=span.start,
        end=span.end,
        created=MONTH.start,
        labels=labels,
        capacity=capacity,
        allocatable=capacity,
    )


def schedule(nodes, pods, chance):
    """Columns: node, first card, units asked, start, end. Lanes are about three quarters full."""
    lanes = []
    for number in range(nodes):
        if is_sliced(number):
            lanes += [(number, card, 1) for card in range(CARDS) for _ in range(REPLICAS)]
        else:
            sizes = LANES[number % POOLS]
            lanes += [(number, sum(sizes[:index]), size) for index, size in enumerate(sizes)]
    rows = []
    for index, lane in enumerate(lanes):
        count = pods // len(lanes) + (index < pods % len(lanes))
        lengths = chance.lognormal(0, 1, count)
        edges = MONTH.start + np.append(0, np.cumsum(lengths)) / lengths.sum() * MONTH.seconds
        starts = edges[:-1].astype(np.int64)
        ends = starts + np.maximum(1, np.diff(edges) * chance.uniform(0.5, 1, count)).astype(np.int64)
        rows.append(np.column_stack([np.tile(lane, (count, 1)), starts, ends]))
    return np.concatenate(rows)


def _pod(index, number, units, start, end, span):
    team, job = f"team-{index * 7 % TEAMS}", f"job-{index // 3}"
    return Pod(
        uid=f"{index * 2654435761 % 2**32:08x}-0000-4000-8000-{index:012x}",
        namespace=team,
        name=f"{job}-{index}",
        last_seen=min(end, span.end),
        created=start - 5,
        bound=start,
        finished=end if end <= span.end else None,
        node=f"node-{number}",
        workload_kind="Job",
        workload_name=job,
        labels={"team": team, "job-name": job, "environment": "production"},
        annotations={},
        requests={"cpu": 8.0 * units, "nvidia.com/gpu": float(units)},
        demand=Demand(containers=[Container("app", {"nvidia_com_gpu": float(units)})]),
    )


def _usage(number, card, starts, level, noise, pod=None):
    activity = np.clip(level + noise[: len(starts)], 0, 1).round(3) if level else np.zeros(len(starts))
    return Usage(
        hosts=f"node-{number}",
        card=f"GPU-{number:08x}-0000-4000-8000-{card:012x}",
        card_index=str(card),
        model="NVIDIA H100 80GB HBM3",
        namespace=pod.namespace if pod else "",
        pod=pod.name if pod else "",
        starts=starts,
        samples=np.full(len(starts), 10),
        readings={
            "engine_mean": activity,
            "engine_peak": np.minimum(1, activity * 1.2),
            "gpu_util_mean": np.minimum(1, activity * 1.3),
            "gpu_util_peak": np.minimum(1, activity * 1.5),
            "memory_mib_mean": (activity * 70000).round(),
            "memory_mib_peak": (activity * 80000).round(),
        },
    )


def _day(day, nodes, schedule, chance):
    span = day_span(day)
    buckets = np.arange(span.start, span.end, BUCKET)
    noise = chance.normal(0, 0.05, 100_000)
    pods, usage = [], []
    unheld = defaultdict(lambda: np.ones(len(buckets), bool))
    for index in np.flatnonzero((schedule[:, 3] < span.end) & (schedule[:, 4] > span.start)).tolist():
        number, first, units, start, end = schedule[index].tolist()
        pods.append(_pod(index, number, units, start, end, span))
        during = slice(max(0, (start - span.start) // BUCKET), -((span.start - end) // BUCKET))
        for card in () if is_sliced(number) else range(first, first + units):
            unheld[number, card][during] = False
            level, jitter = 0.1 + index % 80 / 100, noise[(index * 31 + card * 997) % 90_000 :]
            usage.append(_usage(number, card, buckets[during], level, jitter, pods[-1]))
    for number in range(nodes):
        for card in range(CARDS):
            level, jitter = 0.4 if is_sliced(number) else 0, noise[(number * 8 + card) % 90_000 :]
            usage.append(_usage(number, card, buckets[unheld[number, card]], level, jitter))
    objects = Batch(
        source="dump",
        observed_at=span.end,
        span=span,
        complete=[span],
        nodes=[_node(number, span) for number in range(nodes)],
        pods=pods,
        namespaces=[Namespace(name=f"team-{team}") for team in range(TEAMS)],
    )
    return [objects, Batch(source="prometheus", observed_at=span.end, span=span, usage=usage)]


def write(location, gpus, pods):
    chance = np.random.default_rng(2026)
    nodes = gpus // CARDS
    lanes = schedule(nodes, pods, chance)
    workspace = Workspace(location)
    for day in MONTH.days():
        workspace.commit(Change(cluster="bench", batches=_day(day, nodes, lanes, chance), simulated=True))
    rates = [
        Rate(pool=f"pool-{pool}", per_node_hour=usd_per_node_hour(pool) * 10**9) for pool in range(POOLS)
    ]
    workspace.commit(Change(rates=rates, simulated=True))


def _renamed(table, copy):
    """Nodes, cards, jobs and pods under names of this copy's own."""

    def rename(texts, column):
        if column == "uid":
            return pc.binary_join_element_wise(str(copy), texts, "")
        return pc.replace_substring_regex(texts, r"\b(node|job|GPU)-(\d)", rf"\1-{copy}x\2")

    for column in _NAMES.intersection(table.column_names):
        parts = [
            pa.DictionaryArray.from_arrays(part.indices, rename(part.dictionary, column))
            for part in table[column].chunks
        ]
        table = table.set_column(table.column_names.index(column), column, pa.chunked_array(parts))
    return table


def _multiplied(path, file, location, times):
    """A day has one file of each kind, and one that an interrupted run finished is kept."""
    for done in filter(is_intact, (location / file.path).parent.glob(f"{file.kind}-*")):
        return structs.replace(file, path=done.relative_to(location).as_posix())
    schema = pq.read_schema(path)
    texts = [field.name for field in schema if field.type == pa.string()]
    table = pq.ParquetFile(path, read_dictionary=texts).read(use_threads=False)
    if file.kind != "namespaces":
        table = pa.concat_tables([_renamed(table, copy) for copy in range(times)])
    table = table if file.kind == "usage" else table.cast(schema)  # as the store has them
    new, content = parquet_file("bench", file.kind, file.day, file.source, Span(file.start, file.end), table)
    (location / new.path).parent.mkdir(parents=True, exist_ok=True)
    (location / new.path).write_bytes(content)
    return new


def multiply(source, location, times):
    """One cluster that holds the source's fleet so many times. Simulating it afresh takes far longer."""
    original, workspace = Workspace(str(source)), Workspace(str(location))
    manifest = original.manifest()
    cluster = manifest.clusters["bench"]
    cluster.files = sorted(_multiplied(original.local(file), file, location, times) for file in cluster.files)

    def edit(empty):
        empty.simulated, empty.clusters, empty.rates = True, manifest.clusters, manifest.rates

    workspace.revise(edit)


def prepared(gpus, pods, times=1):
    """The workspace under .bench, which is written once. A process of its own gives the memory back."""
    data = Path(".bench", f"{gpus * times}-{pods * times}")
    if not (data / "ready").exists():
        work = (multiply, prepared(gpus, pods), data, times) if times > 1 else (write, str(data), gpus, pods)
        print(f"Writing the simulated facts to {data}; this happens once.", flush=True)
        if times == 1:
            shutil.rmtree(data, ignore_errors=True)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(*work).result()
        (data / "ready").touch()
    return data
