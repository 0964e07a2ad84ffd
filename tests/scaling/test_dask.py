"""With a real scheduler and two worker processes, every result is the local one."""

import gzip
import json
import shutil
import sys
import uuid
import zipfile
from contextlib import closing
from dataclasses import replace

import boto3
import dask.config
import pytest
from moto.server import ThreadedMotoServer

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.times import DAY, Span
from gpuhour.services import importing, proposing, replaying, reporting
from gpuhour.services.context import open_context
from gpuhour.sources.files.content import Content
from gpuhour.sources.ratecard import read_rate_card
from gpuhour.sources.simulated import fleet
from gpuhour.sources.simulated.bill import cost_and_usage_report
from gpuhour.sources.simulated.observe import observe
from gpuhour.store import tasks
from gpuhour.store.scheduler import Scheduler
from gpuhour.store.workspace import Change, Workspace
from tests.bills import builders as rows
from tests.builders import T0, node, pod, refusal, run
from tests.lab.dask_cluster import DaskCluster
from tests.lab.network import LOOPBACK, free_ports
from tests.lab.process import wait_for

DAYS = Span(T0, T0 + 8 * DAY)
DETAIL = reporting.Request(by=("cluster", "pod", "day"))
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
TIMEOUT = "distributed.comm.timeouts.connect"


@pytest.fixture(scope="module")
def aws():
    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    yield AWS | {"AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port())}
    server.stop()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, aws):
    lab = DaskCluster(tmp_path_factory.mktemp("dask"), aws)
    try:
        lab.connect()
        yield lab
    finally:
        lab.stop()


@pytest.fixture
def scheduler(lab, aws, monkeypatch):
    for name, value in (aws | lab.tls).items():
        monkeypatch.setenv(name, value)
    settings = {name[5:].lower().replace("__", "."): value for name, value in lab.tls.items()}
    with dask.config.set(settings), closing(Scheduler(lab.address)) as scheduler:
        yield scheduler


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Two simulated clusters, and their bill as one export of three files."""
    folder = tmp_path_factory.mktemp("inputs")
    rates = read_rate_card(Content("rates", fleet.RATE_CARD.encode()))
    for cluster in fleet.CLUSTERS[:2]:
        change = Change(cluster=cluster.name, batches=observe(cluster, DAYS), rates=rates)
        Workspace(str(folder / "facts")).commit(change)
    header, *lines = cost_and_usage_report(fleet.CLUSTERS[0], DAYS).splitlines(keepends=True)
    (folder / "bill").mkdir()
    names = [f"part-{number}.csv.gz" for number in range(3)]
    for number, name in enumerate(names):
        (folder / "bill" / name).write_bytes(gzip.compress("".join([header, *lines[number::3]]).encode()))
    (folder / "bill" / "cur-Manifest.json").write_text(json.dumps({"dataFiles": names}))
    return folder


def import_bill(context, *paths):
    importing.import_files(context, importing.Request(paths=list(map(str, paths))))
    return [(part.path, part.pieces, part.totals, part.rows) for part in context.workspace.manifest().bills]


def replay(context):
    changes = replaying.Changes(pool_sizes=["finetune=3"])
    request = reporting.Request(clusters=["gke-research"])
    return replaying.replay(context, request, replaying.scenarios_for(changes))


@pytest.fixture(scope="module")
def local(inputs):
    context = open_context(str(shutil.copytree(inputs / "facts", inputs / "local")))
    bills, report = import_bill(context, inputs / "bill"), reporting.build_report(context, DETAIL)
    proposals = proposing.propose(context, reporting.Request())
    assert report.total.billed_gpu_hours and report.total.utilization
    assert {one.cluster for one in proposals.proposals if one.backtest} == set(report.clusters)
    return bills, report, proposals, replay(context)


def upload(folder):
    client, bucket = boto3.Session().client("s3"), uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        client.put_object(Bucket=bucket, Key=f"some/{path.relative_to(folder)}", Body=path.read_bytes())
    return f"s3://{bucket}/some"


def not_here(*_):
    raise AssertionError("The client did a worker's job.")


@pytest.mark.parametrize("storage", ["folder", "s3"])
def test_results_are_the_local_ones_though_a_worker_is_killed_in_each(
    storage, lab, scheduler, inputs, local, tmp_path, monkeypatch
):
    if storage == "s3":
        data, bill = upload(inputs / "facts"), upload(inputs / "bill")
    else:
        data, bill = str(shutil.copytree(inputs / "facts", tmp_path / "data")), inputs / "bill"
    context = replace(open_context(data), scheduler=scheduler)
    steps = {
        ("gpuhour.services.bill_files", "scan"): lambda: import_bill(context, bill),
        ("gpuhour.ledger.build", "build_day"): lambda: reporting.build_report(context, DETAIL),
        ("gpuhour.services.proposing", "appraise"): lambda: proposing.propose(context, reporting.Request()),
    }
    for (place, step), expected in zip(steps.items(), local, strict=False):
        monkeypatch.setattr(".".join(place), not_here)
        grave = lab.kill_a_worker_after(*place)
        assert step() == expected
        assert grave.exists()
    commits = len(list((inputs / "local" / "manifests").iterdir()))
    assert max(context.workspace._commits()) == commits
    if storage == "folder":
        monkeypatch.setattr("gpuhour.simulation.replay.replayer.Replayer.changed", not_here)
        assert replay(context) == local[-1]


def test_zips_shards_and_several_exports_give_the_local_parts(scheduler, tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for name, row in (("azure.csv", rows.azure()), ("focus.csv", rows.focus())):
            archive.write(rows.write_csv(tmp_path / name, [row]), name)
    shards = [[], [rows.google()], [rows.google(hour=1, credits={"COMMITTED_USAGE_DISCOUNT": -1})]]
    for number, one in enumerate(shards):
        rows.write_jsonl(tmp_path / "gcp" / f"export-{number:012}.json", one)
    files = tmp_path / "gcp", rows.write_csv(tmp_path / "april.csv", [rows.aws(hour=800)])
    here, apart = (open_context(str(tmp_path / name)) for name in ("here", "apart"))
    import_bill(here, tmp_path / "two.zip", *files)
    assert len(import_bill(replace(apart, scheduler=scheduler), tmp_path / "two.zip", *files)) == 4
    assert apart.workspace.manifest() == here.workspace.manifest()


def test_a_bad_bill_gets_the_local_message_and_nothing_is_committed(scheduler, tmp_path):
    good, bad = (rows.write_csv(tmp_path / f"{cost}.csv", [rows.aws(cost)]) for cost in ("4", "four"))
    context, messages = open_context(str(tmp_path / "data")), set()
    for one in (context, replace(context, scheduler=scheduler)):
        with pytest.raises(BadInput, match=r"four\.csv.*is not a number") as refused:
            import_bill(one, good, bad)
        messages.add(str(refused.value))
    assert len(messages) == 1
    assert not context.workspace.manifest().bills


def test_a_fault_on_a_worker_is_not_blamed_on_the_scheduler(scheduler, tmp_path):
    with pytest.raises(Unavailable, match=r"A Dask worker failed \(FileNotFoundError"):
        list(scheduler.map(open, [str(tmp_path / "missing")]))


def test_only_a_few_tasks_are_ever_under_way(scheduler, lab):
    lab.wait_for_workers()
    numbers = iter(range(100))
    with closing(scheduler.map(abs, numbers)) as results:
        assert [next(results) for _ in range(3)] == [0, 1, 2]
    assert next(numbers) <= 3 + 4


def test_the_command_takes_the_address_and_tls_from_the_environment(scheduler, lab, books, monkeypatch):
    books.dump(node(), pod())
    monkeypatch.setenv("GPUHOUR_SCHEDULER", lab.address)
    grave = lab.kill_a_worker_after("gpuhour.ledger.build", "build_day")
    result = run("report", "--data", books.data, "--format", "json")
    assert json.loads(result.stdout)["total"]["allocated_gpu_hours"] == books.total().allocated_gpu_hours == 1
    assert grave.exists()
    assert "distributed" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_workers_that_cannot_see_the_workspace_or_the_bill(scheduler, books, monkeypatch):
    books.dump(node(), pod())
    rows.write_csv(books.folder / "bill.csv", [rows.aws()])
    monkeypatch.chdir(books.folder)
    own = "/proc/self/cwd"  # another folder in each process, as a path is on another machine
    context = replace(open_context(f"{own}/workspace"), scheduler=scheduler)
    with pytest.raises(BadInput, match=r"worker tls://.* cannot see the workspace .* Mount it at the same"):
        reporting.build_report(context, DETAIL)
    with pytest.raises(BadInput, match=r"worker on .* cannot see /proc/self/cwd/bill\.csv"):
        import_bill(context, f"{own}/bill.csv")


def test_workers_of_another_version_are_refused_even_if_they_join_later(scheduler, lab, monkeypatch):
    lab.wait_for_workers()
    assert list(scheduler.map(abs, [-1])) == [1]
    monkeypatch.setattr(tasks, "version", lambda _: "0.0.1")
    tasks.edition.cache_clear()
    try:
        with pytest.raises(BadInput, match=r"worker tls://.* has gpuhour .*, and this is gpuhour 0\.0\.1"):
            list(scheduler.map(abs, [-1]))
    finally:
        tasks.edition.cache_clear()


@pytest.mark.parametrize("address", ["", "dask", "http://dask:8787", "tcp://dask:99999", "inproc://x/1"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(BadInput, match="is not like tcp://dask:8786"):
        Scheduler(address)


def test_an_unreachable_scheduler(books, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    address = f"tcp://{LOOPBACK}:{free_ports(1)[0]}"
    result = run("report", "--data", books.data, "--scheduler", address)
    assert f"No Dask scheduler answers at {address}" in refusal(result)
    assert result.stderr.count("\n") == 1


def test_tls_without_certificates_names_the_settings(lab):
    with (
        dask.config.set({"distributed.comm.tls.ca-file": None, TIMEOUT: "0.2s"}),
        pytest.raises(Unavailable, match="DASK_DISTRIBUTED__COMM__TLS__CA_FILE"),
    ):
        Scheduler(lab.address)


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "gpuhour.store.scheduler")
    with pytest.raises(BadInput, match=r"needs the dask extra.*pip install"):
        __import__("gpuhour.store.scheduler")


def test_a_cluster_that_loses_its_workers_and_then_its_scheduler(scheduler, lab):
    """It ends the cluster, so it comes last."""
    lab.stop_workers()
    scheduler.worker_wait_seconds = 0.2
    with pytest.raises(Unavailable, match=r"has had no worker for 0\.2 s"):
        list(scheduler.map(abs, [-1]))
    lab.stop()
    wait_for(lambda: scheduler._client.status != "running", "the connection to end")
    with pytest.raises(Unavailable, match="was lost"):
        list(scheduler.map(abs, [-1]))
