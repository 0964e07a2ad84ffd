"""`vgpu daemon` and `vgpu build`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuhour.cli import console


def daemon(
    root: Annotated[Path, typer.Option(help="The folder of the containers' shares.")] = Path(
        "/run/gpuhour-vgpu/shares"
    ),
) -> None:
    """Give out turns on this node's cards. The Helm chart runs it."""
    import signal
    import sys
    import threading

    from gpuhour.vgpu.daemon import serve

    console.log_to_stderr()
    sys.setswitchinterval(0.0002)  # a handover must not wait for the meter's thread
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    serve(root, stop)


def build(out: Annotated[Path, typer.Option(help="The folder to write libxgpu.so to.")] = Path()) -> None:
    """Compile the library that enforces a share. It needs a C compiler, and no CUDA toolkit."""
    from gpuhour.vgpu import library

    console.out(f"{library.build(out)}\n")
