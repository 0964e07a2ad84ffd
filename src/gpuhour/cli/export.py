"""`export`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import open_workspace, operator
from gpuhour.cli.options import flag
from gpuhour.model.errors import BadInput
from gpuhour.model.report import Notice
from gpuhour.render.words import SIMULATED


class Format(StrEnum):
    csv = "csv"
    xlsx = "xlsx"
    parquet = "parquet"
    focus = "focus"
    json = "json"
    table = "table"


class Idle(StrEnum):
    separate = "separate"
    pool_owner = "pool-owner"
    by_use = "by-use"


_ENDINGS = {
    ".focus.csv": Format.focus,
    ".csv": Format.csv,
    ".xlsx": Format.xlsx,
    ".parquet": Format.parquet,
    ".json": Format.json,
    ".txt": Format.table,
}
_BINARY = {Format.xlsx, Format.parquet}


def export(
    call: typer.Context,
    month: Annotated[
        str | None, flag("--month", "YYYY-MM", "Default: the latest closed month with data, else the latest.")
    ] = None,
    start: Annotated[str | None, flag("--from", "TIME", "With --to, in place of --month.")] = None,
    end: Annotated[str | None, flag("--to", "TIME", "Exclusive.")] = None,
    format: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: as --out ends, else csv."),
    ] = None,
    out: Annotated[str | None, flag("--out", "FILE", "Default: stdout.")] = None,
    idle: Annotated[
        Idle | None, typer.Option("--idle", help="Who is charged idle cost. Else idle_cost in the settings.")
    ] = None,
    team: Annotated[str | None, flag("--team", "NAME", "Only this team's lines.")] = None,
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Record a closed month, or the adjustments to a frozen one.")
    ] = False,
    override: Annotated[
        bool, typer.Option("--override", help="Freeze despite estimated, unpriced or unobserved time.")
    ] = False,
    revision: Annotated[
        int | None, flag("--revision", "N", "Only what one freeze recorded; 0 is the original.")
    ] = None,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write a month's statement by team, to charge back."""
    from gpuhour.cli.destination import destination
    from gpuhour.render.statements import as_focus, render_statement, wording
    from gpuhour.services import statements

    out = None if out == "-" else out
    format = _format(format, out)
    request = statements.Request(
        month=month,
        start=start,
        end=end,
        idle=idle.value if idle else None,
        currency=currency,
        time_zone=time_zone,
        team=team,
        revision=revision,
        freeze=freeze,
        override=override,
        actor=operator(),
    )
    with destination(out) as write:
        statement = statements.build_statement(open_workspace(call), request)
        write(render_statement(statement, format))
    if statement.simulated and format is not Format.table:
        console.warn([Notice("simulated", SIMULATED)])
    console.warn([*statement.warnings, *(as_focus.left_out(statement) if format is Format.focus else ())])
    if out is not None:
        console.say(f"Wrote the {wording.title(statement)} to {out}.")


def _format(given: Format | None, out: str | None) -> Format:
    if out is None:
        if given in _BINARY and sys.stdout.isatty():
            raise BadInput(f"--format {given} is binary. Add --out statement.{given}, or pipe it.")
        return given or Format.csv
    implied = next((format for ending, format in _ENDINGS.items() if out.lower().endswith(ending)), None)
    if given and implied and given is not implied and {given, implied} & _BINARY:
        raise BadInput(f"--out {out} is named as {implied}, but --format is {given}. Change one of them.")
    if chosen := given or implied:
        return chosen
    raise BadInput(f"--out {out}: end the name with one of {', '.join(_ENDINGS)}, or give --format.")
