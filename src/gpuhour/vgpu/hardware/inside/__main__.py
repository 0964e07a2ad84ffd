"""A worker: one JSON command a line in, one answer a line out. It leaves CUDA alone until it is asked."""

import faulthandler
import json
import os
import signal
import sys
import traceback


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not be taken for an answer
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the check asks where we are before it gives up on us

    from gpuhour.vgpu.hardware.inside import memory, running

    commands = {command.__name__: command for command in (*running.COMMANDS, *memory.COMMANDS)}
    print(json.dumps({"value": None}), file=answers)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = json.dumps({"value": commands[name](*arguments)})
        except Exception as error:
            traceback.print_exc()
            answer = json.dumps({"error": f"{type(error).__name__}: {error}"})
        print(answer, file=answers)


main()
