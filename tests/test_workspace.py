"""Commits: exclusive, repeatable, and never half-written."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from moto.server import ThreadedMotoServer

import gpuhour
from gpuhour.store.blobs import FolderBlobs
from gpuhour.store.workspace import Workspace
from tests.builders import Books, at, dcgm, namespace, node, pod, run


def stored(books):
    files = (path for path in books.data.rglob("*") if path.is_file() and "cache" not in path.parts)
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def s3(tmp_path, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    bucket = f"bucket-{time.time_ns()}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    books = Books(tmp_path)
    books.data = f"s3://{bucket}/gpu/hours"
    yield books
    server.stop()


def test_the_same_file_again_changes_nothing_even_without_a_time(books, monkeypatch):
    dump = books.file({"kind": "List", "items": [node(), pod()]})
    assert books.load(dump).changed
    before, later = stored(books), time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert not books.load(dump).changed
    assert stored(books) == before


@pytest.mark.parametrize("where", ["books", "s3"])
def test_writers_at_once_all_land(request, where):
    books = request.getfixturevalue(where)
    dumps = [
        books.file({"kind": "List", "items": [node(f"n{n}", 1), pod(f"p{n}", node=f"n{n}")]})
        for n in range(6)
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda dump: books.load(dump, at=at(1), complete_since=at(0)), dumps))
    assert books.total().allocated_gpu_hours == 6


def test_a_missing_bucket_is_one_message(s3):
    s3.data = "s3://no-such-bucket/x"
    with pytest.raises(gpuhour.GpuhourError, match="no-such-bucket"):
        s3.dump(node())


@pytest.mark.parametrize("writes", range(5))
def test_a_disk_that_fills_at_any_write_leaves_the_last_commit(books, monkeypatch, writes):
    books.dump(node(), pod())
    before, left, link = books.report("pod,day"), iter(range(writes)), os.link

    def failing(*arguments):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        link(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(os, "link", failing)
        with pytest.raises(gpuhour.GpuhourError, match="No space left"):
            books.dump(node(), pod("later"), until=30)
    assert books.report("pod,day") == before
    books.dump(node(), pod("later"), until=30)
    assert books.total().allocated_gpu_hours == 31


def test_a_blob_is_never_overwritten(tmp_path):
    blobs = FolderBlobs(tmp_path)
    assert (blobs.create("a/b", b"first"), blobs.create("a/b", b"second")) == (True, False)
    assert (blobs.read("a/b"), list(blobs.list("a"))) == (b"first", ["b"])


def test_a_cluster_has_one_name(books):
    books.dump(node(), namespace("kube-system", uid="one"), cluster="prod")
    with pytest.raises(gpuhour.GpuhourError, match="already in the workspace as 'prod'"):
        books.dump(node(), namespace("kube-system", uid="one"), cluster="other")


def test_any_cluster_name_and_folder_name_stay_inside_the_workspace(tmp_path):
    books = Books(tmp_path / "it's [a] day=1 *")
    books.dump(node(), pod(), cluster="../../arn:aws:eks/x")
    books.metrics(dcgm(0.5, pod="p"))
    assert books.rows("cluster")["../../arn:aws:eks/x"].utilization == 0.5
    assert all(books.data in path.parents for path in tmp_path.rglob("*.parquet"))


def test_a_newer_format_is_refused_untouched(books):
    books.dump(node())
    (books.data / "manifests" / "000000000002.json").write_text(json.dumps({"format": 2}))
    before = stored(books)
    for attempt in (books.report, lambda: books.dump(node("n2"))):
        with pytest.raises(gpuhour.GpuhourError, match="Upgrade gpuhour"):
            attempt()
    assert stored(books) == before


@pytest.mark.parametrize("kind", ["nodes", "pods", "usage"])
def test_a_damaged_file_is_named_and_its_cure_works(books, kind):
    def collect():
        books.dump(node(), pod())
        books.metrics(dcgm(0.5, pod="p"))

    collect()
    (path,) = books.data.rglob(f"{kind}-*.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(gpuhour.GpuhourError, match=f"{path.name} is damaged"):
        books.report()
    assert path.name in run("doctor", "--data", books.data).stdout
    collect()
    assert books.total().utilization == 0.5


@pytest.mark.parametrize("name", ["summary.parquet", "facts.json"])
def test_a_damaged_cache_is_rebuilt(books, name):
    books.dump(node(), pod())
    expected = books.report()
    for path in books.data.rglob(name):
        path.write_bytes(b"junk")
    assert books.report() == expected


def test_new_facts_rebuild_only_the_days_they_touch(books):
    def built():
        return {
            path.parent for path in books.data.rglob("facts.json") if "now" not in path.parent.parent.name
        }

    books.dump(node(), pod(), until=96)
    books.report()
    before = built()
    books.metrics(dcgm(0.5, 30, 31, pod="p"))
    assert books.total().measured_gpu_hours == 1
    assert (len(before), len(built() - before)) == (4, 1)


def test_a_writer_that_slept_until_its_number_was_forgotten_still_lands(books, monkeypatch):
    books.dump(node(), pod())
    publish = Workspace._publish

    def asleep(*arguments):
        monkeypatch.setattr(Workspace, "_publish", publish)
        for hour in (2, 3, 4):
            for path in books.data.glob("manifests/*"):
                os.utime(path, (0, time.time() - 2 * 86400))
            books.dump(node(), pod(), until=hour)
        return publish(*arguments)

    monkeypatch.setattr(Workspace, "_publish", asleep)
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": "7"})
    assert books.total().allocated_cost == 4 * 7


def test_a_clock_ahead_of_the_file_systems_tidies_nothing_away(books, monkeypatch):
    ahead = time.time() + 3 * 86400
    monkeypatch.setattr(time, "time", lambda: ahead)
    for hour in range(1, 5):
        books.dump(node(), pod(), until=hour)
    assert books.total().allocated_gpu_hours == 4
    assert len(list((books.data / "manifests").iterdir())) == 4
