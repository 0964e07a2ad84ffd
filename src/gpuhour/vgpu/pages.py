"""The layout of the two pages that a container shares with the daemon. native/pages.h is its twin.

The daemon writes `control`, and the container's processes write `slots`, one slot each. A container can
write anything there, so slots are read with pread and never trusted. Times are CLOCK_MONOTONIC, in ns.
"""

import fcntl
import os
import struct
from enum import IntEnum
from typing import NamedTuple

MAGIC = b"xgpu"
VERSION = 1
SLOTS = 256

# control
LIMITS = struct.Struct("<4sIIIQ")  # magic, version, policy, percent, quota in bytes
GATE_AT = 24  # 32 bits, and a futex
HEARTBEAT_AT = 32
MEASURED = struct.Struct("<QQ")  # for each slot: its token, and the bytes that no hook saw
MEASURED_AT = 64
CONTROL_BYTES = MEASURED_AT + SLOTS * MEASURED.size

# slots
HEADER_BYTES = 64  # opens with the number of slots ever taken, in 32 bits
SLOT = struct.Struct("<QQQQQQIII68x")
SLOTS_BYTES = HEADER_BYTES + SLOTS * SLOT.size

_FLOCK = struct.Struct("hhqqi4x")


class Gate(IntEnum):
    WAIT = 0
    TURN = 1  # launch, and report exactly when the work ends
    LENT = 2  # no neighbour is busy: launch, but keep the queue short enough to hand back


class Slot(NamedTuple):
    token: int  # unique to a process, and changed when it asks to be measured
    held_bytes: int
    changes: int  # grows whenever `held_bytes` is about to change, or has
    launches: int
    busy_ns: int  # with work in flight, in all
    seen_ns: int  # renewed while it waits or has work in flight
    waiting: int
    in_flight: int
    wants_measure: int


def read_slots(descriptor: int) -> list[Slot]:
    """Every slot that was ever taken, by index. Those of dead processes are among them."""
    taken = min(int.from_bytes(os.pread(descriptor, 4, 0), "little"), SLOTS)
    data = os.pread(descriptor, taken * SLOT.size, HEADER_BYTES)
    return [Slot._make(row) for row in SLOT.iter_unpack(data[: len(data) - len(data) % SLOT.size])]


def owner(descriptor: int, index: int) -> int | None:
    """The process that has the slot locked: 0 if it is outside our PID namespace, None if it has ended."""
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, HEADER_BYTES + index * SLOT.size, 1, 0)
    kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)
