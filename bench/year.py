"""A year of an agent's pushes, with and without compaction.

Everything is simulated. Each finished day is committed as the one set of files that merging leaves of its
1,440 pushes (`bench.agent` shows that), and the pushes after the year are made minute by minute. The fleet of
25 clusters has the one cluster's file names 25 times, and is used only to time commits.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

import gpuhour
from bench import fleet
from bench.measure import measure
from gpuhour.model.facts import Batch, Namespace
from gpuhour.model.rates import Rate
from gpuhour.model.times import DAY, Span, format_time
from gpuhour.services import compacting, reporting
from gpuhour.services.context import open_context
from gpuhour.services.ingesting import ingest
from gpuhour.sources.bundles.format import Bundle
from gpuhour.store.workspace import Change, Workspace

DAYS, CLUSTERS, KEPT_MONTHS = 365, 25, 4
START = fleet.MONTH.start
END = START + DAYS * DAY


class Agent:
    def __init__(self, gpus):
        self.nodes, self.chance = gpus // fleet.CARDS, np.random.default_rng(2026)
        self.lanes = fleet.schedule(self.nodes, gpus * 100 * 12, self.chance)
        self.lanes[:, 3:] = START + (self.lanes[:, 3:] - START) * (DAYS + 2) // fleet.DAYS

    def write_days(self, data, days):
        workspace = Workspace(str(data))
        workspace.commit(Change(rates=[Rate(gpu_model="H100", per_gpu_hour=3 * 10**9)]))
        for day in days:
            objects, usage = fleet._day(day, self.nodes, self.lanes, self.chance)
            batches, fetched = [replace(objects, source="watch"), usage], {"agent/watch": [objects.span]}
            workspace.commit(Change(cluster="bench", batches=batches, fetched=fetched))

    def push(self, data, minutes):
        """As the hub takes them. The median milliseconds of CPU for one."""
        workspace, costs = Workspace(str(data)), []
        for minute in minutes:
            span = Span(END + minute * 60, END + minute * 60 + 60)
            live = np.flatnonzero((self.lanes[:, 3] < span.end) & (self.lanes[:, 4] > span.start)).tolist()
            batch = Batch(
                source="watch",
                observed_at=span.end,
                span=span,
                complete=[span],
                nodes=[fleet._node(number, span) for number in range(self.nodes)],
                pods=[fleet._pod(at, *self.lanes[at, [0, 2, 3, 4]].tolist(), span) for at in live],
                namespaces=[Namespace(name=f"team-{team}") for team in range(fleet.TEAMS)],
            )
            began = time.process_time()
            ingest(workspace, "bench", Bundle(cluster="bench", covers="watch", batch=batch))
            workspace.merge_small_files("bench")
            costs.append(time.process_time() - began)
        return statistics.median(costs) * 1000


def many_clusters(source, data):
    shutil.copytree(source, data, ignore=shutil.ignore_patterns("cache"), copy_function=os.link)

    def edit(manifest):
        one = manifest.clusters["bench"]
        for number in range(1, CLUSTERS):
            files = [
                msgspec.structs.replace(it, path=it.path.replace("bench", f"c{number}")) for it in one.files
            ]
            manifest.clusters[f"c{number}"] = msgspec.structs.replace(one, files=files)

    Workspace(str(data)).revise(edit)
    return data


def usage(*folders):
    sizes = [path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()]
    return f"{len(sizes):6,} files {sum(sizes) / 1e6:8.1f} MB"


def show_disk(name, data):
    facts = usage(data / "facts", data / "indexes")
    print(
        f"  {name:<36}{facts}   {usage(data / 'manifests', data / 'spare')}   {usage(data / 'cache')}",
        flush=True,
    )


def compact(data, keep_months=None):
    """Twice, a day apart. The CPU seconds of the first."""
    context, began = open_context(str(data)), time.process_time()
    compacting.compact(context, "bench", keep_months, now=END)
    seconds = time.process_time() - began
    for note in data.glob("superseded/*"):
        os.utime(note, (0, time.time() - DAY - 60))
    compacting.compact(context, "bench", keep_months, now=END)
    return seconds


def figures(data, days):
    return gpuhour.report(data, by="team,pool,day", start=format_time(END - days * DAY), end=format_time(END))


def run(folder, gpus, pushes):
    agent, data, first = Agent(gpus), folder / "year", folder / "first"
    print(
        f"Simulated: {DAYS} days of {gpus:,} GPUs and {len(agent.lanes):,} pods, then pushes by the minute."
    )
    agent.write_days(first, [END // DAY - 1])
    agent.write_days(data, Span(START, END).days())
    many = many_clusters(data, folder / "many")

    def time_pushes(name, place, turn):
        cost = agent.push(place, range(turn * pushes, (turn + 1) * pushes))
        size = max(place.glob("manifests/*")).stat().st_size / 1000
        print(f"  {name:<36}{cost:8.0f}{size:15,.1f}", flush=True)

    print(f"\n  {'One push':<36}{'CPU, ms':>8}{'Manifest, kB':>15}")
    time_pushes("Baseline: the second day", first, 0)
    time_pushes("After a year", data, 0)
    plain = shutil.copytree(data, folder / "plain", copy_function=os.link)
    seconds = compact(data)
    time_pushes("After a year, compacted", data, 1)
    time_pushes(f"{CLUSTERS} clusters, after a year", many, 0)
    Workspace(str(many)).index_files()
    time_pushes(f"{CLUSTERS} clusters, compacted", many, 1)
    print(f"  The first compaction took {seconds:.1f} s of CPU.", flush=True)

    print(f"\n  {'On disk':<36}{'Facts':>24}{'Manifests':>27}{'Cache':>27}")
    year, quarter = figures(plain, DAYS), figures(plain, 90)
    show_disk(f"A year and {pushes} pushes, reported", plain)
    reporting.build_ledger(open_context(str(data)))
    compact(data)
    show_disk(f"{pushes} more, compacted, as in a hub", data)
    assert figures(data, DAYS).rows == year.rows
    report, _, _ = measure("-m", "gpuhour", "report", "--data", str(data), "--by", "team,month")
    compact(data, KEPT_MONTHS)
    show_disk(f"With keep_months: {KEPT_MONTHS}", data)
    shutil.rmtree(data / "cache")
    assert figures(data, 90).rows == quarter.rows
    print(f"  A report of the year takes {report:.1f} s from the cache.")
    print("  Rebuilt, the year is the same after compaction, and the last 90 days after retention.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=160)
    parser.add_argument("--pushes", type=int, default=60)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuhour-bench-") as folder:
        run(Path(folder), asked.gpus, asked.pushes)


if __name__ == "__main__":
    main()
