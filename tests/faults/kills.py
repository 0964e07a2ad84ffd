"""A writer killed at its first step on a file of the workspace, then at its second, and so on."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from itertools import count

from gpuhour.services import repairing
from tests.lab import forks

_STEPS = ("open", "os.link", "os.rename", "os.remove", "os.mkdir")


def repair(data):
    return [outcome.status for outcome in repairing.repair(str(data), repairing.Request())]


def _killed_at(step, write, data):
    steps = count(1)

    def burn(event, details):
        if event in _STEPS and str(details[0]).startswith(data) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(burn)
    with suppress(BaseException):
        write(data=data)
        os._exit(0)
    os._exit(1)


def _each_step(write, data):
    for step in count(1):
        copy = shutil.copytree(data, f"{data}-{step:03}")
        if not (child := os.fork()):
            _killed_at(step, write, copy)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)


def killed_at_each_step(data, write):
    """What each kill left of a copy of the workspace. In the last, `write(data=COPY)` got through."""
    process = forks.FORKS.Process(target=_each_step, args=(write, data))
    process.start()
    process.join()
    assert process.exitcode == 0
    return sorted(data.parent.glob(f"{data.name}-*"))
