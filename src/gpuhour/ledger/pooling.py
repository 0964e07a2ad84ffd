"""Activity for claims that DCGM does not attribute: shared cards, DRA, an exporter without pod labels.

A pool is one card where the claim names it, and otherwise the node's cards, or its MIG instances, that
no pod has to itself. Its activity says something about an owner only while there is just one.
Arrays here have a row for each pool, device or card, and a column for each five-minute bucket.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuhour.ledger.arrays import Flags, Floats, Ints, Steps, expand, ratio, sums
from gpuhour.ledger.claims import Claims
from gpuhour.ledger.fleet import Stretch
from gpuhour.ledger.usage import BUCKETS, Readings
from gpuhour.model.times import BUCKET


@dataclass(frozen=True)
class Spans:
    group: Ints
    start: Ints
    end: Ints

    def where(self, keep: Flags) -> "Spans":
        return Spans(self.group[keep], self.start[keep], self.end[keep])

    def touching(self, groups: int, weights: Floats | None = None) -> NDArray[np.float64 | np.int16]:
        """The number, or total weight, of the spans that touch each bucket."""
        changes = np.zeros((groups, BUCKETS + 1), np.int16 if weights is None else np.float64)
        each = np.int16(1) if weights is None else weights
        np.add.at(changes, (self.group, self.start // BUCKET), each)
        np.subtract.at(changes, (self.group, -(-self.end // BUCKET)), each)
        return np.cumsum(changes, axis=1, out=changes)[:, :BUCKETS]

    def filling(self, groups: int, weights: Floats) -> Floats:
        """The same, with a span that is there for part of a bucket counted in part."""
        filled = self.touching(groups, weights).astype(np.float64)
        np.subtract.at(filled, (self.group, self.start // BUCKET), weights * (self.start % BUCKET) / BUCKET)
        np.subtract.at(
            filled, (self.group, (self.end - 1) // BUCKET), weights * (-self.end % BUCKET) / BUCKET
        )
        return filled


@dataclass(frozen=True)
class Pools:
    of_span: Ints
    steps: list[Steps]  # the part measured and the part working; then both again, for a lone owner


def pool_activity(
    claims: Claims,
    spans: Spans,
    taken: Spans,
    matched: Ints,
    card_names: list[str],
    readings: Readings,
    fleet: Sequence[Stretch],
) -> Pools:
    """`spans` are by claim. `taken` are by device, and `matched` are the runs that name a known pod."""
    devices, claim = readings.devices, spans.group
    nodes = max(fleet[-1].node, int(devices.node.max())) + 1
    named = np.array([*(devices.by_uuid.get(name, -1) for name in card_names), -1])[claims.card[claim]]
    node = claims.node[claim]
    keys, first, pool = np.unique(
        np.where(named >= 0, 2 * nodes + named, 2 * node + claims.mig[claim]),
        return_index=True,
        return_inverse=True,
    )
    pooled, count = Spans(pool, spans.start, spans.end), len(keys)
    pool_of_key = np.full(2 * nodes + len(devices.card) + 1, -1)
    pool_of_key[keys] = np.arange(count)
    node_pool = pool_of_key[np.where(devices.node >= 0, 2 * devices.node + devices.mig, -1)]
    card_pool = pool_of_key[2 * nodes : -1]

    # Unless the node is shared, a device labelled with a pod we do not know is nobody's that we do.
    stranger = readings.holder.is_valid().to_numpy(zero_copy_only=False) & ~np.isin(
        devices.node[readings.device], claims.node[claims.shared]
    )
    stranger[matched] = False
    runs = Spans(readings.device, readings.start, readings.end)
    present = runs.where(~readings.per_pod).touching(len(devices.card)) > 0
    free = present & (taken.touching(len(devices.card)) == 0)
    if stranger.any():
        free &= runs.where(stranger).touching(len(devices.card)) == 0
    held = np.append(pooled.touching(count) > 0, np.zeros((1, BUCKETS), bool), axis=0)
    available, work = _supply(
        readings, free & (held[node_pool] | held[card_pool]), held, node_pool, card_pool
    )

    # The work was done on the devices that pods can reach, not spread over those that nobody holds.
    reach = _reach(claims, claim, pooled, count)
    utilisation = np.minimum(1, ratio(work, np.minimum(available, reach)))
    shared = pooled.where(claims.shared[claim]).touching(count) > 0
    # With one of its cards silent, a node cannot show that a holder was idle: the holder's may be that one.
    needed = np.where(named >= 0, 0, np.array([one.cards for one in fleet])[claims.stretch[claim]])[first]
    complete = _cards_measured(readings, present, nodes)[node[first]] >= needed[:, None]
    measured = np.where(shared, available > 0, np.minimum(1, ratio(available, reach))) * complete
    alone = ~shared & (pooled.touching(count, (claims.cards / claims.pod_cards)[claim]) < 1 + 1e-6)
    parts = (measured, measured * utilisation, measured * alone, measured * utilisation * alone)
    return Pools(pool, [Steps(part.ravel(), np.arange(count) * BUCKETS, grains=2**44) for part in parts])


def _supply(
    readings: Readings, wanted: Flags, held: Flags, node_pool: Ints, card_pool: Ints
) -> tuple[Floats, Floats]:
    """By pool: the cards measured, and the cards' worth of work on them."""
    size = (len(held) - 1) * BUCKETS
    run = np.flatnonzero(np.logical_or.reduce(wanted, axis=1)[readings.device] & ~readings.per_pod)
    index, bucket = expand(readings.start[run] // BUCKET, (readings.end - readings.start)[run] // BUCKET)
    keep = wanted.ravel()[readings.device[run][index] * BUCKETS + bucket]
    run, bucket = run[index[keep]], bucket[keep]
    device, row = readings.device[run], (readings.row - readings.start // BUCKET)[run] + bucket

    # Copies of a shared card's value, one for each sharer, are averaged and so count once.
    slot = np.searchsorted(np.flatnonzero(wanted), device * BUCKETS + bucket)
    samples = readings.samples[row].astype(np.float64)
    weight = readings.devices.size[device] * samples / np.bincount(slot, samples)[slot]
    cell = np.where(held[card_pool[device], bucket], card_pool[device], node_pool[device]) * BUCKETS + bucket
    work = weight * np.round(readings.activity[row].astype(np.float64), 6)
    return sums(cell, weight, size).reshape(-1, BUCKETS), sums(cell, work, size).reshape(-1, BUCKETS)


def _reach(claims: Claims, claim: Ints, pooled: Spans, count: int) -> Floats:
    """By pool: the devices that its claims can keep busy. A card that several of them name counts once."""
    on_card = claims.card[claim] >= 0
    # Of a virtual GPU's card only the shares are allocated, so the card's work is a part of those.
    sizes = np.where(claims.elastic, claims.cards, claims.reach)
    reach = pooled.where(~on_card).filling(count, sizes[claim[~on_card]])
    if on_card.any():
        claim, pooled = claim[on_card], pooled.where(on_card)
        _, first, card = np.unique(
            claims.card[claim] * count + pooled.group, return_index=True, return_inverse=True
        )
        filled = Spans(card, pooled.start, pooled.end).filling(len(first), sizes[claim])
        np.add.at(reach, pooled.group[first], np.minimum(filled, claims.reach[claim[first], None]))
    return reach


def _cards_measured(readings: Readings, present: Flags, nodes: int) -> NDArray[np.int16]:
    """By node."""
    devices = readings.devices
    order = np.lexsort((devices.card, devices.node))
    first = np.flatnonzero(np.diff(devices.card[order], prepend=-1))
    by_card = np.logical_or.reduceat(present[order], first) if len(first) < len(order) else present[order]
    node = devices.node[order[first]]
    groups = np.flatnonzero(np.diff(node, prepend=-2))
    counts = np.zeros((nodes + 1, BUCKETS), np.int16)
    counts[node[groups]] = np.add.reduceat(by_card, groups, dtype=np.int16)
    return counts
