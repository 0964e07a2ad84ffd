"""Does anybody hang when a client or the daemon is killed or frozen?"""

import signal
from collections.abc import Callable
from functools import partial

from gpuhour.vgpu.hardware import judging, measuring
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.rig import Ask, Rig

_STRUCK, _RECOVERED, _END = 0.4, 1.9, 2.4  # seconds into the run
_WAIT_MS = 1500  # the gates open after a second without the daemon
_BUSY_PERCENT = 80  # the driver's own time slicing loses some of the card


def strike(victim: str, number: signal.Signals, rig: Rig) -> Verdict:
    """The client that is struck is the larger, which most likely has the turn."""
    load = measuring.products(rig)
    jobs = [(container.worker, load) for container in rig.containers(Ask(20), Ask(5))]
    rate, _ = measuring.alone(rig, jobs)
    struck = jobs[0][0] if victim == "client" else rig.daemon
    assert struck
    begin = measuring.start(jobs, _END)
    measuring.sleep_until(begin + _STRUCK)
    struck.signal(number)
    times = [measuring.finished(worker, begin + _END) for worker, _ in jobs if worker is not struck]
    wait = 1000 * max(judging.longest_wait(one, begin + _STRUCK, begin + _END) for one in times)
    total = 100 * sum(judging.rate(one, begin + _RECOVERED, begin + _END) for one in times) / rate

    if number == signal.SIGSTOP:
        struck.signal(signal.SIGCONT)
        if victim == "client":
            measuring.finished(jobs[0][0], begin + _END)
    elif victim == "client":
        struck.end()
    else:
        rig.start_daemon()
    figures = {"longest_wait_ms": wait, "percent_afterwards": total}
    summary = f"the longest wait was {wait:.0f} ms, then {total:.1f}% of the card was used"
    faults = {"a container hung": wait > _WAIT_MS, "the card stayed idle": total < _BUSY_PERCENT}
    if victim == "daemon":
        rig.wait_for_daemon()
        end = measuring.start(jobs, 1.1) + 1.1
        large, small = (judging.rate(measuring.finished(worker, end), end - 0.9, end) for worker, _ in jobs)
        figures["larger_percent_once_back"] = again = 100 * large / rate
        summary += f", and {judging.slashed([again, 100 * small / rate], 0)} once it was back"
        faults["the shares did not come back"] = not large > 2 * small > 0
    return judging.verdict(summary, figures, faults)


CASES: dict[str, Callable[[Rig], Verdict]] = {
    "frozen-daemon": partial(strike, "daemon", signal.SIGSTOP),
    "killed-daemon": partial(strike, "daemon", signal.SIGKILL),
    "frozen-client": partial(strike, "client", signal.SIGSTOP),
    "killed-client": partial(strike, "client", signal.SIGKILL),
}
