"""`hub`, and the commands that look after its credentials."""

import gc
import os
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from gpuhour.cli import backups, console, options
from gpuhour.cli.opening import open_workspace, operator
from gpuhour.cli.options import Format, flag
from gpuhour.cli.serving import require_extra

if TYPE_CHECKING:
    from gpuhour.services.context import Context
    from gpuhour.store.pooled import Database

app = typer.Typer(rich_markup_mode=None)
token_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Tokens for agents and scripts.")
app.add_typer(token_app, name="token")
app.command()(backups.backup)
app.command()(backups.restore)

Port = Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes any that is free.")]


def _prepare_to_serve() -> None:
    require_extra("The hub", "hub", "fastapi", "uvicorn", "authlib", "python_multipart", "prometheus_client")
    gc.set_threshold(50_000)  # unlike a command, a server does leave cycles behind


@app.callback(invoke_without_command=True)
def hub(
    call: typer.Context,
    port: Port = 8080,
    host: Annotated[str, typer.Option("--host", metavar="ADDRESS", help="To listen on.")] = "127.0.0.1",
    url: Annotated[str | None, flag("--url", "URL", "At which people reach it, if behind a proxy.")] = None,
    tls_cert: Annotated[str | None, flag("--tls-cert", "FILE", "Serve HTTPS with this PEM chain.")] = None,
    tls_key: Annotated[str | None, flag("--tls-key", "FILE", "Its private key.")] = None,
    bills: Annotated[
        list[str] | None, flag("--bills", "PATH", "A folder or prefix to import on a schedule. Repeatable.")
    ] = None,
    hub_config: Annotated[
        str | None, flag("--hub-config", "FILE", "Sign-in and schedules. Else GPUHOUR_HUB_CONFIG.")
    ] = None,
    data: options.Data = None,
    config: options.Config = None,
) -> None:
    """Serve the workspace: pages, a JSON API, and ingest for agents."""
    call.obj = {"data": data or call.obj["data"], "config": config or call.obj["config"]}
    if call.invoked_subcommand:
        return
    _prepare_to_serve()
    from gpuhour.hub.config_file import read_config
    from gpuhour.hub.serving import listen, serve

    flags = {"host": host, "port": port, "url": url, "tls_cert": tls_cert, "tls_key": tls_key}
    wanted = read_config(
        hub_config or os.environ.get("GPUHOUR_HUB_CONFIG"), flags | {"bills": tuple(bills or ())}
    )
    serve(open_workspace(call), *listen(wanted))


def serve_demo(opened: "Context", port: int) -> None:
    """The password is new at each start, so there is none to remember."""
    _prepare_to_serve()
    import webbrowser

    from gpuhour.hub.config import Config
    from gpuhour.hub.serving import listen, serve
    from gpuhour.services.demo import generate

    listener, config = listen(Config(port=port))
    generate(opened)
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    serve(opened, listener, config, True, webbrowser.open if has_screen and sys.stderr.isatty() else str)


def _database(call: typer.Context) -> "closing[Database]":
    from gpuhour.services.credentials import open_database

    return closing(open_database(open_workspace(call)))


@app.command()
def password(call: typer.Context, data: options.Data = None) -> None:
    """Print a new password for the built-in admin, and sign out whoever used the old one."""
    from gpuhour.services.credentials import settle_password

    with _database(call) as database:
        console.out(f"{settle_password(database, operator(), None, renew=True)}\n")


@token_app.command()
def create(
    call: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What it is for.")],
    role: Annotated[
        str | None,
        flag("--role", "ROLE", "viewer, reviewer, admin, agent or burst. Default: viewer, or agent."),
    ] = None,
    cluster: Annotated[str, flag("--cluster", "NAME", "The one cluster of an agent, or of burst.")] = "",
    teams: Annotated[
        list[str] | None, flag("--team", "NAME", "Only this team's namespaces. Repeatable.")
    ] = None,
    expires_in: Annotated[str, flag("--expires-in", "DURATION", "Such as 90d. Default: never.")] = "",
    data: options.Data = None,
) -> None:
    """Print a new token. It is not shown again."""
    from gpuhour.services.credentials import create_token

    role = role or ("agent" if cluster else "viewer")
    with _database(call) as database:
        token, secret = create_token(
            database,
            operator(),
            name=name,
            role=role,
            teams=teams or (),
            cluster=cluster,
            expires_in=expires_in,
        )
    console.out(f"{secret}\n")
    console.say(f"Created the {token.role} token {token.id}.")


@token_app.command("list")
def list_(call: typer.Context, format: options.Output = Format.table, data: options.Data = None) -> None:
    """Show the tokens, without their secrets."""
    from gpuhour.render import tokens
    from gpuhour.render.pages import render_page
    from gpuhour.render.plain import as_json
    from gpuhour.services.credentials import list_tokens

    with _database(call) as database:
        found, now = list_tokens(database), int(time.time())
    if format is Format.json:
        console.out(as_json(tokens.tokens_dict(found, now)))
    elif format is Format.csv:
        console.out(tokens.tokens_csv(found, now))
    else:
        console.out(render_page(tokens.tokens_page(found, now), format, color=console.has_color()))


@token_app.command()
def revoke(
    call: typer.Context, id: Annotated[str, typer.Argument(metavar="ID")], data: options.Data = None
) -> None:
    """Stop a token from working, at once."""
    from gpuhour.services.credentials import revoke_token

    with _database(call) as database:
        console.say(f"Revoked the token {revoke_token(database, operator(), id).id}.")
