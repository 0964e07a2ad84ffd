"""The public interface only grows (docs/compatibility.md)."""

from pathlib import Path

import pytest

from tests.lab.programs import REPO
from tests.release import answered, declared, snapshot
from tests.release.stored import unpacked

RECORDS = Path(__file__).parent / "interface"
PARTS = {
    "commands": declared.commands,
    "crds": declared.crds,
    "helm": declared.helm,
    "metrics": declared.metrics,
    "package": declared.package,
    "python": declared.python,
    "settings": declared.settings,
    "cluster-json": declared.cluster_answers,
    "command-json": answered.of_commands,
    "hub": answered.of_hub,
}


@pytest.mark.parametrize("part", PARTS)
def test_nothing_public_is_removed_or_changed(part, request, tmp_path):
    read = PARTS[part]
    found = read(unpacked(tmp_path / "workspace")) if read.__module__ == answered.__name__ else read()
    entries = {snapshot.INSIDE.join(path): value for path, value in found}
    page, record = (
        (REPO / "docs/compatibility.md").read_text(),
        request.config.getoption("record_interface", False),
    )
    if problem := snapshot.check(RECORDS / f"{part}.txt", entries, page, record):
        pytest.fail(problem, pytrace=False)


OLD = {"scan": "", "scan > --window": "default 14d"}


@pytest.fixture
def record(tmp_path):
    snapshot.write(tmp_path / "record.txt", OLD)
    return tmp_path / "record.txt"


@pytest.mark.parametrize(
    ("new", "named"),
    [
        ({"scan": ""}, "scan > --window: is gone"),
        (OLD | {"scan > --window": "default 7d"}, "was `default 14d`, and is now `default 7d`"),
        (OLD | {"scan > --key": "required", "scan > --fast": ""}, "scan > --key: is new and required"),
    ],
)
def test_a_break_is_recorded_only_once_the_manual_announces_it(record, new, named):
    unrelated = "| `scan > --window` | Not in the list |\n\n## Breaks\n\n| `report` | Use another |\n"
    for recording in (False, True):
        problem = snapshot.check(record, new, unrelated, recording)
        assert "BREAKS" in problem and named in problem and snapshot.read(record) == OLD
    page = "\n## Breaks\n\n| `scan > --window` | Give it |\n| `scan > --key` | Give it |\n"
    assert snapshot.check(record, new, page, True) == "" and snapshot.read(record) == new


def test_an_addition_must_be_recorded_and_is_no_break(record):
    new = OLD | {"scan > --fast": "switch", "prune": "", "prune > --before": "required"}
    problem = snapshot.check(record, new, "", False)
    assert "BREAKS" not in problem and "scan > --fast" in problem and snapshot.read(record) == OLD
    assert snapshot.check(record, new, "", True) == snapshot.check(record, new, "", False) == ""
