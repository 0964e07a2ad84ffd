"""`explain` as a command: what it is asked about, where it looks, and how it writes."""

import csv
import io
import json
import shutil

import pyarrow.parquet as pq
import pytest

import gpuhour
from gpuhour.model.times import Span
from gpuhour.render.explanation import explanation_dict, render_explanation
from gpuhour.store.tables import parquet_file
from gpuhour.store.workspace import Workspace
from tests.builders import at, dcgm, node, pod, refusal, run
from tests.lab import browser
from tests.lab.programs import REPO
from tests.scan.support import A100, deployment

POOL = {"gpuhour.io/pool": "train"}
HOSTILE = "=1+1 <img src=x onerror=alert(1)> [a](//b) |`x` \x1b[31m"


@pytest.fixture
def scattered(books):
    nodes = [node(f"n{n}", labels=POOL) for n in range(4)]
    held = [pod(f"p{n}-{part}", 2, node=f"n{n}") for n in range(4) for part in range(3)]
    books.dump(*nodes, *held, pod("big-0", 8, node=None, owner=("Job", "big")))
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": 2})
    return books


def test_the_json_has_the_documented_fields(scattered):
    found = json.loads(run("explain", "--data", scattered.data, "--format", "json").stdout)
    [waiting], [pool] = found["pending"], found["pools"]
    assert (waiting["namespace"], waiting["pod"], waiting["cause"]) == ("ml", "big-0", "fragmented")
    names = ("pool", "gpus", "free_gpus", "largest_free_block", "stranded_gpus", "verdict")
    assert [pool[name] for name in names] == ["train", 32, 8, 2, {"fragmented": 8}, "fragmentation"]
    manual = (REPO / "docs" / "explain.md").read_text()
    assert [name for name in (*found, *waiting, *pool) if f"`{name}`" not in manual] == []


def test_the_table_leads_with_the_answer(scattered):
    text = run("explain", "--data", scattered.data).stdout
    assert " ".join(text.partition("\n\n")[0].split()) == (
        "1 pod waits for 8 GPUs, and 8 of 32 GPUs are free. Free GPUs are too scattered in train. "
        "Waste came to 8 GPU-hours, $16.00, in the window."
    )
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("subject", ["ml/big-0", "big-0", "pod/big-0", "ml/big", "ml/Job/big", " ml/big-0 "])
def test_a_pod_is_found_however_it_is_named(scattered, subject):
    found = scattered.explain(subject)
    assert [(one.pod, len(one.moves)) for one in found.pending] == [("big-0", 3)]
    assert [pool.pool for pool in found.pools] == ["train"]


def test_a_running_pod_is_not_waiting(scattered):
    done = run("explain", "-n", "ml", "p0-0", "--data", scattered.data)
    assert done.returncode == 0 and "[not-waiting]" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["ml/big-1"], "Did you mean ml/big-0?"),
        (["other/nothing"], "explain --live"),
        (["ml/"], "NAMESPACE/POD"),
        ([""], "NAMESPACE/POD"),
        (["--cluster", "nowhere"], "The workspace has default"),
        (["--live", "--from", "2026-03-01"], "--window"),
        (["--live"], "No kubeconfig"),
    ],
)
def test_refusals_name_the_cure(scattered, arguments, cure):
    assert cure in refusal(run("explain", "--data", scattered.data, *arguments))


def test_an_empty_workspace_says_how_to_fill_it(books):
    assert "gpuhour scan" in refusal(run("explain", "--data", books.data))


def test_csv_has_a_row_for_each_pool_and_no_zero_for_the_unknown(books):
    books.dump(node(labels=POOL), pod(gpus=6), since=None)
    [row] = csv.DictReader(io.StringIO(render_explanation(books.explain(), "csv")))
    names = ("pool", "free_gpus", "utilization", "spare_gpus", "dormant_gpu_hours", "dormant_cost_per_hour")
    assert [row[name] for name in names] == ["train", "2", "", "2", "", ""]


def test_clusters_are_judged_apart(books):
    books.dump(node(labels=POOL), pod(gpus=8), pod("more", node=None), cluster="east")
    books.dump(node(labels=POOL), pod(gpus=4), cluster="west")
    found = books.explain()
    assert [(one.cluster, one.cause) for one in found.pending] == [("east", "no-capacity")]
    assert [(one.cluster, one.free_gpus) for one in found.pools] == [("east", 0), ("west", 4)]
    assert books.explain(clusters="west").pending == []


def test_only_the_latest_look_is_described(books):
    books.dump(node(), pod("first", 8), pod("second", 8, node=None), since=None, until=1)
    books.dump(node(), pod("third", 2, start=2), since=None, until=3)
    found = explanation_dict(books.explain())
    assert (found["pending"], found["pools"][0]["free_gpus"], found["from"]) == ([], 6, None)


def test_users_text_stays_text(books, tmp_path):
    books.dump(
        node(labels={"gpuhour.io/pool": HOSTILE}), pod(node=None, spec={"nodeSelector": {"a": HOSTILE}})
    )
    found = books.explain()
    texts = {format: render_explanation(found, format) for format in ("table", "markdown", "html", "csv")}
    assert "\x1b" not in texts["table"] + texts["markdown"] + texts["html"]
    assert "<img" not in texts["markdown"] and "[a](" not in texts["markdown"]
    assert next(csv.DictReader(io.StringIO(texts["csv"])))["pool"].startswith("'=")
    shown = browser.dom(texts["html"], tmp_path)
    assert "<img" not in shown and "&lt;img" in shown


def test_a_live_look_explains_any_pod_and_writes_nothing(cluster, books, monkeypatch):
    cluster.add_node("n1", {"nvidia.com/gpu": 8}, A100)
    cluster.create(deployment("lost", "default", 1, "n9"))
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "100"}}}
    cluster.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etl"}, "spec": {"containers": [container]}}
    )
    cluster.wait_for(lambda: len(cluster.get("/api/v1/namespaces/default/pods")["items"]) == 2, "the pods")
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    monkeypatch.setenv("GPUHOUR_DATA", str(books.data))
    for subject, cause in (("default/lost", "affinity"), ("default/etl", "cpu-or-memory")):
        done = run("explain", subject, "--format", "json")
        assert [one["cause"] for one in json.loads(done.stdout)["pending"]] == [cause], done.stderr
    assert not books.data.exists()
    with pytest.raises(gpuhour.GpuhourError, match="no cluster data"):
        books.explain()


@pytest.mark.parametrize(("minutes", "verdict"), [(-15, "reservation"), (6, "reservation"), (40, "unknown")])
def test_a_scrape_speaks_for_a_dump_taken_minutes_from_it(books, minutes, verdict):
    books.dump(node(), *(pod(f"p{n}") for n in range(8)), pod("ninth", node=None), since=None, until=24)
    lines = (dcgm(0.35, end=0.01, gpu=n, pod=f"p{n}").rpartition(" ")[0] for n in range(8))
    books.load(books.file("\n".join(lines) + "\n"), at=at(24 + minutes / 60))
    assert [pool.verdict for pool in books.explain().pools] == [verdict]


@pytest.mark.parametrize("alone", [node(), pod(node=None)], ids=["nodes", "pods"])
def test_half_a_dump_never_reads_as_nobody_waiting(books, alone):
    books.load(books.file(alone, ".json"))
    found = books.explain()
    assert render_explanation(found, "table").startswith("Which pods wait is not known")
    assert [pool.free_gpus for pool in found.pools] == [None] * (alone["kind"] == "Node")


def test_facts_without_the_optional_columns_are_explained_alike(scattered):
    scattered.metrics(dcgm(0.5, host="n0", pod="p0-0"))
    expected = explanation_dict(scattered.explain())
    workspace, dropped = Workspace(str(scattered.data)), set()

    def stripped(file):
        table = pq.read_table(workspace.local(file))
        optional = {"conditions", "restarts", "driver"} & set(table.column_names)
        dropped.update(optional)
        span, table = Span(file.start, file.end), table.drop_columns(list(optional))
        new, content = parquet_file("default", file.kind, file.day, file.source, span, table)
        (scattered.data / new.path).write_bytes(content)
        return new

    def strip(manifest):
        cluster = manifest.clusters["default"]
        cluster.files = sorted(map(stripped, cluster.files))

    workspace.revise(strip)
    assert len(dropped) == 3
    shutil.rmtree(scattered.data / "cache")
    assert explanation_dict(scattered.explain()) == expected
