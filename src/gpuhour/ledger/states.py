"""The cluster now and over a window, from the same merged facts as the ledger's days."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow.parquet as pq

from gpuhour.ledger import checksums, entries, owners
from gpuhour.ledger.cache import Day
from gpuhour.ledger.describe import Describer, Profile
from gpuhour.ledger.fleet import stretches
from gpuhour.ledger.nodes import NodeFact, read_node_facts, timeline
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.plan import Plan
from gpuhour.ledger.pods import read_whole_pods
from gpuhour.ledger.records import Records
from gpuhour.model.cluster import History, Host, Owned, State
from gpuhour.model.demand import shares
from gpuhour.model.facts import Node, Object, Pod
from gpuhour.model.hardware import Hardware
from gpuhour.model.layout import Layout
from gpuhour.model.rates import PriceBook
from gpuhour.model.times import BUCKET, DAY, Span, clip
from gpuhour.store.manifest import File
from gpuhour.store.tables import read_facts, shared_values


def read_state(records: Records) -> State | None:
    """None for a cluster, such as a trace's, that has no present."""
    day = records.present
    if day is None or day.plan.moment is None:
        return None
    plan, at = day.plan, day.plan.moment.at
    hosts = _hosts(records, day, Span(at, at))
    pods, owned = _pods(records, plan, "present OR (fresh AND phase IN ('Succeeded', 'Failed'))", hosts)
    return State(
        cluster=records.name,
        at=at,
        lists_pods=bool(plan.complete),
        hosts=hosts,
        pods=pods,
        owned=owned,
        objects=_latest_objects(records),
        namespaces=_namespaces(records, plan),
        owners=plan.owners,
    )


def read_history(records: Records) -> History:
    window, days = records.window, records.days
    observed = [span for span in clip(records.cluster.complete, window) if span.seconds]
    if not (days and observed):
        return History(cluster=records.name, window=window)
    hosts = sorted(
        (host for day in days for host in _hosts(records, day, None)),
        key=lambda host: (host.name, host.node.start),
    )
    plan = replace(
        days[-1].plan,
        pods=tuple(sorted({file for day in days for file in day.plan.pods})),
        namespaces=tuple(sorted({file for day in days for file in day.plan.namespaces})),
    )
    touches = (
        f"least(created, bound, first_seen, last_seen) < {window.end} "
        f"AND coalesce(finished, last_seen) >= {window.start}"
    )
    pods, owned = _pods(records, plan, touches, hosts)
    files = [file for file in _object_files(records) if file.end >= window.start]
    return History(
        cluster=records.name,
        window=window,
        observed=observed,
        hosts=hosts,
        pods=pods,
        owned=owned,
        objects=_objects(records, [file for file in files if file.start <= window.end + DAY]),
        namespaces=_namespaces(records, plan),
    )


def _hosts(records: Records, day: Day, moment: Span | None) -> list[Host]:
    plan, settings = day.plan, records.settings
    facts = read_node_facts(plan.nodes, records.paths(plan.nodes), with_status=True)
    measured = _measured(day)
    found = [
        _host(one.fact, moment or one.span, one.profile)
        for one in stretches(plan, facts, measured, PriceBook([]), {}, settings, Notes())
    ]
    if moment is None:
        return found
    describer, with_cards = Describer(facts, settings), {host.name for host in found}
    found += (
        _host(fact, moment, describer.profile(fact, Hardware()))
        for name, own in facts.items()
        if name not in with_cards
        for _, fact in timeline(own, plan)
    )
    return sorted(found, key=lambda host: host.name)


def _host(fact: NodeFact, span: Span, profile: Profile) -> Host:
    texts = {**fact.description._asdict(), "addresses": fact.addresses}
    provider_id = texts.pop("provider_id")
    allocatable, taints, conditions, unschedulable, ready = fact.status
    texts |= {"allocatable": allocatable, "taints": taints, "conditions": conditions}
    node = Node(
        name=fact.name,
        start=span.start,
        end=span.end,
        created=fact.created,
        provider_id=provider_id,
        machines=fact.machines,
        unschedulable=unschedulable,
        ready=ready,
        **{name: _decoder(name).decode(text) for name, text in texts.items() if text is not None},
    )
    if profile.labels is not None:
        node.labels = msgspec.json.decode(profile.labels) | (node.labels or {})
    return Host(node, profile.layout, profile.platform)


@cache
def _decoder(field: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(next(one.type for one in msgspec.structs.fields(Node) if one.name == field))


def _measured(day: Day) -> dict[str, Hardware]:
    path = day.folder / entries.HARDWARE
    try:
        return msgspec.json.decode(checksums.checked(path).read_bytes(), type=dict[str, Hardware])
    except (OSError, msgspec.DecodeError) as error:
        raise entries.DamagedCache(str(error)) from error


def _pods(
    records: Records, plan: Plan, condition: str, hosts: Sequence[Host]
) -> tuple[list[Pod], dict[str, Owned]]:
    if not plan.pods:
        return [], {}
    paths = records.paths((*plan.pods, *plan.namespaces))
    table = read_whole_pods(plan, paths, records.settings, condition).combine_chunks()
    if not len(table):
        return [], {}
    pods = read_facts(table, Pod)
    layouts = {host.name: host.layout for host in hosts}
    sizes = np.fromiter(_cards(pods, layouts), np.float64, len(pods))
    names, reasons = owners.classified(table, sizes, records.settings)
    columns = [*(table[name] for name in ("workload", "team", "queue", "environment")), names, reasons]
    owned = cache(Owned)
    rows = zip(pods, *map(shared_values, columns), strict=True)
    return pods, {pod.uid: owned(*row) for pod, *row in rows if pod.demand}


def _cards(pods: Sequence[Pod], layouts: Mapping[str, Layout]) -> Iterator[float]:
    """Equal demands are one object, and a fleet has few layouts."""
    nowhere, distinct = Layout(), {layout: layout for layout in layouts.values()}
    shared = {name: distinct[layout] for name, layout in layouts.items()}
    known: dict[tuple[int, int], float] = {}
    for pod in pods:
        layout = shared.get(pod.node or "", nowhere)
        key = id(pod.demand), id(layout)
        if key not in known:
            known[key] = sum(share.cards for share in shares(pod.demand, layout)) if pod.demand else 0
        yield known[key]


def _namespaces(records: Records, plan: Plan) -> dict[str, dict[str, str]]:
    known = owners.namespace_labels(plan, records.paths(plan.namespaces))
    return {name: msgspec.json.decode(text) for name, text in known.items()}


def _object_files(records: Records) -> list[File]:
    files = (file for file in records.cluster.files if file.kind == "objects")
    return sorted(files, key=lambda file: (file.end, file.path))


def _latest_objects(records: Records) -> list[Object]:
    """Those listed with the latest pods, or since. Files taken within minutes are parts of one look."""
    files = _object_files(records)
    looks = [file.end for file in records.cluster.files if file.source in ("dump", "watch")]
    # Objects that came with a complete list of nodes and pods replace all before them.
    whole = [span.end for span in records.cluster.complete[-1:] if any(span.end == one.end for one in files)]
    since = max([max(looks, default=0) - BUCKET, *whole])
    found = _objects(records, [file for file in files if file.end >= since])
    return list({(one.kind, one.group, one.namespace, one.name): one for one in found}.values())


def _objects(records: Records, files: Sequence[File]) -> list[Object]:
    tables = (pq.ParquetFile(records.local(file)).read(use_threads=False) for file in files)
    return [one for table in tables for one in read_facts(table, Object)]
