"""Making a share as its container starts, and removing it once its pod has gone."""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuhour.kube.client import Object
from gpuhour.model.cluster import FINISHED
from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import CORES, MEMORY, Holder, Limits
from gpuhour.model.vgpu_status import CardStatus
from gpuhour.vgpu import daemon, shares
from gpuhour.vgpu.node import rules
from gpuhour.vgpu.node.holdings import Holding
from gpuhour.vgpu.node.rules import Refused, named
from gpuhour.vgpu.node.use import occupancies
from gpuhour.vgpu.shares import Share

log = logging.getLogger(__name__)

_REALLOCATED = "reallocated"


class Keeper:
    """`pods` gives the node's pods as of now, or raises. `holdings` does the same for the kubelet's IDs."""

    def __init__(
        self, root: Path, pods: Callable[[], list[Object]], holdings: Callable[[], list[Holding]]
    ) -> None:
        self._root, self._pods, self._holdings = root, pods, holdings
        self._lock = threading.Lock()

    def folder(self, ids: Sequence[str]) -> Path:
        """Allocate is not told its pod. It and PreStartContainer have only the IDs in common."""
        return self._root / hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:20]

    def allocate(self, ids: Sequence[str]) -> Path:
        """The IDs go to a new pod, which may have the name of the one whose share is still there."""
        folder = self.folder(ids)
        with suppress(OSError):
            (folder / _REALLOCATED).touch()
        return folder

    def start(self, ids: Sequence[str], cards: Sequence[CardStatus]) -> Share:
        """The folder is made anew each time, since later pods get the same IDs."""
        if not daemon.alive(self._root):
            raise Refused("This node's turn daemon is not running. The container will start once it is.")
        holdings = self._holdings()
        holding, folder = _holding(holdings, MEMORY, ids), self.folder(ids)
        try:
            holder, limits = self._decide(holding)
        except Unavailable:
            # Other containers restart while the API server is away, and so must ours.
            known = None if (folder / _REALLOCATED).exists() else shares.read(folder)
            if not known or named(known.holder) != named(holding.holder):
                raise
            holder, limits = known.holder, known.limits
        with self._lock:
            self._remove(
                [one for one in shares.find(self._root) if one.folder == folder or one.holder == holder]
            )
            if before := shares.read(folder):
                raise Refused(
                    f"{named(holder)} takes over from {named(before.holder)}, whose processes still run. "
                    "It will start once they end."
                )
            rules.check_card(named(holder), limits, cards, shares.find(self._root), holdings)
            share = shares.create(folder, holder, limits)
        log.info(
            "%s starts on %s with policy %d, %d%% and %d MiB.",
            *(named(holder), limits.card, limits.policy, limits.percent, limits.quota_bytes >> 20),
        )
        return share

    def _decide(self, holding: Holding) -> tuple[Holder, Limits]:
        earlier = shares.find(self._root)
        pods = _unfinished(self._pods())  # outside the lock, so that a slow server holds up nobody else
        with self._lock:
            self._remove([share for share in earlier if share.holder.pod_uid not in pods])
        for uid, pod in pods.items():
            if _name(pod) == (holding.holder.namespace, holding.holder.pod):
                return replace(holding.holder, pod_uid=uid), rules.limits_of(pod, holding)
        raise Refused(f"{named(holding.holder)} is no longer among this node's pods.")

    def check_cores(self, ids: Sequence[str]) -> None:
        """Without memory a container gets no share, and nothing would hold it to its percentage."""
        holding = _holding(self._holdings(), CORES, ids)
        if MEMORY not in holding.ids:
            raise Refused(f"{named(holding.holder)} asks for {CORES} alone. Ask for {MEMORY} too.")

    def sweep(self) -> None:
        """Only the API server's list proves that a pod has gone, and only of shares older than the list."""
        with self._lock:
            for folder in self._root.glob("*/"):  # an unfinished draft, or one that the runtime made to mount
                if folder.name.startswith(".") or not (folder / shares.RECORD).exists():
                    shares.remove(folder)
        idle = [share for share, one in occupancies(shares.find(self._root)).items() if not one.pids]
        if idle:
            pods = _unfinished(self._pods())
            with self._lock:
                self._remove([share for share in idle if share.holder.pod_uid not in pods])

    def _remove(self, found: Sequence[Share]) -> None:
        """A pod that was deleted by force may still be computing, and then its share still counts."""
        for share in found:
            occupancy = occupancies([share]).get(share)
            if shares.read(share.folder) == share and not (occupancy and occupancy.pids):
                shares.remove(share.folder)
                log.info("Removed the share of %s.", named(share.holder))


def _holding(holdings: Sequence[Holding], resource: str, ids: Sequence[str]) -> Holding:
    wanted = set(ids)
    found = [one for one in holdings if one.ids.get(resource) == wanted]
    if len(found) != 1:
        raise Refused(
            f"The kubelet lists {len(found)} containers with these {len(wanted)} of {resource}, not one. "
            "If an init container asks for it, move that to the main container."
        )
    return found[0]


def _unfinished(pods: Sequence[Object]) -> dict[str, Object]:
    return {pod["metadata"]["uid"]: pod for pod in pods if pod.get("status", {}).get("phase") not in FINISHED}


def _name(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]
