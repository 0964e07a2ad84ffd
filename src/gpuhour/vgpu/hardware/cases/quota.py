"""Does the memory quota hold? NVML judges, from outside."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuhour.vgpu import shares
from gpuhour.vgpu.hardware.card import MIB
from gpuhour.vgpu.hardware.judging import Verdict, peak_faults, refusal_faults, verdict
from gpuhour.vgpu.hardware.processes import ANSWER_SECONDS, Worker
from gpuhour.vgpu.hardware.rig import QUOTA_MIB, Ask, Rig

_PIECE_MIB = 64
_TOO_MUCH_MIB = QUOTA_MIB + 1024
_SOME_MIB = 1024
_MEASURED_SECONDS = 1.3


class _Watched:
    """A new container, and the most memory that it has been seen to have."""

    def __init__(self, rig: Rig, allocator: str = "native", processes: int = 1) -> None:
        rig.containers()
        self._card = rig.card
        self._others_mib = rig.card.used_mib()
        [self.container] = rig.containers(Ask(50, allocator=allocator, processes=processes))
        self.peak_mib = 0
        # What the first kernel brings with it is charged at the daemon's next look, within a second.
        self.charged_late_mib = self.used_mib() - self.charged_mib()
        deadline = time.monotonic() + _MEASURED_SECONDS
        while self.used_mib() - self.charged_mib() > 4 and time.monotonic() < deadline:
            time.sleep(0.05)

    def used_mib(self) -> int:
        listed = self._card.processes()
        sizes = [listed.get(worker.pid) for worker in self.container.workers if worker.lives()]
        if None in sizes:  # NVML's PIDs are those of another namespace
            return self._card.used_mib() - self._others_mib
        return sum(size or 0 for size in sizes)

    def charged_mib(self) -> int:
        return shares.occupancy(self.container.share).used_bytes // MIB

    def take(self, mib: int, worker: Worker | None = None, command: str = "fill") -> dict[str, Any]:
        worker = worker or self.container.worker
        worker.send(command, mib, _PIECE_MIB)
        deadline = time.monotonic() + ANSWER_SECONDS
        while not worker.answered(0.01) and time.monotonic() < deadline:
            self.peak_mib = max(self.peak_mib, self.used_mib())
        answer, used = worker.receive(1), self.used_mib()
        self.peak_mib = max(self.peak_mib, used)
        return {**answer, "nvml_mib": used, "charged_mib": self.charged_mib()}

    def verdict(self, more: str, figures: dict[str, Any], faults: dict[str, bool], filled: bool) -> Verdict:
        return verdict(
            f"peak {self.peak_mib} of {QUOTA_MIB} MiB, {more}",
            {"quota_mib": QUOTA_MIB, "peak_mib": self.peak_mib, **figures},
            faults | peak_faults(self.peak_mib, QUOTA_MIB, filled=filled),
        )


def under(allocator: str, rig: Rig) -> Verdict:
    watched = _Watched(rig, allocator)
    worker = watched.container.worker
    first = watched.take(_TOO_MUCH_MIB)
    in_use = worker.call("allocator")
    worker.call("release")
    freed = {"nvml_mib": watched.used_mib(), "charged_mib": watched.charged_mib()}
    again = watched.take(_TOO_MUCH_MIB)
    faults = {
        f"PyTorch used the {in_use} allocator": in_use != allocator,
        "freed memory did not come back": again["mib"] < first["mib"] - _PIECE_MIB,
    }
    summary = f"tensors {first['mib']}, and {again['mib']} after a free"
    figures = {"first": first, "freed": freed, "again": again}
    return watched.verdict(summary, figures, refusal_faults(first) | faults, filled=True)


def in_graph(allocator: str, rig: Rig) -> Verdict:
    """Under cudaMallocAsync the graph itself allocates, and the library learns how much only by uploading it.

    So there the quota is passed for a moment, which is reported, and what is kept afterwards is judged.
    """
    watched, answers = _Watched(rig, allocator), {}
    for name, mib in (("small", _SOME_MIB), ("large", _TOO_MUCH_MIB), ("again", _SOME_MIB)):
        answers[name] = watched.take(mib, command="fill_in_graph")
        watched.container.worker.call("release")
    faults = refusal_faults(answers["large"], by_driver=True) | {
        "a graph within the quota failed": answers["small"]["mib"] != _SOME_MIB,
        "no graph ran after the refusal": answers["again"]["mib"] != _SOME_MIB,
    }
    summary = f"a graph of {_TOO_MUCH_MIB} got {answers['large'].get('error', 'no error')}"
    figures: dict[str, Any] = {**answers, "momentary_peak_mib": watched.peak_mib}
    if allocator == "cudaMallocAsync":
        summary += f", {watched.peak_mib} for a moment"
        watched.peak_mib = max(answer["nvml_mib"] for answer in answers.values())
    return watched.verdict(summary, figures, faults, filled=False)


def two_processes(rig: Rig) -> Verdict:
    watched = _Watched(rig, processes=2)
    one, other = watched.container.workers
    first = watched.take(_SOME_MIB, one)
    second = watched.take(_TOO_MUCH_MIB, other)
    one.call("release")
    freed = watched.take(_TOO_MUCH_MIB, other)
    other.end()
    killed = watched.take(_TOO_MUCH_MIB, one)
    faults = refusal_faults(second) | {
        "the first process was refused": first["mib"] != _SOME_MIB,
        "freed memory did not come back": freed["mib"] < first["mib"] - _PIECE_MIB,
        "a killed process kept its memory": killed["mib"] < second["mib"] + freed["mib"],
    }
    summary = (
        f"tensors {first['mib']}+{second['mib']}, {freed['mib']} after a free, {killed['mib']} after a kill"
    )
    figures = {"first": first, "second": second, "after_free": freed, "after_kill": killed}
    return watched.verdict(summary, figures, faults, filled=True)


def reported(rig: Rig) -> Verdict:
    watched = _Watched(rig)
    watched.take(_SOME_MIB)
    told = watched.container.worker.call("reported", rig.card.uuid)
    free = QUOTA_MIB - watched.used_mib()
    faults = {
        f"{name} is {mib}": mib != QUOTA_MIB if name.endswith("total") else abs(mib - free) > _PIECE_MIB
        for name, mib in told.items()
    }
    summary = f"told {told['mem_get_info_free']} free of {told['mem_get_info_total']} MiB, truly {free}"
    return verdict(summary, {"quota_mib": QUOTA_MIB, "free_mib": free, "told": told}, faults)


def context(rig: Rig) -> Verdict:
    watched = _Watched(rig)
    pids, listed = shares.occupancy(watched.container.share).pids, rig.card.processes()
    used, charged = watched.used_mib(), watched.charged_mib()
    hooked = sum(slot.held_bytes for slot in watched.container.slots()) // MIB
    match = bool(pids) and set(pids) <= set(listed)
    figures = {"context_mib": used - hooked, "nvml_mib": used, "charged_mib": charged, "pids_match": match}
    faults = {
        "NVML's PIDs are not ours: use the host's PID namespace": not match,
        "the charge is wrong": abs(charged - used) > _PIECE_MIB,
    }
    late = figures["charged_late_mib"] = watched.charged_late_mib
    summary = f"a context takes {used - hooked} MiB; {charged} of {used} charged, {late} of them late"
    return verdict(summary, figures, faults)


CASES: dict[str, Callable[[Rig], Verdict]] = {
    "quota-default": partial(under, "native"),
    "quota-expandable": partial(under, "expandable"),
    "quota-async": partial(under, "cudaMallocAsync"),
    "quota-graph": partial(in_graph, "native"),
    "quota-graph-async": partial(in_graph, "cudaMallocAsync"),
    "quota-processes": two_processes,
    "quota-reported": reported,
    "quota-context": context,
}
