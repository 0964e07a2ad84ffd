"""`explain`."""

from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.opening import live_request, open_hub, open_workspace
from gpuhour.cli.options import Format, flag
from gpuhour.model.errors import BadInput


def _has_kubeconfig() -> bool:
    from gpuhour.kube.config import has_kubeconfig

    return has_kubeconfig()


def explain(
    call: typer.Context,
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAMESPACE/POD]", help="A pod, a queued job or a workload.", show_default=False
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Of a pod named without one.")
    ] = None,
    start: options.From = None,
    end: options.To = None,
    window: Annotated[
        str | None, flag("--window", "DURATION", "The history to measure. Default: 7d, or 1h when live.")
    ] = None,
    format: options.Output = Format.table,
    live: Annotated[
        bool, typer.Option("--live", help="Read the cluster now, and leave the workspace as it is.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    cluster: Annotated[str | None, flag("--cluster", "NAME", "Only this cluster.")] = None,
    prometheus: options.PrometheusUrl = None,
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
    tenant: options.Tenant = None,
    headers: options.Headers = None,
    auth: options.Auth = "auto",
    filters: options.Filters = None,
    time_zone: options.TimeZone = None,
    currency: options.Currency = None,
    data: options.Data = None,
    config: options.Config = None,
    scheduler: options.Scheduler = None,
    hub: options.Hub = None,
) -> None:
    """Say why pods wait, where GPUs are stranded, and what would fit.

    It describes the latest state in the workspace. With --live, --context, --kubeconfig or --prometheus, or
    when the workspace is empty and there is a kubeconfig, it reads the cluster.
    """
    from gpuhour.render.explanation import render_explanation

    if subject is not None and namespace:
        subject = f"{namespace}/{subject.rpartition('/')[2]}"
    if subject is not None and not subject.strip():
        raise BadInput("The pod's name is empty. Write it as NAMESPACE/POD, or leave it out.")
    if remote := open_hub(call):
        if live or kubeconfig or context or prometheus:
            raise BadInput(
                "A hub cannot read a cluster live. Leave out --hub and GPUHOUR_HUB, or give --data."
            )
        remote.show("explain", call.params)
        return
    opened = open_workspace(call)
    empty = not (data or call.obj["data"] or opened.workspace.manifest().clusters)
    if live or kubeconfig or context or prometheus or (empty and _has_kubeconfig()):
        from gpuhour.services.looking import explain_live

        if start or end:
            raise BadInput("A live look ends now. Give --window in place of --from and --to.")
        result = explain_live(opened, live_request(call, window or "1h"), subject)
    else:
        from gpuhour.services import explaining, reporting

        request = reporting.request_for(opened, start, end, window, (), False, [cluster] if cluster else ())
        result = explaining.explain(opened, request, subject)
    console.out(render_explanation(result, format, color=console.has_color()))
    console.warn(result.warnings)
