"""Replaying a change to one of ten pools, on the first 14 days of the simulated month, held in memory."""

import argparse
import resource
import time

import numpy as np

from bench import fleet
from gpuhour.model.cluster import History, Host, Owned
from gpuhour.model.layout import Layout, Unit
from gpuhour.model.platform import Platform
from gpuhour.model.replay import Scenario, Sharing
from gpuhour.model.times import DAY, Span, day_span
from gpuhour.simulation.replay import Replayer, compare

WINDOW = Span(fleet.MONTH.start, fleet.MONTH.start + 14 * DAY)
POOL = "pool-2"


def history(nodes, pods_a_month):
    rows = fleet.schedule(nodes, pods_a_month, np.random.default_rng(2026)).tolist()
    pods, first = [], {}
    for index, (number, _, units, start, end) in enumerate(rows):
        if start < WINDOW.end:
            pods.append(pod := fleet._pod(index, number, units, start, end, WINDOW))
            # Read from a workspace, equal values are one object.
            like = first.setdefault(units, pod)
            pod.requests, pod.demand = like.requests, like.demand
    layouts = {
        sliced: Layout(fleet.CARDS, "H100", 81559, (("nvidia_com_gpu", Unit(replicas=replicas)),))
        for sliced, replicas in ((False, 1), (True, fleet.REPLICAS))
    }
    hosts = [
        Host(fleet._node(number, day_span(day)), layouts[fleet.is_sliced(number)], Platform(pool), 3)
        for number in range(nodes)
        for pool in [f"pool-{number % fleet.POOLS}"]
        for day in WINDOW.days()
    ]
    owned = dict.fromkeys((pod.uid for pod in pods), Owned())
    return History(window=WINDOW, observed=[WINDOW], hosts=hosts, pods=pods, owned=owned)


def timed(label, work, *arguments):
    started = time.process_time()
    result = work(*arguments)
    print(f"{label:<40}{time.process_time() - started:6.1f} s", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--pods", type=int, default=1_000_000, help="in the whole month")
    asked = parser.parse_args()
    nodes = asked.gpus // fleet.CARDS
    past = history(nodes, asked.pods)
    print(f"Simulated: 14 days, {asked.gpus:,} GPUs, {len(past.pods):,} pods. Processor time.")
    replayer = timed("Preparing all pools", Replayer, past)
    baseline = timed("One pool, observed and unchanged", compare, [replayer], [], [POOL]).baseline
    for label, scenario in (
        ("With a fifth fewer nodes", Scenario(pool_sizes={POOL: nodes // fleet.POOLS * 4 // 5})),
        (
            "With our policy and scale-down",
            Scenario(pools=(POOL,), policy="gpuhour", scale_down_after_seconds=600),
        ),
        ("With MIG", Scenario(sharing=(Sharing(POOL, profile="3g.40gb"),))),
    ):
        timed(label, compare, [replayer], [scenario])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{baseline.total.pods:,} pods in that pool; {peak:.2f} GB at most.")


if __name__ == "__main__":
    main()
