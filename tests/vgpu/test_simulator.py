"""The simulated driver is the judge of the other tests, so here it is tried alone, with no library."""

import ctypes
import subprocess
import time

import pytest

from tests.vgpu import simulated
from tests.vgpu.rig import MIB, MS, NOT_INITIALIZED, OUT_OF_MEMORY, until
from tests.vgpu.simulated import building, entries

UNSUPPORTED, INVALIDATED, IMPLICIT = 900, 901, 906


@pytest.fixture
def bare(module_rig, card):
    yield module_rig.unconfined(card)
    module_rig.clear()


def test_every_variant_resolves_to_its_own_exported_function():
    driver, found = ctypes.CDLL(str(simulated.build() / "libcuda.so.1")), {}
    for variant in entries.variants(building.INCLUDE):
        address, flags = ctypes.c_void_p(), ctypes.c_uint64(2 if variant.suffix else 1)
        driver.cuGetProcAddress_v2(variant.name.encode(), ctypes.byref(address), variant.version, flags, None)
        assert address.value == ctypes.cast(driver[variant.symbol], ctypes.c_void_p).value, variant
        assert found.setdefault(address.value, variant) == variant
    assert len(found) > 700
    assert driver.cuGetExportTable(None, None) == 801


@pytest.mark.parametrize("name", ["libcuda.so.1", "libnvidia-ml.so.1"])
def test_the_libraries_need_only_libc(name):
    dynamic = subprocess.check_output(["readelf", "-d", simulated.build() / name], text=True)
    needed = [line.split("[")[1] for line in dynamic.splitlines() if "NEEDED" in line]
    assert all(one.startswith(("libc.so", "ld-linux")) for one in needed)


def test_time_is_divided_evenly_and_ends_with_the_process(bare, card):
    first, second = bare.run(), bare.run()
    for client in (first, second):
        for _ in range(30):
            client("launch", 2000 * MS)
    start = time.monotonic()
    time.sleep(0.05)
    assert [card.busy(start, start + 0.04, one.pid) for one in (first, second)] == pytest.approx(
        [0.02] * 2, 1e-3
    )
    first.kill()
    assert (card.account(first.pid).queued_ns, card.account().bytes) == (0, 300 * MIB)
    start = time.monotonic()
    time.sleep(0.02)
    assert card.busy(start, start + 0.01, second.pid) == pytest.approx(0.01, 1e-3)


def test_work_takes_its_time_and_a_full_queue_blocks(bare, card):
    client, start = bare.run(), time.monotonic()
    client("launch", 30 * MS)
    client("synchronize")
    assert card.busy(start, time.monotonic()) == pytest.approx(0.03)
    client("work", "kernels", 2000 * MS)
    until(lambda: card.account().launches > 1024, "the queue to fill")
    assert card.account().queued_ns <= 1024 * 2000 * MS


def test_forbidden_calls_invalidate_a_capture_and_a_forked_child_has_no_cuda(bare):
    client = bare.run("bindings")
    for how in ("context", "stream", "event", "allocation"):
        assert client("spoil_capture", how) == [UNSUPPORTED, INVALIDATED], how
    assert client("spoil_capture", "legacy") == [IMPLICIT, INVALIDATED]
    assert client("child", "fork", MIB) == NOT_INITIALIZED


def test_memory_stays_until_nothing_keeps_it(bare, card):
    client = bare.run("bindings")

    def held():
        return card.account().bytes // MIB - 300

    for how, after_free, after_waiting in [
        ("plain", 0, 0),
        ("mapped", 0, 0),
        ("retained", 0, 0),
        ("stream_ordered", 64, 0),
        ("hoarding_pool", 64, 64),
    ]:
        client("allocate", how, 64 * MIB)
        assert held() == 64, how
        client("free")
        assert held() == after_free, how
        client("synchronize")
        assert held() == after_waiting, how
    assert client.result("allocate", "plain", card.memory_mib * MIB) == OUT_OF_MEMORY
    client("allocate", "plain", 64 * MIB)
    client("end_context", "reset")
    assert card.account().bytes == 64 * MIB, "pools outlive a context"
