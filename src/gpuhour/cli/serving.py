"""What the commands that run in a cluster have in common."""

import gc
import importlib.util
import signal
import threading
from typing import Annotated

import typer

from gpuhour.cli import console
from gpuhour.model.errors import MissingExtra

HealthPort = Annotated[
    int | None,
    typer.Option("--health-port", metavar="N", min=1, max=65535, help="For /healthz, /readyz and /metrics."),
]


def require_extra(feature: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingExtra.of(feature, extra)


def prepare_to_serve() -> threading.Event:
    """The event is set by SIGTERM or SIGINT."""
    console.log_to_stderr()
    gc.set_threshold(50_000)  # unlike a command, a server does leave cycles behind
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the handler may interrupt one that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
