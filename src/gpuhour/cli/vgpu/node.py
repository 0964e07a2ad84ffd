"""`vgpu node`."""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gpuhour.cli import options
from gpuhour.cli.options import flag
from gpuhour.cli.serving import prepare_to_serve, require_extra

STATE = "/run/gpuhour-vgpu"


def node(
    name: Annotated[str, flag("--node", "NAME", "This node's name in the cluster.")],
    state: Annotated[
        str, typer.Option("--state", metavar="DIR", help="Its shares/ is the turn daemon's root.")
    ] = STATE,
    kubelet: Annotated[
        str, typer.Option("--kubelet", metavar="DIR", help="The kubelet's root.")
    ] = "/var/lib/kubelet",
    library: Annotated[
        str, typer.Option("--library", metavar="FILE", help="What containers preload.")
    ] = "/opt/gpuhour/lib/libxgpu.so",
    install_dir: Annotated[
        str,
        typer.Option("--install-dir", metavar="DIR", help="Where the host keeps its copy of the library."),
    ] = "/var/lib/gpuhour-vgpu",
    port: Annotated[
        int, typer.Option("--port", metavar="N", min=1, max=65535, help="For /healthz, /readyz and /metrics.")
    ] = 9410,
    reserve_mib: Annotated[
        int,
        typer.Option("--reserve-mib", metavar="N", min=0, help="Of each card's memory, never shared out."),
    ] = 0,
    excluded: Annotated[
        list[str] | None, flag("--exclude-card", "UUID|INDEX", "A card to leave alone. Repeatable.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Be a node's device plugin: offer its cards, and give each container its share."""
    require_extra("`vgpu node`", "vgpu", "grpc", "pynvml", "prometheus_client")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its failures ourselves
    from gpuhour.kube.client import KubeClient
    from gpuhour.kube.config import load_target
    from gpuhour.vgpu.node.running import Settings, connect, run

    settings = Settings(
        node=name,
        state=Path(state).absolute(),
        kubelet=Path(kubelet).absolute(),
        library=Path(library),
        install_dir=Path(install_dir).absolute(),
        port=port,
        reserve_mib=reserve_mib,
        excluded=excluded or (),
    )
    with closing(KubeClient(load_target(kubeconfig, context))) as client:
        run(settings, connect(client), prepare_to_serve())
