"""Clocks that disagree or step back, and days that are not 24 hours long."""

import json
import signal
import time
from collections import Counter
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from gpuhour.model.schedules import Schedule
from gpuhour.model.times import DAY, HOUR, Span, format_time, parse_time
from gpuhour.services import clocks
from gpuhour.services.context import open_context
from gpuhour.services.statements import Request, build_statement
from tests.agent.scenes import MIDNIGHT
from tests.agent.test_delivery import minute, post
from tests.builders import node, pod, seconds
from tests.faults.support import command, follow, troubles
from tests.hub.support import serving

QUARTER = HOUR // 4


def test_a_dump_from_the_future_is_flagged_and_can_be_set_aside(books):
    now = int(time.time())

    def dump(gpus, at):
        file = books.file({"kind": "List", "items": [node(gpus=gpus), pod()]})
        return books.load(file, at=format_time(at), complete_since=format_time(now - 2 * DAY - HOUR))

    dump(8, now - 2 * DAY)
    right = books.report()
    assert "future-data" in [warning.code for warning in dump(4, now + 2 * HOUR).warnings]
    assert "doctor" in books.warnings()["future-data"]
    assert command("repair", "--accept-loss", "--data", books.data).out == "Nothing needs repair.\n"
    assert "set aside" in follow(troubles(books.data)["future-data"])
    assert (troubles(books.data), books.report().current.total.capacity_gpu_hours) == ({}, 8)
    dump(8, now - 2 * DAY)
    assert books.report() == right


def test_a_clock_that_has_stepped_back_changes_no_figure_and_says_so(original, copy, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: float(seconds(12)))
    report = copy.report("team,day")
    assert (report.rows, "future-data" in copy.warnings()) == (original.expected.rows, True)
    assert "If this machine's clock is right" in troubles(copy.data)["future-data"]["cure"]


def test_a_hub_takes_nothing_from_an_agent_whose_clock_is_far_ahead(books):
    with serving(books.data) as site:
        now = int(time.time()) - MIDNIGHT
        ahead, close = (post(site, "east", minute("east", now + lead)) for lead in (HOUR, 60))
    assert (ahead.status_code, "Check both clocks" in ahead.text, close.status_code) == (400, True, 200)


def test_nothing_is_collected_by_a_clock_far_from_the_clusters(cluster, books, monkeypatch):
    monkeypatch.setattr(clocks, "time", SimpleNamespace(time=lambda: time.time() - 2 * HOUR))
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # or the agent's handlers would outlive the test
    flags = ("--kubeconfig", cluster.kubeconfig, "--prometheus=none", "--cluster=east")
    way = "120 minute(s) ahead of this machine's"
    for words in (("scan", "--data", books.data), ("agent", "--spool", books.data)):
        done = command(*words, *flags)
        assert (done.code, way in done.err, books.data.exists()) == (2, True, False), done
    checks = json.loads(command("doctor", "--format=json", "--data", books.data, *flags).out)["checks"]
    assert [(one["status"], way in one["detail"]) for one in checks if one["name"] == "clock"] == [
        ("fail", True)
    ]


def test_a_prometheus_with_another_time_is_named(cluster, prometheus, books, monkeypatch):
    monkeypatch.setattr(clocks, "time", SimpleNamespace(time=lambda: time.time() + 300))
    cluster.add_node("n1", {"nvidia.com/gpu": 1}, {})
    url = prometheus("").url
    flags = ("--kubeconfig", cluster.kubeconfig, "--prometheus", url, "--window=1h", "--format=json")
    for name, key, text in (("scan", "warnings", "message"), ("doctor", "checks", "detail")):
        found = json.loads(command(name, "--data", books.data, *flags).out)[key]
        assert [one for one in found if url in one[text] and "5 minute(s) behind" in one[text]]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("America/Havana", "2026-11-01", 25),  # a month that begins with two midnights
        ("America/Santiago", "2026-09-06", 23),  # a day with no midnight
        ("Australia/Lord_Howe", "2026-10-04", 23.5),  # a half-hour zone, which moves by half an hour
    ],
)
def test_days_hours_statements_and_schedules_follow_the_local_clock(books, zone, day, hours):
    """Against a count of quarters of an hour, each named by the clock on the wall."""
    window = Span(parse_time(day, "") - DAY, parse_time(day, "") + 2 * DAY)
    since, until = ((one - seconds(0)) // HOUR for one in window)
    books.dump(node(gpus=1, created=since), pod(start=since), since=since, until=until)
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": 4})
    books.settings(time_zone=zone)
    wall = [datetime.fromtimestamp(at, ZoneInfo(zone)) for at in range(*window, QUARTER)]
    names = {"hour": "%Y-%m-%dT%H:00:00%z", "day": "%Y-%m-%d", "month": "%Y-%m"}
    for by, form in names.items():
        costs = {key.replace(":", ""): row.cost for key, row in books.rows(by).items()}
        assert costs == Counter(one.strftime(form).replace(":", "") for one in wall)
        assert by != "day" or costs[day] == 4 * hours
    statement = build_statement(open_context(str(books.data)), Request(month=day[:7]))
    assert statement.teams()["ml"].amounts.total == 100 * sum(f"{one:%Y-%m}" == day[:7] for one in wall)
    for start, end in ((8, 19), (22, 30)):
        spans = Schedule(frozenset(range(7)), start * 60, end * 60, zone).spans(window)
        at_work = sum((one.hour - start) % 24 < end - start for one in wall)
        assert sum(span.seconds for span in spans) == at_work * QUARTER
