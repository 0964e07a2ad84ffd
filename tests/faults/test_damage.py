"""Damage gives the right figures or a refusal, and the repair that `doctor` prints works."""

import io
import json
import random
import shutil
import sqlite3
import zipfile
from contextlib import closing, suppress

import pytest

from gpuhour.model.errors import Damaged, GpuhourError, TooNew
from gpuhour.store import manifest as manifests
from gpuhour.store.decisions import Decisions
from gpuhour.store.workspace import Workspace
from tests.agent.test_delivery import minute, post
from tests.builders import node, pod, seconds
from tests.export.march import cents, export
from tests.faults.support import DAMAGE, collect, command, contents, edit, flip, follow, troubles
from tests.hub.support import serving
from tests.scaling.histories import compact
from tests.test_workspace import s3  # noqa: F401


def latest(books, folder="manifests"):
    return max((books.data / folder).glob("*.json"))


def frozen(books):
    return Decisions(str(books.data), False).revisions("2026-03")


def test_a_sound_workspace_needs_no_repair(copy):
    before = contents(copy.data)
    assert troubles(copy.data) == {}
    assert (
        command("repair", "--accept-loss", "--future", "--data", copy.data).out == "Nothing needs repair.\n"
    )
    assert contents(copy.data) == before


def test_no_flipped_bit_in_a_data_file_is_read(copy):
    workspace, dice = Workspace(str(copy.data)), random.Random(1)
    manifest = workspace.manifest()
    for file in (*manifest.clusters["default"].files, *manifest.bills):
        flip(copy.data / file.path, dice.getrandbits(20))
        with pytest.raises(Damaged, match=f"{file.path} is damaged.*doctor"):
            workspace.local(file)


@pytest.mark.parametrize(
    ("pattern", "how"),
    [("pods-*", "missing"), ("usage-*", "truncated"), ("bills/*/*", "flipped")],
)
def test_what_a_lost_file_held_is_unknown_until_it_is_imported_again(original, copy, pattern, how):
    DAMAGE[how](path := min(copy.data.rglob(pattern)))
    before = contents(copy.data)
    for folder in (copy.data / "cache" / "ledger").glob("bills" if "bills" in pattern else "*-20???"):
        shutil.rmtree(folder)
    refused = command("report", "--data", copy.data)
    assert (refused.code, refused.out, path.name in refused.err) == (2, "", True)
    assert (command("repair", "--data", copy.data).code, contents(copy.data)) == (1, before)
    assert "Import or scan these again" in follow(troubles(copy.data)["workspace"])
    assert (troubles(copy.data), before - contents(copy.data)) == ({}, set())
    total, right = copy.total(start=0, end=48), original.expected.total
    if pattern == "usage-*":
        assert (total.cost, total.utilization) == (right.cost, None)
    elif pattern.startswith("bills"):
        assert list(total.cost_by_source) == ["rate_card"]
    else:
        assert (total.unobserved_gpu_hours, total.allocated_gpu_hours) == (24 * 8, 6)
    assert collect(copy).report("team,day") == original.expected


def test_a_backup_mends_every_file(original, copy):
    shutil.rmtree(copy.data / "cache")
    for path, damage in zip(copy.data.rglob("*.parquet"), [*DAMAGE.values()] * 9, strict=False):
        damage(path)
    follow(troubles(copy.data)["workspace"], 0, original.zip)
    assert (troubles(copy.data), copy.report("team,day")) == ({}, original.expected)


def test_a_bucket_is_repaired_and_a_damaged_copy_of_it_is_fetched_again(s3):  # noqa: F811
    s3.dump(node(), pod())
    workspace = Workspace(s3.data)
    file = workspace.manifest().clusters["default"].files[0]
    sound = workspace.local(file).read_bytes()
    flip(workspace.local(file), 99)
    assert workspace.local(file).read_bytes() == sound
    for path in (file.path, "manifests/000000000001.json"):
        workspace._blobs.delete(path)
        workspace._blobs.create(path, b"junk")
    assert "from its spare" in command("repair", "--data", s3.data).out
    follow(troubles(s3.data)["workspace"])
    s3.dump(node(), pod())
    assert (troubles(s3.data), s3.total().allocated_gpu_hours) == ({}, 1)


def test_no_flipped_bit_in_a_manifest_gives_another(original):
    content = latest(original).read_bytes()
    right = manifests.decode(content, "it")
    for bit in range(0, len(content) * 8, 3):
        changed = bytearray(content)
        changed[bit // 8] ^= 1 << bit % 8
        with suppress(Damaged):
            assert manifests.decode(bytes(changed), "it") == right


@pytest.mark.parametrize("how", ["flipped", "missing"])
def test_the_latest_manifest_comes_back_from_its_spare(original, copy, how):
    DAMAGE[how](latest(copy))
    for attempt in (copy.report, lambda: copy.dump(node("n2"))):
        with pytest.raises(Damaged, match="manifests/000000000004"):
            attempt()
    assert "from its spare" in follow(troubles(copy.data)["workspace"])
    assert (troubles(copy.data), copy.report("team,day")) == ({}, original.expected)


def test_without_a_spare_a_commit_is_given_up_only_when_asked(original, copy):
    for folder in ("manifests", "spare"):
        edit(latest(copy, folder), b"125", b"925")
    assert command("repair", "--data", copy.data).code == 1
    assert "Went back 1 commit" in follow(troubles(copy.data)["workspace"])
    copy.rates({"gpu_model": "A100", "price_per_gpu_hour": "1.25"})
    assert copy.total().cost == original.expected.total.cost


def test_lost_indexes_come_back_from_a_backup(books):
    books.dump(node(), pod(), until=13 * 24)
    workspace = Workspace(str(books.data))
    workspace.index_files()
    right = workspace.manifest()
    assert command("hub", "backup", backup := books.folder / "backup.zip", "--data", books.data).code == 0
    shutil.rmtree(books.data / "indexes")
    assert "indexes are back" in follow(troubles(books.data)["workspace"], 0, backup)
    assert Workspace(str(books.data)).manifest() == right


@pytest.mark.parametrize("since", ["more days", "retention"])
def test_a_backup_has_the_indexes_of_any_day_and_of_what_retention_left(books, monkeypatch, since):
    monkeypatch.setattr("gpuhour.store.indexes._FEWEST_FILES", 1)
    books.dump(node(), pod(), until=5 * 24)
    workspace, backup = Workspace(str(books.data)), books.folder / "backup.zip"
    workspace.index_files()
    books.dump(node(), pod(), since=160 * 24, until=160 * 24 + 1)
    assert command("hub", "backup", backup, "--data", books.data).code == 0
    if since == "retention":
        assert compact(books.data, 4, now=seconds(161 * 24)).dropped
    right = workspace.manifest()
    shutil.rmtree(books.data / "indexes")
    for path in sorted(books.data.glob("manifests/*"))[:-1]:
        path.unlink()
    assert "--accept-loss" not in (trouble := troubles(books.data)["workspace"])["cure"]
    assert "indexes are back" in follow(trouble, 0, backup)
    assert Workspace(str(books.data)).manifest() == right


def test_indexes_that_a_bucket_lost_are_found_and_mended_from_the_local_copy(s3, monkeypatch):  # noqa: F811
    monkeypatch.setattr("gpuhour.store.indexes._FEWEST_FILES", 1)
    s3.dump(node(), pod(), until=3 * 24)
    workspace = Workspace(s3.data)
    workspace.index_files()
    right, blobs = workspace.manifest(), workspace._blobs
    for path in blobs.sizes("indexes"):
        blobs._client.delete_object(Bucket=blobs._bucket, Key=blobs._prefix + path)
    follow(troubles(s3.data)["workspace"])
    shutil.rmtree(workspace.cache)
    assert (troubles(s3.data), Workspace(s3.data).manifest()) == ({}, right)


def test_without_any_manifest_the_cure_is_a_backup(copy):
    shutil.rmtree(copy.data / "manifests")
    DAMAGE["emptied"](latest(copy, "spare"))
    assert "hub restore" in troubles(copy.data)["workspace"]["cure"]
    assert command("repair", "--accept-loss", "--data", copy.data).code == 1


@pytest.mark.parametrize("name", ["summary", "detail", "spans"])
def test_a_changed_cache_is_rebuilt(original, copy, name):
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    paths = list((copy.data / "cache").rglob(f"{name}.*"))
    assert paths
    for path in paths:
        table = pq.read_table(path) if path.suffix == ".parquet" else None
        if table and "cost" in table.column_names:  # the worst case: it reads well, as other numbers
            doubled = pc.add(table["cost"], table["cost"])
            pq.write_table(table.set_column(table.column_names.index("cost"), "cost", doubled), path)
        else:
            flip(path, 8 * path.stat().st_size - 24)
    if name == "spans":  # only a day that is being built reads the bill's prices
        for folder in (copy.data / "cache" / "ledger").glob("*-20???"):
            shutil.rmtree(folder)
    assert copy.report("team,day") == original.expected
    assert copy.total(by="pod").cost == original.expected.total.cost


def test_no_flipped_bit_in_the_database_changes_a_frozen_statement(original, copy):
    file, right = copy.data / "decisions.sqlite", frozen(original)
    content, dice = file.read_bytes(), random.Random(2)
    rows = [at for at in range(len(content)) if content.startswith(b"2026-03", at)]
    for _ in range(30):
        flip(file, (dice.choice(rows) + dice.randint(-12, 60)) * 8 + dice.randrange(8))
        with suppress(Damaged):
            assert frozen(copy) == right
        file.write_bytes(content)


@pytest.mark.parametrize("how", ["truncated", "emptied", "missing"])
def test_a_lost_database_never_passes_for_a_new_one(original, copy, how):
    DAMAGE[how](copy.data / "decisions.sqlite")
    before = contents(copy.data)
    for words in (("export",), ("hub", "token", "list"), ("hub", "backup", copy.folder / "new.zip")):
        done = command(*words, "--data", copy.data)
        assert (done.code, "doctor --stored" in done.err) == (2, True), done
    assert (command("repair", "--data", copy.data).code, contents(copy.data)) == (1, before)
    if how == "emptied":
        assert "Lost: everything" in follow(troubles(copy.data)["database"])
    else:
        follow(troubles(copy.data)["database"], 0, original.zip)
        assert cents(export(copy)) == cents(export(original))
    assert frozen(copy) == ({} if how == "emptied" else frozen(original))
    assert (troubles(copy.data), before - contents(copy.data)) == ({}, set())


@pytest.mark.parametrize("lost", ["the frozen 2026-03", "the table audit"])
def test_what_can_be_trusted_of_a_damaged_database_is_kept(original, copy, lost):
    with closing(sqlite3.connect(file := copy.data / "decisions.sqlite")) as database, database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'audit'")
        database.execute("UPDATE statement_lines SET own_cost = own_cost + ?", ["frozen" in lost])
    if "audit" in lost:
        flip(file, (page - 1) * 4096 * 8 + 6)
    assert f"Lost: {lost}." in follow(troubles(copy.data)["database"])
    assert "kept" in command("hub", "token", "list", "--data", copy.data).out
    assert (troubles(copy.data), frozen(copy)) == ({}, frozen(original) if "audit" in lost else {})


def test_a_running_hub_blames_no_bundle_for_damage_and_goes_on_after_the_repair(copy, caplog):
    with serving(copy.data) as site, site.client("viewer") as viewer:
        assert post(site, "east", minute("east")).status_code == 200
        DAMAGE["flipped"](latest(copy))
        refused = post(site, "east", minute("east", 60))
        assert (refused.status_code, "doctor" in caplog.text) == (503, True)
        follow(troubles(copy.data)["workspace"])
        assert post(site, "east", minute("east", 60)).json()["held"]["watch"][0][1] % 86400 == 120
        DAMAGE["missing"](copy.data / "decisions.sqlite")
        assert [viewer.get(path).status_code for path in ("/api/v1/report", "/readyz")] == [503, 503]


@pytest.mark.parametrize("part", ["format", "field", "database"])
def test_what_a_newer_version_wrote_is_neither_changed_nor_repaired(copy, part):
    if part == "database":
        with closing(sqlite3.connect(copy.data / "decisions.sqlite")) as database, database:
            database.execute("UPDATE alembic_version SET version_num = '9999'")
    else:
        newer = json.loads(latest(copy).read_text()) | ({"format": 2} if part == "format" else {"novelty": 1})
        del newer["digest"]
        latest(copy).with_stem("000000000005").write_bytes(manifests.sealed(json.dumps(newer).encode()))
    before = contents(copy.data)
    for words in (("export",), ("repair", "--accept-loss"), ("hub", "backup", copy.folder / "new.zip")):
        done = command(*words, "--data", copy.data)
        assert (done.code, "Upgrade gpuhour" in done.err) == (2, True), done
    with pytest.raises(TooNew), serving(copy.data):
        pass
    assert ["Upgrade gpuhour" in one["detail"] for one in troubles(copy.data).values()] == [True]
    assert contents(copy.data) == before


def test_a_backup_of_a_newer_version_is_told_from_a_damaged_one(books):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("gpuhour-backup.json", '{"format": 2, "sha256": "of another shape"}')
    (file := books.folder / "newer.zip").write_bytes(packed.getvalue())
    assert "Upgrade gpuhour" in command("hub", "restore", file, "--data", books.data).err
    with pytest.raises(GpuhourError):
        books.report()
