"""`doctor`: check each source, and give the exact cure for what is missing. It changes nothing."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

from gpuhour.kube.client import Forbidden, KubeClient
from gpuhour.kube.config import load_target
from gpuhour.kube.resource import Resource
from gpuhour.ledger.describe import profile_of
from gpuhour.model.checks import Check
from gpuhour.model.errors import GpuhourError
from gpuhour.model.facts import Node
from gpuhour.model.rates import Machine, PriceBook
from gpuhour.model.report import Notice
from gpuhour.model.times import MOST_SKEW, Span
from gpuhour.services import clocks
from gpuhour.services.context import Context
from gpuhour.services.doctor_metrics import check_store
from gpuhour.services.doctor_stored import check_stored
from gpuhour.services.scanning import Request, history_window
from gpuhour.sources.objects.kept.platforms import USUAL_MAPS
from gpuhour.sources.objects.live import NEEDS, list_cluster
from gpuhour.sources.prometheus.client import Partial
from gpuhour.sources.prometheus.discovery import SERVICES
from gpuhour.sources.prometheus.survey import find_store
from gpuhour.store.manifest import Manifest
from gpuhour.store.workspace import Change


def _rules(resources: Iterable[Resource]) -> Iterator[str]:
    """One for each API group, and one for each object that is granted by name."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for resource in resources:
        groups[resource.group, resource.name].append(resource.plural)
    for (group, name), plurals in groups.items():
        named = f"resourceNames: [{name}], " if name else ""
        yield f'{{apiGroups: ["{group}"], resources: [{", ".join(plurals)}], {named}verbs: [list]}}'


def rbac_manifest() -> str:
    rules = "".join(f"  - {rule}\n" for rule in _rules([*(need.resource for need in NEEDS), SERVICES]))
    return (
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata:\n  name: gpuhour-reader\n"
        "rules:\n"
        f"{rules}"
        "  # The GPU Operator's MIG and sharing settings. Add the names that your ClusterPolicy gives.\n"
        f'  - {{apiGroups: [""], resources: [configmaps], resourceNames: [{", ".join(USUAL_MAPS)}], '
        "verbs: [list]}\n"
        "  # Reaches Prometheus through the API server. Narrow it with resourceNames: [NAME:PORT],\n"
        "  # or drop it and pass --prometheus URL.\n"
        '  - {apiGroups: [""], resources: [services/proxy], verbs: [get]}\n'
        "  # OpenShift only: the address and CA of its Thanos.\n"
        '  - {apiGroups: ["route.openshift.io"], resources: [routes], resourceNames: [thanos-querier], '
        "verbs: [get]}\n"
        '  - {apiGroups: [""], resources: [configmaps], resourceNames: [default-ingress-cert], verbs: '
        "[get]}\n"
    )


def examine(context: Context, request: Request) -> Iterator[Check]:
    yield from check_stored(context.workspace.location)
    with ExitStack() as stack:
        try:
            kube = stack.enter_context(closing(KubeClient(load_target(request.kubeconfig, request.context))))
            version = (kube.get("/version") or {}).get("gitVersion", "of unknown version")
            yield Check("api-server", "ok", f"{kube.context}: Kubernetes {version} at {kube.server}")
            lead = clocks.of_api_server(kube)
            for notice in clocks.skew_notices(lead, clocks.API_SERVER):
                yield Check("clock", "fail" if abs(lead) > MOST_SKEW else "warn", notice.message)
            permissions = _permissions(kube)
            yield permissions
            if permissions.status == "fail":
                return
            now = int(time.time())
            live = list_cluster(kube)[0].batch(Span(now, now), complete=True)
        except GpuhourError as error:
            yield Check("api-server", "fail", str(error))
            return
        try:
            manifest = context.workspace.manifest()
            name = request.cluster or manifest.cluster_with_uid(live.cluster_uid) or kube.context
            yield from _nodes(context, live.nodes, name, manifest, now)
            context.workspace.check(Change(cluster=name, batches=[live]))
        except GpuhourError as error:
            yield Check("workspace", "fail", str(error))
        window = history_window(request.seconds)
        try:
            store = find_store(kube, request.prometheus, stack, window, context.settings.metrics, live.nodes)
            if isinstance(store, Notice):
                yield Check("prometheus", "warn" if request.prometheus.url else "fail", store.message)
            else:
                for notice in clocks.skew_notices(
                    clocks.of_prometheus(store.prometheus), store.prometheus.name
                ):
                    yield Check("clock", "warn", notice.message)
                yield from check_store(store, window, live, context.settings)
        except Partial as error:
            yield Check(
                "prometheus",
                "fail",
                str(error),
                "Such time stays unobserved. Repair that store, then scan again.",
            )
        except GpuhourError as error:
            yield Check("prometheus", "fail", str(error))


def _permissions(kube: KubeClient) -> Check:
    refused = []
    for need in NEEDS:
        try:
            kube.each(need.resource, lambda _: None, limit=1)
        except Forbidden:
            if not need.without or kube.serves(need.resource):
                refused.append(need)
    if not refused:
        return Check("permissions", "ok", "Everything gpuhour reads may be listed.")
    losses = defaultdict(list)
    for need in refused:
        losses[need.without or "nothing can be counted"].append(need.resource.plural)
    return Check(
        "permissions",
        "warn" if all(need.without for need in refused) else "fail",
        " ".join(f"Without {' or '.join(plurals)}, {loss}." for loss, plurals in losses.items()),
        "Add to the ClusterRole (`gpuhour doctor --rbac` prints a whole one):\n"
        + "\n".join(f"- {need.resource.rule}" for need in refused),
    )


def _nodes(
    context: Context, nodes: list[Node], cluster: str, manifest: Manifest, now: int
) -> Iterator[Check]:
    profiles = {node.name: profile_of(node, context.settings) for node in nodes}
    machines = [
        Machine(cluster, name, profile.platform, profile.layout.model, profile.layout.cards)
        for name, profile in profiles.items()
        if profile.layout.cards
    ]
    if machines:
        pools = ", ".join(sorted({machine.platform.pool for machine in machines}))
        cards = sum(machine.cards for machine in machines)
        yield Check("gpus", "ok", f"{cards} card(s) on {len(machines)} node(s), in {pools}")
    else:
        cure = "Install the device plugin or the GPU Operator, or check --context."
        yield Check("gpus", "warn", f"None of the {len(nodes)} node(s) advertises a GPU.", cure)
    if unknown := sorted({name for profile in profiles.values() for name in profile.layout.unknown}):
        cure = "In gpuhour.yaml, give the cards in one unit, or 0 for something else:\nresources:\n"
        yield Check(
            "accelerators",
            "warn",
            f"Not counted: {', '.join(unknown)}.",
            cure + "\n".join(f"  {name}: 1" for name in unknown),
        )
    if machines:
        yield _prices(machines, manifest, now)


def _prices(machines: list[Machine], manifest: Manifest, now: int) -> Check:
    book, billed = PriceBook(manifest.rates), {part.provider for part in manifest.bills}
    prices = [(one, book.price(one, now)) for one in machines if one.platform.cloud not in billed]
    lacking = [(one, price) for one, price in prices if price is None or price.source == "list"]
    if not lacking:
        by_bill = " or its cloud's bill; `gpuhour report --reconcile` shows what that matches" * bool(billed)
        return Check("prices", "ok", f"Every GPU node has a rate card{by_bill}.")
    unpriced = sum(price is None for _, price in lacking)
    counts = {"no price": unpriced, "only a list price": len(lacking) - unpriced}
    rows = "\n".join(f"{pool},PRICE" for pool in sorted({one.platform.pool for one, _ in lacking}))
    return Check(
        "prices",
        "warn",
        " ".join(f"{count} node(s) have {what}." for what, count in counts.items() if count),
        "Import the cloud's bill, or fill in this rates.csv and import it:\npool,price_per_node_hour\n"
        f"{rows}",
    )
