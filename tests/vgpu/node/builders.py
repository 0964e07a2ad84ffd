import subprocess
import sys
from contextlib import contextmanager

from gpuhour.model.vgpu import CARD, CORES, MEMORY, POLICY, Holder, Limits, Policy
from gpuhour.model.vgpu_status import CardStatus
from gpuhour.vgpu import pages, shares
from gpuhour.vgpu.node.holdings import Holding

FIRST, SECOND = CardStatus("GPU-a", 0, "Simulated", 10240), CardStatus("GPU-b", 1, "Simulated", 10240)
FROM_CARD = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{CARD}']"}}}
_OCCUPY = """
import fcntl, os, sys
fcntl.lockf(os.open(sys.argv[1], os.O_RDWR), fcntl.LOCK_EX, 1, int(sys.argv[2]))
print(flush=True)
sys.stdin.read()
"""


def pod(name, card="GPU-a", policy=6, uid=None, **container):
    container = {"name": "main", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", **FROM_CARD}], **container}
    metadata = {"namespace": "ml", "name": name, "uid": uid or name}
    metadata["annotations"] = {CARD: card, POLICY: str(policy)}
    return {"metadata": metadata, "spec": {"containers": [container]}, "status": {"phase": "Pending"}}


def holding(name, units=40, percent=20, ids=None):
    """`ids` names the pod whose IDs it reuses."""
    counts = {MEMORY: units, CORES: percent}
    held = {kind: {f"{ids or name}{n}" for n in range(count)} for kind, count in counts.items() if count}
    return Holding(Holder("ml", name, "main"), held)


def share(root, name, card="GPU-a", policy=Policy.BURST, percent=20, mib=5120):
    return shares.create(
        root / name, Holder("ml", name, "main", name), Limits(card, policy, percent, mib << 20)
    )


@contextmanager
def occupied(share, held_bytes=0):
    """A process holds the first slot, as one that has used CUDA does."""
    with (share.folder / shares.SLOTS).open("r+b") as file:
        file.write((1).to_bytes(pages.HEADER_BYTES, "little") + pages.SLOT.pack(1, held_bytes, *[0] * 7))
    command = [sys.executable, "-Sc", _OCCUPY, share.folder / shares.SLOTS, str(pages.HEADER_BYTES)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process.pid
