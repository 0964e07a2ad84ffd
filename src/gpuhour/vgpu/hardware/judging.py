"""From what was measured to a verdict. No I/O."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

POINTS = 3
OVER_QUOTA_MIB = 32  # kernels are loaded on first use, and are charged only afterwards
UNDER_QUOTA_MIB = 256


@dataclass(frozen=True)
class Verdict:
    status: Literal["pass", "fail", "noted", "skip"]
    summary: str
    figures: dict[str, Any] = field(default_factory=dict)


def verdict(summary: str, figures: dict[str, Any], faults: Mapping[str, bool]) -> Verdict:
    found = [fault for fault, present in faults.items() if present]
    return Verdict("fail" if found else "pass", "; ".join([*found, summary]), figures)


def _done_by(finished: Sequence[float], moment: float) -> float:
    count = bisect.bisect_right(finished, moment)
    if count in (0, len(finished)):
        return count
    return count + (moment - finished[count - 1]) / (finished[count] - finished[count - 1])


def rate(finished: Sequence[float], start: float, end: float) -> float:
    """Steps a second, given when each was finished. A step that straddles an edge counts in part."""
    return (_done_by(finished, end) - _done_by(finished, start)) / (end - start)


def longest_wait(finished: Sequence[float], start: float, end: float) -> float:
    moments = [start, *(moment for moment in finished if start < moment < end), end]
    return max(later - earlier for earlier, later in itertools.pairwise(moments))


def slashed(values: Sequence[float | None], digits: int = 1) -> str:
    return "/".join("?" if value is None else f"{value:.{digits}f}" for value in values)


def split(got: Sequence[float], expected: Sequence[float], figures: dict[str, Any]) -> Verdict:
    """`got` is each container's completed work, as a percentage of what it does alone and unconfined."""
    total = sum(got)
    ratio = [100 * one / total if total else None for one in got]
    miss = max(abs(one - wanted) for one, wanted in zip(got, expected, strict=True))
    summary = f"{slashed(got)} for {slashed(expected, 0)}"
    if len(got) > 1:
        summary += f", ratio {slashed(ratio)}, {sum(expected) - total:z.1f} lost"
    measured = {"percent": got, "expected": expected, "ratio": ratio, "lost_points": sum(expected) - total}
    return verdict(summary, measured | figures, {f"off by {miss:.1f} points": miss > POINTS})


def coverage(seen: Sequence[Sequence[Any]], counted: int, digests: Sequence[str]) -> Verdict:
    """`seen` is the profiler's (kind, name, call). All the kernels of a graph come from one call."""
    kernels = {call for kind, _, call in seen if kind == "kernel"}
    others = {call for kind, name, call in seen if kind == "gpu_memset" or "DtoD" in name} - kernels
    expected, same = len(kernels) + len(others), len(set(digests)) == 1
    figures = {
        "library_launches": counted,
        "profiler_launches": len(kernels),
        "profiler_fills_and_copies": len(others),
        "profiler_names": sorted({name for _, name, _ in seen}),
        "digests": digests,
    }
    summary = f"library {counted}, profiler {expected}" + ", equal results" * same
    faults = {
        "the profiler saw nothing": not expected,
        "launches escaped the library": counted < expected,
        "the library counted more than ran": 0 < expected < counted,
        "the results differ": not same,
    }
    return verdict(summary, figures, faults)


def peak_faults(peak_mib: int, quota_mib: int, *, filled: bool) -> dict[str, bool]:
    return {
        "the quota was passed": peak_mib > quota_mib + OVER_QUOTA_MIB,
        "the quota could not be reached": filled and peak_mib < quota_mib - UNDER_QUOTA_MIB,
    }


def refusal_faults(answer: Mapping[str, Any], *, by_driver: bool = False) -> dict[str, bool]:
    """PyTorch raises OutOfMemoryError only from its allocator. Elsewhere it passes on CUDA's words."""
    error = answer.get("error")
    right = error == "OutOfMemoryError" or (by_driver and "out of memory" in answer.get("message", ""))
    return {"nothing was refused": not error, f"refused with {error}": bool(error) and not right}
