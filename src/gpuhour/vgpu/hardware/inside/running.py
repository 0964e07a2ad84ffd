"""The commands that run work, and count or time it. Times are time.monotonic(), which processes share."""

import functools
import hashlib
import json
import tempfile
import time
from array import array
from pathlib import Path
from typing import Any

import torch

from gpuhour.vgpu.hardware.inside import loads

_STEPS_AHEAD = 6


def begin() -> dict[str, Any]:
    torch.ones(1, device=loads.DEVICE).item()
    return {"pytorch": str(torch.__version__), "pytorch_cuda": torch.version.cuda}


@functools.cache
def _step(name: str, *arguments: int) -> loads.Step:
    torch.manual_seed(0)
    step = loads.LOADS[name](*arguments)
    for _ in range(2):
        step()
    torch.cuda.synchronize()
    return step


def prepare(load: list[Any]) -> None:
    _step(*load)


def _mark() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def run(load: list[Any], start: float, end: float) -> list[float]:
    """When each step was finished, by the card's own clock: a process held at the gate would look late."""
    step = _step(*load)
    origin = _mark()
    origin.synchronize()
    origin_at = time.monotonic()
    time.sleep(max(start - origin_at, 0))
    marks = []
    while time.monotonic() < end:
        step()
        marks.append(_mark())
        if len(marks) > _STEPS_AHEAD:
            marks[-_STEPS_AHEAD - 1].synchronize()
    torch.cuda.synchronize()
    return [origin_at + origin.elapsed_time(mark) / 1000 for mark in marks]


def launch_microseconds(launches: int, rounds: int) -> list[float]:
    """For each round, the time of one launch of a kernel that does next to nothing."""
    negate = torch.ones(1, device=loads.DEVICE).neg_
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(launches):
            negate()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / launches * 1e6)
    return times


_last: list[Any] = []


def repeat(load: list[Any], steps: int) -> None:
    step = _step(*load)
    _last[:] = [step() for _ in range(steps)]
    torch.cuda.synchronize()


def digest() -> str:
    """Of what `repeat` last computed."""
    values = _last[-1].detach().cpu().double().flatten().tolist()
    return hashlib.sha256(array("d", values)).hexdigest()[:16]


def profile(load: list[Any], steps: int) -> list[tuple[str, str, int]]:
    """Each thing that the card did: its kind, its name, and the number of the call that asked for it."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
        time.sleep(0.03)  # the profiler drops what seems to lie outside its window, and clocks differ
        repeat(load, steps)
        time.sleep(0.03)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    return [
        (event["cat"], event["name"][:100], event["args"]["correlation"])
        for event in events
        if event.get("cat") in ("kernel", "gpu_memset", "gpu_memcpy")
    ]


def capture(load: list[Any], end: float) -> dict[str, int]:
    """Capture and replay until `end`, with earlier work in flight so that the library is watching it."""
    step, graphs = _step(*load), []
    with torch.cuda.stream(torch.cuda.Stream()):
        count = torch.zeros(1, device=loads.DEVICE)
        count.add_(0)
        while time.monotonic() < end:
            graphs.append(graph := torch.cuda.CUDAGraph())
            step()
            step()
            graph.capture_begin()  # in the global mode, where another thread's call can spoil it
            count.add_(1)
            time.sleep(0.02)
            count.add_(1)
            graph.capture_end()
            graph.replay()
        return {"captures": len(graphs), "counted": int(count.item()), "expected": 2 * len(graphs)}


COMMANDS = (begin, prepare, run, launch_microseconds, repeat, digest, profile, capture)
