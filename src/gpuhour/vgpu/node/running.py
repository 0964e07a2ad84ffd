"""The node's three loops. Each has a thread, so that a slow API server or a stuck card holds up no other."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec

from gpuhour.kube.client import KubeClient
from gpuhour.kube.resource import NODES, PODS
from gpuhour.kube.write import Api, Writer
from gpuhour.model.errors import BadInput, GpuhourError, Unavailable
from gpuhour.model.vgpu import CARDS, CORES, MEMORY
from gpuhour.model.vgpu_status import NodeStatus
from gpuhour.services import health
from gpuhour.vgpu import daemon, shares
from gpuhour.vgpu.node import installing, offers
from gpuhour.vgpu.node.cards import Cards
from gpuhour.vgpu.node.holdings import list_holdings
from gpuhour.vgpu.node.keeper import Keeper
from gpuhour.vgpu.node.metrics import exposition
from gpuhour.vgpu.node.plugin import Mount, Plugin
from gpuhour.vgpu.node.surveying import FRESH_SECONDS, STATUS_FILE, STATUS_PATH
from gpuhour.vgpu.node.use import UseMeter, occupancies

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 30
_ANNOTATE_SECONDS = 120  # in case the Node was made again, or the annotation removed
_HUNG_SECONDS = 120


@dataclass(frozen=True)
class Settings:
    """`state` and `install_dir` must have the same paths here as on the host."""

    node: str
    state: Path
    kubelet: Path
    library: Path
    install_dir: Path
    port: int
    reserve_mib: int = 0
    excluded: Sequence[str] = ()


class Node:
    def __init__(self, settings: Settings, api: Api, cards: Cards, library: bytes) -> None:
        self._settings, self._api, self._nvml, self._library = settings, api, cards, library
        self._root = settings.state / "shares"
        self._holdings = partial(list_holdings, settings.kubelet)
        pods = partial(api.list, PODS, fields=f"spec.nodeName={settings.node}")
        self._keeper, self._meter = Keeper(self._root, pods, self._holdings), UseMeter(cards.activity)
        sockets = settings.kubelet / "device-plugins"
        self._plugins = (
            Plugin(MEMORY, sockets / "gpuhour-memory.sock", self._mounts, self._start),
            Plugin(CORES, sockets / "gpuhour-cores.sock", lambda _: [], self._keeper.check_cores),
        )
        self._cards = cards.check()
        self._offer(())
        self._installing = threading.Lock()
        self._status: NodeStatus | None = None
        self._annotated = ""
        self._measured_at = self._annotated_at = time.monotonic()
        self._swept_at = -float("inf")

    def _mounts(self, ids: Sequence[str]) -> list[Mount]:
        return installing.mounts(self._settings.install_dir, self._keeper.allocate(ids))

    def _start(self, ids: Sequence[str]) -> None:
        with self._installing:  # again, since a container that finds no library runs unconfined
            installing.install(self._library, self._settings.install_dir)
        self._keeper.start(ids, self._cards)

    def register(self) -> None:
        for plugin in self._plugins:
            if plugin.keep_registered():
                self._annotated = ""

    def measure(self) -> None:
        before, self._cards = self._cards, self._nvml.check()
        for card in self._cards:
            if card not in before:
                log.warning(
                    "GPU %d is %s.", card.index, f"unhealthy: {card.fault}" if card.fault else "healthy"
                )
        now = time.time()
        containers = self._meter.read(occupancies(shares.find(self._root)), self._cards, now)
        containers.sort(key=lambda one: (one.gpu or 0, one.namespace, one.pod, one.container))
        at, alive = datetime.fromtimestamp(now, UTC), daemon.alive(self._root)
        self._status = NodeStatus(self._settings.node, at, alive, self._cards, containers)
        self._measured_at = time.monotonic()
        installing.replace_file(self._settings.state / STATUS_FILE, msgspec.json.encode(self._status))
        if any(card.fault for card in self._cards):
            self._offer([one for held in self._holdings() for ids in held.ids.values() for one in ids])
        elif self._cards != self._offered:
            self._offer(())

    def _offer(self, taken: Sequence[str]) -> None:
        for plugin in self._plugins:
            plugin.offer(offers.devices(plugin.resource, self._cards, shares.find(self._root), set(taken)))
        self._offered = self._cards

    def tend(self) -> None:
        text, now = offers.annotation(self._cards), time.monotonic()
        if text != self._annotated or now - self._annotated_at > _ANNOTATE_SECONDS:
            self._api.patch(NODES, self._settings.node, {"metadata": {"annotations": {CARDS: text}}})
            self._annotated, self._annotated_at = text, now
        if now - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = now
            self._keeper.sweep()

    def status(self) -> NodeStatus | None:
        return self._status if time.monotonic() - self._measured_at < FRESH_SECONDS else None

    def is_alive(self) -> bool:
        return time.monotonic() - self._measured_at < _HUNG_SECONDS

    def is_ready(self) -> bool:
        heard = all(plugin.is_heard for plugin in self._plugins)
        return heard and bool(self._annotated) and daemon.alive(self._root)

    def close(self) -> None:
        """Shares, the library and the annotation stay, for the containers that go on running."""
        for plugin in self._plugins:
            plugin.close()


def connect(client: KubeClient) -> Api:
    return Writer(client, timeout=10)  # the kubelet gives PreStartContainer 30 s in all


def run(settings: Settings, api: Api, stop: threading.Event) -> None:
    library = installing.read_library(settings.library)
    if not (settings.kubelet / "device-plugins").is_dir():
        raise BadInput(
            f"--kubelet: {settings.kubelet} has no device-plugins folder. Name the kubelet's root."
        )
    with ExitStack() as stack:
        try:
            (settings.state / "shares").mkdir(parents=True, exist_ok=True)
            stack.enter_context(_alone(settings.state))
            installing.install(library, settings.install_dir)
        except OSError as error:
            raise Unavailable(f"{error.filename}: {error.strerror}. It must be a writable folder.") from error
        cards = stack.enter_context(closing(Cards(settings.reserve_mib, settings.excluded)))
        node = stack.enter_context(closing(Node(settings, api, cards, library)))
        log.info("Offering %s.", offers.annotation(cards.check()))
        probes = {"/healthz": node.is_alive, "/readyz": node.is_ready}
        documents = {STATUS_PATH: lambda: msgspec.json.encode(node.status())}
        stack.enter_context(
            health.serving(settings.port, probes, lambda: exposition(node.status()), documents, "--port")
        )
        measuring = threading.Thread(target=_repeat, args=(node.measure, 1, stop), daemon=True)
        measuring.start()
        threading.Thread(target=_repeat, args=(node.tend, 0.25, stop), daemon=True).start()
        _repeat(node.register, 0.1, stop)
        measuring.join(5)


def _repeat(step: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """A failure is logged once, and the step is then tried less often."""
    said, pause = "", seconds
    while not stop.is_set():
        try:
            step()
            said, pause = "", seconds
        except Exception as error:
            if str(error) != said:
                log.warning("%s", error, exc_info=not isinstance(error, GpuhourError | OSError))
            said, pause = str(error), min(2 * pause, 10 * seconds)
        stop.wait(pause)


@contextmanager
def _alone(state: Path) -> Iterator[None]:
    with (state / "node.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another `gpuhour vgpu node` is using {state}. Stop it first.") from None
        yield
