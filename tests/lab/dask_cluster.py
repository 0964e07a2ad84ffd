"""A real Dask scheduler and two workers, over TLS. Left to itself, Dask listens on every address."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import distributed

import gpuhour
from tests.lab import certificates
from tests.lab.network import LOOPBACK, free_ports
from tests.lab.process import wait_for
from tests.lab.programs import REPO

# There is an HTTP server even with no dashboard.
_LOCAL = ("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0", "--protocol", "tls")
_TLS = "DASK_DISTRIBUTED__COMM__TLS__"
WORKERS = 2


class DaskCluster:
    """Each worker has its own home and working folder, and a nanny that starts it again when it dies."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        files, [port] = certificates.issue(folder), free_ports(1)
        self.folder, self.address, self._processes = folder, f"tls://{LOOPBACK}:{port}", []
        self.tls = {f"{_TLS}CA_FILE": str(files.ca)}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            self.tls |= {f"{_TLS}{role}__CERT": str(files.cert), f"{_TLS}{role}__KEY": str(files.key)}
        self._security = distributed.Security(
            tls_ca_file=str(files.ca), tls_client_cert=str(files.cert), tls_client_key=str(files.key)
        )
        self._environment = {
            **environment,
            **self.tls,
            "PYTHONPATH": os.pathsep.join([str(Path(gpuhour.__file__).parent.parent), str(REPO)]),
            "DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",
        }
        self._start("scheduler", "scheduler", "--port", str(port))
        for number in range(WORKERS):
            self._start(f"worker-{number}", "worker", self.address, "--nthreads=1", "--memory-limit=0")

    def _start(self, name: str, *arguments: str) -> None:
        (home := self.folder / name).mkdir()
        with (home / "log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *_LOCAL],
                cwd=home,
                env=self._environment | {"HOME": str(home), "TMPDIR": str(home)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._processes.append(process)

    def connect(self) -> None:
        self.client = distributed.Client(
            self.address, security=self._security, timeout=90, set_as_default=False
        )
        self.wait_for_workers()

    def wait_for_workers(self) -> None:
        wait_for(lambda: len(self.client.nthreads()) == WORKERS, f"the workers in {self.folder}")

    def kill_a_worker_after(self, module: str, function: str) -> Path:
        """The first to return from it dies on the spot. The file that is returned then exists."""
        self.wait_for_workers()
        grave = self.folder / f"killed-{os.urandom(4).hex()}"
        self.client.run(_arm, module, function, grave)
        return grave

    def stop_workers(self) -> None:
        self._stop(self._processes[1:])

    def stop(self) -> None:
        if hasattr(self, "client"):
            self.client.close()
        self._stop(self._processes)

    def _stop(self, processes: list[subprocess.Popen]) -> None:
        for process in processes:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _arm(module: str, function: str, grave: Path) -> None:
    work = getattr(import_module(module), function)

    def fatal(*arguments):
        result = work(*arguments)
        with suppress(FileExistsError):
            grave.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(import_module(module), function, fatal)
