"""Listing a live cluster, and the permissions that takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuhour.kube.client import Forbidden, KubeClient
from gpuhour.kube.resource import NODES, PODS, Resource
from gpuhour.model.errors import Unavailable
from gpuhour.model.facts import Object
from gpuhour.sources.objects.kept import KEPT
from gpuhour.sources.objects.kept.platforms import WITHOUT_MAPS, named_maps
from gpuhour.sources.objects.snapshot import Snapshot

_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")


@dataclass(frozen=True)
class Need:
    resource: Resource
    without: str = ""  # what is lost without it; nothing works without one that has no such text


_COUNTED = (
    Need(NODES),
    Need(PODS),
    Need(Resource("Namespace", "namespaces", metadata_only=True), "teams set on namespaces are not seen"),
    Need(Resource("ReplicaSet", "replicasets", "apps", metadata_only=True), "owners are told from names"),
    Need(Resource("Deployment", "deployments", "apps", metadata_only=True), "owners are told from labels"),
    Need(Resource("StatefulSet", "statefulsets", "apps", metadata_only=True), "owners are told from labels"),
    Need(Resource("Job", "jobs", "batch", metadata_only=True), "owners are told from names and labels"),
    Need(Resource("RayCluster", "rayclusters", "ray.io", metadata_only=True), "RayJobs show as RayClusters"),
    Need(
        Resource("JobSet", "jobsets", "jobset.x-k8s.io", ("v1alpha2",), metadata_only=True),
        "TrainJobs show as JobSets",
    ),
    Need(
        Resource("ResourceSlice", "resourceslices", "resource.k8s.io", _DRA_VERSIONS), "DRA GPUs are not seen"
    ),
    Need(
        Resource("ResourceClaim", "resourceclaims", "resource.k8s.io", _DRA_VERSIONS),
        "DRA claims are not seen",
    ),
)
COUNTED_KINDS = frozenset(need.resource.kind for need in _COUNTED)
_MOST_NAMED = 3
_MAP_NAME = re.compile(r"[a-z0-9.-]+")


def _once_each(needs: Iterable[Need]) -> tuple[Need, ...]:
    """A kind that is needed twice is fetched once: whole, if either needs more than its metadata."""
    found: dict[tuple[str, str], Need] = {}
    for need in needs:
        key = need.resource.group, need.resource.plural
        first = found.setdefault(key, need)
        if first.resource.metadata_only and not need.resource.metadata_only:
            found[key] = Need(need.resource, first.without)
    return tuple(found.values())


NEEDS = _once_each((*_COUNTED, *(Need(kept.resource, kept.without) for kept in KEPT if kept.listed)))


class _Several(Resource):
    @property
    def rule(self) -> str:
        return "the role that `gpuhour doctor --rbac` prints"


def _folded(refused: Sequence[Need]) -> list[Need]:
    """The kinds that change no cost become one, so that a narrow role does not bury a report in warnings."""
    minor = [need for need in refused if need not in NEEDS[: len(_COUNTED)]]
    if len(minor) < 2:
        return list(refused)
    names = list(dict.fromkeys(need.resource.plural for need in minor))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    several = _Several("", ", ".join(names[:_MOST_NAMED]) + more)
    return [
        *(need for need in refused if need not in minor),
        Need(several, "`explain` and `propose` know less"),
    ]


def list_cluster(client: KubeClient) -> tuple[Snapshot, list[Need]]:
    """Everything that may be listed, and the optional kinds that were refused."""
    snapshot, refused = Snapshot(), []
    for need in NEEDS:
        try:
            served = client.each(need.resource, lambda item: snapshot.add(item, client.server, replace=True))
        except Forbidden:
            if not need.without:
                raise
            # A kind that is not installed is refused too, as authorisation comes first.
            if client.serves(need.resource):
                refused.append(need)
            continue
        if not served and not need.without:
            raise Unavailable(f"{client.server} does not serve {need.resource.plural}. Is it an API server?")
    return snapshot, [*_folded(refused), *_add_operator_maps(client, snapshot)]


def _add_operator_maps(client: KubeClient, snapshot: Snapshot) -> list[Need]:
    """Only the ConfigMaps that a ClusterPolicy names, as others may hold secrets. Gives those refused."""

    def add(namespace: str, item: dict[str, Any]) -> None:
        if namespace in ("", item["metadata"].get("namespace")):
            snapshot.add(item, client.server, replace=True)

    refused = []
    for resource, namespace in operator_maps(snapshot.kept("ClusterPolicy")):
        try:
            client.each(resource, partial(add, namespace))
        except Forbidden:
            refused.append(Need(resource, WITHOUT_MAPS))
    return refused


def operator_maps(policies: Iterable[Object]) -> list[tuple[Resource, str]]:
    """Each with its namespace, if that is known."""
    return [
        (Resource("ConfigMap", "configmaps", name=name), policy.get("status.namespace", ""))
        for policy in policies
        for name in filter(_MAP_NAME.fullmatch, named_maps(policy))
    ]
