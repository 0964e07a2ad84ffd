"""The devices that DCGM reports: which node each is in, and what they show of that node's hardware."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuhour.ledger.arrays import Flags, Floats, Ints
from gpuhour.ledger.nodes import NodeFact
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.pods import Pods
from gpuhour.model.hardware import Hardware, find_profile, profile_share


@dataclass(frozen=True)
class Devices:
    """Whole cards and MIG instances."""

    by_uuid: dict[str, int]  # whole cards only
    card: Ints
    node: Ints  # -1 when no node matches
    size: Floats
    mig: Flags


class _Device(NamedTuple):
    hosts: str
    card: str
    card_index: str
    instance: str
    profile: str
    model: str
    memory_total_mib: float | None


def describe_devices(
    described: pa.Table,
    device: Ints,
    holder: pa.Array,
    nodes: dict[str, list[NodeFact]],
    pods: Pods | None,
    notes: Notes,
) -> tuple[Devices, dict[str, Hardware], list[str]]:
    """`described` is by device; `device` and `holder` are by series. Last comes each device's node, or ""."""
    rows = list(
        map(_Device._make, zip(*(described[name].to_pylist() for name in _Device._fields), strict=True))
    )
    locator = _Locator(rows, device, holder, nodes, pods)
    node_of_hosts = {hosts: locator.locate(hosts) for hosts in {row.hosts for row in rows}}
    notes.add(
        "usage-without-node",
        *(hosts.partition(" ")[0] or "?" for hosts, node in node_of_hosts.items() if not node),
    )
    located = [node_of_hosts[row.hosts] for row in rows]
    by_node = defaultdict(list)
    for row, node in zip(rows, located, strict=True):
        by_node[node].append(row)
    cards: dict[str, int] = {}
    node_index = {name: index for index, name in enumerate(nodes)}
    devices = Devices(
        {row.card: index for index, row in enumerate(rows) if not row.instance},
        np.array([cards.setdefault(row.card, len(cards)) for row in rows]),
        np.array([node_index.get(name, -1) for name in located]),
        np.array(
            [
                profile_share(find_profile(row.profile) or "1g", row.model) if row.instance else 1.0
                for row in rows
            ]
        ),
        np.array([bool(row.instance) for row in rows]),
    )
    return devices, {node: _hardware(own) for node, own in by_node.items()}, located


def _hardware(rows: list[_Device]) -> Hardware:
    # Indexes stay when a machine is replaced under the same name, and show a card that sends nothing.
    indexes = [int(row.card_index) for row in rows if row.card_index.isdecimal() and len(row.card_index) < 3]
    profiles = {find_profile(row.profile) if row.instance else "" for row in rows}
    memory = next((row.memory_total_mib for row in rows if not row.instance), None) or 0
    return Hardware(
        cards=max(indexes) + 1 if indexes else len({row.card for row in rows}),
        model=next((row.model for row in rows if row.model), ""),
        memory_mib=round(memory / 64) * 64,  # used and free are sampled apart, so their sum wobbles
        profile=profiles.pop() if len(profiles) == 1 else "",
    )


@dataclass
class _Locator:
    rows: list[_Device]
    device: Ints
    holder: pa.Array
    nodes: dict[str, list[NodeFact]]
    pods: Pods | None

    def locate(self, hosts: str) -> str:
        """By name, else by the exporter's own pod, a holder on the same host, or an address."""
        names = hosts.split()
        exporters = self.pods.nodes_of_others if self.pods else {}
        for name in (*names, *map(exporters.get, names)):
            if name in self.nodes:
                return name
        if (held := self._by_holder.get(hosts, "")) in self.nodes:
            return held
        bare = [re.sub(r":\d+$", "", name).strip("[]").lower() for name in names]
        return next(
            filter(None, map(self._aliases.get, (*bare, *(name.partition(".")[0] for name in bare)))), ""
        )

    @cached_property
    def _by_holder(self) -> dict[str, str]:
        """Among pods whose name was used on one node only."""
        if self.pods is None:
            return {}
        placed = self.pods.table.group_by("pod", use_threads=False).aggregate(
            [("node", "min"), ("node", "max")]
        )
        placed = placed.filter(pc.equal(placed["node_min"], placed["node_max"]))
        found = pc.index_in(self.holder, placed["pod"]).fill_null(-1).to_numpy()
        nodes = placed["node_min"].take(found[found >= 0]).to_pylist()
        return {
            self.rows[device].hosts: node for device, node in zip(self.device[found >= 0], nodes, strict=True)
        }

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {
            alias: name
            for name, facts in self.nodes.items()
            for alias in (name.partition(".")[0].lower(), *json.loads(facts[0].addresses))
        }
