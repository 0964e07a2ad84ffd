"""`burst run`."""

from contextlib import closing

from gpuhour.cli import options
from gpuhour.cli.burst import serving
from gpuhour.cli.serving import HealthPort, prepare_to_serve


def run(
    burst_config: serving.ConfigFile,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    health_port: HealthPort = None,
) -> None:
    """Run the controller, which buys machines and takes them away again. The Helm chart does this."""
    serving.require_extra("cryptography", "prometheus_client")
    from gpuhour.burst.config import read_config
    from gpuhour.kube.client import KubeClient
    from gpuhour.kube.config import load_target

    config, target = read_config(burst_config), load_target(kubeconfig, context)
    stop = prepare_to_serve()
    from gpuhour.burst.controller import running

    with closing(KubeClient(target)) as client:
        running.run(client, config, health_port, stop)
