"""`vgpu control`."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuhour.cli import options, serving
from gpuhour.cli.options import flag
from gpuhour.cli.vgpu.burst import NAMESPACE, Namespace


class Volcano(StrEnum):
    auto = "auto"
    present = "present"
    absent = "absent"


def control(
    tls: Annotated[str, flag("--tls", "DIR", "Holds the webhook's tls.crt and tls.key.")],
    namespace: Namespace = NAMESPACE,
    port: Annotated[
        int, typer.Option("--port", metavar="N", min=1, max=65535, help="For the webhook.")
    ] = 9443,
    health_port: serving.HealthPort = None,
    volcano: Annotated[
        Volcano, typer.Option("--volcano", help="If absent, pods that name it get the default scheduler.")
    ] = Volcano.auto,
    replace_after: Annotated[
        int,
        typer.Option(
            "--replace-after",
            metavar="SECONDS",
            min=0,
            help="Evict a pod that the scheduler refuses on its card's node for so long. 0: never.",
        ),
    ] = 120,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Run the admission webhook, and give waiting pods their cards. The Helm chart does this."""
    serving.require_extra("This command", "vgpu", "prometheus_client")
    from gpuhour.kube.client import KubeClient
    from gpuhour.kube.config import load_target
    from gpuhour.vgpu.control import running

    present = None if volcano is Volcano.auto else volcano is Volcano.present
    settings = running.Options(namespace, Path(tls), port, health_port, present, replace_after)
    with closing(KubeClient(load_target(kubeconfig, context))) as client:
        running.run(client, settings, serving.prepare_to_serve())
