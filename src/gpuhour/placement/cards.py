"""How much of which cards a pod takes on a node, in thousandths of a card."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gpuhour.model import hardware
from gpuhour.model import resources as res
from gpuhour.model.cluster import Host
from gpuhour.model.demand import ASSIGNED, SHARED_BY_ANNOTATION, Share, shares
from gpuhour.model.facts import Demand
from gpuhour.model.layout import Layout
from gpuhour.model.names import plain, positive_number
from gpuhour.placement.room import WHOLE

Space = tuple[int, ...]  # what is left of each card; below zero when it is overcommitted
_PARTS_OF = {res.NEURON_CORE: res.NEURON, res.ALIBABA_MILLI: (res.ALIBABA_COUNT,)}
_MOST_WAYS = 2000


class Part(NamedTuple):
    """So much of each of so many different cards."""

    cards: int
    milli: int
    card: str = ""  # which one, when its scheduler wrote that down


class Taken(NamedTuple):
    card: int
    milli: int
    name: str = ""


class Holding(NamedTuple):
    gpus: float = 0  # by the ledger's rule
    parts: tuple[Part, ...] = ()
    by_card: bool = False  # its scheduler finds room card by card, instead of counting units
    possible: bool = True  # false when no card of this kind could take it
    guessed: bool = False

    @property
    def whole(self) -> bool:
        return bool(self.parts) and all(part.milli == WHOLE for part in self.parts)


def is_by_card(demand: Demand, layout: Layout) -> bool:
    names = {name for container in demand.containers for name in container.resources}
    return (
        bool(names & res.MEASURES or names & {res.ALIBABA_MILLI, res.ALIBABA_COUNT})
        or (layout.hami and res.NVIDIA in names)
        or any(key in demand.annotations for key in SHARED_BY_ANNOTATION)
    )


def read_holding(demand: Demand, layout: Layout, home: bool) -> Holding:
    """Away from `home`, the node it was seen on, the cards that it was given there mean nothing."""
    if not home and demand.containers:
        noted = {key: value for key, value in demand.annotations.items() if key not in ASSIGNED}
        demand = replace(demand, annotations=noted)
    held = shares(demand, layout)
    gpus = sum(share.cards for share in held)
    if demand.reservation or demand.devices or not is_by_card(demand, layout):
        return counted_holding(gpus)
    if any(key in demand.annotations for key in SHARED_BY_ANNOTATION) and any(
        unit.mig for _, unit in layout.units
    ):
        return Holding(gpus, by_card=True, possible=False)  # KAI shares no card of a node that uses MIG
    running = [container for container in demand.containers if container.role != "init"]
    if len(running) > 1 and len(running) == len(demand.containers) and not demand.annotations:
        # Each container gets cards of its own choosing, which may be the same ones.
        held = [share for one in running for share in shares(replace(demand, containers=[one]), layout)]
    parts = sorted((_part(share, home) for share in held), key=lambda part: (not part.card, -part.milli))
    guessed = any(share.guessed for share in held)
    return Holding(gpus, tuple(parts), True, _memory_suffices(demand, layout), guessed)


def counted_holding(gpus: float) -> Holding:
    """Whole cards, replicas and MIG instances. The kubelet picks them, so we only keep the total."""
    whole, rest = divmod(_milli(gpus) if gpus else 0, WHOLE)
    parts = (Part(whole, WHOLE), Part(1, rest))
    return Holding(gpus, tuple(part for part in parts if part.cards and part.milli))


def _milli(cards: float) -> int:
    """Rounded down, so that three thirds fit on a card."""
    return max(1, int(cards * WHOLE + 1e-6))


def _part(share: Share, home: bool) -> Part:
    count = max(1, math.ceil(share.reach - 1e-9))
    return Part(count, min(WHOLE, _milli(share.cards / count)), share.card if home and count == 1 else "")


def _memory_suffices(demand: Demand, layout: Layout) -> bool:
    per_card, mib = dict(layout.per_card), layout.memory_mib or math.inf
    most = {
        res.HAMI_MEMORY: mib,
        res.VOLCANO_MEMORY: per_card.get(res.VOLCANO_MEMORY, mib),
        res.VOLCANO_OLD_MEMORY: per_card.get(res.VOLCANO_OLD_MEMORY, mib),
        res.CCE_MEMORY: per_card.get(res.CCE_MEMORY, mib / 128),
    }
    return (positive_number(demand.annotations.get("gpu-memory")) or 0) <= mib and all(
        container.resources.get(name, 0) <= limit
        for container in demand.containers
        for name, limit in most.items()
    )


def offered_cards(host: Host, allocatable: Mapping[str, float]) -> float:
    layout = host.layout
    if not layout.cards:
        return 0
    by_plugin = sum(
        allocatable.get(name, 0) * unit.device / unit.replicas
        for name, unit in layout.units
        if not any(whole in allocatable for whole in _PARTS_OF.get(name, ()))
    )
    on_card: dict[str, float] = defaultdict(float)
    for device in layout.devices:
        on_card[device.card] += hardware.profile_share(device.profile, layout.model) if device.profile else 1
    by_driver = sum(min(1, share) for share in on_card.values())
    by_measure = 0.0
    if measures := [name for name, _ in layout.per_card if name not in res.HAMI]:
        capacity = {plain(name): amount for name, amount in host.node.capacity.items()}
        kept = min(allocatable.get(name, 0) / (capacity.get(name) or math.inf) for name in measures)
        by_measure = 0 if by_plugin else layout.cards * kept
    return round(min(layout.cards, max(by_plugin, by_driver, by_measure)), 9)


def ways(space: Space, parts: Sequence[Part]) -> Iterator[tuple[int, ...]]:
    """Cards for every part in turn, tightest first. Cards with equal room are tried once."""
    wanted = [(number, part.milli) for number, part in enumerate(parts) for _ in range(part.cards)]
    if any(part.cards > len(space) for part in parts):
        return
    stack: list[tuple[Space, tuple[int, ...]]] = [(space, ())]
    for _ in range(_MOST_WAYS):
        if not stack:
            return
        left, chosen = stack.pop()
        if len(chosen) == len(wanted):
            yield chosen
            continue
        number, milli = wanted[len(chosen)]
        own = [card for card, (of, _) in zip(chosen, wanted, strict=False) if of == number]
        least = max(milli, left[own[-1]] + milli if own else 0)
        options = {left[card]: card for card in reversed(range(len(left))) if card not in own}
        for room in sorted((room for room in options if room >= least), reverse=True):
            card = options[room]
            stack.append(((*left[:card], room - milli, *left[card + 1 :]), (*chosen, card)))


@lru_cache(maxsize=65536)
def tightest(space: Space, parts: tuple[Part, ...]) -> tuple[int, ...] | None:
    if len(parts) != 1:
        return next(ways(space, parts), None)
    roomy = sorted((room, card) for card, room in enumerate(space) if room >= parts[0].milli)
    return tuple(card for _, card in roomy[: parts[0].cards]) if len(roomy) >= parts[0].cards else None


def on_cards(parts: Sequence[Part], cards: Sequence[int]) -> tuple[Taken, ...]:
    each = (part for part in parts for _ in range(part.cards))
    return tuple(Taken(card, part.milli) for card, part in zip(cards, each, strict=True))


@lru_cache(maxsize=65536)
def take_unnamed(space: Space, parts: tuple[Part, ...], by_card: bool) -> tuple[Taken, ...]:
    if not space:
        return ()
    if (cards := tightest(space, parts)) is not None:
        return on_cards(parts, cards)
    # It is there all the same. Counted units spill over; a fraction overfills the emptiest cards.
    left, taken = list(space), []
    for part in parts:
        order = sorted(range(len(left)), key=lambda card: -left[card])
        owed = part.cards * part.milli
        for card in order[: part.cards] if by_card else order:
            poured = owed if card == order[-1] else max(0, min(owed, left[card]))
            milli = part.milli if by_card else poured
            left[card] -= milli
            owed -= milli
            taken += [Taken(card, milli)] if milli else []
    return tuple(taken)


def take_named(space: Space, parts: Sequence[Part], others: Collection[Taken]) -> tuple[Taken, ...]:
    """Pods that name one card share it, and different names are different cards."""
    places = {one.name: one.card for one in others if one.name}
    taken = []
    for part in parts if space else ():
        if part.card not in places:
            used = set(places.values())
            places[part.card] = max(range(len(space)), key=lambda card: (card not in used, space[card]))
        taken.append(Taken(places[part.card], part.milli, part.card))
    return tuple(taken)


@lru_cache(maxsize=65536)
def after(space: Space, taken: tuple[Taken, ...], times: int = 1) -> Space:
    left = list(space)
    for card, milli, _ in taken:
        left[card] -= times * milli
    return tuple(left)
