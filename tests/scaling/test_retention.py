"""What retention drops is refused or said, and is never another figure."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from gpuhour.hub.admin.proposals import rounds
from gpuhour.hub.app import open_hub
from gpuhour.hub.config import Config
from gpuhour.model.access import Ownership, Scope
from gpuhour.model.alerts import Alert, Delivery, Webhook
from gpuhour.model.errors import BadInput
from gpuhour.model.times import DAY
from gpuhour.model.tracking import Event
from gpuhour.proposals.verify import lifecycle
from gpuhour.services import tracking
from gpuhour.services.context import open_context
from gpuhour.store import alerts, audit, database
from gpuhour.store.decisions import Decisions
from gpuhour.store.workspace import Workspace
from tests.builders import Books, at, node, pod, seconds
from tests.deploy.conftest import postgres  # noqa: F401
from tests.deploy.support import command
from tests.proposals.tracked import proposal, tracked
from tests.scaling.histories import a_day_passes, compact, stored

APRIL, AUGUST = 30 * 24, 160 * 24  # hours, from 2 March
ML = Scope(teams=frozenset({"ml"}), owners=(Ownership(cluster="default", namespace="ml", team="ml"),))
NOW = seconds(AUGUST + 24)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A node that ran for four days of March, and another in August."""
    books = Books(tmp_path_factory.mktemp("months"))
    books.dump(node(created=0), pod(), until=96)
    books.dump(since=96, until=97)
    books.dump(node("n2", created=AUGUST), pod(node="n2", start=AUGUST), since=AUGUST, until=AUGUST + 2)
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": "2"})
    return books.data


@pytest.fixture
def books(original, tmp_path):
    books = Books(tmp_path)
    shutil.copytree(original, books.data)
    return books


def kept_from(books):
    return Workspace(str(books.data)).manifest().clusters["default"].kept_from


def test_by_default_nothing_is_dropped(books):
    assert compact(books.data, now=NOW + 3000 * DAY).dropped == []
    a_day_passes(books.data)
    assert compact(books.data).deleted.files == 0


def test_a_frozen_month_stays_as_it_was_and_any_other_use_is_refused(books):
    def export(*flags):
        return command("export", "--data", books.data, "--month", "2026-03", *flags)

    export("--freeze", "--override")
    frozen, before = export().out, stored(books.data)
    books.settings(keep_months=4)
    assert compact(books.data, dry_run=True, now=NOW).dropped[0].files == 2
    assert before.items() <= stored(books.data).items() and kept_from(books) == 0
    compact(books.data, now=NOW)
    assert kept_from(books) == seconds(APRIL)

    books.rates({"gpu_model": "A100", "price_per_gpu_hour": "9"})
    again = export()
    assert (again.out, "is as frozen" in again.err) == (frozen, True)
    for arguments in (
        ("report", "--from", at(0), "--to", at(24)),
        ("report", "--to", at(24)),
        ("report", "--window", "170d"),
        ("propose", "--from", at(0), "--to", at(96)),
        ("simulate", "replay", "--to", at(96)),
        ("export", "--from", at(0), "--to", at(24)),
    ):
        refused = command(*arguments, "--data", books.data)
        assert (refused.code, "History before 2026-04-01T00:00:00Z was dropped" in refused.err) == (2, True)
    left = json.loads(command("report", "--data", books.data, "--to", at(APRIL + 1), "--format", "json").out)
    assert (left["from"], left["warnings"][0]["code"]) == (at(APRIL), "history-dropped")
    with database.reading(books.data / "decisions.sqlite") as connection:
        assert [line.subject for line in audit.read(connection, "history.drop", 9)[0]] == ["default"]


def test_months_are_those_of_the_time_zone_and_of_the_data_whatever_the_clock(books):
    books.settings(time_zone="Asia/Tokyo")
    compact(books.data, 4, now=NOW + 3000 * DAY)
    assert kept_from(books) == seconds(APRIL - 9)


@pytest.mark.parametrize("months", [0, 3, -1, "soon", "1.5", 10**9])
def test_too_few_months_are_refused(books, months):
    assert command("compact", "--data", books.data, "--keep-months", months).code == 2
    books.settings(keep_months=months)
    with pytest.raises(BadInput, match="keep_months"):
        compact(books.data)
    assert kept_from(books) == 0


def test_history_waits_for_a_saving_to_be_measured(books):
    Decisions(str(books.data), False).revise(lambda _: [tracked(proposal(), applied=400)])
    result = compact(books.data, 4, now=NOW)
    assert (result.dropped, [one.code for one in result.warnings]) == ([], ["history-held"])


def test_history_waits_for_all_that_are_measured_together(books, monkeypatch):
    """The second is measured against the time before the first, which is verified."""
    first, second = (
        tracked(proposal(id), applied=made + 1, made=made) for id, made in (("mig-aa", 600), ("mig-bb", 1200))
    )
    monkeypatch.setattr(lifecycle, "is_final", lambda one: one.id == first.id)
    Decisions(str(books.data), False).revise(lambda _: [first, second])
    result = compact(books.data, 4, now=NOW)
    assert (kept_from(books), ["mig-bb" in one.message for one in result.warnings]) == (0, [True])


def test_a_proposal_applied_after_its_history_went_holds_up_no_other(books):
    compact(books.data, 4, now=NOW)
    late = tracked(proposal("mig-aa", pool="old"), applied=AUGUST)
    other = tracked(proposal("mig-bb"), applied=AUGUST + 1, made=AUGUST + 1)
    Decisions(str(books.data), False).revise(lambda _: [late, other])
    result = tracking.verify(open_context(str(books.data)), NOW)
    assert [one.id for one in result.proposals if one.verification] == ["mig-bb"]
    assert [(one.code, "mig-aa" in one.message) for one in result.warnings] == [("history-dropped", True)]
    assert compact(books.data, 4, now=NOW).warnings == []


def test_a_team_is_not_shown_a_promise_whose_facts_are_gone(books):
    """Its words could no longer be told from other teams' names."""
    own = tracked(proposal("reclaim-aa", target="ml/Pod/p", title="Stop it"))
    opened = [Event(NOW, "someone", "open", "")]
    fresh = tracked(replace(own.promise, id="reclaim-bb"), made=AUGUST)
    Decisions(str(books.data), False).revise(lambda _: [replace(one, history=opened) for one in (own, fresh)])
    compact(books.data, 4, now=NOW)
    hub = open_hub(open_context(str(books.data)), Config())
    with closing(hub.database):
        team, everyone = ([one.id for one in rounds(hub, scope)] for scope in (ML, None))
    assert (team, everyone) == (["reclaim-bb"], ["reclaim-aa", "reclaim-bb"])


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_only_spent_rows_leave_the_database(books, request, monkeypatch, kind):
    if kind == "postgres":
        monkeypatch.setenv("GPUHOUR_DATABASE", request.getfixturevalue("postgres").database())
    decisions, then = Decisions(str(books.data), False), seconds(336)
    proposed = [Event(then, "gpuhour", "open", "Proposed.")]
    lapsed = replace(tracked(proposal("mig-aa")), current=False, history=proposed)
    kept = {
        "mig-bb": {"current": True},
        "mig-cc": {"history": [*proposed, Event(then, "ana", "open", "Reopened.")]},
        "mig-dd": {"status": "dismissed"},
        "mig-ee": {"progress": "Begun."},
        "mig-ff": {"history": [Event(NOW, "gpuhour", "open", "Proposed.")]},
    }
    decisions.revise(
        lambda _: [lapsed, *(replace(lapsed, promise=proposal(id), **it) for id, it in kept.items())]
    )
    with database.writing(decisions.require()) as connection:
        alerts.add_webhook(connection, Webhook(id="w", name="w", format="json", host="", created=0), "")
        for id in ("sent", "owed"):
            alerts.add_alert(connection, Alert(id=id, at=then, kind="test", title="", text="", link=""))
        alerts.update(connection, Delivery(alert="sent", webhook="w", state="sent", due=then))
        for id, expires in (("old", then), ("new", NOW - DAY)):
            connection.exec_driver_sql(f"INSERT INTO burst_decisions VALUES ('{id}', 'east', {expires}, '')")
    spent = {"alert_deliveries": 1, "burst_decisions": 1, "proposals": 1}
    assert compact(books.data, dry_run=True, now=NOW).rows_deleted == spent
    assert compact(books.data, now=NOW).rows_deleted == spent
    assert [one.id for one in decisions.tracked()] == list(kept)
    assert compact(books.data, 4, now=NOW).rows_deleted == {"alerts": 1}
    with database.reading(decisions.require()) as connection:
        assert alerts.known(connection, ["sent", "owed"]) == {"owed"}
