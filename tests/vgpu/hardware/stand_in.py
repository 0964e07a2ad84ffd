"""Answers as a worker does, with no PyTorch and no card. It takes a slot as cuInit would."""

import faulthandler
import fcntl
import json
import os
import signal
import sys
import time

faulthandler.register(signal.SIGUSR1)
print('{"value": null}', flush=True)
for line in sys.stdin:
    command, _ = json.loads(line)
    if command == "begin" and "XGPU_DIR" in os.environ:
        slots = os.open(f"{os.environ['XGPU_DIR']}/slots", os.O_RDWR)
        fcntl.lockf(slots, fcntl.LOCK_EX, 1, 64)
        os.write(slots, b"\1")
    elif command == "crash":
        sys.exit(f"trouble in {__file__}")
    elif command == "hang":
        time.sleep(600)
    print(json.dumps({"value": {"pytorch": "stand-in"}}), flush=True)
