"""`report --reconcile`: where each month's billed GPU cost went, and what no bill prices yet."""

from collections import Counter, defaultdict

from gpuhour.ledger import entries, sql
from gpuhour.ledger.cache import Ledger
from gpuhour.model.errors import BadInput
from gpuhour.model.reconciliation import PARTS, ReconciledMonth, Reconciliation, UnmatchedMachine
from gpuhour.model.report import Notice
from gpuhour.model.times import EARLIEST, HOUR, LATEST, Span, format_day, format_time
from gpuhour.model.units import from_nanos
from gpuhour.services import caveats, extents, reporting
from gpuhour.services.context import Context
from gpuhour.store.manifest import Manifest

_Key = tuple[str, str]


def reconcile(context: Context, request: reporting.Request) -> Reconciliation:
    if request.clusters or request.by:
        raise BadInput("--reconcile covers whole bills by month, so it takes neither --cluster nor --by.")
    manifest = context.workspace.manifest()
    if not manifest.bills:
        raise BadInput(
            f"{context.workspace.location} holds no bill to reconcile. Import one: gpuhour import EXPORT."
        )
    return reporting.with_ledger(
        context, manifest, lambda ledger: _reconcile(context, manifest, ledger, request)
    )


def _reconcile(
    context: Context, manifest: Manifest, ledger: Ledger, request: reporting.Request
) -> Reconciliation:
    costs: dict[_Key, Counter[str]] = {
        (part.month, currency): Counter() for part in manifest.bills for currency in part.totals
    }
    for month, currency, part, nanos in (
        *ledger.bills.unused,
        *(row for one in ledger.matched for row in one.facts.parts),
    ):
        costs.setdefault((month, currency), Counter())[part] += nanos
    known = extents.known_span(manifest.clusters)
    node_hours = _node_hours(context, ledger, known)
    strays = _unmatched(ledger)

    asked = (request.start, request.end, request.seconds) != (None, None, None)
    window = reporting.window_of(request, known) if asked else Span(EARLIEST, LATEST)
    first, last = (format_time(time)[:7] for time in (window.start, max(window.start, window.end - 1)))
    months = []
    for month in sorted(
        name for name in {month for month, _ in costs} | node_hours.keys() if first <= name <= last
    ):
        currencies = sorted(currency for billed, currency in costs if billed == month)
        hours = {source: seconds / HOUR for source, seconds in sorted(node_hours[month].items())}
        if not currencies:
            months.append(
                ReconciledMonth(
                    month=month, currency=None, costs=None, unmatched_machines=[], node_hours=hours
                )
            )
        for currency in currencies:
            months.append(
                ReconciledMonth(
                    month=month,
                    currency=currency,
                    costs={part: from_nanos(costs[month, currency][part]) for part in PARTS},
                    unmatched_machines=strays[month, currency],
                    node_hours=hours if currency == currencies[0] else {},  # a month's hours count once
                )
            )
    warnings = caveats.bill_notices(manifest, ledger, window)
    if window.start < (kept := extents.kept_from(manifest.clusters)):
        message = f"Node-hours before {format_time(kept)} are left out: keep_months dropped that history."
        warnings.append(Notice("history-dropped", message))
    if not any(one.facts.clusters for one in ledger.matched) and any(
        month.unmatched_machines for month in months
    ):
        cure = "Nodes are joined by spec.providerID. Scan or import the clusters, for the months of the bill."
        warnings.append(Notice("bill-unmatched", f"No line of the bill matches a node. {cure}"))
    return Reconciliation(months, manifest.simulated, warnings)


def _node_hours(context: Context, ledger: Ledger, known: Span) -> dict[str, Counter[str]]:
    """In seconds, by UTC month and price source."""
    plans = [plan for planner in ledger.planners.values() for plan in planner.days(known)]
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for day in ledger.days(plans, lambda done, total: context.progress.step("Pricing", done, total)):
        if day.facts.node_seconds:
            found[format_day(day.plan.day)[:7]].update(day.facts.node_seconds)
    return found


def _unmatched(ledger: Ledger) -> dict[_Key, list[UnmatchedMachine]]:
    found = defaultdict(list)
    if ledger.matched:
        source = sql.parquet(one.folder / entries.UNMATCHED for one in ledger.matched)
        query = (
            f"SELECT #1, #2, #3, max(#4), sum(#5) AS cost FROM {source} GROUP BY 1, 2, 3 ORDER BY cost "
            "DESC, 3"
        )
        with sql.connect() as database:
            for month, currency, resource, instance_type, nanos in sql.cached_rows(database, query):
                found[month, currency].append(UnmatchedMachine(resource, instance_type, from_nanos(nanos)))
    return found
