"""Events on pods, each said once."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from gpuhour.kube.resource import EVENTS
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.errors import GpuhourError
from gpuhour.model.times import format_time
from gpuhour.vgpu.control.planning import Remark

_NORMAL = ("CardChosen", "OtherGates")
_AGAIN_SECONDS = 1800  # events expire after an hour, and a pod may wait longer
_COUNTS = re.compile(r" \(\d+ cards?\)")
_LONGEST = 1024

log = logging.getLogger(__name__)


class Events:
    """An event's name is a digest of what it says, so the next leader repeats nothing either."""

    def __init__(self, api: Api, clock: Callable[[], float]) -> None:
        self._api, self._clock = api, clock
        self._said: dict[str, set[str]] = {}
        self._period = 0
        self.counts = Counter[str]()

    def say(self, remarks: Iterable[Remark], most: int) -> None:
        """At most so many, so that a crowd of waiting pods cannot hold up placement."""
        now = int(self._clock())
        if now // _AGAIN_SECONDS != self._period:
            self._period, self._said = now // _AGAIN_SECONDS, {}
        for remark in remarks:
            pod, reason, message = remark
            gist = f"{pod.uid} {self._period} {reason} {_COUNTS.sub('', message)}"
            said = self._said.setdefault(pod.uid, set())
            if gist in said:
                continue
            if (most := most - 1) < 0:
                return
            said.add(gist)  # even if it fails, as in a namespace that is being deleted
            try:
                with suppress(Conflict):
                    self._create(remark, hashlib.sha256(gist.encode()).hexdigest()[:16], now)
            except GpuhourError as error:
                log.warning("No event for %s/%s: %s", pod.namespace, pod.name, error)

    def keep(self, uids: Collection[str]) -> None:
        self._said = {uid: said for uid, said in self._said.items() if uid in uids}

    def _create(self, remark: Remark, digest: str, now: int) -> None:
        pod, reason, message = remark
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": pod.namespace, "name": f"{pod.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": about | {"uid": pod.uid},
            "type": "Normal" if reason in _NORMAL else "Warning",
            "reason": reason,
            "message": message[:_LONGEST],
            "source": {"component": "gpuhour-vgpu"},
            "firstTimestamp": format_time(now),
            "lastTimestamp": format_time(now),
            "count": 1,
        }
        self._api.create(EVENTS, event)
        self.counts[reason] += 1
