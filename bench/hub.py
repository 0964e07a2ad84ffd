"""Pages under five users while agents push, beside a bare DuckDB query of the same rows: `make bench`."""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html import unescape
from urllib.parse import urlencode

import httpx2
import numpy as np

from bench import fleet
from bench.measure import verdict
from gpuhour.hub.config import Config
from gpuhour.ledger import sql
from gpuhour.model.access import Ownership
from gpuhour.model.facts import Batch, Namespace
from gpuhour.model.times import BUCKET, DAY, Span, format_time
from gpuhour.services import credentials
from gpuhour.services.context import open_context
from gpuhour.sources.bundles.format import Bundle, encode

USERS, PAUSE_SECONDS, PUSH_SECONDS, TARGET_MS = 5, 1, 20, 500


def serve(data):
    from gpuhour.hub import serving
    from gpuhour.hub.api import ingest

    ingest.check_times = partial(ingest.check_times, most_days_old=36_500)  # the simulated month is fixed
    context = open_context(data)
    listener, config = serving.listen(Config(port=0, ledger_every_seconds=PUSH_SECONDS))
    print(config.url, flush=True)
    serving.serve(context, listener, config)


def prepare(source, data):
    """The ledger benchmark's facts, in a workspace that takes pushes. Its cache is kept between runs."""
    shutil.rmtree(data / "spare", ignore_errors=True)
    for name in ("facts", "manifests"):
        shutil.rmtree(data / name, ignore_errors=True)
        shutil.copytree(source / name, data / name, copy_function=os.link)
    for file in data.glob("decisions.sqlite*"):
        file.unlink()
    context = open_context(str(data))

    def edit(manifest):
        manifest.simulated = False
        manifest.owners = [Ownership("*", f"team-{team}", f"team-{team}") for team in range(fleet.TEAMS)]

    context.workspace.revise(edit)
    database = credentials.open_database(context)
    reaches = [{"role": "agent", "cluster": "bench"}, {"role": "viewer", "teams": ["team-7"]}]
    reaches += [{"role": "viewer"}] * (USERS - 1)
    return [credentials.create_token(database, "bench", name="bench", **reach)[1] for reach in reaches]


def bundles(gpus, count):
    """Five minutes each: every node and pod, and then every card's readings."""
    nodes, noise, found = gpus // fleet.CARDS, np.zeros(1), []
    lanes = np.unique(fleet.schedule(nodes, 4 * gpus, np.random.default_rng(1))[:, :3], axis=0).tolist()
    del lanes[::4]
    for start in range(fleet.MONTH.end, fleet.MONTH.end + count * BUCKET, BUCKET):
        span, starts = Span(start, start + BUCKET), np.array([start])
        pods = [
            fleet._pod(10**7 + index, number, units, fleet.MONTH.end, span.end + DAY, span)
            for index, (number, _, units) in enumerate(lanes)
        ]
        usage = [
            fleet._usage(number, card, starts, 0.5, noise, pod)
            for pod, (number, first, units) in zip(pods, lanes, strict=True)
            for card in range(first, first + units)
        ]
        batch = partial(Batch, observed_at=span.end, span=span, cluster_uid="bench")
        objects = batch(
            source="watch",
            complete=[span],
            nodes=[fleet._node(number, span) for number in range(nodes)],
            pods=pods,
            namespaces=[Namespace(name=f"team-{team}") for team in range(fleet.TEAMS)],
        )
        parts = {"watch": objects, "usage": batch(source="prometheus", usage=usage)}
        found.append([encode(Bundle(cluster="bench", covers=name, batch=one)) for name, one in parts.items()])
    return found


def visit(chance, gpus, own_team):
    """One person's way through the hub, as kinds of page and their links. It is sent each page's text."""
    first, last = sorted(chance.sample(range(fleet.DAYS + 1), 2))
    dates = [format_time(fleet.MONTH.start + day * DAY)[:10] for day in (first, last)]
    window = chance.choice([{}, {}, {"window": "7d"}, {"window": "24h"}, {"from": dates[0], "to": dates[1]}])
    team, pool = own_team or f"team-{chance.randrange(fleet.TEAMS)}", f"pool-{chance.randrange(fleet.POOLS)}"

    def costs(by, *where, **more):
        return "/costs?" + urlencode(window | {"by": by, "where": where} | more, doseq=True)

    yield "Overview", "/?" + urlencode(window | chance.choice([{}, {"where": f"pool={pool}"}]))
    yield "Costs by group", costs(chance.choice(["team", "pool", "class", "team,pool"]))
    yield "Costs by group", costs("namespace", f"team={team}")
    order = chance.choice(["", "unused", "utilization"])
    text = yield (
        "A team's workloads",
        costs("workload", f"team={team}", order=order, page=chance.randint(1, 2)),
    )
    if links := re.findall(r'href="(/costs/workload[^"]*)"', text):
        yield "One workload", unescape(chance.choice(links))
    yield "Nodes", costs("node", f"pool={pool}")
    yield "Nodes", costs("workload", f"node=node-{chance.randrange(gpus // fleet.CARDS)}")
    yield "Fleet map", "/fleet?" + urlencode(chance.choice([{}, {"pool": pool}, {"team": team}]))
    yield "Other pages", chance.choice(["/pending", "/proposals", "/budgets", "/owners", "/savings"])


def client(url, token):
    return httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=600)


def browse(url, token, number, gpus, until):
    chance, timings = random.Random(number), []
    with client(url, token) as http:
        while time.monotonic() < until:
            pages, text = visit(chance, gpus, "team-7" * (number == 0)), None
            while time.monotonic() < until:
                try:
                    kind, link = pages.send(text)
                except StopIteration:
                    break
                started = time.perf_counter()
                answer = http.get(link)
                timings.append((kind, link, 1000 * (time.perf_counter() - started)))
                if not (answer.is_success or "there is no page" in answer.text):
                    sys.exit(f"{link} answered {answer.status_code}")
                text = answer.text
                time.sleep(chance.expovariate(1 / PAUSE_SECONDS))
    return timings


def push(url, token, pushes):
    with client(url, token) as http:
        for bodies in pushes:
            due = time.monotonic() + PUSH_SECONDS
            for body in bodies:
                http.post("/api/v1/ingest", content=body).raise_for_status()
            time.sleep(max(0, due - time.monotonic()))


def baseline(data):
    """The ledger's own pod-hours, summed for one team's workloads: no rollup, no page, no other user."""
    days = {path.parents[2].name: path.parent.parent for path in data.glob("cache/ledger/*/*/rollups/all")}
    rows, found = sql.parquet(folder / "detail.parquet" for folder in days.values()), []
    with sql.connect() as database:
        for team in range(20):
            started = time.perf_counter()
            database.execute(
                f"SELECT workload, sum(cost), sum(ticks), sum(own_active), sum(own_measured) FROM {rows} "
                f"WHERE team = 'team-{team}' GROUP BY 1 ORDER BY 2 DESC LIMIT 50"
            ).fetchall()
            found.append(1000 * (time.perf_counter() - started))
    return found


def wait_until_ready(url, token, page="/pending"):
    with client(url, token) as http:
        while True:
            refreshes = http.get("/api/v1/data-health").raise_for_status().json()["refreshes"]
            ledger = next(one for one in refreshes if one["kind"] == "ledger")
            if ledger["error"]:
                sys.exit(ledger["error"])
            if ledger["succeeded_at"] and http.get(f"{page}?format=json").is_success:
                return
            time.sleep(2)


def line(name, timings):
    figures = (len(timings), *np.percentile(timings, [50, 95, 100]))
    return f"{name:<28}" + "".join(f"{figure:>9.0f}" for figure in figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--pods", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=120)
    asked = parser.parse_args()
    source = fleet.prepared(asked.gpus, asked.pods)
    data = source.with_name(f"hub-{source.name}")
    agent, *users = prepare(source, data)
    pushes, started = bundles(asked.gpus, max(1, asked.seconds // PUSH_SECONDS)), time.monotonic()
    command = [sys.executable, "-c", f"from bench.hub import serve; serve({str(data)!r})"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as hub:
        try:
            url = hub.stdout.readline().strip()
            wait_until_ready(url, users[-1])
            print(f"The first edition and explanation took {time.monotonic() - started:.0f} s.", flush=True)
            with ThreadPoolExecutor(USERS + 1) as pool:
                until, pushing = time.monotonic() + asked.seconds, pool.submit(push, url, agent, pushes)
                people = [
                    pool.submit(browse, url, one, at, asked.gpus, until) for at, one in enumerate(users)
                ]
                timings = [timing for person in people for timing in person.result()]
                pushing.result()
            with client(url, users[-1]) as http:
                shown = http.get("/costs?format=json").json()["to"]
        finally:
            hub.terminate()
    by_kind = defaultdict(list)
    for kind, _, taken in timings:
        by_kind[kind].append(taken)
    every = [taken for _, _, taken in timings]
    links, met = len({link for _, link, _ in timings}), np.percentile(every, 95) < TARGET_MS
    print(f"Simulated: 30 days, {asked.gpus:,} GPUs, {asked.pods:,} pods. {os.cpu_count()} cores in all.")
    print(f"{USERS} users, who pause {PAUSE_SECONDS} s on average, opened {links} different links.")
    print(f"{len(pushes)} pushes of the whole fleet, one each {PUSH_SECONDS} s. Pages then showed {shown}.\n")
    print(f"{'Milliseconds':<28}{'Count':>9}{'Median':>9}{'p95':>9}{'Longest':>9}")
    for kind, own in by_kind.items():
        print(line(kind, own))
    print(f"{line('Every page', every)}: under {TARGET_MS} at p95 {verdict(met)}")
    print(line("Bare query, nothing else on", baseline(data)))


if __name__ == "__main__":
    main()
