"""`vgpu smi`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gpuhour.cli import console, options
from gpuhour.cli.options import CheckFormat, flag
from gpuhour.cli.vgpu.node import STATE
from gpuhour.model.errors import BadInput


def smi(
    format: Annotated[CheckFormat, typer.Option("--format", help="How to write it.")] = CheckFormat.table,
    node: Annotated[str | None, flag("--node", "NAME", "Ask only this node of the cluster.")] = None,
    namespace: Annotated[
        str | None, flag("--namespace", "NAME", "Where the chart is installed. Default: look everywhere.")
    ] = None,
    state: Annotated[
        str | None, flag("--state", "DIR", f"Read this machine's folder. Default on a node: {STATE}.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Show each container's GPU, use, memory and policy, on this node or in the cluster. It only reads."""
    from gpuhour.kube.client import KubeClient
    from gpuhour.kube.config import load_target
    from gpuhour.render.pages import render_page
    from gpuhour.render.plain import as_json
    from gpuhour.render.vgpu_smi import survey_dict, survey_page
    from gpuhour.vgpu.node import surveying

    remote = node or namespace or kubeconfig or context
    if state and remote:
        raise BadInput("--state reads this machine, so it takes no flag that names a node or a cluster.")
    if state or (not remote and Path(STATE).is_dir()):
        survey = surveying.survey_here(Path(state or STATE))
    else:
        with closing(KubeClient(load_target(kubeconfig, context))) as client:
            survey = surveying.survey_cluster(client, namespace, node)
    if format is CheckFormat.json:
        console.out(as_json(survey_dict(survey)))
    else:
        console.out(render_page(survey_page(survey), format, color=console.has_color()))
    if survey.unreachable:
        raise typer.Exit(1)
