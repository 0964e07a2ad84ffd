"""`vgpu check`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuhour.cli import console
from gpuhour.cli.options import flag
from gpuhour.model.errors import BadInput, excerpt


def check(
    out: Annotated[
        str, typer.Option("--out", metavar="FILE", help="Where the raw results go, as JSON.")
    ] = "vgpu-check.json",
    only: Annotated[
        list[str] | None, flag("--only", "NAME...", "Only these cases or groups, such as quota shares-20-5.")
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    library: Annotated[
        str | None, flag("--library", "PATH", "A libxgpu.so to check. Default: build one with cc.")
    ] = None,
    gpu: Annotated[int, typer.Option("--gpu", metavar="INDEX", help="The card, as nvidia-smi counts.")] = 0,
) -> None:
    """Try quotas and shares on a real card, with PyTorch. Exits 1 if a case fails."""
    from gpuhour.cli.destination import destination
    from gpuhour.vgpu.hardware import check as hardware

    if more and not only:
        raise BadInput(f"{excerpt(more[0])} is not a flag. To choose cases, put --only before them.")
    names = [name for given in [*(only or ()), *(more or ())] for name in given.split(",")]
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the workers are ended too
    try:
        with destination(out) as save:
            passed = hardware.check(
                names,
                None if library is None else Path(library),
                gpu,
                save=save,
                show=console.out,
                warn=lambda message: console.say(f"warning: {message}"),
            )
    finally:
        signal.signal(signal.SIGTERM, before)
    console.say(f"The figures, and what any failed process printed, are in {out}.")
    raise typer.Exit(not passed)
