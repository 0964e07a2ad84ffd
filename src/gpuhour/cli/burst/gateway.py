"""`burst gateway`."""

import threading
from contextlib import closing, nullcontext

from gpuhour.cli import options
from gpuhour.cli.burst import serving
from gpuhour.cli.serving import HealthPort, prepare_to_serve


def gateway(
    burst_config: serving.ConfigFile,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    health_port: HealthPort = None,
) -> None:
    """Be the home end of the tunnels. It changes this machine's interfaces, routes and firewall."""
    serving.require_extra("cryptography")
    from gpuhour.burst.config import read_config
    from gpuhour.burst.gateway import run
    from gpuhour.kube.client import KubeClient
    from gpuhour.kube.config import load_target
    from gpuhour.services import health

    config, target = read_config(burst_config), load_target(kubeconfig, context)
    stop = prepare_to_serve()
    # It stays ready while the API server is away, or a load balancer would cut tunnels that still work.
    worked = threading.Event()
    probes = {"/healthz": lambda: True, "/readyz": worked.is_set}
    with (
        closing(KubeClient(target)) as client,
        health.serving(health_port, probes) if health_port else nullcontext(),
    ):
        run(client, config.namespace, config.network, stop, worked.set)
