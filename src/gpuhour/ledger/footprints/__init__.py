"""What each workload was measured to use of its GPUs, read a day at a time."""

from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from gpuhour.ledger.cache import Day
from gpuhour.ledger.footprints.holders import Claims, Holders, gather_holders
from gpuhour.ledger.footprints.servers import read_servers
from gpuhour.ledger.footprints.sheet import named, read_sheet
from gpuhour.ledger.footprints.summary import pod_uses, summarise
from gpuhour.ledger.footprints.tally import Tally
from gpuhour.ledger.footprints.unnamed import Unnamed
from gpuhour.ledger.records import Records
from gpuhour.model.cluster import History
from gpuhour.model.facts import Pod
from gpuhour.model.footprints import Footprints
from gpuhour.model.times import day_span


def read_footprints(records: Records, pods: Mapping[str, Sequence[Pod]], history: History) -> Footprints:
    """`pods` is by workload."""
    claims = Claims(history.hosts)
    holders = gather_holders(pods, claims, history)
    tally, unnamed = Tally(holders, len(pods), len(records.days)), Unnamed(records, history, claims, holders)
    days = [(number, day) for number, day in enumerate(records.days) if day.plan.usage and len(holders)]
    with ThreadPoolExecutor(1) as reader:  # another core decodes the next day meanwhile
        reading = (reader.submit(read_sheet, records, day.plan) for _, day in days)
        ahead = deque(islice(reading, 1))
        for number, day in days:
            span, sheet = day_span(day.plan.day), ahead.popleft().result()
            ahead.extend(islice(reading, 1))
            picks = named(sheet, holders)
            tally.add(number, span, sheet, picks + unnamed.picks(sheet, picks, span))
            tally.conflict[_in_conflict(holders, day)] = True
    measured = tally.spans("measured")
    servers = dict(read_servers(records, list(pods.values()), holders, tally))
    footprints = summarise(holders, tally, measured, history.observed, servers)
    return Footprints(
        workloads=dict(zip(pods, footprints, strict=True)), pods=pod_uses(holders, tally, measured)
    )


def _in_conflict(holders: Holders, day: Day) -> list[int]:
    """Engine activity that sticks on one card of a node is not trusted on its others that day."""
    nodes, window = set(day.facts.notes.get("telemetry-conflict", ())), day.plan.window
    present = np.flatnonzero((holders.start < window.end) & (holders.end > window.start) & bool(nodes))
    return [index for index in present.tolist() if holders.pods[index].node in nodes]
