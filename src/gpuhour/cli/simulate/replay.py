"""`simulate replay`."""

from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import open_workspace
from gpuhour.cli.options import Format, flag


def replay(
    call: typer.Context,
    pool_sizes: Annotated[
        list[str] | None, flag("--pool-size", "POOL=N", "Give the pool this many nodes. Repeatable.")
    ] = None,
    policies: Annotated[
        list[str] | None,
        flag(
            "--policy",
            "NAME",
            "Score nodes by gpuhour, fgd, best-fit, least-allocated, most-allocated or "
            "requested-to-capacity-ratio. Repeat it to compare several.",
        ),
    ] = None,
    shares: Annotated[
        list[str] | None,
        flag(
            "--share",
            "POOL=PLAN[:WHO]",
            "Share cards by time-slicing (gpu=4) or MIG (gpu=1g.10gb), among all one-GPU pods or some "
            "classes and workloads (gpu=4:interactive,ml/embedder). Repeatable.",
        ),
    ] = None,
    scale_down_after: Annotated[
        str | None,
        flag(
            "--scale-down-after",
            "DURATION",
            "Give back a node that is empty for so long, until pods need it.",
        ),
    ] = None,
    boot_time: Annotated[
        str | None, flag("--boot-time", "DURATION", "How long such a node takes to return. Default: 5m.")
    ] = None,
    pools: Annotated[
        list[str] | None,
        flag(
            "--pool", "NAME", "A pool to score or scale down. Default: those named by other flags, else all."
        ),
    ] = None,
    start: options.From = None,
    end: options.To = None,
    window: Annotated[
        str | None, flag("--window", "DURATION", "How far back to go. Default: all history.")
    ] = None,
    clusters: Annotated[list[str] | None, flag("--cluster", "NAME", "Only this cluster. Repeatable.")] = None,
    format: options.Output = Format.table,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run your history under another pool size, scoring policy or sharing plan.

    It compares cost, waiting, fragmentation and empty nodes: as observed, replayed unchanged, and changed.
    """
    from gpuhour.render.replay import render_replay
    from gpuhour.services import replaying, reporting

    changes = replaying.Changes(
        pool_sizes=pool_sizes or (),
        policies=policies or (),
        shares=shares or (),
        scale_down_after=scale_down_after,
        boot_time=boot_time,
        pools=pools or (),
    )
    scenarios = replaying.scenarios_for(changes)
    opened = open_workspace(call)
    request = reporting.request_for(opened, start, end, window, (), False, clusters or ())
    result = replaying.replay(opened, request, scenarios, changes.pools)
    console.out(render_replay(result, format, color=console.has_color()))
    console.warn(result.warnings)
