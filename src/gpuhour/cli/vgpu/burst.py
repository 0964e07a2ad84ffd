"""`vgpu burst`."""

from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.options import CheckFormat

NAMESPACE = "gpuhour-vgpu"
Namespace = Annotated[str, typer.Option("--namespace", metavar="NAME", help="Of the chart gpuhour-vgpu.")]

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="The cluster's switch for lending idle compute."
)


@app.command()
def on(
    namespace: Namespace = NAMESPACE,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Let labelled pods use a card's idle compute. Refused while pods run under policy 1."""
    _turn(True, namespace, kubeconfig, context)


@app.command()
def off(
    namespace: Namespace = NAMESPACE,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Cap each pod at the compute that it asks for. Refused while pods run under policy 6."""
    _turn(False, namespace, kubeconfig, context)


@app.command()
def status(
    namespace: Namespace = NAMESPACE,
    format: Annotated[CheckFormat, typer.Option("--format", help="How to write it.")] = CheckFormat.table,
    require_empty: Annotated[
        bool, typer.Option("--require-empty", help="Exit 1 while a pod has a virtual GPU.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Show the switch, and the workloads that have a card."""
    from gpuhour.render.pages import render_page
    from gpuhour.render.plain import as_json
    from gpuhour.render.vgpu_burst import standing_dict, standing_page
    from gpuhour.vgpu.control import standing, switch

    with switch.connected(kubeconfig, context) as api:
        found = standing.read_standing(api, namespace)
    if format is CheckFormat.json:
        console.out(as_json(standing_dict(found)))
    else:
        console.out(render_page(standing_page(found), format, color=console.has_color()))
    if require_empty and found.workloads:
        console.say("Virtual GPUs are still in use. Scale these workloads to zero, or delete them.")
        raise typer.Exit(1)


def _turn(wanted: bool, namespace: str, kubeconfig: str | None, context: str | None) -> None:
    from gpuhour.vgpu.control import switch

    with switch.connected(kubeconfig, context) as api:
        changed = switch.turn(api, namespace, wanted)
    console.out(f"Burst {'is now' if changed else 'was already'} {'on' if wanted else 'off'}.\n")
