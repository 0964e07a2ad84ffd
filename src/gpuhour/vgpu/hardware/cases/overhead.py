"""What does the library cost a container that has the card to itself?"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from gpuhour.model.vgpu import Policy
from gpuhour.vgpu.hardware import judging, measuring
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.rig import Ask, Rig


def cost(asks: Sequence[Ask], most_microseconds: float | None, rig: Rig) -> Verdict:
    """The two take turns, so that a drifting clock touches both."""
    workers = {"confined": rig.containers(*asks)[0].worker, "unconfined": rig.unconfined()}
    measuring.prepare([(worker, measuring.TRAINING) for worker in workers.values()])
    steps: dict[str, list[float]] = {name: [] for name in workers}
    launches: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(2):
        for name, worker in workers.items():
            steps[name].append(1000 / measuring.steady_rate(worker, measuring.TRAINING, 0.4))
    rig.wait_for_spares()
    for _ in range(4):
        for name, worker in workers.items():
            launches[name] += worker.call("launch_microseconds", 2000, 4)

    launch, bare_launch = map(min, launches.values())  # noise only ever adds
    step, bare_step = map(statistics.fmean, steps.values())
    added, slower = launch - bare_launch, 100 * (step / bare_step - 1)
    withheld = 100 - asks[0].percent if asks[0].policy is Policy.ISOLATED else 0
    return judging.verdict(
        f"{added:+.2f} µs on a launch of {bare_launch:.2f}, {slower:+.1f}% on a step of {bare_step:.1f} ms",
        {"added_us": added, "slower_percent": slower, "launch_us": launches, "step_ms": steps},
        {
            "launches are slow": most_microseconds is not None and added > most_microseconds,
            "training is slow": slower > judging.POINTS + withheld,
        },
    )


CASES: dict[str, Callable[[Rig], Verdict]] = {
    "overhead-neighbour": partial(cost, [Ask(20), Ask(5)], None),
    "overhead-alone": partial(cost, [Ask(20)], 1),
    "overhead-tracked": partial(cost, [Ask(99, Policy.ISOLATED)], None),
}
