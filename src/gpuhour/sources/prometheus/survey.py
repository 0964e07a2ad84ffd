"""What a store holds, and which of its series are this cluster's."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from gpuhour.kube.client import Forbidden, KubeClient
from gpuhour.model.errors import AccessRefused, Unavailable
from gpuhour.model.facts import Node
from gpuhour.model.report import Notice
from gpuhour.model.settings import MetricRule
from gpuhour.model.times import Span
from gpuhour.sources.metrics import dcgm, ksm_nodes, ksm_pods, vgpu, vllm
from gpuhour.sources.metrics.decode import NAMESPACE_LABELS
from gpuhour.sources.metrics.selection import parse_filters
from gpuhour.sources.prometheus import discovery
from gpuhour.sources.prometheus.client import Partial, Prometheus
from gpuhour.sources.prometheus.connect import Options, connect
from gpuhour.sources.prometheus.scope import OtherCluster, Scope, find_scope, matchers_of

_KSM = (*ksm_nodes.NODE_FAMILIES, *ksm_pods.POD_FAMILIES, *ksm_pods.OWNER_FAMILIES, NAMESPACE_LABELS)
_FIXED = (*_KSM, *dcgm.XID_METRICS, *vllm.FAMILIES, *vgpu.FAMILIES)  # those that settings cannot rename


@dataclass(frozen=True)
class Store:
    prometheus: Prometheus
    rules: Mapping[str, MetricRule]
    families: frozenset[str]  # those we read that it holds
    scope: Scope = field(default_factory=Scope)

    def selector(self, family: str, *more: str) -> str:
        matchers = ",".join((*self.scope.matchers, *more))
        return f"{family}{{{matchers}}}" if matchers else family

    def first_of(self, families: Collection[str]) -> str | None:
        return next((family for family in families if family in self.families), None)

    @property
    def has_history(self) -> bool:
        return bool(self.first_of(ksm_nodes.NODE_PRESENCE[1:]) and ksm_pods.REQUESTS in self.families)

    @property
    def has_activity(self) -> bool:
        return bool(
            self.first_of([name for name, rule in self.rules.items() if rule.reading in dcgm.ACTIVITY])
        )

    @property
    def has_usage(self) -> bool:
        """Of whole cards, or at least of virtual GPUs."""
        return self.has_activity or bool(self.first_of(vgpu.FAMILIES))

    @property
    def lacking(self) -> list[Notice]:
        missing = {}
        if not self.has_history:
            missing["no-kube-state-metrics"] = (
                "has no kube-state-metrics series of node capacity and pod requests, so there is no history"
            )
        if not self.has_activity:
            but = ", except of virtual GPUs" if self.has_usage else ""
            missing["no-dcgm"] = f"has no dcgm-exporter series, so utilisation is unknown{but}"
        name = self.prometheus.name
        return [Notice(code, f"{name} {text}. See `gpuhour doctor`.") for code, text in missing.items()]

    @property
    def fingerprint(self) -> str:
        """Changes when asking again about the same time could give more: another store, filter or source."""
        described = (
            self.prometheus.name,
            self.scope.matchers,
            self.has_history,
            self.has_activity,
            sorted(self.rules.items()),
            sorted(_FIXED),
        )
        return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def find_store(
    kube: KubeClient,
    options: Options,
    stack: ExitStack,
    window: Span,
    custom: Mapping[str, MetricRule],
    nodes: Sequence[Node],
) -> Store | Notice:
    """The store to read, or why there is none. One that the user named must work."""
    filters = parse_filters(options.filters)
    if options.url == "none":
        return Notice("no-prometheus", "Prometheus was not asked, so there is no history and no utilisation.")
    if options.url:
        return _narrow(_survey(connect(options, kube, stack), window, custom), filters, nodes, window)
    stores, problems = [], []
    try:
        for prometheus in discovery.candidates(kube, options, stack):
            try:
                stores.append(_narrow(_survey(prometheus, window, custom), filters, nodes, window))
            except (Unavailable, AccessRefused, OtherCluster) as error:
                problems.append(str(error))
            if stores and stores[-1].has_history and stores[-1].has_activity:
                break
    except Forbidden as error:
        problems.append(str(error))
    if stores:
        return max(stores, key=lambda store: (store.has_history, store.has_activity))
    return Notice(
        "no-prometheus",
        "No Prometheus could be read, so there is no history and no utilisation. "
        f"{problems[0] if problems else 'No Service in the cluster looks like one.'} "
        "To name one, such as a managed Prometheus, use --prometheus URL.",
    )


def _survey(prometheus: Prometheus, window: Span, custom: Mapping[str, MetricRule]) -> Store:
    rules = dcgm.metric_rules(custom)
    wanted = frozenset((*_FIXED, *rules))
    with suppress(Partial):
        prometheus.query("vector(1)", window.end)  # a wrong URL or token shows here, with its cure
    if (names := prometheus.metric_names(window)) is not None:
        held = {name.lower() for name in names}  # Azure's store ignores case
        wanted = frozenset(name for name in wanted if name.lower() in held)
    return Store(prometheus, rules, wanted)


def _narrow(store: Store, filters: Mapping[str, str], nodes: Sequence[Node], window: Span) -> Store:
    family = store.first_of([*ksm_nodes.NODE_PRESENCE, *store.rules])
    if family is None:
        return replace(store, scope=Scope(matchers_of(filters)))
    return replace(store, scope=find_scope(store.prometheus, family, filters, nodes, window))
