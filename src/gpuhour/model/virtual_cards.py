"""The cards that a node shares out as virtual GPUs, as its device plugin lists them."""

from collections import Counter
from functools import lru_cache
from typing import Annotated

import msgspec

from gpuhour.model.hardware import Hardware
from gpuhour.model.names import Labels
from gpuhour.model.vgpu import CARDS, UNIT_MIB


class Card(msgspec.Struct, frozen=True):
    uuid: Annotated[str, msgspec.Meta(min_length=1)]
    memory_mib: Annotated[float, msgspec.Meta(ge=0, le=2**30)] = msgspec.field(name="memoryMiB")
    index: int = 0
    model: str = ""
    healthy: bool = True

    @property
    def units(self) -> float:
        return self.memory_mib / UNIT_MIB


def listed_cards(annotations: Labels) -> tuple[Card, ...]:
    """None at all if the annotation cannot be read: a part of the list would miscount the node."""
    return _parsed(annotations.get(CARDS))


@lru_cache(maxsize=8192)
def _parsed(text: str) -> tuple[Card, ...]:
    try:
        cards = msgspec.json.decode(text, type=list[Card])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return ()
    return tuple({card.uuid: card for card in cards}.values())


def as_hardware(cards: tuple[Card, ...]) -> Hardware | None:
    """A node has one model, so its commonest card stands for all."""
    if not cards:
        return None
    model, memory_mib = Counter((card.model, card.memory_mib) for card in cards).most_common(1)[0][0]
    return Hardware(len(cards), model, memory_mib)
