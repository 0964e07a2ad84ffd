"""Each standing workload with its readings, and with the other pods that it works together with."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpuhour.diagnosis.held.seen import Size, Sizes
from gpuhour.model.cluster import held_span
from gpuhour.model.facts import Pod
from gpuhour.model.footprints import Footprint, PodUse
from gpuhour.model.groups import group_of
from gpuhour.model.times import Span
from gpuhour.model.workloads import ENDLESS_KINDS
from gpuhour.proposals.dossier import Dossier, Work
from gpuhour.proposals.rules.reclaim.quiet import Life, Spell, quiet_spells

Role = Literal["notebook", "service", "job", "holder"]

_UNMEASURED = PodUse()


@dataclass(frozen=True, eq=False)
class Member:
    pod: Pod  # as history has it, whose UID the readings and the backtest go by
    now: Pod | None  # None once it is over
    size: Size
    life: Life


@dataclass(frozen=True, eq=False)
class Holder:
    work: Work
    footprint: Footprint
    members: Sequence[Member]  # its pods that held GPUs
    job: Sequence[Member]  # with those of other workloads in its pod group

    @property
    def name(self) -> str:
        return self.work.name

    @cached_property
    def live(self) -> list[Member]:
        return [one for one in self.members if one.now]

    @property
    def gpus(self) -> float:
        return sum(one.size.cards for one in self.live)

    @property
    def production(self) -> bool:
        return self.work.owned.environment == "production"

    @cached_property
    def last_work(self) -> int | None:
        return max((one.life.use.working[-1].end for one in self.job if one.life.use.working), default=None)

    @cached_property
    def spells(self) -> list[Spell]:
        return quiet_spells([one.life for one in self.job])

    @cached_property
    def role(self) -> Role:
        """A job ends by itself. A holder, such as a bare pod or an idle Ray cluster, need not."""
        work_class, kind = self.work.owned.work_class, self.work.newest.workload_kind
        if work_class == "interactive":
            return "notebook"
        if work_class == "online-inference" or kind in ENDLESS_KINDS:
            return "service"
        return "holder" if kind in ("Pod", "RayCluster") and len(self.job) == len(self.members) else "job"

    @property
    def words(self) -> set[str]:
        """Of its namespace and name."""
        return set(re.split(r"[\W_]+", self.name.lower()))


def read_holders(dossier: Dossier) -> Iterator[Holder]:
    sizes = Sizes(dossier.case)
    standing = [
        work for work in dossier.work.values() if work.standing and work.owned.work_class != "maintenance"
    ]
    members = {work.name: list(_members(dossier, work, sizes)) for work in standing}
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    keys = {work.name: group_of(work.newest) or work.name for work in standing}
    for name, key in keys.items():
        groups[key] += members[name]
    for work in standing:
        if members[work.name]:
            footprint = dossier.footprints.workloads.get(work.name, Footprint())
            yield Holder(work, footprint, members[work.name], groups[keys[work.name]])


def _members(dossier: Dossier, work: Work, sizes: Sizes) -> Iterator[Member]:
    # A source without UIDs gives one pod different keys in the present and in history.
    latest = {pod.name: pod for pod in work.pods}
    live = {latest.get(pod.name, pod).uid: pod for pod in work.live if pod.node}
    for pod in (*work.pods, *(pod for pod in work.live if pod.name not in latest)):
        now = live.get(pod.uid)
        bound = pod if pod.node or not now else now
        held, host = held_span(bound), sizes.host(bound)
        if not (held and host and bound.demand) or bound.demand.reservation:
            continue
        if now:
            held = Span(held.start, max(held.end, dossier.case.state.at))
        if (size := sizes.of(bound.demand, host)).cards:
            # After a restart the stated start is the latest one, and the time before it was not start-up.
            started = max(held.start, pod.started or 0) if not pod.restarts else held.start
            use = dossier.footprints.pods.get(pod.uid, _UNMEASURED)
            yield Member(pod, now, size, Life(held, started, use))
