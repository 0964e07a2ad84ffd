"""`scan`: the live objects, then whatever history the workspace lacks, committed a chunk at a time."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from gpuhour.kube.client import KubeClient
from gpuhour.kube.config import load_target
from gpuhour.model.errors import AccessRefused, Unavailable
from gpuhour.model.facts import Batch
from gpuhour.model.report import Notice
from gpuhour.model.times import BUCKET, DAY, HOUR, Span, gaps
from gpuhour.model.workloads import Owners
from gpuhour.services import clocks
from gpuhour.services.context import Context, check_cluster_name
from gpuhour.services.importing import DEFAULT_CLUSTER
from gpuhour.sources.metrics.decode import decode
from gpuhour.sources.metrics.series import Metrics
from gpuhour.sources.objects.live import list_cluster
from gpuhour.sources.prometheus import history
from gpuhour.sources.prometheus.client import Partial, TooBig
from gpuhour.sources.prometheus.connect import Options
from gpuhour.sources.prometheus.survey import Store, find_store
from gpuhour.store.manifest import Cluster, Manifest
from gpuhour.store.workspace import Change

_SETTLING = 60  # the newest samples may still be on their way to the store


@dataclass(frozen=True, kw_only=True)
class Request:
    kubeconfig: str | None = None
    context: str | None = None
    cluster: str | None = None
    prometheus: Options = field(default_factory=Options)
    seconds: int = 14 * DAY
    refetch: bool = False
    also_pod: str = ""  # if a pod of this name asks for no GPU, every pod is kept


@dataclass(frozen=True)
class Scanned:
    cluster: str
    window: Span  # an instant when the workspace has no history of the cluster
    notices: list[Notice]


def history_window(seconds: int) -> Span:
    end = (int(time.time()) - _SETTLING) // BUCKET * BUCKET
    return Span(max(0, end - seconds), end)


def scan(context: Context, request: Request, names: Manifest | None = None) -> Scanned:
    """`names` is another workspace's manifest, for the name that it gives this cluster."""
    check_cluster_name(request.cluster)
    workspace = context.workspace
    manifest = workspace.manifest()
    with ExitStack() as stack:
        kube = stack.enter_context(closing(KubeClient(load_target(request.kubeconfig, request.context))))
        context.progress.say(f"Listing the nodes and pods of {kube.context}.")
        snapshot, refused = list_cluster(kube)
        skew = clocks.require_close(kube)
        now = int(time.time())
        live = snapshot.batch(Span(now, now), complete=True, also_pod=request.also_pod)
        name = request.cluster or (names or manifest).cluster_with_uid(live.cluster_uid) or kube.context
        notices = skew + [
            Notice(
                "missing-permission",
                f"{need.resource.plural} may not be listed, so {need.without}. Grant {need.resource.rule}.",
            )
            for need in refused
        ]
        unbound = manifest.clusters.get(DEFAULT_CLUSTER)
        if name not in manifest.clusters and unbound and unbound.uid is None:
            message = (
                f"If the imported cluster {DEFAULT_CLUSTER!r} is this one too, reports now count it twice."
            )
            notices.append(Notice("possible-duplicate", f"{message} Report with --cluster {name}."))

        window = history_window(request.seconds)
        store = find_store(kube, request.prometheus, stack, window, context.settings.metrics, live.nodes)
        workspace.commit(Change(cluster=name, batches=[live]))
        if isinstance(store, Notice):
            notices.append(store)
        else:
            context.progress.say(f"Reading {store.prometheus.name}.")
            known = manifest.clusters.get(name, Cluster()).fetched.get(store.fingerprint, [])
            wanted = Span(window.start // BUCKET * BUCKET, window.end)
            missing = history.chunks(gaps([] if request.refetch else known, wanted), len(live.nodes))
            notices += [*store.scope.notices, *store.lacking]
            lead = clocks.of_prometheus(store.prometheus)
            notices += clocks.skew_notices(lead, store.prometheus.name)
            fetcher = ThreadPoolExecutor(1)
            stack.callback(fetcher.shutdown, wait=False)  # closing the connection ends what it was fetching
            collector = _Collector(context, store, name, snapshot.owners, now, fetcher, min(0, lead))
            notices += collector.collect(missing)
    observed = any(span.within(window).seconds for span in workspace.manifest().clusters[name].complete)
    withheld = any(notice.code == "partial-reply" for notice in notices)
    return Scanned(name, window if observed or withheld else Span(now, now), list(dict.fromkeys(notices)))


@dataclass
class _Collector:
    context: Context
    store: Store
    cluster: str
    owners: Owners
    now: int
    fetcher: ThreadPoolExecutor  # the store works on the next chunk while this one is decoded
    lag: int = 0  # of the store's clock, 0 or less
    ahead: dict[Span, Future[Metrics]] = field(default_factory=dict)

    def collect(self, chunks: Sequence[Span]) -> list[Notice]:
        notices: list[Notice] = []
        partial: list[tuple[Span, Partial]] = []
        queue = list(chunks)
        total, done = sum(chunk.seconds for chunk in chunks), 0
        longest = DAY
        while queue:
            chunk = queue.pop(0)
            if chunk.seconds > longest:
                middle = chunk.start + chunk.seconds // (2 * BUCKET) * BUCKET
                queue[:0] = Span(middle, chunk.end), Span(chunk.start, middle)
                continue
            try:
                notices += self._chunk(chunk, [one for one in queue[:1] if one.seconds <= longest])
            except Partial as error:
                partial.append((chunk, error))
            except (Unavailable, AccessRefused) as error:
                if isinstance(error, TooBig) and chunk.seconds > history.SHORTEST_CHUNK:
                    longest = max(history.SHORTEST_CHUNK, chunk.seconds // 2 + BUCKET)
                    queue.insert(0, chunk)
                    continue
                kept = f"{done / HOUR:,.0f} of {total / HOUR:,.0f} hours of history are saved"
                raise type(error)(f"{error} {kept}; run the same command again to resume.") from error
            done += chunk.seconds
            self.context.progress.step("Fetching history", done, total)
        if partial:
            hours = sum(chunk.seconds for chunk, _ in partial) / HOUR
            message = (
                f"{partial[0][1]} {hours:,.1f} hours stay unobserved; the next scan asks for them again."
            )
            notices.append(Notice("partial-reply", message))
        return notices

    def _fetch(self, chunk: Span) -> Metrics:
        if any(span.within(chunk).seconds for span in self.store.scope.unsure):
            raise Partial(self.store.scope.doubt)
        return history.fetch(self.store, chunk)

    def _chunk(self, chunk: Span, following: Sequence[Span]) -> list[Notice]:
        metrics = self.ahead.pop(chunk).result() if chunk in self.ahead else self._fetch(chunk)
        self.ahead = {one: self.fetcher.submit(self._fetch, one) for one in following}
        batch, notices = decode(
            metrics,
            chunk,
            observed_at=self.now,
            rules=self.context.settings.metrics,
            owners=self.owners,
            lists_pods=self.store.has_history,
        )
        fetched = {self.store.fingerprint: self._answered(chunk, batch)}
        self.context.workspace.commit(Change(cluster=self.cluster, batches=[batch], fetched=fetched))
        return notices

    def _answered(self, chunk: Span, batch: Batch) -> list[Span]:
        """Silence in the last hour may be a remote write that lags, so it is asked about again."""
        heard = [span.end for span in batch.complete] or [int(usage.starts[-1]) for usage in batch.usage]
        end = min(chunk.end, max([self.now + self.lag - HOUR, *heard]) // BUCKET * BUCKET)
        return [Span(chunk.start, end)] if end > chunk.start else []
