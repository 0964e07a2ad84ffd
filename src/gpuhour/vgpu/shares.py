"""A container's folder on its node. The folders under one root are all the state that the daemon has.

Mount a folder read-only at INSIDE, and its `slots` file writable over that.
"""

import json
import os
import shutil
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from gpuhour.model.vgpu import Holder, Limits, Policy
from gpuhour.vgpu import pages

INSIDE = "/run/xgpu"
VARIABLE = "XGPU_DIR"  # names the folder where it is not mounted at INSIDE
CONTROL = "control"
SLOTS = "slots"
BELL = "bell"
RECORD = "share.json"


@dataclass(frozen=True)
class Share:
    folder: Path
    holder: Holder
    limits: Limits


@dataclass(frozen=True)
class Occupancy:
    pids: tuple[int, ...]  # of its processes that have used CUDA and still live; 0 for one we cannot see
    used_bytes: int  # what counts against the quota


def create(folder: Path, holder: Holder, limits: Limits) -> Share:
    """Fill a folder for a container that is about to start. Whatever it held is replaced."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    control = pages.LIMITS.pack(pages.MAGIC, pages.VERSION, limits.policy, limits.percent, limits.quota_bytes)
    files = {
        CONTROL: control.ljust(pages.CONTROL_BYTES, b"\0"),
        SLOTS: bytes(pages.SLOTS_BYTES),
        RECORD: json.dumps({**asdict(holder), **asdict(limits)}).encode() + b"\n",
        "policy": b"%d\n" % limits.policy,
        "percent": b"%d\n" % limits.percent,
        "memory_mib": b"%d\n" % (limits.quota_bytes >> 20),
        "card": limits.card.encode() + b"\n",
    }
    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
            (draft / name).chmod(0o666 if name == SLOTS else 0o644)  # a container runs as any user
        os.mkfifo(draft / BELL)
        (draft / BELL).chmod(0o666)
        draft.chmod(0o755)
        remove(folder)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Share(folder, holder, limits)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def read(folder: Path) -> Share | None:
    """None for a folder that is not a whole share."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        holder = Holder(*(record[name] for name in ("namespace", "pod", "container", "pod_uid")))
        limits = Limits(record["card"], Policy(record["policy"]), record["percent"], record["quota_bytes"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return Share(folder, holder, limits)


def find(root: Path) -> list[Share]:
    folders = sorted(root.glob("[!.]*"))
    return [share for folder in folders if (share := read(folder))]


def occupancy(share: Share) -> Occupancy:
    """Raises OSError if the folder has gone. Never call it from a process that is inside the share."""
    control = (share.folder / CONTROL).read_bytes()
    pids, used = [], 0
    with (share.folder / SLOTS).open("rb", buffering=0) as file:
        for index, slot in enumerate(pages.read_slots(file.fileno())):
            if (pid := pages.owner(file.fileno(), index)) is not None:
                token, unseen = pages.MEASURED.unpack_from(
                    control, pages.MEASURED_AT + index * pages.MEASURED.size
                )
                pids.append(pid)
                used += slot.held_bytes + (unseen if token == slot.token else 0)
    return Occupancy(tuple(pids), used)
