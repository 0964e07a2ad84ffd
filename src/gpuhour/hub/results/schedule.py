"""A job that repeats in a thread, and how it last went."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from gpuhour.hub.results.worker import told

Kind = Literal["bills", "ledger", "advice", "savings", "alerts", "compaction"]
_RETRY_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Refresh:
    """Times are Unix seconds, and None until it has happened."""

    kind: Kind  # advice is explanations and proposals
    every_seconds: int
    running: bool = False
    finished_at: int | None = None
    succeeded_at: int | None = None
    seconds: float | None = None  # that the last one took
    error: str = ""  # of the last one


class Job:
    def __init__(
        self, kind: Kind, every_seconds: int, work: Callable[[], object], first_after: int = 0
    ) -> None:
        self._first_after = first_after
        self.state = Refresh(kind=kind, every_seconds=every_seconds)
        self.once_done = threading.Event()
        self._work, self._woken, self._stopped = work, threading.Event(), False
        self._thread = threading.Thread(target=self._repeat, name=f"refresh-{kind}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.once_done.set()
        self.wake()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _repeat(self) -> None:
        if self._first_after and self._woken.wait(self._first_after):
            self._woken.clear()
        while not self._stopped:
            started, error = time.monotonic(), ""
            self.state = replace(self.state, running=True)
            try:
                self._work()
            except Exception as failure:
                error = str(told(failure))
            now, seconds = int(time.time()), time.monotonic() - started
            self.state = replace(
                self.state,
                running=False,
                finished_at=now,
                succeeded_at=self.state.succeeded_at if error else now,
                seconds=seconds,
                error=error,
            )
            self.once_done.set()
            every = self.state.every_seconds
            self._woken.wait(min(every, _RETRY_SECONDS) if error else every)
            self._woken.clear()
