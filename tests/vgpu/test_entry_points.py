"""Every way to the driver leads through the library."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import Holder, Limits, Policy
from gpuhour.vgpu import library, shares
from tests.vgpu import entry_points
from tests.vgpu.entry_points import NVIDIA
from tests.vgpu.simulated import Machine

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the audit reads x86-64 programs")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return library.build(tmp_path_factory.mktemp("library"))


@pytest.fixture
def confined(built, tmp_path):
    with Machine(tmp_path / "gpus") as machine:
        card = machine.add()
        share = shares.create(
            tmp_path / "share", Holder("a", "b", "c"), Limits(card.uuid, Policy.BURST, 20, 2**30)
        )
        inside = {"LD_PRELOAD": str(built), shares.VARIABLE: str(share.folder)}
        yield os.environ | machine.environment(card) | inside


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_the_table_is_what_the_headers_give():
    assert entry_points.TABLE.read_text() == entry_points.table()
    declared = (entry_points.HEADERS / "cuda.h").read_text()
    for symbol in entry_points.covered():
        assert re.search(rf"\b{re.sub('_pt(sz|ds)$', '', symbol)}\b", declared), symbol


def test_every_launch_and_allocation_in_the_headers_is_covered_or_exempt_for_a_reason():
    covered = {variant.name for variant in entry_points.covered().values()}
    suspects = {name for name in entry_points.variants() if entry_points.SUSPECT.search(name)}
    exempt = {name for name in suspects for names in entry_points.EXEMPT if re.fullmatch(names, name)}
    assert suspects - covered == exempt


def test_gated_calls_take_only_what_travels_in_one_word():
    handle = "CU(deviceptr_v2|stream|function|array|context)"
    word = rf".*\*.*|(unsigned( int| char| short| long long)?|int|size_t|{handle}) \w+"
    for variant in entry_points.covered().values():
        if entry_points.GATED.fullmatch(variant.name):
            assert all(re.fullmatch(word, one.strip()) for one in variant.parameters), variant


def static_runtime(folder):
    """What nvcc links into a program by default."""
    (folder / "start.c").write_text("int cudaFree(void *); int start(void *p) { return cudaFree(p); }")
    archive = NVIDIA / "cu13/lib/libcudart_static.a"
    run("cc", "-shared", "-fPIC", folder / "start.c", archive, "-lstdc++", "-o", folder / "static.so")
    return folder / "static.so", "start"


@pytest.mark.parametrize(
    ("runtime", "release"),
    [
        (lambda _: (NVIDIA / "cuda_runtime/lib/libcudart.so.12", "cudaFree"), 12),
        (lambda _: (NVIDIA / "cu13/lib/libcudart.so.13", "cudaFree"), 13),
        (static_runtime, 13),
    ],
    ids=["12", "13", "static"],
)
def test_the_real_libcudart_keeps_our_wrappers_and_nothing_bare(runtime, release, confined, tmp_path):
    audit = Path(__file__).with_name("audit.py")
    variants = json.dumps(entry_points.covered())
    done = run(sys.executable, audit, *runtime(tmp_path), input=variants, env=confined)
    found = json.loads(done.stdout)
    assert (found["bare"], done.stderr) == ([], "")
    both = ("cuLaunchKernel", "cuLaunchKernelEx", "cuGraphLaunch", "cuMemAllocAsync", "cuMemsetD8Async")
    expected = {"cuMemAlloc_v2", "cuMemGetInfo_v2", *both, *(f"{name}_ptsz" for name in both)}
    expected.add("cuMemcpyBatchAsync_v2" if release == 13 else "cuMemcpyBatchAsync")
    assert expected <= set(found["wrapped"])


def test_another_preloaded_library_still_finds_the_next_definition(confined, tmp_path):
    (tmp_path / "other.c").write_text(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n"
        'int getppid(void) { return dlsym(RTLD_NEXT, "getppid") == (void *)getppid ? 1 : 7; }'
    )
    run("cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", tmp_path / "other.c", "-o", tmp_path / "other.so")
    confined["LD_PRELOAD"] += f" {tmp_path / 'other.so'}"
    assert run(sys.executable, "-c", "import os; print(os.getppid())", env=confined).stdout == "7\n"


def test_a_program_that_does_not_use_cuda_sees_nothing_of_the_library(built):
    program = (
        "import ctypes, os; print(hasattr(ctypes.CDLL(None), 'cuInit'), len(os.listdir('/proc/self/task')))"
    )
    done = run(sys.executable, "-c", program, env={"LD_PRELOAD": str(built)})
    assert (done.stdout, done.stderr) == ("False 1\n", "")


def test_without_its_share_cuda_does_not_start_and_says_why(confined):
    confined[shares.VARIABLE] += "-gone"
    done = run(
        sys.executable, "-c", "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))", env=confined
    )
    assert done.stdout == "3\n"
    assert "share-gone/control cannot be read (No such file or directory)" in done.stderr


def test_the_library_asks_for_no_version_of_glibc(built):
    assert b"GLIBC" not in subprocess.check_output(["readelf", "--version-info", built])


def test_without_a_compiler_the_build_says_so_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "none"))
    with pytest.raises(Unavailable, match="needs a C compiler"):
        library.build(tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
