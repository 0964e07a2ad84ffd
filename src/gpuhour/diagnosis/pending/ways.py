"""The fewest and cheapest barriers whose removal would let a pod in."""

from typing import NamedTuple

import numpy as np

from gpuhour.diagnosis.pending import barriers
from gpuhour.diagnosis.pending.barriers import PINS, Barrier
from gpuhour.diagnosis.pending.view import View
from gpuhour.model.explanation import Cause
from gpuhour.model.taints import CONTROL_PLANE
from gpuhour.placement.room import Flags, Floats

# Among nodes that are equally near, the lower names the cause. A pin comes last, as it may be meant.
_ORDER = "taint unhealthy cordoned foreign volume device-claim port pin topology driver partition model"
_RANKS = {name: rank for rank, name in enumerate(_ORDER.split())}
_ONE_MORE = 100
_MOST_ROUNDS = 4


class Way(NamedTuple):
    barriers: list[Barrier]  # the deciding one first
    nodes: Flags  # those it opens

    @property
    def cause(self) -> Cause:
        return self.barriers[0].cause

    @property
    def is_control_plane(self) -> bool:
        return any(one.obstacle.key.startswith(CONTROL_PLANE) for one in self.barriers)

    @property
    def is_direct(self) -> bool:
        """One sort of thing stands in the way. Another team's pool has both a taint and a label."""
        return not self.is_control_plane and len({_family(one) for one in self.barriers}) == 1


def way_in(view: View, slots: Flags | Floats) -> Way | None:
    room = slots > 0
    if not (room & ~view.eligible).any():
        return None
    distance, lifted = _distance(view), list[Barrier]()
    kept, reached = view.barriers, view.eligible
    for _ in range(_MOST_ROUNDS):
        if not (beyond := room & ~reached).any():
            break
        node = int(np.where(beyond, distance, np.inf).argmin())
        lifted += [one for one in kept if one.nodes[node]]
        kept = [one for one in kept if not one.nodes[node]]
        reached = view.past(kept)
        if view.holds(reached, slots):
            lifted.sort(key=lambda one: (_family(one) != "down", _rank(view, one)))
            return Way(lifted, reached & room & ~view.eligible)
    return None


def is_confirmed(view: View, way: Way) -> bool:
    """Rules are judged one by one, except that pins and tolerations decide which nodes a spread counts."""
    obstacles = [one.obstacle for one in way.barriers]
    if not all(obstacle.rule in (*PINS, "taint") for obstacle in obstacles):
        return True
    if view.group:
        members = [barriers.without(member, obstacles) for member in view.group.members]
        return view.engine.place(members, same=view.same) is not None
    if "topologySpreadConstraints" not in view.pod.scheduling:
        return True
    return bool(view.engine.check(barriers.without(view.pod, obstacles)).nodes.any())


def _family(barrier: Barrier) -> str:
    return "down" if barrier.cause in ("unhealthy", "cordoned") else barrier.cause


def _rank(view: View, barrier: Barrier) -> int:
    if barrier.cause == "affinity":
        return _RANKS[barriers.topic_of(barrier.obstacle) or "port"]
    # A pod that some nodes would take was not written without its tolerations.
    return _RANKS["foreign" if barrier.cause == "taint" and view.eligible.any() else barrier.cause]


def _distance(view: View) -> Floats:
    """A node that is down counts once, however many taints say so."""
    distance, down = np.zeros(len(view.kind)), np.zeros(len(view.kind))
    for barrier in view.barriers:
        cost = _ONE_MORE + _rank(view, barrier)
        if _family(barrier) == "down":
            np.maximum(down, barrier.nodes * cost, out=down)
        else:
            distance += barrier.nodes * (
                cost * 10 if barrier.obstacle.key.startswith(CONTROL_PLANE) else cost
            )
    return distance + down
