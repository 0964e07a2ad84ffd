"""From a qualifying pod to a plan on a large simulated cluster: `python -m bench.burst`."""

import argparse
import json
import os
import platform
import random
import statistics
import sys
import time
from pathlib import Path

from bench.explain import AT, MODELS, PRODUCT, TOLERATION, node, pod, waiting
from bench.measure import measure, summary, verdict
from gpuhour.burst.planning.compare import compare
from gpuhour.burst.planning.detect import detect
from gpuhour.burst.planning.view import View
from gpuhour.model.burst.locations import Aws, Azure, Google, Location, LocationSpec
from gpuhour.model.burst.meta import TAINT, Meta
from gpuhour.model.burst.policies import Limits, Policy, PolicySpec
from gpuhour.model.times import parse_time
from gpuhour.services.mirror import Mirror, key_of
from gpuhour.services.observing import state_of

NOW = parse_time(AT, "AT")
TOLERATIONS = [TOLERATION, {"key": TAINT["key"], "operator": "Exists"}]
# Each has its cloud's whole catalogue.
SPECS = (
    LocationSpec(provider="aws", region="eu-central-1", aws=Aws(subnets=("a", "b", "c"), image="i")),
    LocationSpec(
        provider="gcp",
        region="europe-west4",
        gcp=Google(project="p", zones=("a", "b"), subnetwork="s", image="i"),
    ),
    LocationSpec(
        provider="azure",
        region="westeurope",
        azure=Azure(subscription="s", resource_group="g", subnet="n", image="i"),
    ),
)
LOCATIONS = [Location(metadata=Meta(name=f"{one.provider}-{one.region}"), spec=one) for one in SPECS]
POLICY = Policy(
    metadata=Meta(name="burst"),
    spec=PolicySpec(
        kind="Burst",
        locations=tuple(one.id for one in LOCATIONS),
        limits=Limits(max_nodes=50, max_gpu_hour=4.5),
    ),
)


def sold_out(nodes, pending):
    """Every GPU is taken, and pods that did not opt in wait already."""
    chance = random.Random(7)
    items = [node(number) for number in range(nodes)]
    for number in range(nodes):
        host, free = f"node-{number}", 8
        items += [
            pod(f"agent-{n}-{number}", n, 0, 100, host, "DaemonSet", tolerations=TOLERATIONS)
            for n in range(4)
        ]
        while free:
            gpus = min(free, chance.choice((1, 1, 2, 2, 4)))
            items.append(pod(f"run-{number}-{free}", chance.randrange(nodes), gpus, gpus * 10_000, host))
            free -= gpus
    return items + [waiting(number, chance) for number in range(pending)]


def qualifying(count, run):
    """Unlike those of any other run, so that no answer is remembered."""
    spec = {"nodeSelector": {PRODUCT: MODELS[1]}, "tolerations": TOLERATIONS}
    return [pod(f"chat-{run}-{n}", 0, 1, 4000 + run, **spec) for n in range(count)]


def plan_for(state, count):
    view = View(state=state, policies=[POLICY], locations={one.id: one for one in LOCATIONS})
    plan = compare(view, POLICY, detect(view, POLICY).pods).plan
    if plan is None or len(plan.pods) != count:
        sys.exit(f"the plan is not for all {count} pods: {plan}")


def as_the_controller(mirror, pods):
    started = time.perf_counter()
    for one in pods:
        mirror.put(one, NOW)
    plan_for(mirror.state(NOW), len(pods))
    took = time.perf_counter() - started
    for one in pods:
        mirror.remove(key_of(one))
    return took


def from_scratch(items, pods):
    started = time.perf_counter()
    plan_for(state_of([*items, *pods], NOW), len(pods))
    return time.perf_counter() - started


def show(label, runs, goal=False):
    middle = statistics.median(runs)
    met = f": under 2 s {verdict(middle < 2)}" * goal
    print(f"{label:<44}{middle:6.2f} s ({min(runs):.2f} to {max(runs):.2f}){met}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pending", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    items, mirror, runs = sold_out(asked.nodes, asked.pending), Mirror(), range(asked.runs)
    for item in items:
        mirror.put(item, NOW)
    bound = len(items) - asked.nodes - asked.pending
    print(
        f"Simulated: {asked.nodes:,} full 8-GPU nodes, {bound:,} bound pods, {asked.pending:,} more waiting."
    )
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; three clouds.\n"
    )
    show("Watch event to plan, 1 pod", [as_the_controller(mirror, qualifying(1, n)) for n in runs], True)
    show(
        "Watch events to plan, 200 pods", [as_the_controller(mirror, qualifying(200, n)) for n in runs], True
    )
    show(
        "Baseline: reading every object again, 1 pod",
        [from_scratch(items, qualifying(1, 100 + n)) for n in runs],
    )

    dump = Path(".bench", f"burst-{asked.nodes}.json")
    dump.parent.mkdir(exist_ok=True)
    resources = [one.written() for one in (POLICY, *LOCATIONS)]
    dump.write_text(json.dumps({"kind": "List", "items": [*items, *qualifying(1, 0), *resources]}))
    whole = [
        measure("-m", "gpuhour", "burst", "plan", str(dump), "--at", AT, "--format", "json") for _ in runs
    ]
    if not json.loads(whole[0][2])["policies"][0]["steps"][0]["location"]:
        sys.exit("`burst plan` found no location")
    print(f"{'burst plan on a dump, whole process':<44}{summary(whole)[2]}")


if __name__ == "__main__":
    main()
