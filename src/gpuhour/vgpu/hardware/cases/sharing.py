"""Does each container complete its share of work?"""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gpuhour.model.vgpu import Policy
from gpuhour.vgpu.hardware import judging, measuring
from gpuhour.vgpu.hardware.judging import Verdict, slashed
from gpuhour.vgpu.hardware.measuring import Load, products
from gpuhour.vgpu.hardware.processes import Worker
from gpuhour.vgpu.hardware.rig import Ask, Rig

_WAKE_MS = 100
_WAKE_POINTS = 10  # a window of a few turns cannot show a share more finely
_IDLE_SECONDS = (1.3, 0.3, 0.3)


def _judged(
    rig: Rig, jobs: Sequence[tuple[Worker, Load]], expected: Sequence[int], seconds: float
) -> Verdict:
    got, figures = measuring.side_by_side(rig, jobs, seconds)
    result = judging.split(got, expected, figures)
    return replace(result, summary=f"{result.summary}, NVML {slashed(figures['nvml_percent'], 0)}")


def split(
    requests: Sequence[int],
    expected: Sequence[int],
    rig: Rig,
    *,
    policy: Policy = Policy.BURST,
    loads: Callable[[Rig], Sequence[Load]] | None = None,
    seconds: float = 2,
) -> Verdict:
    """Containers past the end of `expected` have a context and stay idle."""
    containers = rig.containers(*(Ask(percent, policy) for percent in requests))
    chosen = loads(rig) if loads else [products(rig)] * len(expected)
    jobs = [(container.worker, load) for container, load in zip(containers, chosen, strict=False)]
    return _judged(rig, jobs, expected, seconds)


def without_library(rig: Rig) -> Verdict:
    """What the driver's own time slicing gives the pair that asked for 20 and 5."""
    jobs = [(rig.unconfined(name), products(rig)) for name in ("baseline", "rival")]
    got, figures = measuring.side_by_side(rig, jobs, 1)
    summary = f"{slashed(got)}, {100 - sum(got):z.1f} lost, NVML {slashed(figures['nvml_percent'], 0)}"
    return Verdict("noted", summary, judging.split(got, (80, 20), figures).figures)


def capture(rig: Rig) -> Verdict:
    capturing, busy = (container.worker for container in rig.containers(Ask(20), Ask(5)))
    load = products(rig)
    measuring.prepare([(capturing, load), (busy, load)])
    begin = measuring.start([(busy, load)], 1.3)
    measuring.sleep_until(begin + 0.1)
    figures = capturing.call("capture", load, begin + 1.2)
    steps = sum(begin + 0.2 < at < begin + 1.2 for at in measuring.finished(busy, begin + 1.3))
    faults = {
        "the graphs computed the wrong sum": figures["counted"] != figures["expected"],
        "nothing was captured": not figures["captures"],
        "the neighbour did not run": not steps,
    }
    summary = f"{figures['captures']} captures beside a busy neighbour"
    return judging.verdict(summary, figures | {"neighbour_steps": steps}, faults)


def back_from_idle(rig: Rig) -> Verdict:
    waking, busy = (container.worker for container in rig.containers(Ask(20), Ask(5)))
    load, work = products(rig), 0.6
    rate, _ = measuring.alone(rig, [(waking, load), (busy, load)])
    seconds = sum(_IDLE_SECONDS) + len(_IDLE_SECONDS) * work
    woken = measuring.start([(busy, load)], seconds)
    waits, percents = [], []
    for idle in _IDLE_SECONDS:
        woken = max(woken + idle, time.monotonic() + measuring.LEAD_SECONDS)
        waking.send("run", load, woken, woken + work)
        times = measuring.finished(waking, woken + work)
        waits.append(1000 * (min(times, default=woken + work) - woken))
        percents.append(100 * judging.rate(times, woken + _WAKE_MS / 1000, woken + work) / rate)
        woken += work
    measuring.finished(busy, woken)
    share = statistics.fmean(percents)
    return judging.verdict(
        f"first step done after {slashed(waits, 0)} ms, then {share:.1f} for 80",
        {"idle_seconds": _IDLE_SECONDS, "first_step_ms": waits, "percent": percents},
        {"it waited too long": max(waits) > _WAKE_MS, "it lacked its share": share < 80 - _WAKE_POINTS},
    )


def _unequal(rig: Rig) -> list[Load]:
    return [products(rig, 0.0002), products(rig, 0.025)]


def _graphs(rig: Rig) -> list[Load]:
    return [products(rig, name="replayed_products")] * 2


_pair = partial(split, (20, 5), (80, 20))
CASES: dict[str, Callable[[Rig], Verdict]] = {
    "shares-isolated-20": partial(split, (20,), (20,), policy=Policy.ISOLATED),
    "shares-isolated-50": partial(split, (50,), (50,), policy=Policy.ISOLATED),
    "shares-10-90": partial(split, (10, 90), (10, 90), seconds=3),
    "shares-5-5-idle": partial(split, (5, 5, 10), (50, 50)),
    "shares-5-5-10": partial(split, (5, 5, 10), (25, 25, 50)),
    "shares-lone-20": partial(split, (20,), (100,), seconds=1),
    "shares-no-library": without_library,
    "shares-20-5": partial(_pair, seconds=2.5),
    "shares-unequal": partial(_pair, loads=_unequal, seconds=4),
    "shares-graphs": partial(_pair, loads=_graphs, seconds=2.5),
    "shares-training": partial(_pair, loads=lambda _: [measuring.TRAINING] * 2, seconds=2.5),
    "shares-capture": capture,
    "shares-from-idle": back_from_idle,
}
