"""The daemon's open files of the shares."""

import ctypes
import mmap
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuhour.vgpu import pages, shares
from gpuhour.vgpu.pages import Gate, Slot
from gpuhour.vgpu.turns import Seen

FROZEN_NS = 250_000_000  # a process that waits or has work in flight shows life far more often

_FUTEX = {"x86_64": 202, "aarch64": 98}.get(platform.machine(), -1)
_FUTEX_WAKE = 1
_EVERYONE = 2**31 - 1
_SETTLED = 0.1  # a file system's clock has moved on after this long
_RESCAN = 1.0
_syscall = ctypes.CDLL(None).syscall


class Link:
    def __init__(self, share: shares.Share) -> None:
        """Raises OSError or ValueError if the folder is not whole."""
        self.share = share
        self.last_unseen: dict[int, int] = {}
        self.looked_ns = 0
        self._before: dict[int, Slot] = {}
        with ExitStack() as stack:

            def opened(name: str, flags: int) -> int:
                descriptor = os.open(share.folder / name, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                return descriptor

            with (share.folder / shares.CONTROL).open("r+b", buffering=0) as control:
                self.identity = os.fstat(control.fileno()).st_ino
                self._control = stack.enter_context(mmap.mmap(control.fileno(), pages.CONTROL_BYTES))
            self.slots = opened(shares.SLOTS, os.O_RDONLY)
            self.bell = opened(shares.BELL, os.O_RDWR)
            self._stack = stack.pop_all()
        self._gate_address = ctypes.addressof(ctypes.c_char.from_buffer(self._control, pages.GATE_AT))

    def close(self) -> None:
        self._stack.close()

    def set_free(self) -> None:
        """With no heartbeat, its processes launch as they please."""
        self.beat(0)
        self._wake()

    def _store(self, offset: int, value: int) -> None:
        # One aligned store. `struct.pack_into` clears the bytes first, which a reader could see.
        ctypes.c_uint64.from_buffer(self._control, offset).value = value

    def _wake(self) -> None:
        _syscall(_FUTEX, ctypes.c_void_p(self._gate_address), _FUTEX_WAKE, _EVERYONE, None, None, 0)

    def beat(self, now_ns: int) -> None:
        self._store(pages.HEARTBEAT_AT, now_ns)

    def set_gate(self, gate: Gate) -> None:
        if self._control[pages.GATE_AT] != gate:
            self._control[pages.GATE_AT] = gate
            if gate is not Gate.WAIT:
                self._wake()

    def hush(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.bell, 65536)

    def measured(self, index: int) -> tuple[int, int]:
        token, unseen = pages.MEASURED.unpack_from(
            self._control, pages.MEASURED_AT + index * pages.MEASURED.size
        )
        return token, unseen

    def set_measured(self, index: int, token: int, unseen: int) -> None:
        offset = pages.MEASURED_AT + index * pages.MEASURED.size
        self._store(offset + 8, unseen)
        self._store(offset, token)

    def look(self, now_ns: int) -> Seen:
        """What its processes are doing. A dead or frozen one is doing nothing."""
        waiting = in_flight = launched = False
        busy_ns, self.looked_ns = 0, now_ns
        for index, slot in enumerate(pages.read_slots(self.slots)):
            before = self._before.get(index)
            self._before[index] = slot
            if before and before.token == slot.token:
                launched = launched or slot.launches != before.launches
                busy_ns += max(slot.busy_ns - before.busy_ns, 0)
            if abs(now_ns - slot.seen_ns) < FROZEN_NS:
                waiting, in_flight = waiting or slot.waiting > 0, in_flight or slot.in_flight > 0
        return Seen(waiting, in_flight, launched, busy_ns / 1e9)


class Links:
    """One for each whole folder under the root."""

    def __init__(self, root: Path, leaving: Callable[[Link], None] = lambda link: None) -> None:
        self._root, self._leaving = root, leaving
        self._open: dict[tuple[str, int], Link] = {}
        self._scanned_at = 0.0

    def __iter__(self) -> Iterator[Link]:
        return iter(self._open.values())

    def _unchanged(self) -> bool:
        with suppress(OSError):
            settled = self._root.stat().st_mtime + _SETTLED < self._scanned_at
            return settled and 0 <= time.time() - self._scanned_at < _RESCAN
        return False

    def refresh(self) -> list[Link]:
        """Returns the new ones. A folder that was filled again counts as new."""
        if self._unchanged():
            return []
        self._scanned_at = time.time()
        present = set()
        with suppress(FileNotFoundError), os.scandir(self._root) as entries:
            for entry in entries:
                with suppress(OSError):
                    if not entry.name.startswith("."):
                        # An inode's number is not given out again while we hold it open.
                        present.add((entry.name, Path(entry, shares.CONTROL).stat().st_ino))
        for key in self._open.keys() - present:
            self._drop(key)
        new = []
        for name, _ in present - self._open.keys():
            with suppress(OSError, ValueError):
                if share := shares.read(self._root / name):
                    new.append(link := Link(share))
                    self._open[name, link.identity] = link
        return new

    def _drop(self, key: tuple[str, int]) -> None:
        link = self._open.pop(key)
        self._leaving(link)
        link.close()

    def close(self) -> None:
        for key in list(self._open):
            self._drop(key)
