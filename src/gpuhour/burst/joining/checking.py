"""`gpuhour burst check`: whether this cluster can take outside nodes. It only reads."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from ipaddress import IPv4Network
from urllib.parse import quote

from gpuhour.burst.gateway.routing import Claim
from gpuhour.burst.joining.daemons import daemon_checks
from gpuhour.burst.joining.feasible import LIMITS, Flavour, flavour_of, refusal
from gpuhour.burst.joining.peers import GATEWAY, report_in
from gpuhour.burst.joining.settings import Network
from gpuhour.burst.resources import LOCATIONS
from gpuhour.kube.client import Forbidden, KubeClient, Object
from gpuhour.kube.resource import NODES, Resource
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.meta import PROVIDER_SCHEME
from gpuhour.model.checks import Check

DAEMON_SETS = Resource("DaemonSet", "daemonsets", "apps")
_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
_KUBEADM = {
    "the ConfigMap kubeadm-config": "/api/v1/namespaces/kube-system/configmaps/kubeadm-config",
    "the ConfigMap kubelet-config": "/api/v1/namespaces/kube-system/configmaps/kubelet-config",
    "the binding kubeadm:kubelet-bootstrap": f"{_BINDINGS}/kubeadm:kubelet-bootstrap",
    "the binding kubeadm:node-autoapprove-bootstrap": f"{_BINDINGS}/kubeadm:node-autoapprove-bootstrap",
}


def examine(client: KubeClient, namespace: str, network: Network | None, now: datetime) -> Iterator[Check]:
    def listed(resource: Resource) -> list[Object]:
        found: dict[str, Object] = {}
        client.each(resource, lambda item: found.update({item["metadata"]["uid"]: item}))
        return list(found.values())

    def permitted(name: str, checks: Callable[[], Iterator[Check]]) -> Iterator[Check]:
        try:
            yield from checks()
        except Forbidden as error:
            yield Check(name, "warn", f"Not checked. {str(error).partition(' (`')[0].rstrip('.')}.")

    nodes = [one for one in listed(NODES) if not _provider_id(one).startswith(PROVIDER_SCHEME)]
    flavour = _flavour(client, nodes)
    yield _control_plane(client, flavour)
    yield from permitted("locations", lambda: _locations(flavour, listed(LOCATIONS)))
    yield from permitted("DaemonSets", lambda: daemon_checks(listed(DAEMON_SETS)))
    yield _ranges(network, nodes)
    report = client.get(f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps/{GATEWAY}")
    yield _gateway(report, namespace, now)


def _provider_id(node: Object) -> str:
    return str(node.get("spec", {}).get("providerID", ""))


def _flavour(client: KubeClient, nodes: Sequence[Object]) -> Flavour:
    version = str((client.get("/version") or {}).get("gitVersion", ""))
    for flavour in LIMITS:
        if any(f"{mark}{flavour.lower()}" in version for mark in "-+"):
            return flavour
    return flavour_of((one["metadata"].get("labels", {}), _provider_id(one)) for one in nodes)


def _control_plane(client: KubeClient, flavour: Flavour) -> Check:
    name = "control plane"
    if flavour == "k3s":
        return Check(name, "ok", "k3s takes outside nodes, with join.method k3s.")
    if flavour != "self-managed":
        return Check(name, "fail" if flavour == "GKE" else "warn", LIMITS[flavour])
    if missing := [what for what, path in _KUBEADM.items() if not client.get(path)]:
        return Check(
            name,
            "warn",
            f"`kubeadm join` needs what is missing here, or hidden from you: {', '.join(missing)}.",
            "If kubeadm did not make this cluster, use join.method custom. See docs/burst-joining.md.",
        )
    return Check(
        name, "ok", "kubeadm made this cluster, so it takes outside nodes, with join.method kubeadm."
    )


def _locations(flavour: Flavour, items: Sequence[Object]) -> Iterator[Check]:
    for location in map(Location.read, items):
        if problem := refusal(flavour, location):
            yield Check("location", "fail", f"{location.id}: {problem}")
        else:
            yield Check("location", "ok", f"{location.id} can join, by {location.spec.join.method}.")


def _ranges(network: Network | None, nodes: Sequence[Object]) -> Check:
    name = "address ranges"
    if not network:
        return Check(name, "warn", "Not checked.", "Give --burst-config to check them against the nodes.")
    for node in nodes:
        claim, called = Claim.of(node), node["metadata"]["name"]
        if clash := next((one for one in claim.addresses + claim.pods if one.overlaps(network.tunnel)), None):
            detail = f"tunnel_range {network.tunnel} overlaps {clash}, of the node {called}."
            return Check(name, "fail", detail, "Choose a tunnel_range that nothing else uses.")
        if claim.addresses and not any(_within(one, network.routed) for one in claim.addresses):
            detail = (
                f"Burst nodes could not reach the node {called}, at {claim.addresses[0].network_address}."
            )
            return Check(name, "fail", detail, "Add its network to home_ranges.")
        if network.pods and claim.pods and not _within(claim.pods[0], [network.pods]):
            detail = f"The pods of the node {called}, in {claim.pods[0]}, are outside pod_range."
            return Check(name, "fail", detail, "Set pod_range to the cluster's whole range of pods.")
    routed = f"{network.tunnel}" + (" and the burst nodes' pod ranges" if network.pods else "")
    return Check(
        name, "ok", f"They cover every node. Home must route {routed} to the gateway, which is not checked."
    )


def _within(one: IPv4Network, ranges: Sequence[IPv4Network]) -> bool:
    return any(one.subnet_of(other) for other in ranges)


def _gateway(item: Object | None, namespace: str, now: datetime) -> Check:
    if not (report := report_in(item)):
        detail = f"No report from it can be read in the namespace {namespace}."
        return Check("gateway", "warn", detail, "Installing the gpuhour-burst chart starts it.")
    if silence := report.silence(now):
        return Check("gateway", "fail", f"{silence} No node can join or leave.", "Read the log of its pod.")
    if report.refused:
        refused = " ".join(f"It refuses {node}: {why}." for node, why in report.refused.items())
        return Check("gateway", "fail", refused, "Correct the range, or delete that BurstMachine.")
    return Check("gateway", "ok", f"It is running. Tunnels: {len(report.peers)}.")
