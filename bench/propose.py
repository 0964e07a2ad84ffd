"""Every proposal, with its backtest, beside reading the same facts: `python -m bench.propose`.

Four fifths of the simulated GPUs run the jobs of `bench.fleet`, in autoscaled pools, and in three of those
some jobs wait. The rest are in fixed pools with spare nodes, and run busy, light or dormant services.
"""

import argparse
import json
import os
import platform
import shutil
import sys
from collections import Counter
from pathlib import Path

from bench.measure import measure, summary, verdict

DAYS, CARDS, FIXED_POOLS = 14, 8, 4
EXPECTED = {"mig", "reclaim", "pool-size", "bin-pack"}  # or the run was fast for doing less
ACTIVITY = (0.8, 0.8, 0.05, 0.8, 0.8, 0.1, 0.8, 0)  # of the services, in turn; four cards each


def add_waits(objects):
    """One job in fifty, of three pools in ten, was created ten minutes earlier."""
    for pod in objects.pods:
        if pod.node.endswith(("2", "5", "8")) and pod.bound % 50 == 0:
            pod.created -= 600


def add_services(objects, readings, numbers, noise):
    import numpy as np

    from bench import fleet
    from gpuhour.model.facts import Container, Demand, Node, Pod
    from gpuhour.model.times import BUCKET

    span, born = objects.span, fleet.MONTH.start
    buckets = np.arange(span.start, span.end, BUCKET)
    has = {"cpu": 192.0, "memory": 2.0**41, "pods": 110.0, "nvidia.com/gpu": float(CARDS)}
    for order, number in enumerate(numbers):
        name = f"node-{number}"
        labels = {
            "kubernetes.io/hostname": name,
            "gpuhour.io/pool": f"serving-{order * FIXED_POOLS // len(numbers)}",
            "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
            "nvidia.com/gpu.count": str(CARDS),
        }
        times = {"start": span.start, "end": span.end, "created": born}
        objects.nodes.append(Node(name=name, labels=labels, capacity=has, allocatable=has, **times))
        for card in range(CARDS):
            service, pod = order * 2 + card // 4, None
            if order % 10 != 9:
                team = f"team-{service % fleet.TEAMS}"
                pod = Pod(
                    uid=f"service-{service}-{card}",
                    namespace=team,
                    name=f"service-{service}-{card}",
                    last_seen=span.end,
                    created=born,
                    bound=born,
                    node=name,
                    workload_kind="Deployment",
                    workload_name=f"service-{service}",
                    labels={"team": team, "environment": "production"},
                    annotations={},
                    requests={"cpu": 4.0, "nvidia.com/gpu": 1.0},
                    demand=Demand(containers=[Container("app", {"nvidia_com_gpu": 1.0})]),
                )
                objects.pods.append(pod)
            level = ACTIVITY[service % len(ACTIVITY)] if pod else 0
            readings.usage.append(fleet._usage(number, card, buckets, level, noise, pod))


def write(location, gpus, pods):
    import numpy as np

    from bench import fleet
    from gpuhour.model.rates import Rate
    from gpuhour.store.workspace import Change, Workspace

    chance, nodes, workspace = np.random.default_rng(2026), gpus // CARDS, Workspace(location)
    for_jobs = nodes * 4 // 5
    schedule = fleet.schedule(for_jobs, pods * fleet.DAYS // DAYS, chance)
    noise = chance.normal(0, 0.005, 288)
    for day in range(fleet.FIRST_DAY, fleet.FIRST_DAY + DAYS):
        batches = fleet._day(day, for_jobs, schedule, chance)
        add_waits(batches[0])
        add_services(*batches, range(for_jobs, nodes), noise)
        workspace.commit(Change(cluster="bench", batches=batches, simulated=True))
    workspace.commit(Change(rates=[Rate(gpu_model="H100", per_node_hour=32 * 10**9)], simulated=True))


def baseline(facts):
    """Decodes every stored fact into columns, and decides nothing."""
    import pyarrow.parquet as pq

    for path in Path(facts).rglob("*.parquet"):
        pq.read_table(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--pods", type=int, default=200_000, help="jobs in the 14 days")
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    data = Path(".bench", f"propose-{asked.gpus}-{asked.pods}")
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir(parents=True)
    measure("-c", f"import bench.propose as b; b.write('{data}', {asked.gpus}, {asked.pods})")

    command = ("-m", "gpuhour", "propose", "--data", str(data), "--format", "json")
    bare, cold, warm = [], [], []
    for _ in range(asked.runs):
        bare.append(measure("-c", f"import bench.propose as b; b.baseline('{data / 'facts'}')"))
        shutil.rmtree(data / "cache", ignore_errors=True)
        cold.append(measure(*command))
        warm.append(measure(*command))
    found = json.loads(cold[0][2])
    kinds = Counter(one["kind"] for one in found["proposals"])
    if missing := EXPECTED - kinds.keys():
        sys.exit(f"no proposal of the kind {', '.join(sorted(missing))}")
    if not all(one["backtest"] and one["backtest"]["pods"] for one in found["proposals"]):
        sys.exit("a proposal has no backtest")

    print(f"Simulated: {asked.gpus:,} GPUs, about {asked.pods:,} jobs, {DAYS} days.")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; whole processes."
    )
    offered = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    print(f"Proposals: {offered}; {len(found['declined'])} declined.\n")
    print(f"{'Reading the facts alone':<28}{summary(bare)[2]}")
    for label, runs in (("propose, empty cache", cold), ("propose, again", warm)):
        seconds, peak, text = summary(runs)
        print(f"{label:<28}{text}: under 60 s {verdict(seconds < 60)}, under 2 GB {verdict(peak < 2)}")


if __name__ == "__main__":
    main()
