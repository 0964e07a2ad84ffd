"""`hub backup` and `hub restore`, between folders and S3, and between SQLite and PostgreSQL."""

import io
import json
import os
import random
import shutil
import threading
import zipfile
from contextlib import closing

import pytest
import sqlalchemy as sa

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.services import backups, credentials
from gpuhour.services.context import open_context
from gpuhour.store import archive, database, dumps
from gpuhour.store.blobs import FolderBlobs, open_blobs
from gpuhour.store.workspace import Workspace
from tests.builders import Books, node
from tests.deploy.support import command
from tests.export.march import export, fill
from tests.hub.support import HOSTILE, Browser, serving


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def members(file):
    with zipfile.ZipFile(file) as opened:
        return {name: opened.read(name) for name in opened.namelist() if name != "gpuhour-backup.json"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """With a frozen month, a token and settings. `zip` is its backup."""
    books = fill(Books(tmp_path_factory.mktemp("original")))
    books.settings(namespace_teams={"vision": "media"})
    export(books, freeze=True)
    with closing(credentials.open_database(open_context(str(books.data)))) as decisions:
        books.token = credentials.create_token(decisions, "ana", name=HOSTILE, role="admin")[1]
    books.zip = books.folder / "backup.zip"
    assert command("hub", "backup", books.zip, "--data", books.data).code == 0
    return books


def test_a_hub_moves_to_postgresql_and_s3_runs_there_and_moves_back(
    original, postgres, bucket, tmp_path, monkeypatch
):
    def statement(data):
        return command("export", "--month", "2026-03", "--format", "csv", "--data", data).out

    expected = statement(original.data)
    assert b"media" in expected and b"frozen" in expected
    monkeypatch.setenv("GPUHOUR_DATABASE", postgres.database())
    with database.writing(os.environ["GPUHOUR_DATABASE"]) as connection:
        connection.exec_driver_sql("CREATE TABLE someone_elses AS SELECT 1 AS secret")
    assert command("hub", "restore", original.zip, "--data", f"{bucket}/hub").code == 0
    assert "not empty" in command("hub", "restore", original.zip, "--data", f"{bucket}/hub").err
    assert "database is not empty" in command("hub", "restore", original.zip, "--data", f"{bucket}/new").err
    with serving(f"{bucket}/hub") as site:
        client = Browser(
            base_url=site.url, headers={"Authorization": f"Bearer {original.token}"}, timeout=120
        )
        reply = client.get("/allocation?window=2026-03-02,2026-03-03&aggregate=team").json()
        assert {name: one["gpuCost"] for name, one in reply["data"][0].items()} == {"search": 48, "media": 24}
        assert site.admin().get("/tokens").status_code == 200
        site.token()  # the audit log's numbers go on from those restored
        assert "hub.restore" in client.get("/audit?format=csv").text
        piped = command("hub", "backup", "-", "--data", f"{bucket}/hub").out
    tables = json.loads(members(io.BytesIO(piped))["decisions.json"])["tables"]
    assert (len(tables["tokens"]), tables.keys() & {"someone_elses", "sessions"}) == (2, set())
    monkeypatch.delenv("GPUHOUR_DATABASE")
    assert command("hub", "restore", "-", "--data", tmp_path / "back", stdin=piped).code == 0
    assert statement(tmp_path / "back") == expected


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_backup_is_of_one_moment_while_others_write(books, request, monkeypatch, kind):
    if kind == "postgres":
        monkeypatch.setenv("GPUHOUR_DATABASE", request.getfixturevalue("postgres").database())
    books.dump(node())
    done, read = threading.Event(), dumps._rows
    with closing(credentials.open_database(open_context(str(books.data)))) as decisions:

        def write():
            credentials.create_token(decisions, "ana", name="late", role="viewer")
            done.set()

        def interrupted(connection, table):
            rows = read(connection, table)
            if table.name == "audit":
                writer.start()
                done.wait(120 if kind == "postgres" else 0.2)  # SQLite makes the writer wait
            return rows

        write(), done.clear()
        writer = threading.Thread(target=write)
        monkeypatch.setattr(dumps, "_rows", interrupted)
        backups.back_up(Workspace(str(books.data)), file := io.BytesIO())
        writer.join()
    tables = json.loads(members(file)["decisions.json"])["tables"]
    assert (len(tables["audit"]), len(tables["tokens"]), done.is_set()) == (1, 1, True)


def test_a_damaged_backup_is_refused_and_writes_nothing(original, tmp_path):
    whole, chance = original.zip.read_bytes(), random.Random(6)
    inside = members(original.zip)
    for _ in range(150):
        place = chance.randrange(len(whole))
        changed = whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :]
        try:
            opened = archive.Archive(io.BytesIO(changed), "b.zip")
        except BadInput:
            continue
        assert {name: opened.read(name) for name in opened.index.sha256} == inside  # a date, or the like
    manifest = json.loads(inside["manifest.json"])
    manifest["clusters"]["prod"]["files"][0]["path"] = "../escaped"
    later = json.dumps({"version": "9999", "tables": {}}).encode()
    for cause, content in (
        *(("damaged", part) for part in (b"", b"url: x", whole[: len(whole) // 2], whole[:-1])),
        ("is missing", {name: one for name, one in inside.items() if "nodes-" not in name}),
        ("leads out", inside | {"manifest.json": json.dumps(manifest).encode(), "../escaped": b""}),
        ("Upgrade gpuhour", inside | {"decisions.json": later}),
    ):
        with (tmp_path / "b.zip").open("wb") as file:
            file.write(content) if isinstance(content, bytes) else archive.write(file, content.items())
        result = command("hub", "restore", tmp_path / "b.zip", "--data", tmp_path / "new")
        assert (result.code, cause in result.err) == (2, True), result.err
        assert [path.name for path in tmp_path.iterdir()] == ["b.zip"]


def test_a_restore_replaces_nothing(original, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (original.data, tmp_path):
        before = tree(target)
        assert "is not empty" in command("hub", "restore", original.zip, "--data", target).err
        assert tree(target) == before


def test_a_bucket_that_lost_its_manifests_is_not_empty(original, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUHOUR_DATABASE", f"sqlite:///{tmp_path}/decisions.sqlite")
    for path in ("used/spare/000000000009.json", "new/", "newer/notes.txt"):
        open_blobs(bucket).create(path, b"")
    assert "is not empty" in command("hub", "restore", original.zip, "--data", f"{bucket}/used").err
    assert command("hub", "restore", original.zip, "--data", f"{bucket}/new").code == 0


def test_a_restored_manifest_has_a_spare(original, tmp_path):
    assert command("hub", "restore", original.zip, "--data", tmp_path).code == 0
    shutil.rmtree(tmp_path / "manifests")
    assert command("repair", "--data", tmp_path).code == 0
    assert Workspace(str(tmp_path)).manifest() == Workspace(str(original.data)).manifest()


@pytest.mark.parametrize(("at", "killed"), [("pods-", True), ("manifests/", True), ("manifests/", False)])
def test_a_restore_that_fails_or_is_killed_shows_nothing_and_can_be_run_again(original, tmp_path, at, killed):
    create = FolderBlobs.create

    def failing(self, path, content):
        if at in path:
            raise Unavailable("The disk is full.")
        return create(self, path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FolderBlobs, "create", failing)
        if killed:
            patch.setattr(backups, "_discard", lambda *_: None)
        assert "disk is full" in command("hub", "restore", original.zip, "--data", tmp_path).err
    assert (Workspace(str(tmp_path)).manifest().clusters, bool(tree(tmp_path))) == ({}, killed)
    assert command("hub", "restore", original.zip, "--data", tmp_path).code == 0
    assert Workspace(str(tmp_path)).manifest() == Workspace(str(original.data)).manifest()
    assert not (tmp_path / "restoring").exists()


def test_an_older_schema_is_migrated_as_it_is_restored(original, tmp_path):
    inside = members(original.zip)
    old = json.loads(inside["decisions.json"]) | {"version": "0001"}
    archive.write(file := io.BytesIO(), (inside | {"decisions.json": json.dumps(old).encode()}).items())
    backups.restore(str(tmp_path), file, "old.zip", "ana")
    with database.reading(tmp_path / "decisions.sqlite", "0003") as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM statement_revisions")) == 1


def test_a_failed_backup_leaves_the_last_one_and_none_is_made_of_nothing(original, tmp_path):
    data, last = shutil.copytree(original.data, tmp_path / "data"), tmp_path / "last.zip"
    assert (shutil.copy(original.zip, last).stat().st_mode & 0o777) == 0o600
    next(data.glob("facts/*/*/pods-*")).write_bytes(b"rot")
    before = tree(tmp_path)
    for file, source, cause in (
        (last, data, "is damaged, so no backup"),
        (last, tmp_path / "typo", "nothing to back up"),
        (data / "decisions.sqlite", original.data, "is not a backup"),
        (tmp_path / "no/such.zip", original.data, "a folder you may write to"),
    ):
        assert cause in command("hub", "backup", file, "--data", source).err
    assert tree(tmp_path) == before
