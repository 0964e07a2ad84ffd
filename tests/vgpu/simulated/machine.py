"""A simulated machine's cards, and their books. Times are seconds of time.monotonic()."""

import ctypes
import functools
import os
import signal
import time
import uuid as uuids
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from tests.vgpu.simulated.building import build

VARIABLE = "SIMULATED_GPUS"
MIB = 1 << 20


class Account(ctypes.Structure):
    """`misuses` counts uses of destroyed handles, any of which could crash a real driver."""

    _fields_ = [(name, c_uint64) for name in ("bytes", "peak_bytes", "launches", "queued_ns", "misuses")]


@functools.cache
def _books():
    library = ctypes.CDLL(str(build() / "libbooks.so"))
    library.books_size.restype = library.books_busy.restype = c_uint64
    library.books_open.restype = c_void_p
    library.books_add.argtypes = [c_void_p, c_char_p, c_char_p, c_uint64, c_uint64, c_int]
    library.books_busy.argtypes = [c_void_p, c_int, c_int, c_uint64, c_uint64]
    return library


@dataclass(frozen=True)
class Card:
    machine: "Machine"
    index: int
    uuid: str
    name: str
    memory_mib: int
    context_mib: int

    def busy(self, start: float, end: float, pid: int = 0) -> float:
        """Seconds of the card that a process had between two times, or that all had."""
        return (
            _books().books_busy(self.machine.handle, self.index, pid, int(start * 1e9), int(end * 1e9)) / 1e9
        )

    def account(self, pid: int = 0) -> Account:
        """Of one process, living or dead, or of the whole card."""
        account = Account()
        _books().books_account(self.machine.handle, self.index, pid, ctypes.byref(account))
        return account

    def fail(self, xid: int = 79, lost: bool = True) -> None:
        """Send a critical Xid event. Every call about a lost card fails until `recover`."""
        _books().books_set_health(self.machine.handle, self.index, lost, xid)

    def recover(self) -> None:
        _books().books_set_health(self.machine.handle, self.index, False, 0)


class Machine:
    def __init__(self, path: Path):
        self.path = path
        self.libraries = build()
        self.cards: list[Card] = []
        with path.open("xb") as file:
            file.truncate(_books().books_size())
        path.chmod(0o666)
        self.handle = c_void_p(_books().books_open(bytes(path)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _books().books_close(self.handle)

    def add(self, name="NVIDIA H100 80GB HBM3", memory_mib=81920, *, uuid=None, context_mib=300, mig=False):
        """`context_mib` is what each context takes without any allocation showing it."""
        uuid = uuid or f"GPU-{uuids.uuid5(uuids.NAMESPACE_URL, f'{self.path}/{len(self.cards)}')}"
        sizes = memory_mib * MIB, context_mib * MIB
        index = _books().books_add(self.handle, uuid.encode(), name.encode(), *sizes, mig)
        assert index >= 0, "a simulated machine holds 64 cards"
        self.cards.append(Card(self, index, uuid, name, memory_mib, context_mib))
        return self.cards[-1]

    def environment(self, card: Card | None = None) -> dict[str, str]:
        return {
            VARIABLE: str(self.path),
            "LD_LIBRARY_PATH": str(self.libraries),
            "NVIDIA_VISIBLE_DEVICES": card.uuid if card else "all",
        }

    def load_nvml(self, monkeypatch) -> None:
        """Make pynvml.nvmlInit() in this process find this machine."""
        monkeypatch.setenv(VARIABLE, str(self.path))
        monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
        ctypes.CDLL(str(self.libraries / "libnvidia-ml.so.1"))  # once loaded, it answers to its bare name

    def freeze(self, pid: int) -> None:
        """SIGSTOP a process outside the simulator's own locks, which a real driver would not leave held."""
        for card in self.cards:
            _books().books_hold(self.handle, card.index)
        try:
            os.kill(pid, signal.SIGSTOP)
            while not all(map(_stopped, Path(f"/proc/{pid}/task").glob("*/stat"))):
                time.sleep(0.0005)
        finally:
            for card in self.cards:
                _books().books_release(self.handle, card.index)


def _stopped(stat: Path) -> bool:
    try:
        return stat.read_text().rpartition(") ")[2][0] in "TZ"
    except OSError:  # the thread has ended
        return True
