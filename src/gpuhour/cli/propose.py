"""`propose`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import open_hub, open_workspace
from gpuhour.cli.options import Format, flag
from gpuhour.model.errors import BadInput
from gpuhour.render.words import plural

if TYPE_CHECKING:
    from gpuhour.model.proposals import Proposals


def propose(
    call: typer.Context,
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Only these, in full. A prefix will do.", show_default=False),
    ] = None,
    start: Annotated[str | None, flag("--from", "TIME", "Default: 14 days before the end.")] = None,
    end: options.To = None,
    window: Annotated[str | None, flag("--window", "DURATION", "The history to use. Default: 14d.")] = None,
    kinds: Annotated[list[str] | None, flag("--kind", "A,B", "Only these kinds, such as mig.")] = None,
    clusters: Annotated[list[str] | None, flag("--cluster", "NAME", "Only this cluster. Repeatable.")] = None,
    format: options.Output = Format.table,
    out: Annotated[
        str | None, flag("--out", "DIR", "Also write the patches and pull-request descriptions there.")
    ] = None,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
    scheduler: options.Scheduler = None,
    hub: options.Hub = None,
) -> None:
    """Turn history into priced, backtested changes, each with a patch. It applies none."""
    if out is not None and not out.strip():
        raise BadInput("--out is empty. Name a folder.")
    if remote := open_hub(call):
        output, document = remote.ask("propose", call.params)
        with _written(out, lambda: remote.proposals(document)):
            remote.say(output, document)
        return
    from gpuhour.render.proposals import render_proposals
    from gpuhour.services import proposing, reporting

    wanted = proposing.parse_kinds(kinds or ())
    opened = open_workspace(call)
    request = reporting.request_for(opened, start, end, window, (), False, clusters or ())
    result = proposing.chosen(proposing.propose_and_record(opened, request), ids or (), wanted)
    with _written(out, lambda: result):
        console.out(render_proposals(result, format, color=console.has_color(), in_full=bool(ids)))
        console.warn(result.warnings)


@contextmanager
def _written(out: str | None, proposals: Callable[[], "Proposals"]) -> Iterator[None]:
    """The files come before the output, so that a refusal is the only thing said."""
    if not out:
        yield
        return
    from gpuhour.cli.folder import write_folder
    from gpuhour.render.proposals.files import DESCRIPTION, proposal_files

    result = proposals()
    write_folder(out, proposal_files(result))
    yield
    written = plural(f"{len(result.proposals):,}", "proposal")
    console.say(f"Wrote {written} to {out}. The pull request's description is {DESCRIPTION}.")
