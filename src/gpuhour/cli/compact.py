"""`compact`."""

from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import open_workspace, operator
from gpuhour.cli.options import CheckFormat, flag


def compact(
    call: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and stop.")] = False,
    keep_months: Annotated[
        int | None,
        flag(
            "--keep-months", "N", "Drop for good the history before so many whole months. Else keep_months."
        ),
    ] = None,
    format: Annotated[CheckFormat, typer.Option("--format", help="How to say it.")] = CheckFormat.table,
    data: options.Data = None,
    config: options.Config = None,
) -> None:
    """Keep a workspace fast and small. No figure changes, and no history goes unless you ask."""
    from gpuhour.render.compaction import render_compaction
    from gpuhour.services import compacting

    result = compacting.compact(open_workspace(call), operator(), keep_months, dry_run)
    console.out(render_compaction(result, format))
    console.warn(result.warnings)
