"""What the first release stored still opens, gives the same figures, and takes more."""

from contextlib import closing
from typing import get_args

import pytest

import gpuhour
from gpuhour.services import budgets
from gpuhour.services import credentials as issuing
from gpuhour.services.context import open_context
from gpuhour.store import alerts, burst, credentials
from gpuhour.store.manifest import Kind
from tests.builders import seconds
from tests.release.stored import (
    FORMAT_1,
    answer,
    command,
    facts,
    figures,
    recorded,
    rows,
    unpacked,
    with_shared_cache,
)

RECORDED = recorded()
HOURS = 78


def known_part(now, then):
    """Without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in then.keys() & now.keys()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


@pytest.fixture
def data(tmp_path):
    return unpacked(tmp_path / "workspace")


def test_the_record_has_everything_and_adds_up_by_hand():
    assert set(RECORDED["facts"]) <= set(get_args(Kind)) and len(RECORDED["facts"]) == 7
    assert all(RECORDED["facts"].values()) and all(RECORDED["rows"].values())
    total = RECORDED["figures"]["total"]
    # A node billed at $12 an hour, two cards at $2, and a burst machine of two cards for 2 hours at $8.
    assert (total["capacity_gpu_hours"], total["cost"]) == (6 * HOURS + 4, 16 * HOURS + 16)
    assert (total["allocated_gpu_hours"], total["active_gpu_hours"]) == (4 * HOURS, HOURS)


@pytest.mark.parametrize("kept_as", ["workspace", "backup"])
def test_it_opens_whole_and_gives_the_recorded_figures(kept_as, tmp_path):
    data, expected = tmp_path / "workspace", RECORDED["rows"]
    if kept_as == "backup":
        command(data, "hub", "restore", FORMAT_1 / "backup.zip")
        with_shared_cache(data)
        expected = expected | {"sessions": 0, "audit": expected["audit"] + 1}
    else:
        unpacked(data)
    assert [one for one in answer(data, "doctor", "--stored")["checks"] if one["status"] == "fail"] == []
    with (
        closing(issuing.open_database(open_context(str(data)))) as database,
        database.reading() as connection,
    ):
        assert credentials.token_for(connection, RECORDED["token"]).role == "admin"
        assert credentials.is_password(credentials.password_hash(connection), RECORDED["password"])
        assert [(one.name, one.cents) for one in budgets.list_budgets(database)] == [("search", 100_000)]
        (owed,), (heard,) = alerts.waiting(connection), burst.heard(connection)
        assert alerts.alert_of(connection, owed).title == "Test"
        assert [one.name for one in alerts.webhooks(connection)] == ["chat"]
        assert [one.spec.location for one in heard.push.plans] == ["aws/eu-central-1"]
        assert [one.spec.by for one in burst.decisions(connection, "simulated", seconds(0))] == ["ada"]
    assert known_part(rows(data), expected) == expected and facts(data) == RECORDED["facts"]
    found = figures(data)
    assert known_part(found, RECORDED["figures"]) == RECORDED["figures"]
    assert found["rows"].keys() == RECORDED["figures"]["rows"].keys()


def test_it_takes_an_agents_bundles_and_new_decisions(data):
    gpuhour.import_files(*FORMAT_1.glob("*.gpuhour"), data=data)
    assert all(count > RECORDED["facts"][kind] for kind, count in facts(data).items())
    command(data, "compact")
    total, before = answer(data, "report")["total"], RECORDED["figures"]["total"]
    added = {name: total[name] - before[name] for name in ("cost", "allocated_gpu_hours", "active_gpu_hours")}
    assert added == {"cost": 2 * 16, "allocated_gpu_hours": 2 * 4, "active_gpu_hours": 2 * 0.5}
    command(data, "export", "--month", "2026-03", "--freeze", "--override")
    command(data, "proposals", "reopen", RECORDED["figures"]["proposals"][0]["id"])
    command(data, "hub", "token", "create", "second")
    now = rows(data)
    assert all(
        now[name] > RECORDED["rows"][name] for name in ("statement_revisions", "proposal_events", "tokens")
    )
    original = answer(data, "export", "--month", "2026-03", "--revision", "0")
    assert known_part(original, RECORDED["figures"]["statement"]) == RECORDED["figures"]["statement"]
