"""`scan`, `import`, `report`, `doctor` and `demo`."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from gpuhour.cli import (
    agent,
    burst,
    compact,
    completion,
    console,
    explain,
    export,
    hub,
    options,
    proposals,
    propose,
    repair,
    simulate,
    vgpu,
)
from gpuhour.cli.opening import live_request, open_hub, open_workspace, operator, workspace_location
from gpuhour.cli.options import CheckFormat, Format, flag
from gpuhour.model.errors import BadInput
from gpuhour.model.report import parse_dimensions, wants_overview
from gpuhour.model.times import parse_time

if TYPE_CHECKING:
    from gpuhour.services.context import Context
    from gpuhour.services.reporting import Request

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        console.out(f"gpuhour {version('gpuhour')}\n")
        raise typer.Exit


@app.callback()
def root(
    call: typer.Context,
    data: options.Data = None,
    config: options.Config = None,
    hub: options.Hub = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Every GPU-hour on Kubernetes priced, explained and put to work.

    Start with `gpuhour demo`, or with `gpuhour scan` on your own cluster.
    """
    call.obj = {"data": data, "config": config}


def _time(text: str | None, where: str) -> int | None:
    return None if text is None else parse_time(text, where)


def _advice(opened: "Context", request: "Request", format: Format) -> Iterator[str]:
    """Findings and proposals follow the overview in a terminal. Every other format holds the report alone."""
    if format is not Format.table or not request.overview:
        return
    from gpuhour.render.explanation import layout as findings
    from gpuhour.render.pages import render_page
    from gpuhour.render.proposals import layout as advice
    from gpuhour.services import explaining, proposing

    week = replace(request, seconds=min(request.seconds or sys.maxsize, explaining.DEFAULT_WINDOW))
    color = console.has_color()
    explanation = explaining.explain(opened, week, with_service=False)
    yield "\n" + render_page(findings.in_brief(explanation), format, color=color)
    # The history that `propose` takes, however little this scan added to it.
    usual = replace(request, end=None, seconds=None)
    yield "\n" + render_page(advice.in_brief(proposing.propose(opened, usual)), format, color=color)


@app.command()
def scan(
    call: typer.Context,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    cluster: options.LiveCluster = None,
    window: options.History = "14d",
    refetch: Annotated[
        bool, typer.Option("--refetch", help="Fetch again what the workspace already has.")
    ] = False,
    prometheus: options.PrometheusUrl = None,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
    tenant: options.Tenant = None,
    headers: options.Headers = None,
    auth: options.Auth = "auto",
    filters: options.Filters = None,
    by: options.By = None,
    format: options.Output = Format.table,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
) -> None:
    """Read a cluster and its Prometheus, then report, with findings and proposals. It only reads."""
    from gpuhour.services import reporting, scanning

    dimensions = parse_dimensions(by or [])
    opened = open_workspace(call, log=True)
    scanned = scanning.scan(opened, live_request(call, window))
    request = reporting.Request(
        end=scanned.window.end,
        seconds=scanned.window.seconds,
        by=dimensions,
        overview=wants_overview(dimensions, format),
        clusters=[scanned.cluster],
    )
    report = reporting.build_report(opened, request, scanned.notices)
    console.show(report, format, _advice(opened, request, format))


@app.command("import")
def import_(
    call: typer.Context,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Told apart by content; - is stdin.")],
    cluster: Annotated[str | None, flag("--cluster", "NAME", "The cluster they describe.")] = None,
    at: Annotated[
        str | None, flag("--at", "TIME", "When a dump or untimed scrape was taken. Default: now.")
    ] = None,
    complete_since: Annotated[
        str | None, flag("--complete-since", "TIME", "The dump lists every node and pod since then.")
    ] = None,
    filters: options.Filters = None,
    replace_rates: Annotated[
        bool, typer.Option("--replace-rates", help="Drop the rates imported earlier.")
    ] = False,
    replace_bills: Annotated[
        bool, typer.Option("--replace-bills", help="Drop earlier bills of the same accounts and months.")
    ] = False,
    data: options.Data = None,
    config: options.Config = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Take in kubectl output, metrics, bills, rate cards, agents' bundles or a trace."""
    from gpuhour.services import importing

    request = importing.Request(
        paths=files,
        cluster=cluster,
        at=_time(at, "--at"),
        complete_since=_time(complete_since, "--complete-since"),
        filters=filters or (),
        replace_rates=replace_rates,
        replace_bills=replace_bills,
        actor=operator(),
    )
    console.show_import(importing.import_files(open_workspace(call), request))


@app.command()
def report(
    call: typer.Context,
    start: options.From = None,
    end: options.To = None,
    window: Annotated[
        str | None, flag("--window", "DURATION", "Such as 7d, in place of --from or --to.")
    ] = None,
    by: options.By = None,
    where: Annotated[
        list[str] | None, flag("--where", "DIM=VALUE", "Only these rows, such as team=search. Repeatable.")
    ] = None,
    format: options.Output = Format.table,
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="Show, by month, where the billed GPU cost went.")
    ] = False,
    clusters: Annotated[list[str] | None, flag("--cluster", "NAME", "Only this cluster. Repeatable.")] = None,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
    hub: options.Hub = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Show what the GPUs cost, who held them and how hard they worked."""
    if remote := open_hub(call):
        remote.show("report", call.params)
        return
    from gpuhour.services import reporting

    dimensions = parse_dimensions(by or [])
    opened = open_workspace(call)
    request = reporting.request_for(
        opened,
        start,
        end,
        window,
        dimensions,
        wants_overview(dimensions, format),
        clusters or (),
        where or (),
    )
    if reconcile and where:
        raise BadInput("--reconcile accounts for whole bills, so it takes no --where.")
    if reconcile:
        from gpuhour.render.reconciliation import render_reconciliation
        from gpuhour.services import reconciling

        result = reconciling.reconcile(opened, request)
        console.out(render_reconciliation(result, format))
        console.warn(result.warnings)
    else:
        console.show(reporting.build_report(opened, request), format)


app.command()(explain.explain)
app.command()(propose.propose)
app.add_typer(proposals.app, name="proposals")
app.add_typer(simulate.app, name="simulate")
app.command()(export.export)
app.command()(compact.compact)
app.add_typer(hub.app, name="hub")
app.command()(agent.agent)
app.command()(repair.repair)
app.add_typer(burst.app, name="burst")
app.add_typer(vgpu.app, name="vgpu")
app.command()(completion.completion)


@app.command()
def doctor(
    call: typer.Context,
    rbac: Annotated[
        bool, typer.Option("--rbac", help="Print the ClusterRole that scan needs, and stop.")
    ] = False,
    stored: Annotated[
        bool, typer.Option("--stored", help="Check only the workspace and its database, with no cluster.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    cluster: options.LiveCluster = None,
    window: options.History = "14d",
    prometheus: options.PrometheusUrl = None,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
    tenant: options.Tenant = None,
    headers: options.Headers = None,
    auth: options.Auth = "auto",
    filters: options.Filters = None,
    format: Annotated[
        CheckFormat, typer.Option("--format", help="How to write the checks.")
    ] = CheckFormat.table,
    data: options.Data = None,
    config: options.Config = None,
) -> None:
    """Check each source and print the cure. Exits 1 if a check fails."""
    from gpuhour.render.checks import check_text, checks_json
    from gpuhour.services.doctor import examine, rbac_manifest
    from gpuhour.services.doctor_stored import check_stored

    if rbac:
        console.out(rbac_manifest())
        return
    checks = []
    for check in (
        check_stored(workspace_location(call))
        if stored
        else examine(open_workspace(call), live_request(call, window))
    ):
        checks.append(check)
        if format is CheckFormat.table:
            console.out(check_text(check))
    if format is CheckFormat.json:
        console.out(checks_json(checks))
    raise typer.Exit(any(check.status == "fail" for check in checks))


@app.command()
def demo(
    call: typer.Context,
    by: options.By = None,
    format: options.Output = Format.table,
    data: Annotated[
        str | None, flag("--data", "DIR", "Its own workspace. Default: ~/.local/share/gpuhour-demo.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open the hub on it, in place of a report.")] = False,
    port: hub.Port = 8080,
) -> None:
    """Price a simulated fleet, in a workspace of its own."""
    from gpuhour.services import reporting
    from gpuhour.services.context import data_home
    from gpuhour.services.demo import generate

    dimensions = parse_dimensions(by or [])
    opened = open_workspace(call, default_data=data_home("gpuhour-demo"))
    if serve:
        hub.serve_demo(opened, port)
        return
    generate(opened)
    request = reporting.Request(by=dimensions, overview=wants_overview(dimensions, format))
    console.show(reporting.build_report(opened, request), format, _advice(opened, request, format))
    workspace = f"--data {shlex.quote(opened.workspace.location)}"
    command = f"gpuhour report {workspace}"
    for line in (
        "",
        "Explore the simulated fleet:",
        f"  gpuhour explain {workspace}",
        f"  gpuhour propose {workspace}",
        f"  gpuhour simulate replay {workspace} --cluster eks-production --pool-size inference=6",
        f"  {command} --by workload",
        f"  {command} --reconcile",
        f"  {command} --format html > report.html",
        "  gpuhour demo --serve",
    ):
        console.say(line)
