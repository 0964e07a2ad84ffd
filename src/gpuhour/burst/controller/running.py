"""The controller as a process: the real parts put together, the lease, the probes, and the way out."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from gpuhour.burst.config import Config, Prometheus
from gpuhour.burst.controller.core import Controller
from gpuhour.burst.controller.jobs import Jobs, Outbox
from gpuhour.burst.controller.metrics import Metrics
from gpuhour.burst.controller.providers import Providers
from gpuhour.burst.controller.records import Records
from gpuhour.burst.controller.tools import Tools
from gpuhour.burst.joining.joiner import ClusterJoiner
from gpuhour.burst.providers.opening import open_provider
from gpuhour.burst.reporting import Reporter
from gpuhour.burst.transfer import Meter, open_meter
from gpuhour.kube.client import KubeClient
from gpuhour.kube.leader import Elector
from gpuhour.kube.resource import NAMESPACES
from gpuhour.kube.write import Api, Writer
from gpuhour.model.errors import BadInput
from gpuhour.services import health
from gpuhour.services.observing import Observer

LEASE = "gpuhour-burst"
_PASS_SECONDS = 1
_RENEW_SECONDS = 4
_RECONNECT_SECONDS = 60
_HUNG_SECONDS = 600
_PARTING_SECONDS = 20  # less than a pod's usual grace period

log = logging.getLogger(__name__)


def run(client: KubeClient, config: Config, health_port: int | None, stop: threading.Event) -> None:
    """Machines outlast it: the next leader goes on from their records."""
    api, jobs, observer, rates = Writer(client), Jobs(), Observer(client), config.read_rates()
    identity = f"{socket.gethostname()}-{secrets.token_hex(3)}"
    elector = Elector(api, config.namespace, LEASE, identity, time.time)
    tools = Tools(
        api=api,
        clock=time.time,
        joiner=ClusterJoiner(api, config.namespace, config.network),
        provider=Providers(api, config.namespace, _cluster_uid(api), open_provider),
        reporter=Outbox(Reporter(config, api)),
        namespace=config.namespace,
        placeholder=config.placeholder,
        leads=lambda: elector.leads and not stop.is_set(),
    )
    # A missing kind, permission or namespace is said once and plainly, not in every pass.
    Records.read(tools)
    elector.renew()
    meters: list[Meter] = []
    controller = Controller(
        tools, observer.state, jobs, lambda: rates, lambda: meters[0].latest if meters else {}
    )
    turned = time.monotonic()
    probes: dict[str, Callable[[], bool]] = {
        "/healthz": lambda: time.monotonic() - turned < _HUNG_SECONDS,
        "/readyz": lambda: observer.current,
    }
    with ExitStack() as stack:
        if health_port is not None:
            stack.enter_context(health.serving(health_port, probes, Metrics(controller, jobs.busy).text))
        observer.start()
        stack.callback(observer.stop)
        stack.callback(elector.resign)
        keeper = Jobs()
        stack.callback(keeper.wait, _RENEW_SECONDS)
        stack.callback(jobs.wait, _PARTING_SECONDS)
        stack.callback(stop.set)
        keeper("lease", lambda: _keep_lease(tools, elector, stop))
        if settings := config.prometheus:
            Jobs()("transfer", lambda: _measure(tools, settings, client, observer, meters, stop))
        while not stop.is_set():
            turned = time.monotonic()
            if tools.leads():
                controller.run_pass()
            took = time.monotonic() - turned
            stop.wait(max(_PASS_SECONDS - took, min(took, _PASS_SECONDS) / 2))
    log.info("Stopped. Machines keep running until a controller takes them away.")


def _keep_lease(tools: Tools, elector: Elector, stop: threading.Event) -> None:
    told = ""
    while True:
        role = "Leading." if elector.leads else f"Standing by for {elector.holder or 'another replica'}."
        if role != told:
            log.info("%s", told := role)
        if stop.wait(_RENEW_SECONDS):
            return
        with tools.step("lease"):
            elector.renew()


def _measure(
    tools: Tools,
    settings: Prometheus,
    client: KubeClient,
    observer: Observer,
    meters: list[Meter],
    stop: threading.Event,
) -> None:
    """A Prometheus that is away must not keep machines from being removed. Transfer is assumed meanwhile."""
    while not stop.is_set():
        with tools.step("measuring"), ExitStack() as stack:
            meters[:] = [open_meter(settings, client, stack)]
            meters[0].keep_current(observer.state, stop)
        stop.wait(_RECONNECT_SECONDS)


def _cluster_uid(api: Api) -> str:
    """Marks our machines at every location, so that two clusters can share an account."""
    if namespace := api.get(NAMESPACES, "kube-system"):
        return str(namespace["metadata"]["uid"])
    raise BadInput("The cluster has no namespace kube-system, whose UID marks its machines.")
