"""One cluster-day of the ledger: every slot split once, exactly, among its holders and the rest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from gpuhour.ledger import entries, output, transfer
from gpuhour.ledger.activity import measure
from gpuhour.ledger.arrays import TIMELINE, Floats, Ints, overlaps, rounded, split, sums
from gpuhour.ledger.claims import Claims, Pieces, fit, read_claims
from gpuhour.ledger.entries import DayFacts, Matched, State
from gpuhour.ledger.fleet import Stretch, node_names, stretches
from gpuhour.ledger.nodes import read_node_facts
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.owners import classified
from gpuhour.ledger.plan import Plan
from gpuhour.ledger.pods import read_pods
from gpuhour.ledger.pricing import read_charges
from gpuhour.ledger.slots import Slots, cut_slots
from gpuhour.ledger.usage import read_usage
from gpuhour.model.rates import PriceBook
from gpuhour.model.settings import Settings
from gpuhour.model.times import DAY
from gpuhour.model.units import TICKS_PER_GPU_SECOND
from gpuhour.store.manifest import File

_NONE = np.zeros(0, np.int64)
_NO_PIECES = Pieces(_NONE, _NONE, _NONE, _NONE, np.zeros(0))


def build_day(
    plan: Plan,
    paths: dict[File, Path],
    book: PriceBook,
    billed: Sequence[Matched],
    settings: Settings,
    folder: Path,
) -> DayFacts:
    notes = Notes()
    origin = plan.day * DAY
    nodes = read_node_facts(plan.nodes, paths)
    pods = read_pods(plan, paths, settings)
    readings = read_usage(plan, paths, nodes, pods, notes)
    hardware = readings.hardware if readings else {}
    (folder / entries.HARDWARE).write_bytes(msgspec.json.encode(hardware))
    fleet = stretches(plan, nodes, hardware, book, read_charges(plan, billed), settings, notes)
    pending = pods.pending if pods else {}
    held = pods.table if pods and len(pods.table) else None
    if not fleet:
        notes.add("pod-without-node", *(set(held["node"].to_pylist()) if held else ()))
        return DayFacts(notes.as_lists(), [], pending)

    slots = cut_slots(plan, fleet, settings)
    hidden = slots.ticks * np.array([one.profile.claims_unseen for one in fleet], np.float64)[slots.stretch]
    pieces, claims = _NO_PIECES, None
    if held is not None:
        every, card_names = read_claims(held, fleet, node_names(plan, nodes), origin, notes)
        claims = every.where(~every.unseen)
        pieces = _pieces(claims, fleet, slots, notes)
        hidden += _hidden(every.where(every.unseen), claims, pieces, slots)
    columns = _split(slots, pieces, hidden)

    count = len(pieces.slot)
    pod, cards = np.full(len(columns["slot"]), -1), np.zeros(len(held) if held else 0)
    if claims is not None:
        pod[:count] = claims.pod[pieces.claim]
        cards[claims.pod] = claims.pod_cards
    if claims is not None and readings and count:
        place, own = measure(claims, pieces, card_names, held, readings, fleet, origin, notes)
        for prefix, activity in (("", place), (entries.OWN, own)):
            for whole, measured, working in (
                ("ticks", "measured", "active"),
                ("cost", "measured_cost", "used_cost"),
            ):
                columns[prefix + measured][:count] = rounded(columns[whole][:count] * activity.measured)
                columns[prefix + working][:count] = rounded(
                    columns[prefix + measured][:count] * activity.utilisation
                )

    del readings, pieces  # writing is the other step that takes much memory
    slot = columns.pop("slot")
    table = pa.table({"period": slots.period[slot], **columns})
    if held is not None:
        held = held.append_column("class", classified(held, cards, settings)[0])
    output.write(folder, table, plan.cluster, fleet, slots.stretch[slot], held, pod)
    has_transfer = bool(plan.leases) and transfer.write(
        folder, table, plan, fleet, slots.stretch[slot], held, pod, settings, notes
    )
    prices = sorted({(one.price.source, one.price.currency) for one in fleet if one.price})
    node_seconds: Counter[str] = Counter()
    for one in fleet:
        source = one.price.source if one.price else "unpriced"
        owned = source == "rate_card" and not one.profile.platform.cloud
        node_seconds["owned" if owned else source] += one.span.seconds * one.machines
    namespaces = sorted(held["namespace"].unique().to_pylist()) if held else []
    return DayFacts(
        notes.as_lists(),
        prices,
        pending,
        has_rows=True,
        node_seconds=dict(node_seconds),
        namespaces=namespaces,
        has_transfer=has_transfer,
    )


def _cut(slots: Slots, claim: Ints, stretch: Ints, start: Ints, end: Ints, cards: Floats) -> Pieces:
    edges = slots.stretch * TIMELINE + slots.start
    index, slot = overlaps(edges, stretch * TIMELINE + start, stretch * TIMELINE + end)
    index, slot = index[slots.observed[slot]], slot[slots.observed[slot]]
    start, end = np.maximum(start[index], slots.start[slot]), np.minimum(end[index], slots.end[slot])
    return Pieces(claim[index], slot, start, end, cards[index] * (end - start) * TICKS_PER_GPU_SECOND)


def _pieces(claims: Claims, fleet: Sequence[Stretch], slots: Slots, notes: Notes) -> Pieces:
    holds = fit(claims, fleet, notes)
    return _cut(slots, holds.claim, claims.stretch[holds.claim], holds.start, holds.end, holds.cards)


def _hidden(unseen: Claims, claims: Claims, pieces: Pieces, slots: Slots) -> Floats:
    """By slot: time held by pods that the source cannot show, less the sharers among them that we do know."""
    size = len(slots.ticks)
    held = _cut(slots, unseen.pod, unseen.stretch, unseen.start, unseen.end, unseen.cards)
    known = sums(pieces.slot, pieces.ticks * claims.shared[pieces.claim], size)
    return np.maximum(0, sums(held.slot, held.ticks, size) - known)


def _split(slots: Slots, pieces: Pieces, hidden: Floats) -> dict[str, Ints]:
    """A row for each piece, in order, then the idle, unobserved and host rows that are not empty."""
    size, count = len(slots.ticks), len(pieces.slot)
    free = np.maximum(0, slots.ticks - sums(pieces.slot, pieces.ticks, size))
    unobserved = np.where(slots.observed, np.minimum(free, hidden), free)
    slot = np.concatenate([pieces.slot, np.arange(size), np.arange(size)])
    ticks = split(slots.ticks, slot, np.concatenate([pieces.ticks, free - unobserved, unobserved]))
    cost = split(slots.card_cost, slot, ticks)
    state = np.repeat(np.array(list(State), np.int8), [count, size, size, size])
    columns = {
        "slot": np.concatenate([slot, np.arange(size)]),
        "state": state,
        "ticks": np.concatenate([ticks, np.zeros(size, np.int64)]),
        "cost": np.concatenate([cost, slots.host_cost]),
    }
    keep = (state == State.ALLOCATED) | (columns["ticks"] > 0) | (columns["cost"] != 0)
    activity = {name: np.zeros(int(keep.sum()), np.int64) for name in entries.AMOUNTS[2:]}
    return {**{name: values[keep] for name, values in columns.items()}, **activity}
