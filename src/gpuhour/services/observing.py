"""The cluster as planning takes it: from objects in hand, from one look, or kept current by watches."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from gpuhour.kube.client import Forbidden, KubeClient, Object
from gpuhour.kube.watch import Handler, NotServed, Watch
from gpuhour.model.cluster import State
from gpuhour.model.errors import BadInput, GpuhourError
from gpuhour.services.mirror import Key, Mirror, key_of
from gpuhour.sources.objects.live import NEEDS, Need

_VITAL = ("Node", "Pod", "Namespace")
_KINDS = (
    *_VITAL, "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "NodePool", "NodeClaim", "Event",
    "PodGroup", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "DeviceClass",
)  # fmt: skip
# What must be granted `list` and `watch`.
WATCHED = tuple(
    need
    for need in NEEDS
    if need.resource.kind in _KINDS or need.resource.name == "cluster-autoscaler-status"
)
_VITAL_SECONDS = 15  # a dead connection can pass for a quiet cluster about this long
_OTHER_SECONDS = 60
_DISCOVERY_SECONDS = 300
T = TypeVar("T")

log = logging.getLogger(__name__)


def state_of(objects: Iterable[Object], at: int) -> State:
    mirror = Mirror()
    for item in objects:
        mirror.put(item, at)
    return mirror.state(at)


def look(client: KubeClient) -> tuple[State, list[Need]]:
    """The cluster now, and the kinds that were refused and can be done without."""
    mirror, refused, now = Mirror(), [], int(time.time())
    for need in WATCHED:
        try:
            client.each(need.resource, lambda item: _put(mirror, item, now))
        except Forbidden:
            if need.resource.kind in _VITAL:
                raise
            refused.append(need)
    return mirror.state(now), refused


def _put(mirror: Mirror, item: Object, at: int) -> None:
    """Anyone may create a pod, so one that we cannot read must not blind us to the others."""
    try:
        mirror.put(item, at)
    except BadInput as error:
        log.warning("Left out: %s", error)


class _Feed(Handler):
    def __init__(self, need: Need, mirror: Mirror, lock: threading.Lock) -> None:
        self._need, self._mirror, self._lock = need, mirror, lock
        self._keys: set[Key] = set()
        self._stale: set[Key] = set()
        self._told = ""
        self.absent = False  # not installed or not granted, and planning can do without

    def listing(self) -> None:
        self.absent, self._stale = False, set(self._keys)

    def put(self, item: Object) -> None:
        self._keys.add(key := key_of(item))
        self._stale.discard(key)
        with self._lock:
            _put(self._mirror, item, int(time.time()))

    def listed(self) -> None:
        self._drop(self._stale)
        self._stale, self._told = set(), ""

    def removed(self, item: Object) -> None:
        self._drop({key_of(item)})

    def lost(self, heard: float, error: GpuhourError) -> None:
        self.absent = isinstance(error, Forbidden | NotServed) and self._need.resource.kind not in _VITAL
        if self.absent:
            self._drop(set(self._keys))
        if not (self.absent and isinstance(error, NotServed)) and str(error) != self._told:
            self._told = str(error)
            log.warning(
                "%s Until then, %s.", error, self._need.without if self.absent else "nothing is planned"
            )

    def _drop(self, keys: set[Key]) -> None:
        self._keys -= keys
        with self._lock:
            for key in keys:
                self._mirror.remove(key)


class Observer:
    def __init__(
        self, client: KubeClient, needs: Iterable[Need] = WATCHED, mirror: Mirror | None = None
    ) -> None:
        self._client, self._mirror, self._lock = client, mirror or Mirror(), threading.Lock()
        self._stopped = threading.Event()
        self._watches: list[tuple[_Feed, Watch]] = []
        for need in needs:
            seconds = _VITAL_SECONDS if need.resource.kind in _VITAL else _OTHER_SECONDS
            for selector in need.resource.selectors or ("",):
                feed = _Feed(need, self._mirror, self._lock)
                watch = Watch(
                    client, need.resource, feed, selector=selector, seconds=seconds, longest_wait=seconds
                )
                self._watches.append((feed, watch))

    def start(self) -> None:
        for _, watch in self._watches:
            watch.start()
        threading.Thread(target=self._discover, name="discovery", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for _, watch in self._watches:
            watch.stop()

    @property
    def current(self) -> bool:
        return not self._stopped.is_set() and all(
            watch.current or feed.absent for feed, watch in self._watches
        )

    def state(self) -> State | None:
        """None unless every watch is current."""
        return self.read(lambda: self._mirror.state(int(time.time())))

    def read(self, reading: Callable[[], T]) -> T | None:
        """The same for any reading of the mirror, which does not change meanwhile."""
        with self._lock:
            return reading() if self.current else None

    def _discover(self) -> None:
        """Karpenter may be installed after us."""
        while not self._stopped.wait(_DISCOVERY_SECONDS):
            with suppress(GpuhourError):
                self._client.rediscover()
