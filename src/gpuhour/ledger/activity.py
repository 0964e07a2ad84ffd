"""How hard the devices worked during each piece of a claim.

A device that DCGM labels with its only holder speaks for that pod. Whatever part of a claim has no
such device takes the activity of the node's remaining ones (see `pooling`).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhour.ledger.arrays import TIMELINE, Flags, Floats, Ints, Steps, join, overlaps, ratio, sums
from gpuhour.ledger.claims import Claims, Pieces
from gpuhour.ledger.fleet import Stretch
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.pooling import Spans, pool_activity
from gpuhour.ledger.usage import Readings
from gpuhour.model.times import BUCKET, HOUR
from gpuhour.model.units import TICKS_PER_GPU_SECOND

_WHOLE = 1 - 1e-9
_BORROWED = 1.2  # times its share, for an hour


@dataclass(frozen=True)
class Activity:
    """By piece: the part of it that is measured, and the utilisation of that part."""

    measured: Floats
    utilisation: Floats


@dataclass(frozen=True)
class _Matches:
    """Runs of readings and the pod they name, for the whole buckets in which it held something."""

    run: Ints
    pod: Ints
    start: Ints
    end: Ints

    def where(self, keep: Flags) -> "_Matches":
        return _Matches(self.run[keep], self.pod[keep], self.start[keep], self.end[keep])


def measure(
    claims: Claims,
    pieces: Pieces,
    card_names: list[str],
    pods: pa.Table,
    readings: Readings,
    fleet: Sequence[Stretch],
    origin: int,
    notes: Notes,
) -> tuple[Activity, Activity]:
    """Activity as nodes, pools and totals count it, and as owners do."""
    matches = _match(pods, readings, origin)
    # The kind of device that each pod has to itself: 1 for cards, 2 for MIG instances, 0 for none.
    exclusive = np.zeros(len(pods), np.int8)
    exclusive[claims.pod] = 1 + claims.mig
    exclusive[claims.pod[claims.shared]] = 0
    per_pod = readings.per_pod[matches.run]
    kind = 1 + readings.devices.mig[readings.device[matches.run]]
    owned = matches.where((exclusive[matches.pod] == kind) & ~per_pod)

    # All in seconds of the whole claim.
    cards = claims.pod_cards[pieces.claim]
    measured, working = (total / cards for total in _device_seconds(owned, claims, pieces, readings))
    own_measured, own_working = measured, working
    if len((unowned := _gaps(claims, owned)).group):
        taken = Spans(readings.device[owned.run], owned.start, owned.end)
        pools = pool_activity(claims, unowned, taken, matches.run, card_names, readings, fleet)
        span, piece = join(unowned.group, pieces.claim)
        start, end = (
            np.maximum(unowned.start[span], pieces.start[piece]),
            np.minimum(unowned.end[span], pieces.end[piece]),
        )
        span, piece, start, end = (values[start < end] for values in (span, piece, start, end))
        pooled = [
            sums(piece, steps.between(pools.of_span[span], start, end), len(cards)) for steps in pools.steps
        ]
        own_measured, own_working = measured + pooled[2], working + pooled[3]
        measured, working = measured + pooled[0], working + pooled[1]
    if per_pod.any():
        told, used = _device_seconds(matches.where(per_pod), claims, pieces, readings)
        told = np.minimum(told, pieces.end - pieces.start)
        own_measured, own_working = (
            np.where(told > 0, told, own_measured),
            np.where(told > 0, used / cards, own_working),
        )
        if (elastic := claims.elastic[pieces.claim] & (told > 0)).any():
            # The card's own reading is kept wherever it covers as much of the time. The two never add.
            instead = elastic & (told > measured + 1)
            together = _together(claims, pieces, told * elastic, used * elastic)
            measured, working = np.where(instead, told, measured), np.where(instead, told * together, working)
            borrowing = np.unique(claims.stretch[pieces.claim[elastic & (used > _BORROWED * cards * told)]])
            notes.add("borrowed-compute", *{fleet[one].profile.platform.pool for one in borrowing.tolist()})

    unknown = (
        sums(claims.stretch[pieces.claim], np.maximum(0, measured - own_measured), len(fleet)) > HOUR / 2
    )
    notes.add(
        "shared-activity",
        *{one.profile.platform.pool for one, told in zip(fleet, unknown, strict=True) if told},
    )
    coarse = set(readings.devices.node[readings.device[readings.coarse & ~readings.per_pod]].tolist())
    notes.add(
        "gpu-utilization-fallback",
        *{f"{one.profile.layout.model or one.name} cards" for one in fleet if one.node in coarse},
    )
    return _activity(measured, working, pieces), _activity(own_measured, own_working, pieces)


def _together(claims: Claims, pieces: Pieces, told: Floats, used: Floats) -> Floats:
    """By piece: the work of all the virtual GPUs on its card in its slot, over what they held."""
    keys = pieces.slot * (claims.card.max() + 2) + claims.card[pieces.claim] + 1
    distinct, card = np.unique(keys, return_inverse=True)
    held = told * pieces.ticks / (pieces.end - pieces.start) / TICKS_PER_GPU_SECOND
    return ratio(sums(card, used, len(distinct)), sums(card, held, len(distinct)))[card]


def _activity(measured: Floats, working: Floats, pieces: Pieces) -> Activity:
    part = measured / (pieces.end - pieces.start)
    return Activity(np.where(part > _WHOLE, 1.0, part), np.minimum(1, ratio(working, measured)))


def _match(pods: pa.Table, readings: Readings, origin: int) -> _Matches:
    """By name and time, since a StatefulSet gives one name to pod after pod."""
    names = pods["pod"].combine_chunks().dictionary_encode()
    order = np.argsort(names.indices.to_numpy(), kind="stable")
    name = pc.index_in(readings.holder, names.dictionary).fill_null(-1).to_numpy()
    run, place = join(name, names.indices.to_numpy()[order])
    pod = order[place]
    start = np.maximum(readings.start[run], (pods["start"].to_numpy()[pod] - origin) // BUCKET * BUCKET)
    end = np.minimum(readings.end[run], -((origin - pods["end"].to_numpy()[pod]) // BUCKET) * BUCKET)
    return _Matches(run, pod, start, end).where(start < end)


def _device_seconds(
    matches: _Matches, claims: Claims, pieces: Pieces, readings: Readings
) -> tuple[Floats, Floats]:
    """By piece: card-seconds that its pod's runs measure, and those in which they show work."""
    match, piece = join(matches.pod, claims.pod[pieces.claim])
    start, end = (
        np.maximum(matches.start[match], pieces.start[piece]),
        np.minimum(matches.end[match], pieces.end[piece]),
    )
    run, piece, start, end = (values[start < end] for values in (matches.run[match], piece, start, end))
    size = readings.devices.size[readings.device[run]]
    work = Steps(readings.activity, readings.row - readings.start // BUCKET).between(run, start, end)
    return sums(piece, size * (end - start), len(pieces.claim)), sums(piece, size * work, len(pieces.claim))


def _gaps(claims: Claims, owned: _Matches) -> Spans:
    """The parts of each claim in which its pod has no device of its own."""
    starts, ends = np.sort(owned.pod * TIMELINE + owned.start), np.sort(owned.pod * TIMELINE + owned.end)
    opens, closes = (
        np.append(0, ends),
        np.append(starts, (claims.pod.max() + 1) * TIMELINE + np.append(ends, 0).max()),
    )
    edges = np.column_stack([opens, closes])[opens < closes].ravel()
    line = claims.pod * TIMELINE
    claim, segment = overlaps(edges, line + claims.start, line + claims.end)
    gap = (segment >= 0) & (segment % 2 == 0)
    claim, segment = claim[gap], segment[gap]
    start = np.maximum(claims.start[claim], edges[segment] - line[claim])
    return Spans(claim, start, np.minimum(claims.end[claim], edges[segment + 1] - line[claim]))
