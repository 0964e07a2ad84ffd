"""Kubernetes objects as a `State`. Each is turned into a fact once, so that a change costs little."""

from collections.abc import Iterable
from typing import Any

from gpuhour.ledger.describe import profile_of
from gpuhour.model.cluster import Host, State
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.facts import Object, Pod
from gpuhour.model.settings import Settings
from gpuhour.model.times import Span
from gpuhour.sources.objects import schema
from gpuhour.sources.objects.dra import Allocations
from gpuhour.sources.objects.nodes import node_fact
from gpuhour.sources.objects.pods import pod_fact
from gpuhour.sources.objects.snapshot import read_object

Key = tuple[str, str, str, str]  # API group, kind, namespace and name
_SETTINGS = Settings()
_NO_CLAIMS = Allocations((), ())


def key_of(item: dict[str, Any]) -> Key:
    meta = found if isinstance(found := item.get("metadata"), dict) else {}
    group = str(item.get("apiVersion", "")).rpartition("/")[0]
    return group, str(item.get("kind")), str(meta.get("namespace", "")), str(meta.get("name"))


class Mirror:
    """Owners are told from names and labels, which spares a watch of every workload."""

    def __init__(self) -> None:
        self._hosts: dict[Key, Host] = {}
        self._pods: dict[Key, Pod] = {}
        self._namespaces: dict[Key, dict[str, str]] = {}
        self._objects: dict[Key, list[Object]] = {}
        # DRA's objects, and the nodes and pods whose facts depend on them.
        self._sources: dict[Key, schema.Named] = {}
        self._with_devices: tuple[dict[Key, Host], dict[Key, Pod]] | None = None

    def put(self, item: dict[str, Any], at: int) -> None:
        key = key_of(item)
        try:
            self._put(key, item, Span(at, at))
        except (ValueError, BadInput) as error:
            self.remove(key)
            raise BadInput(f"{excerpt(key[1])} {excerpt(key[3])}: {str(error).rstrip('.')}.") from error

    def _put(self, key: Key, item: dict[str, Any], span: Span) -> None:
        found, kept = read_object(item)
        bears_on_devices = isinstance(found, schema.NodeObject | schema.SliceObject | schema.ClaimObject)
        if isinstance(found, schema.NodeObject):
            self._hosts[key] = _host(found, span, _NO_CLAIMS)
        elif isinstance(found, schema.PodObject):
            self._pods[key] = pod_fact(found, span, {}, _NO_CLAIMS)
            extended = found.status.extended_resource_claim_status.resource_claim_name
            bears_on_devices = bool(found.spec.resource_claims or extended)
        elif found.kind == "Namespace":
            self._namespaces[key] = schema.texts(found.metadata.labels)
        if kept:
            self._objects[key] = kept
        if bears_on_devices:
            self._sources[key], self._with_devices = found, None
        elif self._sources.pop(key, None):
            self._with_devices = None

    def remove(self, key: Key) -> None:
        for table in (self._hosts, self._pods, self._namespaces, self._objects):
            table.pop(key, None)
        if self._sources.pop(key, None):
            self._with_devices = None

    def state(self, at: int) -> State:
        if self._with_devices is None:
            self._with_devices = _allocated(self._sources.items(), Span(at, at))
        hosts, pods = self._with_devices
        return State(
            at=at,
            hosts=sorted((self._hosts | hosts).values(), key=lambda host: host.name),
            pods=list((self._pods | pods).values()),
            objects=[one for kept in self._objects.values() for one in kept],
            namespaces={key[3]: labels for key, labels in self._namespaces.items()},
        )


def _host(item: schema.NodeObject, span: Span, allocations: Allocations) -> Host:
    name = item.metadata.name
    node = node_fact(item, span, allocations.devices.get(name, ()), allocations.unknown_drivers.get(name, ()))
    profile = profile_of(node, _SETTINGS)
    return Host(node, profile.layout, profile.platform)


def _allocated(
    sources: Iterable[tuple[Key, schema.Named]], span: Span
) -> tuple[dict[Key, Host], dict[Key, Pod]]:
    found = dict(sources)
    allocations = Allocations(
        [one for one in found.values() if isinstance(one, schema.SliceObject)],
        [one for one in found.values() if isinstance(one, schema.ClaimObject)],
    )
    hosts = {
        key: _host(one, span, allocations)
        for key, one in found.items()
        if isinstance(one, schema.NodeObject) and key[3] in allocations.devices
    }
    pods = {
        key: pod_fact(one, span, {}, allocations)
        for key, one in found.items()
        if isinstance(one, schema.PodObject)
    }
    return hosts, pods
