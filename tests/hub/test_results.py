"""Editions, and the work behind them."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from gpuhour.hub import results as module
from gpuhour.hub.config import Config
from gpuhour.hub.results import Results, editions, memo
from gpuhour.hub.results.memo import Call, Memo
from gpuhour.hub.results.worker import Workers
from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.settings import Settings
from gpuhour.services import tracking
from gpuhour.services.reporting import Request
from gpuhour.store.pinned import Pinned
from tests.bills.builders import aws, write_csv
from tests.builders import node, pod
from tests.hub.support import eventually
from tests.hub.two_teams import two_teams
from tests.proposals.support import context_of


@pytest.fixture(autouse=True)
def undisturbed(monkeypatch):
    monkeypatch.setattr("gpuhour.hub.results.worker.NICENESS", 0)  # or other tests would starve it


@pytest.fixture
def large(monkeypatch):
    """Any workspace is treated as one whose refreshes take long."""
    monkeypatch.setattr(editions, "SMALL_BYTES", 0)


@contextmanager
def running(books, after=lambda: None, **config):
    results = Results(context_of(books), Config(**config))
    results.start(lambda _: [module.report_call(None, Request())], after)
    try:
        yield results
    finally:
        results.stop()


def finished(results, kind):
    return eventually(
        lambda: next(
            (one for one in results.health().refreshes if one.kind == kind and one.finished_at), None
        )
    )


def held(results):
    return results.report(None, Request()).total.allocated_gpu_hours


def test_pages_keep_their_edition_until_another_process_has_made_the_next(books, large, monkeypatch):
    books.dump(node(), pod())
    turns, may_go_on = [], threading.Event()

    def after():
        turns.append(True)
        if turns[1:]:  # advice begins after the first turn, so it is the second that is held
            may_go_on.wait(120)

    with running(books, after, ledger_every_seconds=0.05) as results:
        eventually(lambda: turns[1:])
        books.dump(node(), pod(), until=2)
        assert (held(results), results.health().commit, results.health().latest_commit) == (1, 1, 2)
        assert results.explanation(None, Request()).pools[0].allocated_gpus == 1
        assert finished(results, "advice").error == ""
        monkeypatch.setattr("gpuhour.services.reporting.build_report", None)  # only in this process
        may_go_on.set()
        eventually(lambda: results.health().commit == 2)
        assert held(results) == 2


def test_a_new_rate_card_shows_at_once(books, large):
    books.dump(node(), pod())
    results = Results(context_of(books), Config())
    assert results.report(None, Request()).total.cost is None
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": 2})
    assert results.report(None, Request()).total.cost == 16
    assert results.explanation(None, Request()).warnings[0].code == "restating"
    assert results.explanation(None, Request(), fresh=True).pools[0].cost_per_hour == 16


def test_a_huge_workspace_shows_its_old_figures_marked_until_the_new_are_ready(books, large, monkeypatch):
    monkeypatch.setattr(editions, "HUGE_BYTES", 0)
    books.dump(node(), pod())
    results = Results(context_of(books), Config())
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": 2})
    old = results.report(None, Request())
    assert (old.total.cost, old.warnings[0].code, results.restating()) == (None, "restating", True)
    assert results.report(None, Request(), fresh=True).total.cost == 16
    results._editions._refresh_ledger()
    new = results.report(None, Request())
    assert (new.total.cost, "restating" in [one.code for one in new.warnings]) == (16, False)


@pytest.mark.parametrize("small_bytes", [0, editions.SMALL_BYTES])
def test_a_decision_shows_at_once(tmp_path, monkeypatch, small_bytes):
    monkeypatch.setattr(editions, "SMALL_BYTES", small_bytes)
    context = context_of(two_teams(tmp_path))
    results = Results(context, Config())
    before = results.proposals(None, Request())
    id = next(one.id for one in before.proposals if one.target == "ml/Notebook/lab")

    def after(status):
        tracking.decide(context, id, status, actor="test", now=int(time.time()))
        found = results.proposals(None, Request())
        return found, [one.status for one in found.proposals if one.id == id]

    found, statuses = after("dismissed")
    assert (statuses, found.set_aside) == ([], [id])
    assert found.total_gpus_freed < before.total_gpus_freed
    assert (after("open")[1], after("approved")[1]) == (["open"], ["approved"])


def test_pages_do_not_wait_for_the_first_advice_of_a_huge_fleet(books, large, monkeypatch):
    monkeypatch.setattr(editions, "HUGE_BYTES", 0)
    monkeypatch.setattr(editions.Job, "start", lambda _: None)
    books.dump(node(), pod())
    with running(books) as results:
        with pytest.raises(Unavailable, match="still working"):
            results.proposals(None, Request())
        assert held(results) == 1


def test_an_empty_workspace_refreshes_and_shows_its_first_data_at_once(books):
    with running(books) as results:
        assert [finished(results, kind).error for kind in ("ledger", "advice")] == ["", ""]
        books.dump(node(), pod())
        assert held(results) == 1


def test_bills_are_read_on_the_schedule(books):
    books.dump(node(provider_id="aws:///us-east-1a/i-0abc"), pod())
    bill = write_csv(books.folder / "bills" / "march.csv", [aws("40", hour=24)])
    with running(books, bills=(str(bill),)) as results:
        assert finished(results, "bills").error == ""
        assert results.report(None, Request()).total.cost == 40


def test_a_failed_refresh_is_told_and_tried_again(books):
    books.dump(node(), pod())
    (file,) = books.data.glob("facts/*/*/pods-*")
    content = file.read_bytes()
    file.write_bytes(b"torn")
    with running(books, ledger_every_seconds=0.05) as results:
        refresh = finished(results, "ledger")
        assert "is damaged" in refresh.error and refresh.succeeded_at is None
        file.write_bytes(content)
        eventually(lambda: finished(results, "ledger").succeeded_at)
        assert held(results) == 1


def test_a_worker_that_dies_is_reported(books):
    # `os._exit(context)` is a TypeError, and `sys.exit(context)` ends the process.
    outcomes = Workers().run(Pinned(str(books.data)), Settings(), [Call(os._exit), Call(sys.exit)])
    assert "TypeError" in str(next(outcomes)[1].error)
    with pytest.raises(Unavailable, match="ended early"):
        next(outcomes)


def test_those_who_ask_together_share_one_answer_and_failures_are_not_kept():
    calls, release, results = [], threading.Event(), Memo(None)

    def work(_, fails):
        calls.append(fails)
        release.wait(120)
        if fails:
            raise BadInput("no")
        return object()

    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(results.get, Call(work, (False,))) for _ in range(4)]
        eventually(lambda: all(one.running() for one in answers))
        release.set()
    assert len({one.result() for one in answers}) == 1
    for _ in range(2):
        with pytest.raises(BadInput):
            results.get(Call(work, (True,)))
    assert calls == [False, True, True]


def test_the_least_recently_used_result_makes_room(monkeypatch):
    monkeypatch.setattr(memo, "MOST_RESULTS", 2)
    calls, results = [], Memo(None)

    def work(_, name):
        calls.append(name)

    for name in "abacab":
        results.get(Call(work, (name,)))
    assert calls == list("abcb")
