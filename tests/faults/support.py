"""Commands under strain, a disk that really fills, and ways to damage a file."""

import json
import os
import re
import resource
import shlex
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

from typer import testing
from typer.main import get_command

from tests.billed.helpers import bill
from tests.bills.builders import aws
from tests.builders import dcgm, namespace, node, pod
from tests.deploy import support
from tests.lab import forks
from tests.lab.programs import unavailable

MIB = 2**20
_BUILT = cache(get_command)  # building the commands takes longer than most of these runs


def command(*arguments):
    with patch.object(testing, "_get_command", _BUILT):
        done = support.command(*arguments)
    done.out = done.out.decode()
    return done


def collect(books):
    """Two days of every kind of file. Each step may be repeated."""
    machine = node(provider_id="aws:///us-east-1a/i-0abc")
    books.dump(machine, pod(end=30), namespace("ml", {"team": "search"}), until=48)
    books.metrics(dcgm(0.5, pod="p"))
    bill(books, [aws("16", hour=hour) for hour in range(24, 30)])
    books.rates({"gpu_model": "A100", "price_per_gpu_hour": "1.25"})
    return books


def flip(path, bit):
    content = bytearray(path.read_bytes())
    content[bit // 8 % len(content)] ^= 1 << bit % 8
    path.write_bytes(content)


def edit(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


DAMAGE = {
    "flipped": lambda path: flip(path, path.stat().st_size * 4),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "missing": Path.unlink,
}


def troubles(data):
    """What `doctor` finds wrong, by the name of the check."""
    done = command("doctor", "--stored", "--format", "json", "--data", data)
    found = {one["name"]: one for one in json.loads(done.out)["checks"] if one["status"] != "ok"}
    assert done.code == any(one["status"] == "fail" for one in found.values())
    return found


def follow(check, choice=-1, backup=""):
    """Run a command of the cure, as it is printed."""
    line = check["cure"].splitlines()[1:][choice].replace("BACKUP", str(backup))
    done = command(*shlex.split(line)[1:])
    assert done.code == 0, done
    return " ".join(done.out.split())


def contents(data):
    return {path.read_bytes() for path in data.rglob("*") if path.is_file() and "cache" not in path.parts}


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", folder], check=False).returncode:
        unavailable("this machine does not let the tests mount a small file system")
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Disk:
    def __init__(self, folder):
        self.folder, self._ballast = folder, folder / "ballast"

    def fill(self, but_pages=0):
        with suppress(OSError), self._ballast.open("ab", 0) as file:
            while True:
                file.write(bytes(MIB))
        os.truncate(self._ballast, self._ballast.stat().st_size - but_pages * resource.getpagesize())

    def clear(self):
        self._ballast.unlink()


def _cap():
    loaded = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (loaded + 600 * MIB,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def _each_capped(commands, sender):
    _cap()
    sender.send({name: command(*words) for name, words in commands.items()})


def refusals(commands):
    """The message of each. They share one capped process, which takes longer to start than they do to run."""
    receiver, sender = forks.FORKS.Pipe(duplex=False)
    with receiver:
        with sender:
            (process := forks.FORKS.Process(target=_each_capped, args=(commands, sender))).start()
        found = receiver.recv()
    process.join()
    return {name: done.err if done.code == 2 else repr(done) for name, done in found.items()}


def _capped(arguments, environment, files):
    for number, path in enumerate(files, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    _cap()
    forks.become(arguments, environment)


def start_capped(files, *arguments):
    """With 600 MiB beyond the loaded code, and 30 s of processor time, which load does not use up."""
    process = forks.FORKS.Process(target=_capped, args=([*map(str, arguments)], dict(os.environ), files))
    process.start()
    return process


def run_capped(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "out"), Path(folder, "err")
        (process := start_capped(files, *arguments)).join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(one.read_text() for one in files))
