"""Partitions worked out on Dask distributed. Workers read and return results; only the client commits."""

import logging
import pickle
import re
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from gpuhour.model.errors import BadInput, GpuhourError, MissingExtra, Unavailable, excerpt
from gpuhour.store import tasks
from gpuhour.store.blobs import open_blobs
from gpuhour.store.manifest import Manifest, content_digest
from gpuhour.store.pinned import Pinned
from gpuhour.store.workspace import Workspace

try:
    import dask.config
    import distributed
    from dask.utils import parse_timedelta
except ImportError:
    raise MissingExtra.of("--scheduler", "dask") from None

_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})/?", re.ASCII)
_TLS = "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, ..__TLS__CLIENT__CERT and ..__TLS__CLIENT__KEY"
_TIMEOUT = "distributed.comm.timeouts.connect"
_WORKER_TIMEOUTS = 3  # a worker that is starting takes longer than a connection does
_LOOK_SECONDS = 0.5
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

dask.config.update_defaults({"distributed": {"comm": {"timeouts": {"connect": "10s"}}}})


class Scheduler:
    def __init__(self, address: str, where: str = "--scheduler") -> None:
        found = _ADDRESS.fullmatch(address := address.strip())
        if not (found and 0 < int(found["port"]) < 2**16):
            raise BadInput(f"{where}: {excerpt(address)} is not like tcp://dask:8786 or tls://dask:8786.")
        self.address = address.rstrip("/")
        self.worker_wait_seconds = _WORKER_TIMEOUTS * float(parse_timedelta(dask.config.get(_TIMEOUT)))
        self._client = self._connect()
        self._approved: set[tuple[str, str]] = set()  # workers, and the workspace that each was seen to have

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Generator[_Result, None, None]:
        """In order. Only a few are under way at once, and the client holds one result at a time."""
        return self._map(work, items, "", None)

    def map_over(
        self,
        workspace: Workspace,
        manifest: Manifest,
        work: Callable[[Pinned, _Item], _Result],
        items: Iterable[_Item],
    ) -> Generator[_Result, None, None]:
        """The same, for work that reads the workspace at one commit, which may be gone before they start."""
        location = workspace.location
        location = location if "://" in location else str(Path(location).expanduser().absolute())
        return self._map(work, items, location, pickle.dumps((location, manifest)))

    def _connect(self) -> Any:
        # Dask logs its retries with tracebacks, and every failure that matters reaches us as an error.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            client: Any = distributed.Client
            return client(self.address, set_as_default=False, name="gpuhour")
        except Exception as error:  # Dask tells a missing certificate with a TypeError, and more
            cause = str(error.__cause__ or error).partition("\n")[0].rpartition(">: ")[2].rstrip(".")
            cure = f", and the certificates in {_TLS}" if self.address.startswith("tls:") else ""
            raise Unavailable(
                f"No Dask scheduler answers at {self.address} ({cause[:200]}). Check the address and "
                f"whether it is tcp:// or tls://{cure}."
            ) from error

    def _map(
        self, work: Callable[..., _Result], items: Iterable[Any], location: str, commit: bytes | None
    ) -> Generator[_Result, None, None]:
        rest, coming = iter(items), deque[Any]()
        shared: Any = None
        try:
            with self._errors():
                while True:
                    threads = self._check_workers(location, wait=False)
                    for item in islice(rest, max(0, 2 * max(1, threads) - len(coming))):
                        # As a task and not scattered, so that it outlives the worker that held it.
                        shared = shared or (commit and self._submit(bytes, commit))
                        packed = pickle.dumps((work, item))
                        coming.append(self._submit(tasks.run, tasks.edition(), packed, shared))
                    if not coming:
                        return
                    yield self._result(coming[0], location)
                    coming.popleft().release()
        finally:
            for future in filter(None, (*coming, shared)):
                future.release()

    def _submit(self, function: Callable[..., object], *arguments: object) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, key=f"gpuhour-{uuid.uuid4().hex}")

    def _result(self, future: Any, location: str) -> Any:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(_LOOK_SECONDS)
            if not future.done():
                self._check_workers(location, wait=True)
        if future.status == "error" and isinstance(failure := future.exception(), OSError | MemoryError):
            raise Unavailable(f"A Dask worker failed ({failure!r}). Check its disk and memory.") from failure
        try:
            return future.result()
        except (GpuhourError, ImportError):
            # A file is not missing, say, if the worker has no workspace at all.
            self._approved.clear()
            self._check_workers(location, wait=False)
            raise

    def _check_workers(self, location: str, wait: bool) -> int:
        """Their threads. Tasks are submitted before the wait, since some clusters grow only for tasks."""
        seconds = self.worker_wait_seconds
        deadline = time.monotonic() + seconds
        while not (threads := self._threads()) and wait:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"The Dask scheduler at {self.address} has had no worker for {seconds:g} s. "
                    f"Start one with `dask worker {self.address}`."
                )
            time.sleep(_LOOK_SECONDS / 5)
        if new := [worker for worker in threads if (worker, location) not in self._approved]:
            self._check_editions(new)
            if location:
                self._check_sight(new, location)
            self._approved.update((worker, location) for worker in new)
        return int(sum(threads.values()))

    def _threads(self) -> dict[str, int]:
        if self._client.status != "running":  # it would try to connect again, but its tasks are gone
            raise ConnectionError
        return dict(self._client.nthreads())

    def _ask(self, workers: list[str], function: Callable[..., str], *arguments: str) -> dict[str, Any]:
        """One that has just gone is Dask's to deal with."""
        answers = self._client.run(function, *arguments, workers=workers, on_error="return")
        return {worker: one for worker, one in sorted(answers.items()) if not isinstance(one, OSError)}

    def _check_editions(self, workers: list[str]) -> None:
        for worker, edition in self._ask(workers, tasks.edition).items():
            if edition != tasks.edition():
                has = f"has {edition}" if isinstance(edition, str) else f"cannot load gpuhour ({edition})"
                raise BadInput(
                    f"The Dask worker {worker} {has}, and this is {tasks.edition()}. Install the same on "
                    "every worker, and restart them."
                )

    def _check_sight(self, workers: list[str], location: str) -> None:
        blobs = open_blobs(location)
        latest = "manifests/" + max(name for name in blobs.list("manifests") if name[:12].isdecimal())
        digest = content_digest(blobs.read(latest) or b"")
        for worker, problem in self._ask(workers, tasks.sight, location, latest, digest).items():
            if problem:
                cure = (
                    "Give every worker the AWS settings and credentials that this machine has"
                    if "://" in location
                    else "Mount it at the same path on every worker, or keep it under an s3:// prefix"
                )
                raise BadInput(
                    f"The Dask worker {worker} cannot see the workspace {location}: {problem}. {cure}."
                )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise Unavailable(
                f"Dask workers died {error.allowed_failures + 1} times on one task. Give each more memory "
                "with `dask worker --memory-limit`, and run the command again."
            ) from error
        except (distributed.CancelledError, distributed.client.ClosedClientError, OSError) as error:
            raise Unavailable(
                f"The Dask scheduler at {self.address} was lost, or dropped the work. Nothing was "
                "committed. Run the command again."
            ) from error
        except RuntimeError as error:
            if "deserialization of the task graph" not in str(error):
                raise
            raise BadInput(
                f"The Dask scheduler at {self.address} cannot load the work. Install {tasks.edition()} "
                "with its dask extra there too."
            ) from error
