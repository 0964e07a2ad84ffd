import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.report import IDLE
from gpuhour.store.decisions import Decisions
from tests.builders import run, seconds
from tests.export.march import END, START, cents, codes, export, fill, machine, reprice


def statuses(statement):
    return [revision.status for revision in statement.revisions]


def test_a_plain_export_creates_no_database(books):
    assert statuses(export(fill(books))) == ["draft"]
    assert not (books.data / "decisions.sqlite").exists()


def test_a_restatement_is_an_adjustment_recorded_once(books):
    original = export(fill(books), freeze=True).revisions[0]
    reprice(books, "1.5")
    pending = export(books)
    assert (statuses(pending), pending.revisions[0]) == (["frozen", "pending"], original)
    assert "pending" in codes(pending)
    assert cents(pending) == {"search": 300_00, "vision": 150_00, IDLE: 4014_00}
    with pytest.raises(BadInput, match="frozen up to revision 0"):
        export(books, revision=1)
    for _ in range(2):
        assert statuses(export(books, freeze=True)) == ["frozen", "frozen"]
    reprice(books, "1.25")
    export(books, freeze=True)
    assert [cents(export(books, revision=n))["search"] for n in range(3)] == [200_00, 100_00, -50_00]


def test_a_changed_owner_moves_cost_between_teams(books):
    export(fill(books), freeze=True)
    books.settings(namespace_teams={"vision": "media"})
    changes = {line.team: line.amounts.cost for line in export(books).revisions[1].lines}
    assert changes == {"media": 100_00, "vision": -100_00}


def test_a_frozen_month_keeps_its_terms(books):
    frozen = export(fill(books), freeze=True, idle="by-use")
    books.settings(idle_cost="separate", currency="EUR", time_zone="Asia/Tokyo")
    later = export(books)
    assert (later.revisions, "frozen-terms" in codes(later)) == (frozen.revisions, True)
    with pytest.raises(BadInput, match="frozen with --idle by-use"):
        export(books, idle="separate")


def test_a_change_of_zone_charges_no_hour_twice(books):
    export(fill(books, until=END + 720), freeze=True)
    april = export(books, month="2026-04", time_zone="Europe/Berlin")
    assert (april.terms.span.start, cents(april)) == (seconds(END), {IDLE: 718 * 4_00})
    assert "moved-month" in codes(april)


def test_gaps_need_an_override_and_are_named(books):
    fill(books, until=END - 10)
    with pytest.raises(BadInput, match=r"40 GPU-hours are unobserved.*10 of 744 hours.*--override"):
        export(books, freeze=True)
    assert not (books.data / "decisions.sqlite").exists()
    export(books, freeze=True, override=True)
    assert "40 GPU-hours" in export(books).revisions[0].overridden


def test_estimates_need_an_override(books):
    listed = machine(gpus=1)
    listed["metadata"]["labels"]["node.kubernetes.io/instance-type"] = "g5.xlarge"
    books.dump(listed, since=START, until=END)
    with pytest.raises(BadInput, match=r"USD is estimated \(744 GPU-hours\)"):
        export(books, freeze=True)


def test_unpriced_time_frozen_by_override_is_charged_once_it_has_a_price(books):
    with pytest.raises(BadInput, match="2,976 GPU-hours are unpriced"):
        export(fill(books, price=None), freeze=True)
    assert set(cents(export(books, freeze=True, override=True)).values()) == {None}
    reprice(books, 1)
    total = export(books).total()
    assert (total.original.total, total.adjustments.total, total.amounts.unpriced_ticks) == (None, 2976_00, 0)


@pytest.mark.parametrize(("month", "message"), [("2190-01", "is not over"), ("2020-01", "nothing to freeze")])
def test_no_override_freezes_an_open_or_empty_month(books, month, message):
    with pytest.raises(BadInput, match=message):
        export(fill(books), month=month, freeze=True, override=True)


def test_concurrent_freezes_record_one_revision(books):
    fill(books)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: run("export", "--data", books.data, "--freeze"), range(3)))
    assert [result.returncode for result in results] == [0] * 3, results
    assert sum("Froze 2026-03" in result.stderr for result in results) == 1
    assert len({result.stdout for result in results}) == 1


def test_a_revision_is_written_whole_and_never_replaced(books):
    revision = replace(export(fill(books)).revisions[0], frozen_at=1)
    decisions = Decisions(str(books.data), simulated=False)
    with pytest.raises(Unavailable):
        decisions.freeze("2026-03", replace(revision, lines=revision.lines * 2))
    assert decisions.revisions("2026-03") == {}
    assert decisions.freeze("2026-03", revision)
    assert not decisions.freeze("2026-03", replace(revision, lines=[]))
    assert decisions.revisions("2026-03") == {"2026-03": [revision]}


def test_the_database_can_be_elsewhere_but_never_for_the_demo(books, monkeypatch):
    fill(books)
    monkeypatch.setenv("GPUHOUR_DATABASE", f"sqlite:///{books.folder}/other.sqlite")
    export(books)
    assert not (books.folder / "other.sqlite").exists()
    export(books, freeze=True)
    assert statuses(export(books)) == ["frozen"]
    assert not (books.data / "decisions.sqlite").exists()
    assert Decisions(str(books.data), simulated=True).revisions("2026-03") == {}


def test_a_bucket_needs_a_database():
    with pytest.raises(BadInput, match="Set GPUHOUR_DATABASE"):
        Decisions("s3://bucket/gpuhour", simulated=False).require()


def test_a_newer_or_damaged_database_is_refused(books):
    export(fill(books), freeze=True)
    with closing(sqlite3.connect(books.data / "decisions.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="Upgrade gpuhour"):
        export(books)
    (books.data / "decisions.sqlite").write_text("not a database" * 100)
    with pytest.raises(Unavailable, match="is damaged"):
        export(books)
