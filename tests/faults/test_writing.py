"""A full disk, a kill or another writer leaves a whole commit: the one before, or the one after."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

import gpuhour
from gpuhour.agent.running import Request, _Agent
from gpuhour.agent.spool import Spool
from gpuhour.cli.folder import RECORD, write_folder
from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.store.workspace import Workspace
from tests.agent import scenes
from tests.agent.running import start
from tests.agent.scenes import UID, Scene
from tests.agent.test_delivery import fill, minute, post, sender
from tests.builders import Books, at, node, pod
from tests.faults.kills import killed_at_each_step, repair
from tests.faults.support import DAMAGE, command, troubles
from tests.faults.test_damage import frozen, latest
from tests.hub.support import serving


def later_dump(books, name="n2"):
    dump = books.file({"kind": "List", "items": [node(name, 1), pod(f"on-{name}", node=name)]})
    return "import", dump, "--cluster", name, "--at", at(2), "--complete-since", at(0)


def on_disk(original, disk, tmp_path):
    books = Books(tmp_path)
    books.data = shutil.copytree(original.data, disk.folder / "workspace")
    return books


def until_it_fits(disk, *words, step=1):
    """Each refusal, as the disk gains a little room each time."""
    for pages in count(0, step):
        disk.fill(but_pages=pages)
        if (done := command(*words)).code == 0:
            assert pages
            return
        assert (done.code, done.err.count("\n"), "Make room" in done.err) == (2, 1, True), done
        yield done


def test_an_import_on_a_full_disk(original, disk, tmp_path):
    books = on_disk(original, disk, tmp_path)
    before = Workspace(str(books.data)).manifest()
    for _ in until_it_fits(disk, *later_dump(books), "--data", books.data):
        assert Workspace(str(books.data)).manifest() == before
    assert list(troubles(books.data)) == ["disk"]
    assert not list(books.data.rglob(".writing-*"))
    disk.clear()
    assert books.rows("cluster")["n2"].allocated_gpu_hours == 2


def test_the_cache_on_a_full_disk(original, disk, tmp_path):
    books = on_disk(original, disk, tmp_path)
    shutil.rmtree(books.data / "cache")
    assert list(until_it_fits(disk, "report", "--data", books.data, step=4))
    disk.clear()
    assert books.report("team,day") == original.expected


def test_the_database_on_a_full_disk(original, disk, tmp_path):
    books = on_disk(original, disk, tmp_path)
    words = ("hub", "token", "create", "newcomer", "--role", "viewer", "--data", books.data)
    assert list(until_it_fits(disk, *words, step=2))
    assert command("hub", "token", "list", "--data", books.data).out.count("newcomer") == 1
    assert (list(troubles(books.data)), frozen(books)) == (["disk"], frozen(original))


@pytest.mark.parametrize("words", [("export", "--format", "csv", "--out"), ("hub", "backup")])
def test_a_file_on_a_full_disk_stays_as_it_was(original, copy, disk, words):
    file = shutil.copy(original.zip, disk.folder / "out")
    for _ in until_it_fits(disk, *words, file, "--data", copy.data, step=8):
        assert file.read_bytes() == original.zip.read_bytes()
    assert sorted(path.name for path in disk.folder.iterdir()) == ["ballast", "out"]


def test_proposals_on_a_full_disk_stay_as_they_were(disk):
    def files(text, *names):
        return {f"mig-aa/{name}.yaml": text * 5000 for name in names}

    def written():
        found = (path for path in out.rglob("*") if path.is_file() and path.name != RECORD)
        return {path.relative_to(out).as_posix(): path.read_text() for path in found}

    write_folder(str(out := disk.folder / "out"), old := files("a", "kept", "stale"))
    for pages in count():
        disk.fill(but_pages=pages)
        try:
            write_folder(str(out), new := files("b", "kept", "added"))
            break
        except BadInput as error:
            assert ("Make room" in str(error), written()) == (True, old)
    assert (pages > 3, written()) == (True, new)


def test_output_that_a_full_disk_cuts_short_is_an_error(original, disk):
    """Unbuffered is the harder case: the write is short, and nothing fails."""
    disk.fill(but_pages=1)
    with (disk.folder / "out").open("wb") as file:
        done = subprocess.run(
            [sys.executable, "-m", "gpuhour", "report", "--by=hour", "--format=json"],
            stdout=file, stderr=subprocess.PIPE, text=True, check=False,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "GPUHOUR_DATA": str(original.data)},
        )  # fmt: skip
    assert (done.returncode, done.stderr.count("\n"), "output is incomplete" in done.stderr) == (2, 1, True)


def test_a_hub_on_a_full_disk_answers_and_its_agents_keep_their_bundles(original, disk, tmp_path, caplog):
    books = on_disk(original, disk, tmp_path)
    with serving(books.data) as site, closing(Spool(tmp_path / "spool", UID, 2**20)) as spool:
        hub, viewer = sender(tmp_path, site.url, site.token("agent", cluster="east")), site.client("viewer")
        assert viewer.get("/api/v1/report").status_code == 200
        fill(spool, [minute(UID)])
        disk.fill()
        with pytest.raises(Unavailable, match="HTTP 503"):
            hub.deliver(spool)
        assert "Make room" in caplog.text
        assert viewer.get("/api/v1/report").status_code == 200
        viewer.close()
        disk.clear()
        assert (hub.deliver(spool), post(site, "east", minute(UID)).json()["changed"]) == (1, False)


def test_an_agent_on_a_full_disk_starts_and_holds_its_bundles(disk, caplog):
    Spool(disk.folder, UID, 2**30).close()
    disk.fill()
    scene = Scene().list(scenes.node())
    with closing(Spool(disk.folder, UID, 2**30)) as spool:
        kube = SimpleNamespace()
        agent = _Agent(Request(spool=disk.folder), kube, spool, scene.tracker, None)
        for seconds in (60, 120, 180):
            assert spool.waiting() == []
            if seconds == 180:
                disk.clear()
            scene.tracker.cut(scene.at(seconds).now)
            agent._write()
        assert [entry.span.seconds for entry in spool.waiting()] == [60, 60, 60]
    assert caplog.text.count("No space left") == 1


def test_an_import_killed_at_every_step(books):
    books.dump(node(), pod())
    write = partial(gpuhour.import_files, later_dump(books)[1], cluster="n2", at=at(2), complete_since=at(0))
    *killed, whole = killed_at_each_step(books.data, write)
    before, after = (Workspace(str(data)).manifest() for data in (books.data, whole))
    left = [Workspace(str(data)).manifest() for data in killed]
    assert left == [before] * left.count(before) + [after] * left.count(after)
    assert min(left.count(before), left.count(after)) > 3
    for data in killed:
        assert repair(data=data) == []
        write(data=data)
        assert Workspace(str(data)).manifest() == after


def test_a_repair_killed_at_every_step_can_be_run_again(books):
    books.dump(node(), pod())
    right = Workspace(str(books.data)).manifest()
    DAMAGE["truncated"](latest(books))
    killed = killed_at_each_step(books.data, repair)
    assert len(killed) > 10
    for data in killed:
        assert repair(data=data) in ([], ["ok"])
        assert Workspace(str(data)).manifest() == right


def test_processes_that_write_at_once_all_land(copy):
    names = [f"n{number}" for number in range(2, 5)]
    commands = [later_dump(copy, name) for name in (*names, names[0])]
    commands += [("hub", "token", "create", f"new-{name}", "--role", "viewer") for name in names[:2]]
    processes = [start(copy.folder / "log", *words, "--data", copy.data) for words in commands]
    assert [one.join() or one.exitcode for one in processes] == [0] * 6, (copy.folder / "log").read_text()
    assert [copy.total(clusters=names).allocated_gpu_hours, troubles(copy.data)] == [6, {}]
    assert command("hub", "token", "list", "--data", copy.data).out.count("new-n") == 2
