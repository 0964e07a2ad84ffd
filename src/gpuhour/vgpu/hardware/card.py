"""The card as NVML shows it from outside the shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpuhour.model.errors import BadInput

MIB = 1 << 20


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class Card:
    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid = _text(nvml.nvmlDeviceGetUUID(self._handle))

    def _optional(self, function: str, *arguments: int) -> Any:
        try:
            return getattr(self._nvml, function)(self._handle, *arguments)
        except self._nvml.NVMLError:
            return None

    def describe(self) -> dict[str, Any]:
        return {
            "card": _text(self._nvml.nvmlDeviceGetName(self._handle)),
            "memory_mib": self._nvml.nvmlDeviceGetMemoryInfo(self._handle).total // MIB,
            "driver": _text(self._nvml.nvmlSystemGetDriverVersion()),
        }

    def used_mib(self) -> int:
        return int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used // MIB)

    def free_mib(self) -> int:
        return int(self._nvml.nvmlDeviceGetMemoryInfo(self._handle).free // MIB)

    def processes(self) -> dict[int, int | None]:
        """MiB by PID."""
        found = self._optional("nvmlDeviceGetComputeRunningProcesses") or ()
        return {one.pid: None if one.usedGpuMemory is None else one.usedGpuMemory // MIB for one in found}

    def utilisation(self, since_microseconds: int) -> list[tuple[int, int, int]]:
        """Samples of (time, PID, percent)."""
        found = self._optional("nvmlDeviceGetProcessUtilization", since_microseconds) or ()
        return [(one.timeStamp, one.pid, one.smUtil) for one in found]

    def condition(self) -> dict[str, int | None]:
        milliwatts = self._optional("nvmlDeviceGetPowerUsage")
        return {
            "clock_mhz": self._optional("nvmlDeviceGetClockInfo", self._nvml.NVML_CLOCK_SM),
            "watts": None if milliwatts is None else milliwatts // 1000,
        }


@contextmanager
def open_card(index: int) -> Iterator[Card]:
    try:
        import pynvml
    except ImportError:
        raise BadInput("The check finds the card through NVML. Run `pip install nvidia-ml-py`.") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise BadInput(
            f"No NVIDIA card was found ({error}). Run the check on a machine where `nvidia-smi` shows one."
        ) from error
    try:
        try:
            count = pynvml.nvmlDeviceGetCount()
            if not 0 <= index < count:
                raise BadInput(f"There is no card {index}: NVML lists {count}. See `nvidia-smi -L`.")
            card = Card(pynvml, index)
        except pynvml.NVMLError as error:
            raise BadInput(f"NVML cannot open card {index} ({error}). See `nvidia-smi -L`.") from error
        yield card
    finally:
        pynvml.nvmlShutdown()
