"""The tunnel's peers, which the controller writes, and the gateway's answer. Neither holds a secret.

All peers share one ConfigMap that is only ever replaced over the version last read, so two controllers cannot
give one address to two nodes, or two addresses to one.
"""

from collections.abc import Callable
from datetime import datetime
from ipaddress import IPv4Address
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from gpuhour.kube.client import Object
from gpuhour.kube.resource import CONFIG_MAPS
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.burst.meta import Part
from gpuhour.model.errors import BadInput, Unavailable

PEERS = "gpuhour-burst-peers"
GATEWAY = "gpuhour-burst-gateway"  # its report, and the Secret with its private key
REPORT_SECONDS = 60  # at most, between the reports of a gateway that is running
_SILENT = 5 * REPORT_SECONDS
_TRIES = 20

T = TypeVar("T")
Key = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=\Z")]


class Peer(Part, frozen=True, kw_only=True):
    address: str
    public_key: Key
    # A peer that is leaving keeps its address until the gateway has dropped it.
    state: Literal["joining", "joined", "leaving"] = "joining"

    def __post_init__(self) -> None:
        IPv4Address(self.address)


class Report(Part, frozen=True, kw_only=True):
    public_key: Key
    at: datetime
    peers: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the ranges routed to each
    dropped: tuple[str, ...] = ()  # leaving, and no longer on the interface
    refused: dict[str, str] = field(default_factory=dict)  # why a node's pod range is not routed

    def silence(self, now: datetime) -> str | None:
        """Says so if the gateway seems to have stopped."""
        seconds = (now - self.at).total_seconds()
        return f"The gateway has not reported for {seconds / 60:,.0f} minutes." if seconds > _SILENT else None


def peers_in(item: Object | None) -> dict[str, Peer]:
    return {node: _decoded(text, Peer, PEERS, node) for node, text in _data(item).items()}


def report_in(item: Object | None) -> Report | None:
    text = _data(item).get("report")
    return _decoded(text, Report, GATEWAY, "report") if text else None


def _data(item: Object | None) -> dict[str, str]:
    return (item or {}).get("data") or {}


def _decoded(text: str, kind: type[T], name: str, key: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise BadInput(f"The key {key} of the ConfigMap {name} is damaged: {error}. Remove it.") from None


class Peers:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    def read(self) -> dict[str, Peer]:
        return peers_in(self._api.get(CONFIG_MAPS, PEERS, self._namespace))

    def report(self) -> Report | None:
        return report_in(self._api.get(CONFIG_MAPS, GATEWAY, self._namespace))

    def change(self, edit: Callable[[dict[str, Peer]], T]) -> T:
        """`edit` changes the peers in place, and is called again if someone else was first."""
        for _ in range(_TRIES):
            item = self._api.get(CONFIG_MAPS, PEERS, self._namespace)
            peers = peers_in(item)
            before = dict(peers)
            result = edit(peers)
            try:
                if peers != before:
                    self._write(PEERS, item, peers)
            except Conflict:
                continue
            return result
        raise Unavailable(f"The ConfigMap {PEERS} keeps changing.")

    def publish(self, report: Report) -> None:
        self._write(GATEWAY, self._api.get(CONFIG_MAPS, GATEWAY, self._namespace), {"report": report})

    def _write(self, name: str, item: Object | None, values: dict[str, Peer] | dict[str, Report]) -> None:
        data = {key: msgspec.json.encode(value).decode() for key, value in values.items()}
        if item:
            self._api.replace(CONFIG_MAPS, item | {"data": data})
        else:
            metadata = {"name": name, "namespace": self._namespace}
            self._api.create(
                CONFIG_MAPS, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
            )
