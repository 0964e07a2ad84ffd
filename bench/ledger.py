"""Stored facts to ledger, beside a bare DuckDB query over the same files: `make bench`."""

import argparse
import json
import os
import platform
import shutil
import sys

from bench.measure import measure, summary, verdict

# One query that splits the pods into priced hours and joins the usage of each pod-hour. It merges no
# sources, knows no idle or unobserved time, splits no remainders and writes nothing.
BASELINE = """
WITH nodes AS (
    SELECT DISTINCT name AS node, (labels ->> '$."nvidia.com/gpu.replicas"')::INT AS replicas,
        (20 + 3 * right(labels ->> '$."karpenter.sh/nodepool"', 1)::INT) / 8 AS usd_per_gpu_hour
    FROM read_parquet($facts || '/*/*/nodes-*.parquet')
), pods AS (
    SELECT namespace, name AS pod, node, labels ->> 'team' AS team,
        (requests ->> '$."nvidia.com/gpu"')::DOUBLE AS units,
        greatest(bound, observed_at - 86400) AS since, coalesce(finished, last_seen) AS until
    FROM read_parquet($facts || '/*/*/pods-*.parquet')
), hours AS (
    SELECT *, units / replicas * (least(until, hour * 3600 + 3600) - greatest(since, hour * 3600)) / 3600
        AS held
    FROM (SELECT *, unnest(range(since // 3600, (until + 3599) // 3600)) AS hour FROM pods)
    JOIN nodes USING (node)
), usage AS (
    SELECT namespace, pod, start // 3600 AS hour, avg(coalesce(engine_mean, gpu_util_mean)) AS activity
    FROM read_parquet($facts || '/*/*/usage-*.parquet') WHERE pod <> '' GROUP BY ALL
)
SELECT sum(held), sum(held * usd_per_gpu_hour), sum(held * activity)
FROM hours LEFT JOIN usage USING (namespace, pod, hour) GROUP BY team, hour // 24
"""


def baseline(facts):
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    rows = database.execute(BASELINE, {"facts": facts}).fetchall()
    print(json.dumps({"hours": sum(row[0] for row in rows), "cost": sum(row[1] for row in rows)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--pods", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    from bench import fleet  # not at the top, or the baseline would be charged for loading it

    data = fleet.prepared(asked.gpus, asked.pods)

    report = ("-m", "gpuhour", "report", "--data", str(data), "--by", "team,day")
    bare, cold = [], []
    for _ in range(asked.runs):
        bare.append(measure("-c", f"from bench.ledger import baseline; baseline({str(data / 'facts')!r})"))
        shutil.rmtree(data / "cache", ignore_errors=True)
        cold.append(measure(*report, "--format", "json"))
    expected, total = json.loads(bare[0][2]), json.loads(cold[0][2])["total"]
    for name, ours in (("hours", total["allocated_gpu_hours"]), ("cost", total["allocated_cost"])):
        if abs(ours / expected[name] - 1) > 1e-8:
            sys.exit(f"The ledger and the baseline disagree on {name}: {ours} and {expected[name]}")

    print(f"Simulated: 30 days, {asked.gpus:,} GPUs, {asked.pods:,} pods, five-minute usage.")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; whole processes."
    )
    print(f"Both find {expected['hours']:,.1f} allocated GPU-hours costing ${expected['cost']:,.2f}.\n")
    (base, _, base_text), (ours, peak, our_text) = summary(bare), summary(cold)
    print(f"{'Bare DuckDB query':<28}{base_text}")
    print(f"{'Facts to ledger and report':<28}{our_text}")
    targets = f"within 3 {verdict(ours <= 3 * base)}, under 2 GB {verdict(peak < 2)}"
    print(f"{'':<28}{ours / base:6.2f} times the query: {targets}")
    for label, command, limit in (
        ("Team by day, table", report, 1),
        ("Team by day, JSON", (*report, "--format", "json"), 1),
        ("gpuhour --help", ("-m", "gpuhour", "--help"), 0.3),
    ):
        seconds, _, text = summary([measure(*command) for _ in range(7)])
        print(f"{label:<28}{text}: under {limit} s {verdict(seconds < limit)}")


if __name__ == "__main__":
    main()
