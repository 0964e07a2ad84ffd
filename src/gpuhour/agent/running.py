"""The agent's three loops: cut a bundle at each interval, fetch from Prometheus, and send."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from gpuhour.agent.backfill import Backfill, Known
from gpuhour.agent.sender import Sender
from gpuhour.agent.spool import Spool
from gpuhour.agent.tracker import Tracker
from gpuhour.agent.watching import Watches
from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.model.errors import AccessRefused, GpuhourError
from gpuhour.model.facts import Node
from gpuhour.model.settings import MetricRule
from gpuhour.model.times import DAY, Span
from gpuhour.services import clocks, health
from gpuhour.sources.bundles.format import Bundle, TooLarge, encode
from gpuhour.sources.prometheus.connect import Options

_TICK = 0.1
_STUCK_AFTER = 600
_PARTING_SECONDS = 10  # within a pod's usual 30, with the last bundle
_PROMETHEUS_EVERY = 30
_MOST_UNWRITTEN_BYTES = 16 * 2**20
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    spool: Path
    spool_limit: int = 2**30
    interval: int = 60
    cluster: str = ""
    kubeconfig: str | None = None
    context: str | None = None
    prometheus: Options = field(default_factory=Options)
    rules: Mapping[str, MetricRule] = field(default_factory=dict)
    seconds: int = 14 * DAY
    health_port: int | None = None


def run(request: Request, sender: Sender | None, stopping: Callable[[], bool]) -> None:
    """Until `stopping`, and then the time since the last bundle is spooled and sent."""
    with ExitStack() as stack:
        kube = stack.enter_context(closing(KubeClient(load_target(request.kubeconfig, request.context))))
        uid = _cluster_uid(kube)
        for notice in clocks.require_close(kube):
            _log.warning("%s", notice.message)
        spool = stack.enter_context(closing(Spool(request.spool, uid, request.spool_limit)))
        agent = _Agent(request, kube, spool, Tracker(uid), sender)
        if request.health_port is not None:
            probes = {"/healthz": agent.is_alive, "/readyz": agent.is_ready}
            stack.enter_context(health.serving(request.health_port, probes))
        agent.run(stopping)


def _cluster_uid(kube: KubeClient) -> str:
    if uid := (kube.get("/api/v1/namespaces/kube-system") or {}).get("metadata", {}).get("uid"):
        return str(uid)
    raise AccessRefused(
        f"Context {kube.context!r} may not get the namespace kube-system, whose UID tells clusters apart. "
        "Grant it get, list and watch of namespaces."
    )


class _Trouble:
    """A problem is logged when it begins, changes and ends, not each time that it is met."""

    def __init__(self, over: str) -> None:
        self._over, self._last = over, ""

    def met(self, message: str) -> None:
        if message != self._last:
            _log.warning("%s", message)
        self._last = message

    def passed(self) -> None:
        if self._last:
            _log.info("%s", self._over)
        self._last = ""


class _Agent:
    def __init__(
        self, request: Request, kube: KubeClient, spool: Spool, tracker: Tracker, sender: Sender | None
    ) -> None:
        self._request, self._kube, self._spool = request, kube, spool
        self._tracker, self._sender = tracker, sender
        self._watches = Watches(kube, tracker)
        self._nodes: list[Node] | None = None  # as of the last bundle
        self._beat = time.monotonic()
        self._ending, self._spooled, self._introduced = (threading.Event() for _ in range(3))
        self._disk = _Trouble("Bundles are written again.")
        self._unwritten: deque[tuple[Span, bytes]] = deque()  # while the spool's disk is full

    def is_alive(self) -> bool:
        return time.monotonic() - self._beat < _STUCK_AFTER

    def is_ready(self) -> bool:
        """A hub that is away is no fault of the agent's, and does not count."""
        return self._nodes is not None and self._watches.current

    def run(self, stopping: Callable[[], bool]) -> None:
        loops = {"hub": self._send} if self._sender else {}
        loops |= {"prometheus": self._fetch} if self._request.prometheus.url != "none" else {}
        threads = {
            name: threading.Thread(target=work, name=name, daemon=True) for name, work in loops.items()
        }
        goal = f"sending to {self._sender.url}" if self._sender else f"writing to {self._spool.folder}"
        _log.info("Watching %s, and %s every %d s.", self._kube.server, goal, self._request.interval)
        try:
            self._watches.start()
            for thread in threads.values():
                thread.start()
            self._cut_until(stopping, list(threads.values()))
            if self._watches.settled:
                time.sleep(1 - time.time() % 1)  # a bundle ends on a whole second, and must take in this one
                self._tracker.cut(self._watches.known_until())
                self._write()
        finally:
            self._ending.set()
            self._spooled.set()
            self._watches.stop()
        if self._sender:
            threads["hub"].join(_PARTING_SECONDS)
        _log.info("Stopped, with %d bundle(s) in the spool.", len(self._spool.waiting()))

    def _cut_until(self, stopping: Callable[[], bool], threads: list[threading.Thread]) -> None:
        watches, due = self._watches, 0.0
        while not stopping():
            self._beat = time.monotonic()
            watches.check()
            if dead := [thread.name for thread in threads if not thread.is_alive()]:
                raise RuntimeError(f"The thread {dead[0]!r} has ended.")
            if not self._watches.current and due == 0 and (refusal := watches.refusal()):
                raise refusal
            if due or watches.settled:
                if self._beat >= due and watches.current and self._tracker.cut(self._tracker.clock()):
                    due = self._beat + self._request.interval
                    watches.tend()
                self._write()
            time.sleep(_TICK)

    def _write(self) -> None:
        for batch in self._tracker.batches():
            self._nodes = batch.nodes
            try:
                content = encode(Bundle(cluster=self._request.cluster, covers="watch", batch=batch))
            except TooLarge as error:
                self._disk.met(f"{error} Until that is put right, the time counts as unwatched.")
            else:
                self._unwritten.append((batch.span, content))
                self._flush()

    def _flush(self) -> None:
        while self._unwritten:
            span, content = self._unwritten[0]
            try:
                self._spool.add(span, "watch", content)
            except GpuhourError as error:
                self._disk.met(
                    f"{error} Until then the latest bundles wait in memory; earlier time is unwatched."
                )
                while sum(len(one) for _, one in self._unwritten) > _MOST_UNWRITTEN_BYTES:
                    self._unwritten.popleft()
                return
            self._unwritten.popleft()
            self._disk.passed()
            self._spooled.set()

    def _send(self) -> None:
        assert self._sender
        trouble, failures, retried = _Trouble("The hub takes bundles again."), 0, -float(DAY)
        while True:
            last = self._ending.is_set()
            self._spooled.clear()
            try:
                if not last and time.monotonic() >= retried + DAY:
                    retried = time.monotonic()
                    self._spool.take_back()
                if self._sender.deliver(self._spool):
                    if not (self._introduced.is_set() or failures):
                        _log.info("The hub has confirmed the first bundle.")
                    trouble.passed()
                    self._introduced.set()
                failures = 0
            except GpuhourError as error:
                trouble.met(f"{error} Bundles wait in the spool.")
                failures += 1
                self._introduced.set()
            if last:
                return
            if failures:
                self._ending.wait(min(self._request.interval, 2 ** min(failures, 12) / 4))
            elif not self._ending.is_set():
                self._spooled.wait()

    def _fetch(self) -> None:
        request, tracker = self._request, self._tracker
        trouble = _Trouble("Prometheus answers again.")
        backfill = Backfill(
            kube=self._kube,
            spool=self._spool,
            options=request.prometheus,
            rules=request.rules,
            seconds=request.seconds,
            cluster=request.cluster,
            cluster_uid=tracker.cluster_uid,
        )
        with closing(backfill):
            # The first receipt says what the hub has, which an agent with a new spool need not fetch.
            while self._nodes is None or (self._sender and not self._introduced.is_set()):
                if self._ending.wait(_TICK):
                    return
            while not self._ending.is_set():
                try:
                    more = backfill.step(Known(nodes=self._nodes, owners=tracker.owners, since=tracker.since))
                    trouble.passed()
                except GpuhourError as error:
                    trouble.met(f"{error} It is asked again shortly.")
                    more = False
                if more:
                    self._spooled.set()
                else:
                    self._ending.wait(_PROMETHEUS_EVERY)
