"""Who holds how much of which node, and when. Times are seconds into the day."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhour.ledger.arrays import (
    TIMELINE,
    Flags,
    Floats,
    Ints,
    expand,
    offsets,
    overlaps,
    ratio,
    rounded,
    sums,
)
from gpuhour.ledger.fleet import Stretch
from gpuhour.ledger.notes import Notes
from gpuhour.model.demand import RESERVED_CARD, Share, shares
from gpuhour.model.facts import ANY_NODE, Demand
from gpuhour.model.layout import Layout
from gpuhour.model.times import BUCKET

_GRAIN = 10**12  # shares are summed as integers, so a running total does not drift
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Claims:
    """One for each pod, stretch of its node, and share."""

    pod: Ints
    stretch: Ints
    node: Ints
    start: Ints
    end: Ints
    cards: Floats
    pod_cards: Floats  # all the pod's shares on the stretch
    reach: Floats
    shared: Flags
    mig: Flags
    unseen: Flags
    elastic: Flags
    card: Ints  # index into the names that come with the claims, or -1

    def where(self, keep: Flags) -> "Claims":
        return Claims(*(getattr(self, field.name)[keep] for field in fields(self)))


@dataclass(frozen=True)
class Holds:
    """Claims cut wherever their shares had to be scaled down."""

    claim: Ints
    start: Ints
    end: Ints
    cards: Floats


@dataclass(frozen=True)
class Pieces:
    """Holds cut at the edges of slots, in order of claim. Only observed time has any."""

    claim: Ints
    slot: Ints
    start: Ints
    end: Ints
    ticks: Floats


@lru_cache(maxsize=65536)
def _demand(text: str) -> Demand:
    return msgspec.json.decode(text, type=Demand)


@lru_cache(maxsize=65536)
def _shares(text: str, layout: Layout) -> list[Share]:
    return shares(_demand(text), layout)


def read_claims(
    pods: pa.Table, fleet: Sequence[Stretch], names: list[str], origin: int, notes: Notes
) -> tuple[Claims, list[str]]:
    """The claims, and the names of the cards that some of them are known to be on."""
    pod, stretch, start, end, spread = _placed(pods, fleet, names, origin)
    demands = pods["demand"].combine_chunks().dictionary_encode()
    texts = demands.dictionary.to_pylist()
    homeless = np.flatnonzero(np.bincount(pod, minlength=len(pods)) == 0)
    asking = np.array([bool(_shares(text, Layout())) for text in texts], bool)[
        demands.indices.to_numpy()[homeless]
    ]
    notes.add("pod-without-node", *pc.unique(pods["node"].take(homeless[asking])).to_pylist())

    layouts: dict[Layout, int] = {}
    layout_of = np.array([layouts.setdefault(one.profile.layout, len(layouts)) for one in fleet])
    pairs, pair = np.unique(
        demands.indices.to_numpy()[pod].astype(np.int64) * len(layouts) + layout_of[stretch],
        return_inverse=True,
    )
    distinct = list(layouts)
    found = [_shares(texts[key // len(layouts)], distinct[key % len(layouts)]) for key in pairs.tolist()]
    counts = np.array([len(parts) for parts in found], np.int64)
    placed, share = expand(offsets(counts)[pair], counts[pair])
    parts = [part for group in found for part in group]

    def column(name: str, kind: type) -> np.ndarray:
        return np.array([getattr(part, name) for part in parts], kind)[share]

    # A reservation pod names the card that its group's sharers are on.
    reserved = {
        one.group: one.annotations.get(RESERVED_CARD, "") for one in map(_demand, texts) if one.reservation
    }
    cards: dict[str, int] = {"": -1}
    card = [
        cards.setdefault((part.card and reserved.get(part.card)) or part.card, len(cards) - 1)
        for part in parts
    ]
    held = column("cards", float) * spread[placed]
    unseen = column("unseen", bool)
    claims = Claims(
        pod=pod[placed],
        stretch=stretch[placed],
        node=np.array([one.node for one in fleet])[stretch[placed]],
        start=start[placed],
        end=end[placed],
        cards=held,
        pod_cards=sums(placed, column("cards", float), len(pod))[placed],
        reach=column("reach", float),
        shared=column("shared", bool),
        mig=column("mig", bool),
        unseen=unseen,
        elastic=column("elastic", bool),
        card=np.array(card, np.int64)[share],
    )
    for code, flagged in (("unknown-card-memory", column("guessed", bool)), ("claims-unseen", unseen)):
        notes.add(code, *(names[node] for node in np.unique(claims.node[flagged])))
    return claims, list(cards)[1:]


def _placed(
    pods: pa.Table, fleet: Sequence[Stretch], names: list[str], origin: int
) -> tuple[Ints, Ints, Ints, Ints, Floats]:
    """Each pod on each stretch of its node that it overlaps, and the part of the pod that is there."""
    per_node = np.bincount([one.node for one in fleet], minlength=len(names) + 1)
    node = pc.index_in(pods["node"], pa.array(names, pa.string())).fill_null(len(names)).to_numpy()
    anywhere = pc.equal(pods["node"], ANY_NODE).to_numpy()
    pod, stretch = expand(
        np.where(anywhere, 0, offsets(per_node)[node]), np.where(anywhere, len(fleet), per_node[node])
    )
    spans = np.array([one.span for one in fleet])
    start = np.maximum(pods["start"].to_numpy()[pod], spans[stretch, 0]) - origin
    end = np.minimum(pods["end"].to_numpy()[pod], spans[stretch, 1]) - origin
    cards = np.array([one.cards for one in fleet])
    in_pool = sum({one.node: one.cards for one in fleet}.values())
    spread = np.where(anywhere[pod], cards[stretch] / in_pool, 1.0)
    keep = start < end
    return pod[keep], stretch[keep], start[keep], end[keep], spread[keep]


def fit(claims: Claims, fleet: Sequence[Stretch], notes: Notes) -> Holds:
    """Scale shares down wherever they exceed their card, and then wherever they exceed their node."""
    holds = Holds(np.arange(len(claims.pod)), claims.start, claims.end, claims.cards)
    if (named := claims.card >= 0).any():
        keys = np.where(named, claims.stretch * (claims.card.max() + 1) + claims.card, -1)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        holds, overloaded = _scale(holds, group, np.where(named[first], claims.reach[first], np.inf))
        # Pods that name one DRA claim share its device by design.
        overloaded = overloaded[claims.cards[first[overloaded]] < claims.reach[first[overloaded]]]
        notes.add("oversubscribed", *(fleet[stretch].name for stretch in claims.stretch[first[overloaded]]))
    holds, overloaded = _scale(
        holds, claims.stretch[holds.claim], np.array([one.cards for one in fleet], np.float64)
    )
    notes.add("oversubscribed", *(fleet[stretch].name for stretch in overloaded))
    return holds


def _scale(holds: Holds, group: Ints, limits: Floats) -> tuple[Holds, Ints]:
    """The scaled holds, and the groups over their limit for longer than sampling could explain."""
    starts, ends = group * TIMELINE + holds.start, group * TIMELINE + holds.end
    events, index = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    amounts = rounded(np.minimum(holds.cards, 10**5) * _GRAIN)
    changes = np.zeros(len(events), np.int64)
    np.add.at(changes, index, np.concatenate([amounts, -amounts]))
    load, limit = np.cumsum(changes) / _GRAIN, limits[events // TIMELINE]
    over = load > limit + _TOLERANCE
    if not over.any():
        return holds, np.zeros(0, np.int64)
    scale = np.where(over, ratio(np.where(over, limit, 0), load), 1.0)
    lasted = np.diff(events, append=events[-1])
    kept = np.flatnonzero(np.diff(scale, prepend=-1))
    edges = np.append(events[kept], events[-1] + 1)
    hold, segment = overlaps(edges, starts, ends)
    scaled = Holds(
        holds.claim[hold],
        np.maximum(starts[hold], edges[segment]) % TIMELINE,
        np.minimum(ends[hold], edges[segment + 1]) % TIMELINE,
        holds.cards[hold] * scale[kept][segment],
    )
    return scaled, np.unique(events[over & (lasted > BUCKET)] // TIMELINE)
