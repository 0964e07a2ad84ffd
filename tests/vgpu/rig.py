"""A node on simulated cards: the real daemon, and real processes under the real library."""

import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from gpuhour.model.vgpu import Holder, Limits, Policy
from gpuhour.vgpu import daemon, library, pages, shares
from tests.lab.programs import unavailable
from tests.vgpu import simulated
from tests.vgpu.simulated.building import CC, cached

REPO = Path(__file__).parents[2]
MIB = 1 << 20
US, MS = 1_000, 1_000_000  # as a kernel's length
OUT_OF_MEMORY, NOT_INITIALIZED = 2, 3
PATIENCE = 30


class CudaError(Exception):
    pass


@functools.cache
def built_library() -> Path:
    sources = [*library.SOURCES.iterdir(), Path(library.__file__)]
    return cached("library", sources, library.build) / library.NAME


@functools.cache
def _linked_clients() -> Path:
    source = Path(__file__).with_name("clients") / "linked.c"

    def make(folder):
        for name, flags in (("linked", []), ("linked-per-thread", ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"])):
            command = [*CC, *flags, source, f"-L{simulated.build()}", "-lcuda", "-o", folder / name]
            subprocess.run(command, check=True)

    return cached("clients", [source], make)


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE} s for {what}"
        time.sleep(0.01)
    return found


def _favour(pid, priority) -> bool:
    """Turns last milliseconds, which a loaded machine would blur. Threads that start later inherit this."""
    with suppress(PermissionError):
        os.sched_setscheduler(pid, os.SCHED_RR, os.sched_param(priority))
        return True
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, pid, -20)
        return True
    return False


class Process:
    def __init__(self, command, environment, log: Path):
        self.log = log
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.popen = subprocess.Popen(
                command, env=os.environ | environment, cwd=REPO, bufsize=0, process_group=0, **pipes
            )
        self.pid = self.popen.pid

    def kill(self):
        """Only this process, and none of its children."""
        self.popen.kill()
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)  # its number stays ours until `close`

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def close(self):
        with self.popen:
            if self.popen.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)


class Client(Process):
    """The commands are in clients/."""

    def send(self, *words):
        self.popen.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def receive(self):
        assert select.select([self.popen.stdout], [], [], PATIENCE)[0], f"hung\n{self.log.read_text()}"
        line = self.popen.stdout.readline()
        assert line, f"ended with {self.popen.wait()}\n{self.log.read_text()}"
        result, value = json.loads(line)
        if result:
            raise CudaError(result)
        return value

    def __call__(self, *words):
        self.send(*words)
        return self.receive()

    def result(self, *words) -> int:
        try:
            self(*words)
        except CudaError as error:
            return error.args[0]
        return 0


@dataclass
class Container:
    rig: "Rig"
    card: simulated.Card
    share: shares.Share | None  # None runs without the library

    def __post_init__(self):
        self.clients: list[Client] = []

    def spawn(self, program="linked") -> Client:
        """`linked` or `bindings`, with `-per-thread` after it for that default stream."""
        environment = self.rig.machine.environment(self.card)
        if self.share:
            environment |= {"LD_PRELOAD": str(built_library()), shares.VARIABLE: str(self.share.folder)}
        if program == "bindings-per-thread":
            environment["CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"] = "1"
        python = [sys.executable, "-m", "tests.vgpu.clients.bindings"]
        command = python if program.startswith("bindings") else [_linked_clients() / program]
        client = Client(command, environment, self.rig.new_path("client"))
        _favour(client.pid, 1)
        self.clients.append(client)
        return client

    def run(self, program="linked") -> Client:
        """A process that has a context."""
        client = self.spawn(program)
        client("start")
        return client

    def busy(self, start, end) -> float:
        """Its percentage of the card between two times, by the simulator's books."""
        return 100 * sum(self.card.busy(start, end, client.pid) for client in self.clients) / (end - start)

    def served(self) -> bool:
        return any((self.share.folder / shares.CONTROL).read_bytes()[pages.HEARTBEAT_AT :][:8])


class Rig:
    def __init__(self, folder: Path):
        self.folder, self.root = folder, folder / "shares"
        self.machine = simulated.Machine(folder / "gpus")
        self.containers: list[Container] = []
        self.daemon: Process | None = None
        self.favoured = False
        self._numbers = count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.clear()
        self.end_daemon()
        self.machine.__exit__()

    def new_path(self, kind) -> Path:
        return self.folder / f"{kind}-{next(self._numbers)}"

    def start_daemon(self):
        self.end_daemon()
        command = [sys.executable, "-m", "gpuhour", "vgpu", "daemon", "--root", self.root]
        self.daemon = Process(command, self.machine.environment(), self.new_path("daemon"))
        self.favoured = _favour(self.daemon.pid, 2)
        until(lambda: self.daemon_runs() and daemon.alive(self.root), "the daemon")

    def daemon_runs(self):
        assert self.daemon.popen.poll() is None, f"the daemon ended\n{self.daemon.log.read_text()}"
        return True

    def end_daemon(self):
        if self.daemon:
            self.daemon.close()
            self.daemon = None
            (self.root / ".alive").unlink(missing_ok=True)

    def add(self, card, percent=50, policy=Policy.BURST, quota_mib=5120, wait=True) -> Container:
        name = self.new_path("pod").name
        limits = Limits(card.uuid, policy, percent, quota_mib * MIB)
        container = Container(
            self, card, shares.create(self.root / name, Holder("test", name, "main"), limits)
        )
        self.containers.append(container)
        if wait and self.daemon:
            until(lambda: self.daemon_runs() and container.served(), "the daemon to find a share")
        return container

    def unconfined(self, card) -> Container:
        self.containers.append(Container(self, card, None))
        return self.containers[-1]

    def clear(self):
        """End every container."""
        while self.containers:
            container = self.containers.pop()
            for client in container.clients:
                client.close()
            if container.share:
                shutil.rmtree(container.share.folder, ignore_errors=True)


def measure(containers, start, seconds) -> list[float]:
    time.sleep(max(start + seconds - time.monotonic(), 0))
    return [container.busy(start, start + seconds) for container in containers]


def expect_split(containers, percents, *, seconds=1.0, start=None, windows=50, step=0.2):
    """Each has its percentage of the time that passes, within 3 points, in one of several windows.

    A window that a stall of this machine spoils is passed over, while a wrong split spoils them all.
    """
    start, seen = start or time.monotonic(), []
    for window in range(windows):
        found = measure(containers, start + window * step, seconds)
        if all(abs(one - wanted) <= 3 for one, wanted in zip(found, percents, strict=True)):
            return
        seen.append("/".join(f"{one:.1f}" for one in found))
    complaint = f"wanted {percents}, and saw {', '.join(seen)}"
    if not containers[0].rig.favoured and os.getloadavg()[0] > len(os.sched_getaffinity(0)):
        unavailable(f"shares cannot be judged on an overloaded machine without CAP_SYS_NICE: {complaint}")
    raise AssertionError(complaint)
