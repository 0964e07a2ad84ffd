"""`vgpu`."""

import typer

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Share a card: a guaranteed part, and the idle rest."
)
