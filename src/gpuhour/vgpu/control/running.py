"""The process: the webhook in every replica, and placement in the one that holds the lease."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpuhour.kube.client import KubeClient
from gpuhour.kube.leader import Elector
from gpuhour.kube.write import Writer
from gpuhour.model.errors import GpuhourError
from gpuhour.services import health
from gpuhour.services.observing import WATCHED, Observer
from gpuhour.vgpu.control import webhook
from gpuhour.vgpu.control.controller import Controller
from gpuhour.vgpu.control.metrics import Metrics
from gpuhour.vgpu.control.tenants import TenantMirror

LEASE = "gpuhour-vgpu"
_AUTOSCALING = ("NodePool", "NodeClaim", "Event", "ConfigMap", "PodGroup")
NEEDS = tuple(need for need in WATCHED if need.resource.kind not in _AUTOSCALING)
_LEASE_SECONDS = 15
_RENEW_SECONDS = 2
_PASS_SECONDS = 2
_REST_SECONDS = 0.05
_HUNG_SECONDS = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    namespace: str
    tls: Path
    port: int
    health_port: int | None = None
    volcano: bool | None = None  # None: whether its API is served
    patience: float = 120


def run(client: KubeClient, options: Options, stop: threading.Event) -> None:
    api, changed = Writer(client), threading.Event()
    mirror = TenantMirror(changed.set)
    observer = Observer(client, NEEDS, mirror)
    identity = f"{socket.gethostname()}-{secrets.token_hex(3)}"
    elector = Elector(api, options.namespace, LEASE, identity, time.time, _LEASE_SECONDS)
    controller = Controller(
        api,
        options.namespace,
        lambda: observer.read(lambda: mirror.sight(int(time.time()))),
        time.time,
        options.patience,
    )
    reviewer = webhook.Reviewer(
        Writer(client, timeout=8), options.namespace, lambda: _volcano(client, options)
    )
    elector.renew()  # a missing permission or namespace is said once and plainly
    turned = time.monotonic()
    # Readiness leads to the webhook, which needs no watch.
    probes: dict[str, Callable[[], bool]] = {
        "/healthz": lambda: time.monotonic() - turned < _HUNG_SECONDS,
        "/readyz": lambda: not stop.is_set(),
    }
    with ExitStack() as stack:
        stack.callback(elector.resign)
        stack.enter_context(webhook.serving(options.port, options.tls, reviewer))
        if options.health_port is not None:
            metrics = Metrics(controller, reviewer, lambda: elector.leads)
            stack.enter_context(health.serving(options.health_port, probes, metrics.text))
        observer.start()
        stack.callback(observer.stop)
        keeper = threading.Thread(target=_keep_lease, args=(elector, stop, changed), daemon=True)
        keeper.start()
        stack.callback(keeper.join, _RENEW_SECONDS)
        stack.callback(stop.set)
        told = ""
        while not stop.is_set():
            turned, began = time.monotonic(), time.thread_time()
            changed.clear()
            try:
                again, told = elector.leads and controller.run_pass(), ""
            except GpuhourError as error:
                again = False
                if str(error) != told:
                    log.warning("%s", told := str(error))
            # The webhook and the watches get at least half of the interpreter.
            stop.wait(max(_REST_SECONDS, time.thread_time() - began))
            if not again and not stop.is_set():
                changed.wait(_PASS_SECONDS if observer.current else _REST_SECONDS)


def _volcano(client: KubeClient, options: Options) -> bool:
    if options.volcano is not None:
        return options.volcano
    return client.get("/apis/scheduling.volcano.sh") is not None


def _keep_lease(elector: Elector, stop: threading.Event, changed: threading.Event) -> None:
    told, problem = "", ""
    while True:
        role = "Leading." if elector.leads else f"Standing by for {elector.holder or 'another replica'}."
        if (problem or role) != told:
            log.info("%s", told := problem or role)
            changed.set()
        if stop.wait(_RENEW_SECONDS):
            changed.set()
            return
        try:
            elector.renew()
            problem = ""
        except GpuhourError as error:
            problem = str(error)
