from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuhour.model import vgpu
from gpuhour.model.vgpu_status import NodeStatus
from gpuhour.vgpu.node.cards import Activity
from gpuhour.vgpu.node.metrics import exposition
from gpuhour.vgpu.node.use import UseMeter, occupancies
from gpuhour.vgpu.shares import Occupancy, remove
from tests.vgpu.node.builders import FIRST, occupied, share


@pytest.fixture
def pair(tmp_path):
    return share(tmp_path, "one"), share(tmp_path, "two", policy=vgpu.Policy.MEMORY_ONLY, percent=0)


def watch(pair, seconds, activity, pids=lambda _: ((11, 12), (21,))):
    """`activity` and `pids` are given the second."""
    meter = UseMeter(lambda _, since_us: activity(since_us // 10**6))
    for second in range(seconds + 1):
        now = {one: Occupancy(own, 1 << 30) for one, own in zip(pair, pids(second), strict=True)}
        found = meter.read(now, [FIRST], second)
    return found


def test_a_scrape_gets_the_last_minute_and_smi_the_last_seconds(pair):
    def activity(second):
        return Activity({11: 0.5, 12: 0.3} if second < 75 else {}, {11, 12, 21})

    one, two = watch(pair, 120, activity)
    assert (one.compute_use, one.compute_use_average) == (0, pytest.approx(0.2))
    assert (two.compute_use, two.compute_use_average) == (0, 0)


@pytest.mark.parametrize(
    ("activity", "pids", "expected"),
    [
        (None, ((11,), ()), [None, None]),
        (Activity({}, set()), ((11,), ()), [0, 0]),
        (Activity({11: 0.7, 12: 0.6}, {11, 12}), ((11, 12), ()), [1, 0]),
        (Activity({11: 0.7}, {11}), ((11,), (0,)), [0.7, None]),
        (Activity({9011: 0.7}, {9011, 9021}), ((11,), (21,)), [None, None]),
        (Activity({99: 0.7}, {11, 99}), ((11,), ()), [0, None]),
    ],
    ids=["unsupported", "idle", "capped", "hidden pid", "other pid namespace", "perhaps without the library"],
)
def test_use_is_zero_only_when_known_to_be(pair, activity, pids, expected):
    found = watch(pair, 2, lambda _: activity, lambda _: pids)
    assert [one.compute_use_average for one in found] == pytest.approx(expected)


def test_a_process_that_has_just_ended_still_counts(pair):
    one, _ = watch(
        pair, 1, lambda _: Activity({11: 0.4}, set()), lambda second: (() if second else (11,), ())
    )
    assert one.compute_use == pytest.approx(0.4)


@pytest.mark.parametrize(("known", "expected"), [(5, 0.4), (4, None)])
def test_half_of_the_time_must_be_measured(pair, known, expected):
    one, _ = watch(pair, 10, lambda second: Activity({11: 0.4}, {11}) if second < known else None)
    assert one.compute_use_average == pytest.approx(expected)


def test_memory_and_processes_come_from_the_slots(pair):
    remove(pair[1].folder)
    with occupied(pair[0], held_bytes=123) as pid:
        assert occupancies(pair) == {pair[0]: Occupancy((pid,), 123)}


def test_metrics_leave_out_what_is_unknown(pair):
    containers = watch(pair, 1, lambda _: Activity({11: 0.25}, {11}), lambda _: ((11,), (0,)))
    status = NodeStatus("gpu-1", datetime.now(UTC), True, [FIRST], containers)
    families = text_string_to_metric_families(exposition(status).decode())
    samples = [sample for family in families for sample in family.samples]
    assert {(one.name, one.labels.get("workload_pod")): one.value for one in samples} == {
        (vgpu.USE_METRIC, "one"): 0.25,
        (vgpu.REQUEST_METRIC, "one"): 0.2,
        **{(vgpu.MEMORY_METRIC, name): 1 << 30 for name in ("one", "two")},
        **{(vgpu.QUOTA_METRIC, name): 5 << 30 for name in ("one", "two")},
        ("gpuhour_vgpu_card_healthy", None): 1,
        ("gpuhour_vgpu_daemon_up", None): 1,
    }
    labels = ("gpu-1", "GPU-a", "0", "ml", "one", "main", "6")
    assert samples[0].labels == dict(zip(vgpu.METRIC_LABELS, labels, strict=True))
    assert exposition(None) == b""
