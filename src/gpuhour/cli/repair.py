"""`repair`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import operator, workspace_location
from gpuhour.cli.options import flag


def repair(
    call: typer.Context,
    backup: Annotated[
        str | None, flag("--from", "BACKUP", "Take what is damaged or missing from this `hub backup`.")
    ] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without what cannot be recovered.")
    ] = False,
    future: Annotated[bool, typer.Option("--future", help="Set aside facts dated in the future.")] = False,
    data: options.Data = None,
) -> None:
    """Mend a damaged workspace or database. It deletes nothing, and exits 1 if damage is left."""
    from gpuhour.cli.backups import seekable
    from gpuhour.render.checks import check_text
    from gpuhour.services import repairing
    from gpuhour.store.archive import Archive

    location, statuses = workspace_location(call), []
    with ExitStack() as stack:
        archive = Archive(stack.enter_context(seekable(backup)), backup) if backup else None
        request = repairing.Request(backup=archive, accept_loss=accept_loss, future=future, actor=operator())
        for outcome in repairing.repair(location, request):
            statuses.append(outcome.status)
            console.out(check_text(outcome))
    if not statuses:
        console.out("Nothing needs repair.\n")
    raise typer.Exit("fail" in statuses)
