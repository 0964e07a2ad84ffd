"""Does every launch reach the library?"""

import importlib.util
from functools import partial

from gpuhour.vgpu.hardware import judging
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.processes import FIRST_USE_SECONDS, together
from gpuhour.vgpu.hardware.rig import Ask, Rig

_KINDS = ("plain", "copies", "cublas", "cudnn", "attention", "triton", "graph")
_STEPS = 5


def _possible(kind: str) -> bool:
    return kind != "triton" or importlib.util.find_spec("triton") is not None


def launches(kind: str, rig: Rig) -> Verdict:
    if not _possible(kind):
        return Verdict("skip", "Triton is not installed")
    [container] = rig.containers(Ask(100))
    profiled = rig.unconfined("profiled")  # not the baseline, as the profiler leaves a process slower
    both = [container.worker, profiled]
    together(both, "prepare", [kind], within=FIRST_USE_SECONDS)
    before = sum(slot.launches for slot in container.slots())
    container.worker.call("repeat", [kind], _STEPS)
    counted = sum(slot.launches for slot in container.slots()) - before
    profiled.send("profile", [kind], _STEPS)
    seen = profiled.receive(FIRST_USE_SECONDS)
    return judging.coverage(seen, counted, together(both, "digest"))


def lookups(rig: Rig) -> Verdict:
    [container] = rig.containers(Ask(100))
    for kind in filter(_possible, _KINDS):
        together([container.worker], "prepare", [kind], within=FIRST_USE_SECONDS)
    lines = sorted({line for line in container.worker.stderr().splitlines() if line.startswith("xgpu")})
    summary = f"{len(lines)} complaints, such as {lines[0]}" if lines else "every look-up was wrapped"
    return Verdict("fail" if lines else "pass", summary, {"unwrapped": lines})


CASES = {f"coverage-{kind}": partial(launches, kind) for kind in _KINDS} | {"coverage-lookups": lookups}
