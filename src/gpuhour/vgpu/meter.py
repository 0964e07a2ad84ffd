"""Memory that no hook sees, such as contexts: what NVML counts for a process, less what it declares."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from gpuhour.vgpu import pages
from gpuhour.vgpu.link import Link, Links

log = logging.getLogger(__name__)

ASKING = 1  # in a slot's `wants_measure`; it is 2 once the process has gone on
_LOOK = 0.05
_MEASURE = 1.0

Readings = Callable[[str], Mapping[int, int] | None]  # a card's UUID to the bytes of each process on it


class Nvml:
    """Gives no readings while NVML fails, and says so once."""

    def __init__(self) -> None:
        self._started = False
        self._complaint = ""

    def __call__(self, card: str) -> dict[int, int] | None:
        try:
            import pynvml

            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            found = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(card))
        except Exception as error:  # its own class cannot be named where it is not installed
            if str(error) != self._complaint:
                log.warning("NVML failed (%s), so contexts and modules do not count against quotas.", error)
            self._complaint = str(error)
            return None
        return {one.pid: one.usedGpuMemory for one in found if one.usedGpuMemory is not None}


def asked(link: Link) -> bool:
    """Whether a process is waiting to hear what its new context takes."""
    return any(
        slot.wants_measure == ASKING
        and link.measured(index)[0] != slot.token
        and pages.owner(link.slots, index) is not None
        for index, slot in enumerate(pages.read_slots(link.slots))
    )


def measure(card: str, links: Iterable[Link], readings: Readings) -> None:
    before = {link: pages.read_slots(link.slots) for link in links}
    if not any(before.values()):
        return
    used = readings(card)
    for link, slots in before.items():
        for index, (old, slot) in enumerate(zip(slots, pages.read_slots(link.slots), strict=False)):
            pid = pages.owner(link.slots, index)
            if old.wants_measure and old.token == slot.token and pid is not None:
                steady = old.changes == slot.changes
                _settle(link, index, slot, used.get(pid, 0) if used is not None and steady else None)


def _settle(link: Link, index: int, slot: pages.Slot, used: int | None) -> None:
    token, known = link.measured(index)
    if used is None:
        if token != slot.token:
            link.set_measured(index, slot.token, 0)
        return
    unseen = max(used - slot.held_bytes, 0)
    # An allocation under way is declared and not yet made, so a lower figure must be read twice.
    if token != slot.token or unseen > known or unseen == link.last_unseen.get(index):
        link.set_measured(index, slot.token, unseen)
    link.last_unseen[index] = unseen


def run(root: Path, stop: threading.Event, readings: Readings) -> None:
    """NVML can take long, so this has a thread and open files of its own."""
    due = 0.0
    with closing(Links(root)) as links:
        while not stop.wait(_LOOK):
            links.refresh()
            everyone = time.monotonic() >= due
            if everyone:
                due = time.monotonic() + _MEASURE
            for card in {link.share.limits.card for link in links if everyone or asked(link)}:
                measure(card, [link for link in links if link.share.limits.card == card], readings)
