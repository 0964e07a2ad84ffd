"""Compaction changes no figure, whoever else is at work and wherever it is killed."""

import io
import json
import shutil
import time
from itertools import count

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import gpuhour
from gpuhour.hub.admin import chores
from gpuhour.ledger import pruning, rollups
from gpuhour.ledger.plan import Planner
from gpuhour.model.errors import BadInput, Damaged, Unavailable
from gpuhour.model.times import DAY, Span
from gpuhour.services import backups, reporting
from gpuhour.services.context import open_context
from gpuhour.store import superseded
from gpuhour.store.blobs import FolderBlobs
from gpuhour.store.pinned import Pinned
from gpuhour.store.workspace import Workspace
from tests.agent.scenes import MIDNIGHT, stamp
from tests.builders import node, pod
from tests.deploy.support import command
from tests.hub.support import eventually, serving
from tests.scaling.histories import KINDS, a_day_passes, bill, compact, observe, rebuilt, stored
from tests.test_workspace import s3  # noqa: F401

DAYS = (-12, -11, -10, -1, 0)


@pytest.fixture(autouse=True)
def small_indexes(monkeypatch):
    monkeypatch.setattr("gpuhour.store.indexes._FEWEST_FILES", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    data = tmp_path_factory.mktemp("pushes")
    for day in DAYS:
        observe(data, day, pushes=2)
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def latest(data):
    return max((data / "manifests").iterdir())


def facts(data):
    return {path.relative_to(data).as_posix() for path in data.glob("facts/*/*/*")}


@settings(max_examples=3, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_reports_are_equal_before_and_after(tmp_path_factory, dice):
    folder = tmp_path_factory.mktemp("history")
    data, recent = folder / "data", dice.randrange(-100, -2)
    old = dice.sample(range(-200, -160), 4)
    looks = [*((day, "agent") for day in (*old, 0)), (recent, dice.choice(KINDS))]
    looks += [(dice.choice([*old, recent, -158]), dice.choice(KINDS[1:])) for _ in range(4)]
    for day, kind in dice.sample(looks, len(looks)):
        observe(data, day, kind, seed=dice.randrange(100), pushes=2)
    bill(data, folder, min(old), dice.randrange(1, 50))
    days = old[0], recent, -1
    before = [rebuilt(data, day) for day in days]

    assert compact(data).merged_files
    assert [rebuilt(data, day) for day in days] == before

    whole = Workspace(str(data)).manifest().clusters["east"]
    [dropped] = compact(data, 4).dropped
    a_day_passes(data)
    assert compact(data).deleted.files > dropped.files
    assert [rebuilt(data, day) for day in days[1:]] == before[1:]
    with pytest.raises(BadInput, match="was dropped by keep_months"):
        rebuilt(data, old[0])
    # A day is a function of its plan, and bills are matched to the node files of every day.
    left = Workspace(str(data)).manifest().clusters["east"]
    was, now = Planner("east", whole), Planner("east", left)
    kept, ever = (Span(start, MIDNIGHT + 2 * DAY) for start in (left.kept_from, MIDNIGHT - 210 * DAY))
    assert (list(now.days(kept)), now.moment()) == (list(was.days(kept)), was.moment())
    assert [plan.nodes for plan in now.days(ever)] == [plan.nodes for plan in was.days(ever)]


def test_a_dry_run_writes_nothing_and_foretells_the_real_one(data):
    before = stored(data)
    told = command("compact", "--dry-run", "--data", data).out.decode()
    planned = json.loads(command("compact", "--dry-run", "--format", "json", "--data", data).out)
    assert stored(data) == before
    done = compact(data)
    assert (planned["merged_files"], planned["merged_into"]) == (done.merged_files, done.merged_into)
    assert told.startswith(f"Would merge {done.merged_files} small files into {done.merged_into}.")
    assert command("compact", "--data", data).out.startswith(b"There is nothing to compact.")


def test_a_pinned_reader_has_a_day_and_then_only_what_is_listed_stays(data):
    (mine := data / "facts" / "notes.txt").write_text("not gpuhour's")
    (draft := next(data.glob("facts/*/*")) / ".writing-ab12" / "draft").parent.mkdir()
    draft.write_text("of a writer that was killed")
    reader = Pinned(str(data))
    assert compact(data).waiting.files and not compact(data).deleted.files
    assert reader.damaged(reader.manifest().clusters["east"].files) == []
    a_day_passes(data)
    assert not compact(data).waiting.files
    assert facts(data) == set(Workspace(str(data)).manifest().paths())
    assert mine.exists()
    assert not list((data / "superseded").iterdir())


def test_nothing_is_swept_without_a_manifest(data):
    before = facts(data)
    for folder in ("manifests", "spare"):
        shutil.rmtree(data / folder)
    for _ in range(2):
        Workspace(str(data)).sweep()
        a_day_passes(data)
    assert facts(data) == before
    assert "holds nothing to compact" in command("compact", "--data", data).err


def test_indexes_shrink_the_manifest_and_take_late_facts_backups_and_damage(data, tmp_path):
    workspace = Workspace(str(data))
    whole, size = workspace.manifest(), latest(data).stat().st_size
    workspace.index_files()
    assert (Workspace(str(data)).manifest(), latest(data).stat().st_size < size * 0.6) == (whole, True)

    twin = shutil.copytree(data, tmp_path / "twin")
    backups.back_up(workspace, backup := io.BytesIO())
    backups.restore(str(tmp_path / "restored"), backup, "backup", "test")
    for one in (twin, tmp_path / "restored"):
        observe(observe(one, -11, "dump"), 1)
    assert Workspace(str(twin)).manifest() == Workspace(str(tmp_path / "restored")).manifest()

    spare = next(data.glob("indexes/*-spare.json"))
    (index := spare.with_name(spare.name.replace("-spare", ""))).write_text("[]")
    assert Workspace(str(data)).manifest() == whole
    Workspace(str(data)).index_files()
    assert index.read_bytes() == spare.read_bytes()
    for one in (index, spare):
        one.unlink()
    with pytest.raises(Damaged, match="and its spare are missing or damaged"):
        Workspace(str(data)).manifest()


class Killed(BaseException):
    pass


def dying(write, writes, last):
    def step(*arguments):
        if next(writes) >= last:
            raise Killed
        return write(*arguments)

    return step


def test_a_kill_at_any_write_loses_nothing_and_the_next_run_finishes(tmp_path, monkeypatch):
    start = tmp_path / "start"
    for day in (-202, -201, -200):
        observe(start, day, "dump")
    observe(start, -3, pushes=2)
    compact(observe(start, 0, "dump"))
    a_day_passes(observe(start, -2, pushes=2))

    def outcome(data):
        for _ in range(2):
            compact(data, 4)
            a_day_passes(data)
        compact(data, 4)
        return Workspace(str(data)).manifest(), facts(data)

    expected = outcome(shutil.copytree(start, tmp_path / "whole"))
    for last in count(0, 3):
        data, writes = shutil.copytree(start, tmp_path / str(last)), count()
        with monkeypatch.context() as patch:
            for name in ("create", "delete"):
                patch.setattr(FolderBlobs, name, dying(getattr(FolderBlobs, name), writes, last))
            try:
                compact(data, 4)
                break
            except Killed:
                pass
        workspace = Workspace(str(data))
        assert workspace.damaged(workspace.manifest().clusters["east"].files) == []
        assert outcome(data) == expected
    assert last > 20


def test_a_push_in_the_middle_of_every_step_is_kept(data, tmp_path, monkeypatch):
    twin, publish, days = shutil.copytree(data, tmp_path / "twin"), Workspace._publish, [-11, -9, 1]

    def second(*arguments):
        if days:
            with monkeypatch.context() as patch:
                patch.setattr(Workspace, "_publish", publish)
                observe(data, day := days.pop(), "dump")
                observe(twin, day, "dump")
        return publish(*arguments)

    monkeypatch.setattr(Workspace, "_publish", second)
    Workspace(str(data)).index_files()
    compact(data)
    assert not days
    assert rebuilt(data, -11) == rebuilt(twin, -11)
    dumps = [[file for file in facts(one) if "pods" in file] for one in (data, twin)]
    assert set(dumps[1]) <= set(dumps[0])


@pytest.mark.parametrize("first", ["sweep", "writer"])
def test_an_unused_file_that_is_imported_again_outlives_the_sweep(books, monkeypatch, first):
    workspace = unused_for_a_day(books)
    owner, name = (Workspace, "_publish") if first == "writer" else (FolderBlobs, "delete")
    step = getattr(owner, name)

    def again():
        books.dump(node(), pod(), since=1, until=2)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, step)
        (workspace.sweep if first == "writer" else again)()
        return step(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
    (again if first == "writer" else workspace.sweep)()
    assert getattr(owner, name) is step
    assert books.total().allocated_gpu_hours == 2


def unused_for_a_day(books):
    """Leaves the files of `books.dump(node(), pod(), since=1, until=2)` so."""
    books.dump(node(), until=1)
    workspace = Workspace(str(books.data))
    before = workspace.manifest()
    books.dump(node(), pod(), since=1, until=2)
    workspace.revise(lambda manifest: manifest.clusters.update(before.clusters))
    workspace.sweep()
    a_day_passes(books.data)
    return workspace


def test_a_killed_sweep_does_not_condemn_a_file_that_is_written_again(books, monkeypatch):
    workspace, delete, publish = unused_for_a_day(books), superseded._delete, Workspace._publish

    def killed(*arguments):
        delete(*arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(superseded, "_delete", killed)
        workspace.sweep()
    monkeypatch.setattr(Workspace, "_publish", lambda *arguments: workspace.sweep() and publish(*arguments))
    books.dump(node(), pod(), since=1, until=2)
    assert books.total().allocated_gpu_hours == 2


def test_a_writer_that_is_killed_after_its_commit_has_put_back_what_was_swept(books, monkeypatch):
    workspace, update, publish = unused_for_a_day(books), Workspace._update, Workspace._publish

    def killed(*arguments):
        publish(*arguments)
        raise Killed

    monkeypatch.setattr(Workspace, "_update", lambda *arguments: workspace.sweep() and update(*arguments))
    monkeypatch.setattr(Workspace, "_publish", killed)
    with pytest.raises(Killed):
        books.dump(node(), pod(), since=1, until=2)
    assert books.total().allocated_gpu_hours == 2


@pytest.mark.parametrize("seen_in_use", [False, True])
def test_a_file_that_was_noted_before_its_commit_has_a_whole_day_after_it(data, seen_in_use):
    workspace, reader = Workspace(str(data)), Pinned(str(data))
    (data / "superseded").mkdir()
    (data / "superseded" / "early.txt").write_text("\n".join(reader.manifest().paths()))
    if seen_in_use:
        workspace.sweep()
        workspace.merge_small_files("east")
    a_day_passes(data)
    assert compact(data).waiting.files
    assert reader.damaged(reader.manifest().clusters["east"].files) == []


def test_a_writer_that_slept_through_a_sweep_commits_nothing(tmp_path, monkeypatch):
    writing = superseded.Writing(blobs := FolderBlobs(tmp_path))
    writing.store("facts/file", b"")
    blobs.delete("facts/file")
    later = time.time() + 2 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(Unavailable, match="compaction removed its files"):
        writing.check()


def test_the_cache_keeps_the_latest_version_of_each_day(data):
    def report(start):
        return gpuhour.report(data, start=stamp(start), end=stamp(0))

    compact(data)
    before = [report(start) for start in (-DAY, -60)]
    a_day_passes(data)
    report(-DAY)
    assert compact(data).cache_bytes_freed
    assert {len(list(day.iterdir())) for day in data.glob("cache/ledger/*")} == {1}
    assert [report(start) for start in (-DAY, -60)] == before


def test_rollups_are_for_recent_days_only(tmp_path, monkeypatch):
    def rolled_up():
        return len(list(tmp_path.glob("cache/ledger/*/*/rollups")))

    context = open_context(str(observe(observe(tmp_path, -2, "dump"), 0, "dump")))
    reporting.build_ledger(context)
    before = gpuhour.report(tmp_path, by="node,pod")
    assert rolled_up() == 3
    for module in (rollups, pruning):
        monkeypatch.setattr(module, "RECENT_DAYS", 1)
    compact(tmp_path)
    reporting.build_ledger(context)
    assert (rolled_up(), gpuhour.report(tmp_path, by="node,pod")) == (2, before)


def test_on_s3(s3, monkeypatch):  # noqa: F811
    observe(observe(s3.data, -5, pushes=2), 0, "dump")
    before = rebuilt(s3.data, -5)
    first = compact(s3.data)
    monkeypatch.setattr(superseded, "DAY", -60)
    second = compact(s3.data)
    assert first.indexed_files and second.deleted == first.waiting != second.waiting
    shutil.rmtree(Workspace(s3.data).cache)
    assert rebuilt(s3.data, -5) == before


def test_the_hub_compacts_by_itself(tmp_path, monkeypatch):
    data = observe(observe(tmp_path, -1), 0, pushes=1)
    monkeypatch.setattr(chores, "_COMPACT_AFTER_SECONDS", 0)
    files = len(Workspace(str(data)).manifest().paths())
    with serving(data) as site:
        client = site.client("viewer")

        def finished():
            jobs = client.get("/api/v1/data-health?window=1h").json()["refreshes"]
            return next((job for job in jobs if job["kind"] == "compaction" and job["finished_at"]), None)

        assert eventually(finished)["error"] == ""
        assert "Compaction" in client.get("/data-health?window=1h").text
    assert len(Workspace(str(data)).manifest().paths()) < files
