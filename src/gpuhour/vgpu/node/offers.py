"""What the kubelet and the controller are told of the cards.

An ID belongs to no card: the kubelet only counts, and the controller chooses. IDs are short because the
kubelet takes 4 MiB in a list, and eight cards of 141 GiB make some 9,000.
"""

import json
from collections.abc import Collection, Sequence

from gpuhour.model.vgpu import CORES, MEMORY, UNIT_MIB
from gpuhour.model.vgpu_status import CardStatus
from gpuhour.vgpu.shares import Share


def devices(
    resource: str, cards: Sequence[CardStatus], found: Sequence[Share], taken: Collection[str]
) -> dict[str, bool]:
    """Each ID, and whether it is healthy.

    Only the unclaimed part of a faulty card is withdrawn, and only as IDs that nobody has taken. A kubelet
    that restarts fails a pod with an unhealthy ID, even though its card is a sound one.
    """
    total = withdrawn = 0
    for card in cards:
        promised = [share.limits for share in found if share.limits.card == card.uuid]
        size, claimed = {
            MEMORY: (
                card.memory_mib // UNIT_MIB,
                (sum(one.quota_bytes for one in promised) >> 20) // UNIT_MIB,
            ),
            CORES: (100, sum(one.percent for one in promised)),
        }[resource]
        total += size
        withdrawn += max(size - claimed, 0) if card.fault else 0
    ids = [f"{resource.removeprefix('volcano.sh/gpu-')[0]}{number:x}" for number in range(total)]
    unhealthy = set([one for one in reversed(ids) if one not in taken][:withdrawn])
    return {one: one not in unhealthy for one in ids}


def annotation(cards: Sequence[CardStatus]) -> str:
    listed = [
        {"uuid": one.uuid, "index": one.index, "model": one.model, "memoryMiB": one.memory_mib}
        | {"healthy": not one.fault}
        for one in cards
    ]
    return json.dumps(listed, separators=(",", ":"))
