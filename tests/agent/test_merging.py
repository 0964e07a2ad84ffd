"""A push a minute leaves few files and manifests, and the same figures."""

import os
import random
from collections import Counter

import pyarrow.parquet as pq
import pytest

import gpuhour
from gpuhour.ledger.plan import Planner
from gpuhour.model.times import DAY, Span
from gpuhour.store import workspace as workspaces
from gpuhour.store.merging import MOST_SMALL_FILES
from gpuhour.store.workspace import Change, Workspace
from tests.agent.scenes import MIDNIGHT, Scene, busy_scene, gpu_seconds, node, pod, readings, store


def files(data):
    return Workspace(str(data)).manifest().clusters["east"].files


@pytest.mark.parametrize("shuffled", [False, True])
def test_merged_pushes_over_midnight_give_each_pod_its_seconds(tmp_path, shuffled):
    scene, held = busy_scene(seed=shuffled, start=-570, pushes=26)
    if shuffled:
        random.Random(1).shuffle(scene.bundles)
    merged, apart = scene.store(tmp_path / "merged"), scene.store(tmp_path / "apart", merging=False)
    found = gpu_seconds(merged)
    assert {name: seconds for name, seconds in found.items() if "/" in name} == held
    assert gpu_seconds(merged, "team,node,day") == gpu_seconds(apart, "team,node,day")
    counts = Counter((file.kind, file.day - MIDNIGHT // DAY) for file in files(merged))
    assert counts["pods", -1] == counts["nodes", -1] == 1
    assert max(counts.values()) <= MOST_SMALL_FILES
    if not shuffled:
        assert gpuhour.explain(merged).pools == gpuhour.explain(apart).pools
        before = files(merged)
        assert files(scene.store(merged)) == before


def test_readings_are_merged_and_an_overlap_never_adds(tmp_path):
    Scene().list(node(), pod(gpus=2)).at(6000).cut().store(tmp_path)
    pushes = [readings(start, 0.25 if start < 3000 else 0.75) for start in range(300, 6000, 300)]
    store(tmp_path, [*pushes[:3], readings(0, 0.25, buckets=3), *pushes[3:]])
    total = gpuhour.report(tmp_path).total
    assert (round(total.measured_gpu_hours * 3600), round(total.utilization, 6)) == (12000, 0.5)
    assert max(Counter(file.kind for file in files(tmp_path)).values()) <= MOST_SMALL_FILES + 1


def test_an_object_keeps_the_first_and_last_look_at_each_state(tmp_path):
    def priority(value):
        metadata = {"name": "high"}
        return {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": metadata,
            "value": value,
        }

    scene = Scene(-600).list(node(), priority(1))
    for now in range(-540, 1, 60):
        scene.at(now).put(priority(1 if now < -300 else 2)).cut()
    (merged, _) = [file for file in files(scene.store(tmp_path)) if file.kind == "objects"]
    seen = pq.read_table(tmp_path / merged.path)["seen"].to_pylist()
    assert [time - MIDNIGHT for time in seen] == [-540, -360, -300, -60]


def test_replaced_files_stay_for_a_day_and_then_go(tmp_path):
    scene, _ = busy_scene(seed=3, start=0, pushes=14)
    store(tmp_path, scene.bundles[:6])
    pinned = {file.path for file in files(tmp_path) if file.kind == "nodes"}
    store(tmp_path, scene.bundles[6:8])
    assert not pinned & {file.path for file in files(tmp_path)}
    for _ in range(2):
        Workspace(str(tmp_path)).sweep()
    assert all((tmp_path / path).exists() for path in pinned)
    for note in (tmp_path / "superseded").iterdir():
        os.utime(note, (0, note.stat().st_mtime - DAY - 60))
    Workspace(str(store(tmp_path, scene.bundles[8:]))).sweep()
    assert not any((tmp_path / path).exists() for path in pinned)
    assert Workspace(str(tmp_path)).damaged(files(tmp_path)) == []


def test_manifests_are_bounded_and_a_stalled_writer_still_lands(tmp_path, monkeypatch):
    monkeypatch.setattr(workspaces, "MOST_MANIFESTS", 5)
    workspace, others = Workspace(str(tmp_path)), iter(range(12))

    def stall(manifest):
        for number in others:
            workspace.commit(Change(taken={f"other-{number}": 1}))
        manifest.taken["slow"] = 1

    assert workspace.revise(stall)
    assert len(workspace.manifest().taken) == 13
    assert len(list((tmp_path / "manifests").iterdir())) == 5


def test_todays_pushes_leave_yesterdays_ledger_alone(tmp_path):
    scene, _ = busy_scene(seed=4, start=-120, pushes=5)

    def yesterday(bundles):
        cluster = Workspace(str(store(tmp_path, bundles))).manifest().clusters["east"]
        return list(Planner("east", cluster).days(Span(MIDNIGHT - 120, MIDNIGHT)))

    assert yesterday(scene.bundles[:3]) == yesterday(scene.bundles[3:]) != []
