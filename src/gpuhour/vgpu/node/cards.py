"""The node's cards, their health and who computes on them, from NVML."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import pynvml as nvml

from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.model.vgpu import UNIT_MIB
from gpuhour.model.vgpu_status import CardStatus
from gpuhour.model.xids import DISABLING, describe_xid

log = logging.getLogger(__name__)

_ABSENT = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_NO_PERMISSION,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_BUSY_PERCENT = 5
_EVENTS_AT_ONCE = 256


class Activity(NamedTuple):
    use: dict[int, float]  # of the whole card, by process; an idle one is left out
    present: set[int]  # the processes that have a context on it


class Cards:
    """They are found once. MIG cannot be switched, nor a card added, while NVML is held open."""

    def __init__(self, reserve_mib: int, excluded: Sequence[str]) -> None:
        try:
            nvml.nvmlInit()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            raise Unavailable(
                f"NVML does not start ({error}). Install NVIDIA's driver, and run this container with "
                "NVIDIA's runtime and NVIDIA_VISIBLE_DEVICES=all."
            ) from error
        self._handles: dict[str, Any] = {}
        self._cards: list[CardStatus] = []
        self._xids: dict[str, str] = {}
        self._events = _optional(nvml.nvmlEventSetCreate)
        unmatched = set(excluded)
        for index in range(count):
            unmatched.discard(str(index))
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                unmatched.discard(uuid := nvml.nvmlDeviceGetUUID(handle))
                if uuid in excluded or str(index) in excluded:
                    log.info("GPU %d is excluded.", index)
                else:
                    self._add(index, uuid, handle, reserve_mib)
            except nvml.NVMLError as error:
                log.warning("GPU %d is left out: %s.", index, error)
        for name in sorted(unmatched):  # no error, since one list serves every node
            log.info("--exclude-card %s names no card of this node.", excerpt(name))

    def _add(self, index: int, uuid: str, handle: Any, reserve_mib: int) -> None:
        if nvml.NVML_DEVICE_MIG_ENABLE in (_optional(nvml.nvmlDeviceGetMigMode, handle) or ()):
            log.info("GPU %d is left out, as it is in MIG mode.", index)
            return
        memory = _optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        usable = memory.total - memory.reserved if memory else nvml.nvmlDeviceGetMemoryInfo(handle).total
        units = ((usable >> 20) - reserve_mib) // UNIT_MIB
        if units < 1:
            raise BadInput(
                f"--reserve-mib: {reserve_mib} leaves nothing of GPU {index}'s {usable >> 20} MiB."
            )
        if self._events:
            _optional(nvml.nvmlDeviceRegisterEvents, handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        self._cards.append(CardStatus(uuid, index, nvml.nvmlDeviceGetName(handle), units * UNIT_MIB))
        self._handles[uuid] = handle

    def close(self) -> None:
        if self._events:
            _optional(nvml.nvmlEventSetFree, self._events)
        nvml.nvmlShutdown()

    def check(self) -> list[CardStatus]:
        self._read_xids()
        return [replace(card, fault=self._fault(card.uuid)) for card in self._cards]

    def _read_xids(self) -> None:
        for _ in range(_EVENTS_AT_ONCE if self._events else 0):
            try:
                event = nvml.nvmlEventSetWait_v2(self._events, 0)
            except nvml.NVMLError:
                return  # none is waiting, or a card is lost, which `_fault` sees
            for uuid, handle in self._handles.items():
                # Handles are pointers, and a card that has just failed may not tell its UUID.
                if event.eventData in DISABLING and bytes(handle) == bytes(event.device):
                    self._xids[uuid] = f"Xid {event.eventData}, {describe_xid(event.eventData).meaning}"

    def _fault(self, uuid: str) -> str | None:
        if uuid in self._xids:
            return self._xids[uuid]
        try:
            nvml.nvmlDeviceGetMemoryInfo(self._handles[uuid])
            rows = _optional(nvml.nvmlDeviceGetRemappedRows, self._handles[uuid])
        except nvml.NVMLError as error:
            return f"NVML says: {error}"
        return "a failure to remap bad memory" if rows and rows[3] else None

    def activity(self, uuid: str, since_us: int) -> Activity | None:
        """Since a time of the wall clock. None when NVML cannot tell."""
        if (handle := self._handles.get(uuid)) is None:
            return None
        percents = defaultdict(list)
        try:
            for sample in _samples(handle, since_us):
                if sample.smUtil > 100:
                    return None  # some drivers return rubbish for a process that has just ended
                if sample.pid:
                    percents[sample.pid].append(sample.smUtil)
            # No samples means idle, but also a driver that keeps none.
            if not percents and nvml.nvmlDeviceGetUtilizationRates(handle).gpu >= _BUSY_PERCENT:
                return None
            present = {one.pid for one in nvml.nvmlDeviceGetComputeRunningProcesses(handle)}
        except nvml.NVMLError:
            return None
        return Activity({pid: fmean(own) / 100 for pid, own in percents.items() if any(own)}, present)


def _samples(handle: Any, since_us: int) -> list[Any]:
    try:
        return list(nvml.nvmlDeviceGetProcessUtilization(handle, since_us))
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS):
            return []
        raise


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """None where this card or driver lacks it."""
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise
