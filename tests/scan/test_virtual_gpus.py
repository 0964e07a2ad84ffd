"""The series of virtual GPU nodes, from files and from a real Prometheus, as each owner's own use."""

import json

import numpy as np
import pytest

import gpuhour
from gpuhour.agent.backfill import Known
from gpuhour.model import vgpu
from gpuhour.model.facts import Batch, Pod
from gpuhour.model.times import HOUR, Span
from gpuhour.services.doctor_vgpu import check_virtual_gpus
from gpuhour.sources.metrics.series import bucketize
from tests.agent.scenes import store
from tests.agent.test_backfill import backfilling
from tests.builders import GPU_UTIL, dcgm, series
from tests.inventory.shapes import close, stored
from tests.inventory.test_virtual_gpus import sharer, virtual_node
from tests.proposals.support import dossier_of
from tests.scan.support import ORIGIN, history

GIB = 2**30


def labels(pod, container="main", card=0):
    who = {"workload_namespace": "ml", "workload_pod": pod, "workload_container": container}
    return {"node": "n1", "uuid": f"GPU-n1-{card}", "gpu": card, "policy": 6, **who}


def told(pod, use, gib=1, container="main", **more):
    marks = labels(pod, container) | more
    used = "" if use is None else series(vgpu.USE_METRIC, use, **marks)
    return used + series(vgpu.MEMORY_METRIC, gib * GIB, **marks)


def shared_card(books):
    books.dump(virtual_node(12800, 12800), sharer("a", 10, 20), sharer("b", 10, 40))


def uses(books):
    rows = books.rows("pod")
    return close((rows["ml/a"].utilization, rows["ml/b"].utilization, books.total().active_gpu_hours))


@pytest.mark.parametrize("exported", ["", "after", "together"])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(0.1, 0.1, (0.5, 0.25, 0.2)), (0.5, 0, (1, 0, 0.5)), (0.9, 0.1, (1, 0.25, 0.6))],
    ids=["within", "borrows from a neighbour", "borrows what nobody holds"],
)
def test_owners_have_their_own_use_and_the_card_counts_once(books, exported, a, b, expected):
    shared_card(books)
    card = dcgm(a + b) + dcgm(0, gpu=1)
    books.metrics(told("a", a), told("b", b), card * (exported == "together"))
    if exported == "after":
        books.metrics(card)
    assert uses(books) == expected
    assert books.total().allocated_gpu_hours == close(0.6)
    assert books.warnings().keys() - {"unpriced"} == ({"borrowed-compute"} if a > 0.2 else set())


def test_containers_add_up_and_copies_do_not(books):
    shared_card(books)
    copies = (told("a", 0.05, 0.5, name, replica=copy) for name in ("one", "two") for copy in "xy")
    books.metrics(*copies, told("b", 0.1, 1))
    assert uses(books) == (0.5, 0.25, 0.2)
    footprint = dossier_of(books).footprints.workloads["ml/Pod/a"]
    assert (footprint.memory_mib, footprint.mean_activity) == close((1024, 0.1))


def test_use_that_a_container_does_not_tell_is_unknown(books):
    shared_card(books)
    books.metrics(told("a", 0.1), told("a", None, container="second"), told("b", 0.1))
    assert (books.rows("pod")["ml/a"].utilization, books.total().measured_gpu_hours) == (None, close(0.4))


def test_dcgms_own_figure_for_the_pod_gives_way(books):
    shared_card(books)
    exported = dcgm(20, name=GPU_UTIL) + dcgm(5, name=GPU_UTIL, pod="a", vgpu=0)
    books.metrics(told("a", 0.1), told("b", 0.1), exported)
    assert uses(books) == (0.5, 0.25, 0.2)
    assert sum(row["pod"] == "a" for row in stored(books, "usage")) == 12


def past(found):
    """As a stock kube-state-metrics has it, with no annotation that names a card."""
    found.system().node("n1", 0, capacity={vgpu.MEMORY: 200, vgpu.CORES: 200}, created=-24)
    for name, percent, use, card in (("a", 20, 0.5, 0), ("b", 40, 0.1, 1)):
        found.pod(name, 0, node="n1", requests={vgpu.MEMORY: 10, vgpu.CORES: percent})
        found.add(vgpu.USE_METRIC, use, **labels(name, card=card))
        found.add(vgpu.MEMORY_METRIC, GIB, **labels(name, card=card))
    return str(found)


@pytest.fixture(scope="module")
def server(serve):
    return serve(past(history(20, 23)))


def test_scan_reads_them(user, server):
    user.scan("--prometheus", server.url)
    report = user.report("pod", 20, 22)
    rows = {row.key["pod"]: row.utilization for row in report.rows}
    assert (rows["ml/a"], rows["ml/b"], report.total.active_gpu_hours) == close((1, 0.25, 0.6))


def test_the_agent_reads_them_without_dcgm(server, tmp_path):
    with backfilling(tmp_path / "spool", server.url) as backfill:
        while backfill.step(
            Known(nodes=[], owners={}, since=ORIGIN + 22 * HOUR), lambda: ORIGIN + 23 * HOUR + 200
        ):
            pass
        assert [entry.covers for entry in backfill.spool.waiting()] == ["history", "usage"]
        store(tmp_path / "hub", [entry.path.read_bytes() for entry in backfill.spool.waiting()])
    rows = {row.key["pod"]: row.utilization for row in gpuhour.report(tmp_path / "hub", by="pod").rows}
    assert (rows["ml/a"], rows["ml/b"]) == close((1, 0.25))


def test_doctor_says_which_nodes_are_not_heard(user, control_plane, server):
    control_plane.add_namespace("ml")
    running = sharer("a", 10, 20)
    running["spec"]["containers"][0]["image"] = "none"
    metadata = {name: running["metadata"][name] for name in ("name", "namespace", "annotations")}
    control_plane.create({**running, "metadata": metadata})
    control_plane.run_pods("ml", 1)

    done = user.run("doctor", "--format", "json", "--prometheus", server.url)
    (check,) = (one for one in json.loads(done.stdout)["checks"] if one["name"] == "vgpu")
    assert (check["status"], "from n1" in check["detail"]) == ("warn", True)
    assert "podMonitor.enabled=true" in check["cure"]


def test_doctor_tells_memory_alone_from_both():
    noted = {vgpu.CARD: "GPU-n1-0"}
    pod = Pod(uid="u", namespace="ml", name="a", last_seen=0, node="n1", phase="Running", annotations=noted)
    live = Batch(source="dump", observed_at=0, span=Span(0, 0), pods=[pod])
    heard = [bucketize({key: str(text) for key, text in labels("a").items()}, np.zeros(1), np.ones(1), 60)]
    (blind,) = check_virtual_gpus({vgpu.MEMORY_METRIC: heard}, live)
    (sound,) = check_virtual_gpus({vgpu.MEMORY_METRIC: heard, vgpu.USE_METRIC: heard}, live)
    assert (blind.status, vgpu.USE_METRIC in blind.detail, sound.status) == ("warn", True, "ok")
