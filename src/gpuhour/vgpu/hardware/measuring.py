"""Runs workloads side by side, and gives what each completes as a percentage of its rate alone."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from gpuhour.vgpu.hardware import judging
from gpuhour.vgpu.hardware.processes import FIRST_USE_SECONDS, Broken, Worker
from gpuhour.vgpu.hardware.rig import Rig

Load = tuple[Any, ...]  # a name in inside/loads.py, and its arguments
TRAINING: Load = ("training",)
LEAD_SECONDS = 0.05  # for a command to reach every worker
_SETTLE_SECONDS = 0.4
_STEP_SECONDS = 0.003
_LATE_SECONDS = 6


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def prepare(jobs: Sequence[tuple[Worker, Load]]) -> None:
    for worker, load in jobs:
        worker.send("prepare", load)
    for worker, _ in jobs:
        worker.receive(FIRST_USE_SECONDS)


def start(jobs: Sequence[tuple[Worker, Load]], seconds: float) -> float:
    """Returns when they begin."""
    begin = time.monotonic() + LEAD_SECONDS
    for worker, load in jobs:
        worker.send("run", load, begin, begin + seconds)
    return begin


def finished(worker: Worker, end: float) -> list[float]:
    return list(worker.receive(max(end - time.monotonic(), 0) + _LATE_SECONDS))


def steady_rate(worker: Worker, load: Load, seconds: float = 0.3) -> float:
    prepare([(worker, load)])
    end = start([(worker, load)], 0.1 + seconds) + 0.1 + seconds
    times = finished(worker, end)
    if len(times) < 2 or times[0] >= end:
        raise Broken(f"{worker.name} finished too few steps to time")
    return judging.rate(times, max(end - seconds, times[0]), min(end, times[-1]))


def products(rig: Rig, kernel_seconds: float = 0.0005, name: str = "products") -> Load:
    """Matrix products, sized so that one takes about this long on this card."""
    if rig.product_seconds is None:
        rig.product_seconds = 1 / (4 * steady_rate(rig.unconfined(), ("products", 2048, 4), 0.2))
    size = 256 * max(round(2048 * (kernel_seconds / rig.product_seconds) ** (1 / 3) / 256), 1)
    return (name, size, max(round(_STEP_SECONDS / kernel_seconds), 1))


def alone(rig: Rig, jobs: Sequence[tuple[Worker, Load]]) -> list[float]:
    """Prepares the jobs, and gives the rate of each one's load when unconfined. Clocks drift, so ask anew."""
    baseline = rig.unconfined()
    prepare([*jobs, *([(baseline, jobs[0][1])] if baseline not in dict(jobs) else [])])
    rates = {load: steady_rate(baseline, load) for load in dict.fromkeys(load for _, load in jobs)}
    return [rates[load] for _, load in jobs]


def side_by_side(
    rig: Rig, jobs: Sequence[tuple[Worker, Load]], seconds: float
) -> tuple[list[float], dict[str, Any]]:
    rates = alone(rig, jobs)
    begin = start(jobs, _SETTLE_SECONDS + seconds) + _SETTLE_SECONDS
    end = begin + seconds
    sleep_until(begin)
    since, samples, conditions = time.time_ns() // 1000, [], []
    while time.monotonic() + 0.5 < end + 0.05:
        time.sleep(0.48)
        samples += rig.card.utilisation(since)
        since = max([since, *(at for at, _, _ in samples)])
        conditions.append(rig.card.condition())
    times = [finished(worker, end) for worker, _ in jobs]
    by_nvml = [[percent for _, pid, percent in samples if pid == worker.pid] for worker, _ in jobs]
    figures = {
        "loads": [load for _, load in jobs],
        "seconds": seconds,
        "alone_steps_per_second": rates,
        "longest_wait_ms": [1000 * judging.longest_wait(one, begin, end) for one in times],
        "nvml_percent": [statistics.fmean(one) if one else None for one in by_nvml],
        "nvml_samples": by_nvml,
        "card": conditions,
    }
    return [
        100 * judging.rate(one, begin, end) / rate for one, rate in zip(times, rates, strict=True)
    ], figures
