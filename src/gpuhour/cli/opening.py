"""Opening the workspace and the cluster that a command's flags name."""

import getpass
import os
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from gpuhour.cli import console
from gpuhour.model.errors import BadInput
from gpuhour.model.times import parse_duration

if TYPE_CHECKING:
    from gpuhour.cli.remote import Remote
    from gpuhour.services.context import Context
    from gpuhour.services.scanning import Request


def open_workspace(call: typer.Context, default_data: str | None = None, log: bool = False) -> "Context":
    """The workspace and settings, from the flags before and after the command's name."""
    from gpuhour.services.context import open_context

    flags = call.params
    context = open_context(
        _local_data(call, default_data),
        flags.get("config") or call.obj["config"],
        console.ConsoleProgress(log),
        time_zone=flags.get("time_zone"),
        currency=flags.get("currency"),
    )
    return _with_scheduler(call, context) if "scheduler" in flags else context


def _with_scheduler(call: typer.Context, context: "Context") -> "Context":
    address, where = call.params["scheduler"], "--scheduler"
    if address is None:
        address, where = os.environ.get("GPUHOUR_SCHEDULER") or None, "GPUHOUR_SCHEDULER"
    if address is None:
        return context
    from gpuhour.store.scheduler import Scheduler

    scheduler = Scheduler(address, where)
    call.call_on_close(scheduler.close)
    return replace(context, scheduler=scheduler)


def workspace_location(call: typer.Context) -> str:
    """For a command that needs no settings."""
    from gpuhour.services.context import data_location

    return data_location(_local_data(call))


def _local_data(call: typer.Context, default: str | None = None) -> str | None:
    """Whoever named a hub must never be shown, or write to, a local workspace in its place."""
    named = _named_hub(call)
    if named and not (default and named[1] == "GPUHOUR_HUB"):
        command = call.command_path.removeprefix(call.find_root().command_path).strip()
        raise BadInput(
            f"`gpuhour {command}` cannot work through a hub, and {named[1]} names one. Run it where the "
            "hub runs, or name a workspace with --data."
        )
    return call.params["data"] or call.obj["data"] or default


def _named_hub(call: typer.Context) -> tuple[str, str] | None:
    """Its address, and where that was given. The flag --data wins over the variable."""
    data = call.params["data"] or call.obj["data"]
    for url in (call.params.get("hub"), call.find_root().params["hub"]):
        if url is not None and data:
            raise BadInput("Give one of --hub and --data.")
        if url is not None:
            return url, "--hub"
    url = os.environ.get("GPUHOUR_HUB")
    return (url, "GPUHOUR_HUB") if url and not data else None


def open_hub(call: typer.Context) -> "Remote | None":
    """For a command that can use one."""
    if not (named := _named_hub(call)):
        return None
    if call.params.get("config") or call.obj["config"]:
        raise BadInput(f"A hub has its own settings, and {named[1]} names one. Leave out --config.")
    if call.params.get("scheduler") is not None:
        raise BadInput(f"A hub does its own work, and {named[1]} names one. Leave out --scheduler.")
    from gpuhour.cli.remote import Remote

    return Remote(*named)


def operator() -> str:
    """Who runs this command, for the record."""
    try:
        return os.environ.get("GPUHOUR_ACTOR") or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def live_request(call: typer.Context, window: str) -> "Request":
    """The flags that the commands that read a cluster share."""
    from gpuhour.services.scanning import Request
    from gpuhour.sources.prometheus.connect import Options

    flags = call.params
    return Request(
        kubeconfig=flags["kubeconfig"],
        context=flags["context"],
        cluster=flags["cluster"],
        seconds=parse_duration(window, "--window"),
        refetch=flags.get("refetch", False),
        prometheus=Options(
            url=flags["prometheus"],
            token_file=flags["token_file"],
            ca_file=flags["ca_file"],
            tenant=flags["tenant"],
            headers=flags["headers"] or (),
            auth=flags["auth"],
            filters=flags["filters"] or (),
        ),
    )
