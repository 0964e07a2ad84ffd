"""Opening each cluster's part of the ledger, for the use cases that look behind its sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gpuhour.ledger.cache import Ledger
from gpuhour.ledger.records import Records
from gpuhour.model.exchange import target_currency
from gpuhour.model.rates import ESTIMATES
from gpuhour.model.report import Notice
from gpuhour.model.settings import Settings
from gpuhour.model.times import Span
from gpuhour.services import extents, reporting
from gpuhour.services.context import Context
from gpuhour.store.manifest import Manifest
from gpuhour.store.pinned import Pinned

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Opened:
    clusters: Sequence[Records]
    window: Span
    currency: str
    estimated: bool
    notices: list[Notice]


@dataclass(frozen=True)
class Reference:
    """All that a Dask worker needs to open the same records."""

    cluster: str
    window: Span
    currency: str
    settings: Settings

    @staticmethod
    def to(records: Records) -> "Reference":
        return Reference(records.name, records.window, records.currency, records.settings)

    def read(self, workspace: Pinned, work: Callable[[Records], _Result]) -> _Result:
        context, manifest = Context(workspace, self.settings), workspace.manifest()
        request = reporting.Request(clusters=[self.cluster])

        def opened(ledger: Ledger) -> _Result:
            [records] = open_records(context, manifest, ledger, request, window=self.window).clusters
            return work(replace(records, currency=self.currency))

        return reporting.with_ledger(context, manifest, opened)


def open_records(
    context: Context,
    manifest: Manifest,
    ledger: Ledger,
    request: reporting.Request,
    longest: int | None = None,
    window: Span | None = None,
) -> Opened:
    """`longest` bounds a window that the request leaves open. A `window` is taken in place of its own."""
    clusters = reporting.chosen_clusters(manifest, request.clusters, context.workspace.location)
    asked, window = window, window or reporting.window_of(request, extents.known_span(clusters))
    if longest and request.start is None and request.seconds is None:
        window = Span(max(window.start, window.end - longest), window.end)
    plans = [
        plan
        for name in clusters
        for plan in (*ledger.planners[name].days(window), ledger.planners[name].moment())
        if plan and (plan.moment or plan.complete)
    ]
    days = ledger.days(plans, lambda done, total: context.progress.step("Pricing", done, total))
    settings = context.settings
    currency, notices = reporting.chosen_currency(
        days, target_currency(settings.currency, settings.exchange_rates)
    )
    if not (longest or asked):
        notices += reporting.retention_notices(clusters, request, window)
    records = [
        Records(
            name=name,
            cluster=cluster,
            window=window,
            days=[day for day in days if day.plan.cluster == name and not day.plan.moment],
            present=next((day for day in days if day.plan.cluster == name and day.plan.moment), None),
            currency=currency,
            settings=settings,
            local=context.workspace.local,
            rates=manifest.rates,
            covered={key: paid for month in ledger.matched for key, paid in month.facts.covered.items()},
        )
        for name, cluster in clusters.items()
    ]
    estimated = any(source in ESTIMATES for day in days for source, _ in day.facts.prices)
    return Opened(records, window, currency, estimated, notices)
