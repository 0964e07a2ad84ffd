"""The cases, in an order that lets each keep many of the workers of the one before. Any can run alone."""

from collections.abc import Callable, Sequence

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.vgpu.hardware.cases import coverage, failures, overhead, quota, sharing
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.rig import Rig

CASES: dict[str, Callable[[Rig], Verdict]] = {
    **coverage.CASES,
    **quota.CASES,
    **sharing.CASES,
    **failures.CASES,
    **overhead.CASES,
}


def choose(only: Sequence[str]) -> list[str]:
    """Each of `only` is a case, or the first words of several."""
    chosen = set() if only else set(CASES)
    for word in only:
        found = {word} if word in CASES else {name for name in CASES if name.startswith(f"{word}-")}
        if not found:
            raise BadInput(f"--only {excerpt(word)} is no case or group. The cases are {', '.join(CASES)}.")
        chosen |= found
    return [name for name in CASES if name in chosen]
