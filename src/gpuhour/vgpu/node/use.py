"""Each container's use of its card, averaged so that a scrape is a fair sample of the time before it."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuhour.model.vgpu_status import AVERAGE_SECONDS, RECENT_SECONDS, CardStatus, ContainerStatus
from gpuhour.vgpu import shares
from gpuhour.vgpu.node.cards import Activity
from gpuhour.vgpu.shares import Occupancy, Share


@dataclass
class _History:
    pids: set[int] = field(default_factory=set)  # at the last reading
    spans: deque[tuple[float, float, float | None]] = field(default_factory=deque)  # start, end, use

    def add(self, start: float, end: float, use: float | None) -> None:
        self.spans.append((start, end, use))
        while self.spans[0][1] <= end - AVERAGE_SECONDS:
            self.spans.popleft()

    def mean(self, since: float) -> float | None:
        """Unknown unless half of the time was measured."""
        spans = [(end - max(start, since), use) for start, end, use in self.spans if end > since]
        known = [(seconds, use) for seconds, use in spans if use is not None]
        measured = sum(seconds for seconds, _ in known)
        if not measured or 2 * measured < sum(seconds for seconds, _ in spans):
            return None
        return sum(seconds * use for seconds, use in known) / measured


class UseMeter:
    def __init__(self, activity: Callable[[str, int], Activity | None]) -> None:
        self._activity = activity
        self._histories: dict[Share, _History] = {}
        self._last: float | None = None

    def read(
        self, occupied: Mapping[Share, Occupancy], cards: Sequence[CardStatus], now: float
    ) -> list[ContainerStatus]:
        """`now` is of the wall clock, as NVML's samples are."""
        last, self._last = self._last, now
        if last is None or now <= last:
            self._histories = {}
        known = self._histories.keys() & occupied.keys()
        self._histories = {share: self._histories.get(share) or _History() for share in occupied}
        for uuid in {share.limits.card for share in known}:
            assert last is not None
            # A process that ended since the last reading still has its samples.
            pids = {
                share: history.pids | set(occupied[share].pids)
                for share, history in self._histories.items()
                if share.limits.card == uuid
            }
            activity = self._activity(uuid, int(last * 1e6))
            ours = set().union(*pids.values())
            for share in known & pids.keys():
                self._histories[share].add(last, now, _use(pids[share], ours, activity))
        for share, history in self._histories.items():
            history.pids = set(occupied[share].pids)
        indexes = {card.uuid: card.index for card in cards}
        return [
            self._status(share, one, indexes.get(share.limits.card), now) for share, one in occupied.items()
        ]

    def _status(self, share: Share, occupancy: Occupancy, index: int | None, now: float) -> ContainerStatus:
        holder, limits, history = share.holder, share.limits, self._histories[share]
        return ContainerStatus(
            namespace=holder.namespace,
            pod=holder.pod,
            container=holder.container,
            uuid=limits.card,
            gpu=index,
            policy=int(limits.policy),
            compute_request=limits.percent / 100 if limits.percent else None,
            compute_use=history.mean(now - RECENT_SECONDS),
            compute_use_average=history.mean(now - AVERAGE_SECONDS),
            memory_used_bytes=occupancy.used_bytes,
            memory_quota_bytes=limits.quota_bytes,
            processes=len(occupancy.pids),
        )


def _use(pids: set[int], ours: set[int], activity: Activity | None) -> float | None:
    if activity is None or 0 in pids:
        return None
    # Work that is nobody's may be this container's: it may lack the library, or NVML may number it otherwise.
    if activity.use.keys() - ours and not pids & (activity.present | activity.use.keys()):
        return None
    return min(1.0, sum((activity.use.get(pid, 0.0) for pid in pids), 0.0))


def occupancies(found: Sequence[Share]) -> dict[Share, Occupancy]:
    """Without the shares that are being removed or replaced."""
    occupied = {}
    for share in found:
        try:
            occupied[share] = shares.occupancy(share)
        except OSError:
            continue
    return occupied
