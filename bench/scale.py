"""The ledger of one cluster ten times the usual size, beside the usual size: `make bench`."""

import argparse
import json
import math
import os
import shutil
import sys

from bench import fleet
from bench.measure import measure, summary, verdict

TIMES, MOST_TIMES_AS_LONG, MOST_GB = 10, 12, 4


def build(data, days):
    shutil.rmtree(data / "cache", ignore_errors=True)
    asked = ("--data", str(data), "--window", f"{days}d", "--by", "team,day", "--format", "json")
    return measure("-m", "gpuhour", "report", *asked)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000, help="of the usual size")
    parser.add_argument("--pods", type=int, default=1_000_000, help="of the usual size")
    parser.add_argument("--days", type=int, default=fleet.DAYS)
    parser.add_argument("--runs", type=int, default=1)
    asked = parser.parse_args()
    usual_data, large_data = (fleet.prepared(asked.gpus, asked.pods, times) for times in (1, TIMES))
    # The usual size goes before and after each long run, as a machine's speed drifts.
    usual, large = [build(usual_data, asked.days)], []
    for _ in range(asked.runs):
        large.append(build(large_data, asked.days))
        usual.append(build(usual_data, asked.days))
    shutil.rmtree(large_data / "cache")
    few, many = (json.loads(runs[0][2])["total"] for runs in (usual, large))
    for name in ("capacity_gpu_hours", "allocated_gpu_hours", "active_gpu_hours", "cost", "unused_cost"):
        if not math.isclose(many[name], TIMES * few[name], rel_tol=1e-8):
            sys.exit(f"The large fleet's {name} is {many[name]}, which is not {TIMES} times {few[name]}.")

    print(f"Simulated: {asked.days} days in one cluster. {os.cpu_count()} cores; facts to ledger and report.")
    (base, _, base_text), (seconds, peak, text) = summary(usual), summary(large)
    for times, figures in ((1, base_text), (TIMES, text)):
        print(f"{asked.gpus * times:>9,} GPUs, {asked.pods * times:>10,} pods a month {figures}")
    grown = f"at most {MOST_TIMES_AS_LONG} {verdict(seconds <= MOST_TIMES_AS_LONG * base)}"
    print(f"{seconds / base:.1f} times as long: {grown}, under {MOST_GB} GB {verdict(peak < MOST_GB)}")


if __name__ == "__main__":
    main()
