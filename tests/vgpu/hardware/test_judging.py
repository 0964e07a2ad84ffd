import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhour.vgpu.hardware import judging, record

KERNELS = [("kernel", "add", 1), ("kernel", "gemm", 2), ("gpu_memset", "Memset (Device)", 3)]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0.001, 0.1), st.floats(0.2, 1), st.floats(0.01, 1))
def test_a_steady_rate_is_exact_wherever_the_window_falls(step, start, length):
    finished = [step * count for count in range(1, int(2.2 / step))]
    assert judging.rate(finished, start, start + length) == pytest.approx(1 / step)


def test_a_container_that_stops_has_no_rate_and_waits_to_the_end():
    assert judging.rate([1, 2], 3, 5) == judging.rate([], 3, 5) == 0
    assert judging.longest_wait([1, 2, 9], 0.5, 5) == 3


@pytest.mark.parametrize(
    ("got", "status"),
    [((77, 20), "pass"), ((76.9, 20), "fail"), ((77, 23.1), "fail"), ((40, 10), "fail"), ((0, 0), "fail")],
)
def test_shares_are_judged_by_work_done_and_not_by_their_ratio(got, status):
    assert judging.split(got, (80, 20), {}).status == status


def test_a_split_tells_the_ratio_and_the_loss():
    assert judging.split((78, 19.5), (80, 20), {}).summary == "78.0/19.5 for 80/20, ratio 80.0/20.0, 2.5 lost"


@pytest.mark.parametrize(
    ("seen", "counted", "digests", "opening"),
    [
        (KERNELS, 3, "aa", "library 3, profiler 3, equal results"),
        (KERNELS, 2, "aa", "launches escaped"),
        (KERNELS, 4, "aa", "the library counted more"),
        (KERNELS, 3, "ab", "the results differ"),
        ([], 0, "aa", "the profiler saw nothing"),
        ([("kernel", "in a graph", 7)] * 9, 1, "aa", "library 1, profiler 1"),
        (
            [("gpu_memcpy", "Memcpy DtoD", 1), ("gpu_memcpy", "Memcpy HtoD", 2)],
            1,
            "aa",
            "library 1, profiler 1",
        ),
    ],
)
def test_coverage(seen, counted, digests, opening):
    result = judging.coverage(seen, counted, digests)
    assert result.summary.startswith(opening)
    assert (result.status == "pass") == opening.startswith("library")


def test_a_quota_must_be_reached_and_not_passed():
    def faulty(peak):
        return any(judging.peak_faults(peak, 4096, filled=True).values())

    assert [faulty(peak) for peak in (3839, 3840, 4128, 4129)] == [True, False, False, True]


def test_only_running_out_of_memory_counts_as_a_refusal():
    def faulty(by_driver=False, **answer):
        return any(judging.refusal_faults(answer, by_driver=by_driver).values())

    assert not faulty(error="OutOfMemoryError")
    assert not faulty(True, error="AcceleratorError", message="CUDA error: out of memory")
    assert faulty(error="AcceleratorError", message="CUDA error: out of memory")
    assert faulty(True, error="AcceleratorError", message="CUDA error: invalid value")
    assert faulty(mib=5120)


def test_what_is_saved_names_no_machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "trainer-7")
    text = 'File "/home/ann/venv/torch/x.py" on trainer-7, GPU-0a1b2c3d-1111-2222: 80.0/20.0/0, NVML ?/?/?'
    assert record.public({"a": [text]}) == {"a": ['File "x.py" on HOST, GPU: 80.0/20.0/0, NVML ?/?/?']}
