"""`vgpu`."""

import typer

from gpuhour.cli.vgpu import burst, check, control, daemon, node, smi

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Share a card: a guaranteed part, and the idle rest."
)
app.command()(node.node)
app.command()(smi.smi)
app.command()(check.check)
app.command()(daemon.daemon)
app.command()(daemon.build)
app.command()(control.control)
app.add_typer(burst.app, name="burst")
