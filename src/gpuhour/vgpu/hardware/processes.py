"""The processes that the check starts. No wait on one is without an end."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

WORKER = ("-m", "gpuhour.vgpu.hardware.inside")
IMPORT_SECONDS = 120  # from a cold disk
FIRST_USE_SECONDS = 45  # Triton compiles, and cuDNN reads hundreds of MiB
ANSWER_SECONDS = 15


class Broken(Exception):
    """The case cannot go on. The next starts with new processes."""


class Process:
    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.name = log.stem
        self._log = log
        with log.open("wb") as errors:
            self._child = subprocess.Popen(
                [sys.executable, *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )
        self.pid = self._child.pid

    def lives(self) -> bool:
        return self._child.poll() is None

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def stderr(self) -> str:
        return self._log.read_text(errors="replace")

    def end(self) -> None:
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck in the driver, where no signal reaches it
            self._child.wait(10)
        for pipe in (self._child.stdin, self._child.stdout):
            assert pipe
            pipe.close()


class Worker(Process):
    def __init__(self, environment: Mapping[str, str], log: Path) -> None:
        super().__init__(WORKER, environment, log)
        self._unread = b""
        self._command = "import"
        self._ready = False
        self._owes = True

    def idle(self) -> bool:
        """It lives, and its last command went well."""
        return self.lives() and not self._owes

    def wait_until_ready(self) -> None:
        if not self._ready:
            self.receive(IMPORT_SECONDS)
            self._ready = True

    def send(self, command: str, *arguments: Any) -> None:
        self.wait_until_ready()
        self._command, self._owes = command, True
        assert self._child.stdin
        with suppress(BrokenPipeError):  # `receive` says how it ended
            self._child.stdin.write(json.dumps([command, arguments]).encode() + b"\n")

    def answered(self, within: float) -> bool:
        assert self._child.stdout
        return b"\n" in self._unread or bool(select.select([self._child.stdout], [], [], max(within, 0))[0])

    def receive(self, within: float = ANSWER_SECONDS) -> Any:
        assert self._child.stdout
        deadline = time.monotonic() + within
        while b"\n" not in self._unread:
            if not self.answered(deadline - time.monotonic()):
                self.signal(signal.SIGUSR1)  # it prints its stack
                time.sleep(0.2)
                raise Broken(f"{self.name} did not finish `{self._command}` in {within:.0f} s")
            if not (data := os.read(self._child.stdout.fileno(), 1 << 16)):
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(5)
                raise Broken(f"{self.name} ended with status {self._child.returncode} in `{self._command}`")
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        answer = json.loads(line)
        if "error" in answer:
            raise Broken(f"{self.name} failed in `{self._command}`: {answer['error'].splitlines()[0]}")
        self._owes = False
        return answer["value"]

    def call(self, command: str, *arguments: Any) -> Any:
        self.send(command, *arguments)
        return self.receive()


def together(workers: Sequence[Worker], command: str, *arguments: Any, within: float = ANSWER_SECONDS) -> Any:
    for worker in workers:
        worker.send(command, *arguments)
    return [worker.receive(within) for worker in workers]
