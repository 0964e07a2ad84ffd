"""`scan` and the hub, beside a model of OpenCost, on a simulated week in a real Prometheus: `make bench`."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2

import gpuhour
from bench import opencost_model as model
from bench import scraped
from bench.hub import client, wait_until_ready
from bench.measure import measure, summary, verdict
from gpuhour.model.times import DAY, HOUR, Span, format_time
from gpuhour.services import credentials
from gpuhour.services.context import open_context
from tests.lab.control_plane import ControlPlane
from tests.lab.prometheus import Prometheus

MOST_TIMES_AS_LONG, LEAST_TIMES_FASTER = 2, 50
_OLDEST = 6 * HOUR  # `scan` reads the real clock, so the history must be recent
_AGGREGATES = ("namespace", "node", "label:team", "controller")  # no two share a sum in the hub


def prepared(gpus, days):
    """The folder of a Prometheus, and the span of its history."""
    folder, now = Path(".bench", f"prometheus-{gpus}-{days}").resolve(), int(time.time())
    ready = folder / "ready"
    if not ready.exists() or int(ready.read_text()) < now - _OLDEST:
        print(f"Writing the simulated series to {folder}; they are used for some hours.", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        end = (now - 600) // HOUR * HOUR
        with ProcessPoolExecutor(1) as pool:
            pool.submit(scraped.write, folder / "data", gpus, Span(end - days * DAY, end)).result()
        ready.write_text(str(end))
    end = int(ready.read_text())
    return folder, Span(end - days * DAY, end)


@contextmanager
def serving(folder):
    server = Prometheus(folder, "", flags=["--storage.tsdb.max-block-duration=2h"])  # no compaction meanwhile
    try:
        server.start()
        yield server.url
    finally:
        server.stop()


def add_nodes(plane, gpus):
    for name, (capacity, labels) in scraped.nodes(gpus).items():
        plane.add_node(name, capacity, labels)


def priced_workspace(data):
    shutil.rmtree(data, ignore_errors=True)
    rates = data.with_suffix(".csv")
    rates.write_text(f"gpu_model,price_per_gpu_hour\nH100,{scraped.USD_PER_CARD_HOUR}\n")
    gpuhour.import_files(rates, data=data)


def scan_arguments(plane, url, data, span):
    window = f"{-((span.start - int(time.time())) // 60)}m"
    where = ("--data", str(data), "--kubeconfig", str(plane.kubeconfig), "--prometheus", url)
    return "scan", *where, "--window", window, "--format", "json"


def answers(url, data, span):
    """Both methods' cost per hour of each case's card, as Markdown."""

    def cells(held, idle, use):
        hours, use = span.seconds / HOUR, "unknown" if use is None else f"{use:.0%}"
        return f"${float(held) / hours:.2f} | ${float(idle) / hours:.2f} | {use if held else ''}"

    theirs = model.by_node(model.ask(url, span))
    report = gpuhour.report(data, by="node", start=format_time(span.start), end=format_time(span.end))
    ours = {row.key["node"]: row for row in report.rows}
    lines = ["| One card at $1 an hour | Model: held | Idle | Use | gpuhour: held | Idle | Use |"]
    lines.append("|---" + "|--:" * 6 + "|")
    for name, case in scraped.CASES.items():
        one, row = theirs[name], ours[name]
        modelled = cells(one.held_cost, one.idle_cost, one.efficiency)
        lines.append(
            f"| {case.title} | {modelled} | {cells(row.allocated_cost, row.idle_cost, row.utilization)} |"
        )
    return "\n".join(lines)


def prometheus_seconds(url):
    """Of CPU, since it started."""
    text = httpx2.get(f"{url}/metrics", trust_env=False).text
    return float(re.search(r"^process_cpu_seconds_total (\S+)", text, re.MULTILINE)[1])


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def first_scan(plane, url, data, span, runs):
    theirs, ours, served = [], [], {"theirs": [], "ours": []}
    for _ in range(runs):
        for _ in range(3):
            before = prometheus_seconds(url)
            theirs.append(timed(model.ask, url, span))
            served["theirs"].append(prometheus_seconds(url) - before)
        priced_workspace(data)
        before = prometheus_seconds(url)
        ours.append(measure("-m", "gpuhour", *scan_arguments(plane, url, data, span)))
        served["ours"].append(prometheus_seconds(url) - before)
    base, (seconds, _, text) = statistics.median(theirs), summary(ours)
    costs = {name: f"{statistics.median(own):.1f} CPU-seconds of Prometheus" for name, own in served.items()}
    print(
        f"{'Model of OpenCost':<20}{base:6.2f} s ({min(theirs):.2f} to {max(theirs):.2f}); {costs['theirs']}"
    )
    print(f"{'First scan':<20}{text}; {costs['ours']}")
    met = verdict(seconds <= MOST_TIMES_AS_LONG * base)
    print(f"{'':<20}{seconds / base:6.1f} times as long: at most {MOST_TIMES_AS_LONG} {met}")
    again = measure("-m", "gpuhour", *scan_arguments(plane, url, data, span))
    print(f"{'Second scan':<20}{again[0]:6.2f} s")


@contextmanager
def hub_of(data):
    database = credentials.open_database(open_context(str(data)))
    _, token = credentials.create_token(database, "bench", name="bench", role="viewer")
    command = [sys.executable, "-c", f"from bench.hub import serve; serve({str(data)!r})"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as hub:
        try:
            url = hub.stdout.readline().strip()
            wait_until_ready(url, token, "/proposals")
            with client(url, token) as http:
                yield http
        finally:
            hub.terminate()


def later_queries(url, data, span, runs):
    """A hub works each answer out once, so every run starts a new one."""
    midnight = span.end // DAY * DAY
    days = Span(min(-(-span.start // DAY) * DAY, midnight - DAY), midnight)
    questions = [(f"Whole days, by {name}", days, name) for name in _AGGREGATES]
    questions.append(("Yesterday, by namespace", Span(midnight - DAY, midnight), "namespace"))
    questions.append(("Days cut, by namespace", Span(span.start + 600, span.end - 600), "namespace"))
    windows = dict.fromkeys(window for _, window, _ in questions)
    base = {one: statistics.median(timed(model.ask, url, one) for _ in range(runs)) for one in windows}
    taken = {title: ([], []) for title, _, _ in questions}
    for run in range(runs):
        with hub_of(data) as http:

            def ask(window, aggregate):
                asked = {
                    "window": f"{window.start},{window.end}",
                    "aggregate": aggregate,
                    "includeIdle": True,
                }
                http.get("/allocation", params=asked).raise_for_status()

            ask(Span(days.start, days.start + DAY), "label:none")  # loads the code
            for title, window, aggregate in questions:
                window = (
                    window if window.end == midnight else Span(window.start + 60 * run, window.end - 60 * run)
                )
                for own in taken[title]:
                    own.append(timed(ask, window, aggregate))
    print(f"\n{'/allocation, milliseconds':<30}Model  New query  Times         Repeated  Times")
    for title, window, _ in questions:
        line = f"{title:<28}{1000 * base[window]:>7.0f} "
        for seconds in map(statistics.median, taken[title]):
            times = base[window] / seconds
            line += f"{1000 * seconds:>10.0f}{times:>7.0f} {verdict(times >= LEAST_TIMES_FASTER):<6}"
        print(line)


def check_agreement(url, data, span):
    """On whole cards both methods mean the same, but OpenCost loses about five minutes of each pod."""
    whole = [name for name, (capacity, _) in scraped.nodes(10**4).items() if capacity == {scraped.GPU: 8}]
    theirs = model.by_node(model.ask(url, span))
    report = gpuhour.report(data, by="node", start=format_time(span.start), end=format_time(span.end))
    modelled = sum(theirs[name].held_hours for name in whole)
    ours = sum(row.allocated_gpu_hours for row in report.rows if row.key["node"] in whole)
    print(f"\nWhole cards were held for {ours:,.0f} GPU-hours; the model finds {modelled:,.0f}.\n")
    if abs(modelled - ours) > 0.15 * ours:
        sys.exit("That is too far apart for the two to have done the same job.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    folder, span = prepared(asked.gpus, asked.days)
    print(
        f"Simulated: {asked.days} days of {asked.gpus:,} GPUs, scraped each minute. {os.cpu_count()} cores."
    )
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, data = stack.enter_context(serving(folder)), scratch / "workspace"
        (scratch / "cluster").mkdir()
        with ControlPlane(scratch / "cluster") as plane:
            add_nodes(plane, asked.gpus)
            first_scan(plane, url, data, span, asked.runs)
        later_queries(url, data, span, asked.runs)
        check_agreement(url, data, span)
        print(answers(url, data, Span(span.start, span.end - HOUR)))


if __name__ == "__main__":
    main()
