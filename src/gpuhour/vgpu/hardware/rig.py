"""The daemon, the shares and the workers that a case asks for.

Importing PyTorch takes seconds, so spare workers do it ahead of time. Each is told where its share will be,
and the share is made when a case takes the worker, before its first CUDA call. Only the shares that the case
in hand asked for exist.
"""

import itertools
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhour.model.vgpu import Holder, Limits, Policy
from gpuhour.vgpu import pages, shares
from gpuhour.vgpu.hardware.card import MIB, Card
from gpuhour.vgpu.hardware.processes import FIRST_USE_SECONDS, Broken, Process, Worker, together

QUOTA_MIB = 4096
ALLOCATORS = {
    "native": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
DAEMON = ("-m", "gpuhour", "vgpu", "daemon", "--root")
_SPARES = 5
_STARTS = 4
_NOTICED_SECONDS = 0.2  # for the daemon to see that a folder has gone


@dataclass(frozen=True)
class Ask:
    percent: int
    policy: Policy = Policy.BURST
    allocator: str = "native"
    processes: int = 1


@dataclass
class Container:
    ask: Ask
    share: shares.Share
    workers: list[Worker]

    @property
    def worker(self) -> Worker:
        return self.workers[0]

    def slots(self) -> list[pages.Slot]:
        with (self.share.folder / shares.SLOTS).open("rb", buffering=0) as file:
            return pages.read_slots(file.fileno())

    def control(self, at: int, size: int) -> int:
        return int.from_bytes((self.share.folder / shares.CONTROL).read_bytes()[at : at + size], "little")

    def served(self) -> bool:
        return time.monotonic_ns() - self.control(pages.HEARTBEAT_AT, 8) < 500_000_000


class Rig:
    def __init__(self, folder: Path, library: Path, card: Card) -> None:
        self.card = card
        self.versions: dict[str, Any] = {}
        self.product_seconds: float | None = None  # of this card, once it has been measured
        self.daemon: Process | None = None
        self._folder = folder
        self._library = library
        self._numbers = itertools.count(1)
        self._containers: list[Container] = []
        self._unconfined: dict[str, Worker] = {}
        self._spares: dict[str, list[Worker]] = {name: [] for name in ALLOCATORS}
        self._started: list[Process] = []
        self._involved: list[Process] = []
        self._failed_starts = 0
        (folder / "shares").mkdir()
        (folder / "links").mkdir()

    def _worker(self, kind: str, allocator: str | None = None) -> Worker:
        """Confined if it is given an allocator."""
        name = f"{kind}-{next(self._numbers)}"
        ours = ("XGPU_", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "CUDA_LAUNCH_BLOCKING")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(ours)} | {
            "CUDA_VISIBLE_DEVICES": self.card.uuid,
            "OMP_NUM_THREADS": "1",
            "TRITON_CACHE_DIR": str(self._folder / "triton"),
        }
        if allocator:
            environment["LD_PRELOAD"] = f"{self._library} {os.environ.get('LD_PRELOAD', '')}".strip()
            environment[shares.VARIABLE] = str(self._folder / "links" / name)
            if ALLOCATORS[allocator]:
                environment["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[allocator]
        self._started.append(worker := Worker(environment, self._folder / f"{name}.log"))
        return worker

    def warm_up(self, unconfined: Sequence[str], allocators: Sequence[str]) -> None:
        self.start_daemon()
        self._unconfined = {name: self._worker(name) for name in unconfined}
        for allocator in allocators:
            self._spares[allocator].append(self._worker("confined", allocator))
        self._restock()

    def _restock(self) -> None:
        while len(self._spares["native"]) < min(_SPARES, (os.cpu_count() or 2) // 2):
            self._spares["native"].append(self._worker("confined", "native"))

    def wait_for_spares(self) -> None:
        """So that their imports do not disturb a measurement of the processor's time."""
        for worker in itertools.chain(*self._spares.values()):
            worker.wait_until_ready()

    def start_daemon(self) -> None:
        if self.daemon:
            self.daemon.end()
        log = self._folder / f"daemon-{next(self._numbers)}.log"
        self.daemon = Process([*DAEMON, str(self._folder / "shares")], os.environ, log)
        self._started.append(self.daemon)
        self._involved.append(self.daemon)

    def wait_for_daemon(self) -> None:
        deadline = time.monotonic() + 15
        while not all(container.served() for container in self._containers):
            if not (self.daemon and self.daemon.lives()) or time.monotonic() > deadline:
                raise Broken("the daemon does not serve the shares")
            time.sleep(0.02)

    def unconfined(self, name: str = "baseline") -> Worker:
        if name not in self._unconfined:
            self._unconfined[name] = self._worker(name)
        self._involved.append(worker := self._unconfined[name])
        [self.versions] = together([worker], "begin", within=FIRST_USE_SECONDS)
        return worker

    def containers(self, *asks: Ask) -> list[Container]:
        """Exactly these. One that the last case also had is kept, with its process."""
        if self._failed_starts >= _STARTS:
            raise Broken(f"not run: the last {_STARTS} containers could not start")
        before, kept = list(self._containers), []
        for ask in asks:
            kept.append(same := next((one for one in before if one.ask == ask), None))
            if same:
                before.remove(same)
        for container in before:
            self._remove(container)
        wanted = [same or self._create(ask) for same, ask in zip(kept, asks, strict=True)]
        workers = [worker for container in wanted for worker in container.workers]
        self._involved += workers
        self._restock()
        if before:
            time.sleep(_NOTICED_SECONDS)
        if not wanted:
            return []
        self._failed_starts += 1
        self.wait_for_daemon()
        together(workers, "begin")
        if not all(container.slots() for container in wanted):
            raise Broken("a worker used the card without the library noticing")
        self._failed_starts = 0
        return wanted

    def _create(self, ask: Ask) -> Container:
        spares = self._spares[ask.allocator]
        workers = [
            spares.pop(0) if spares else self._worker("confined", ask.allocator) for _ in range(ask.processes)
        ]
        name = workers[0].name
        limits = Limits(self.card.uuid, ask.policy, ask.percent, QUOTA_MIB * MIB)
        share = shares.create(self._folder / "shares" / name, Holder("check", name, "main"), limits)
        for worker in workers:
            (self._folder / "links" / worker.name).symlink_to(share.folder)
        self._containers.append(container := Container(ask, share, workers))
        return container

    def _remove(self, container: Container) -> None:
        for worker in container.workers:
            worker.end()
        shares.remove(container.share.folder)
        self._containers.remove(container)

    def begin_case(self) -> None:
        for container in list(self._containers):
            if not all(worker.lives() for worker in container.workers):
                self._remove(container)
        self._involved = [self.daemon] if self.daemon else []
        if not (self.daemon and self.daemon.lives()):
            self.start_daemon()

    def evidence(self) -> dict[str, Any]:
        """What the processes of this case printed, and where the shares stand."""
        return {
            "stderr": {one.name: text[-6000:] for one in self._involved if (text := one.stderr())},
            "shares": {
                one.worker.name: {
                    "percent": one.ask.percent,
                    "gate": one.control(pages.GATE_AT, 4),
                    "served": one.served(),
                    "slots": [slot._asdict() for slot in one.slots()],
                }
                for one in self._containers
            },
        }

    def reset(self) -> None:
        """Replace whatever a broken case touched."""
        for container in list(self._containers):
            self._remove(container)
        for name, worker in list(self._unconfined.items()):
            if worker in self._involved and not worker.idle():
                worker.end()
                self._unconfined[name] = self._worker(name)
        for spares in self._spares.values():
            spares[:] = [worker for worker in spares if worker.lives()]
        self.start_daemon()

    def close(self) -> None:
        for process in self._started:
            process.signal(signal.SIGKILL)
        for process in self._started:
            process.end()
