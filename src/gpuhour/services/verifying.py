"""Reading from a workspace what shows that proposals were applied, and what they saved."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import TypeVar
from zoneinfo import ZoneInfo

from gpuhour.ledger import sql
from gpuhour.ledger.cache import Ledger
from gpuhour.ledger.node_prices import with_node_prices
from gpuhour.ledger.records import Records
from gpuhour.ledger.states import read_history, read_state
from gpuhour.ledger.terms import read_terms
from gpuhour.ledger.views import View
from gpuhour.model.cluster import History
from gpuhour.model.times import DAY, Span
from gpuhour.model.tracking import Tracked, Verification
from gpuhour.proposals.pools import read_pools
from gpuhour.proposals.verify import savings, signs
from gpuhour.proposals.verify.groups import baseline
from gpuhour.proposals.verify.sightings import Seen
from gpuhour.services.context import Context
from gpuhour.services.explaining import read_case
from gpuhour.services.records import open_records
from gpuhour.services.reporting import Request, with_ledger
from gpuhour.store.manifest import Manifest

Key = tuple[str, int]
_Result = TypeVar("_Result")


def look_for_signs(
    context: Context, manifest: Manifest, watched: Sequence[Tracked], thorough: bool
) -> dict[Key, signs.Noticed]:
    """They are of one cluster. Past pods are slow to read, so a quick look needs a sign among today's."""

    def work(records: Records) -> dict[Key, signs.Noticed]:
        state = read_state(records)
        now = Seen(state, History(window=records.window))
        of_pods = [sign for one in watched for sign in one.promise.signs if sign.kind.startswith("pod")]
        shown = thorough or any(one.holds or one.good for sign in of_pods for one in now.sightings(sign))
        if not (of_pods and shown):
            records = replace(
                records, days=[replace(day, plan=replace(day.plan, pods=())) for day in records.days]
            )
        seen = Seen(state, read_history(records))
        return {one.key: signs.notice(one, seen) for one in watched}

    cluster = watched[0].promise.cluster
    start = min(map(signs.watched_since, watched)) - signs.LOOK_BACK
    first_whole_day = -(-manifest.clusters[cluster].kept_from // DAY) * DAY
    return _with_records(context, manifest, cluster, max(start, first_whole_day), work)


def measure(
    context: Context, manifest: Manifest, groups: Sequence[Sequence[Tracked]]
) -> dict[Key, Verification]:
    """They are of one cluster."""

    def work(records: Records) -> dict[Key, Verification]:
        case = read_case(records)
        case = replace(case, history=with_node_prices(case.history, records))
        terms = read_terms(records, case.history)
        facts = savings.Facts(
            seen=Seen(case.state, case.history),
            currency=records.currency,
            sizing={name: pool.sizing for name, pool in read_pools(case, terms).items()},
            kept={node for node, one in terms.items() if one != "on-demand"},
            estimated=_estimated(records),
        )
        return {one.key: found for group in groups for one, found in savings.verify(group, facts)}

    start = min(baseline(group).start for group in groups)
    return _with_records(context, manifest, groups[0][0].promise.cluster, start, work)


def _with_records(
    context: Context, manifest: Manifest, cluster: str, start: int, work: Callable[[Records], _Result]
) -> _Result:
    observed = [span for span in manifest.clusters[cluster].complete if span.seconds] or [Span(0, 1)]
    known = Span(min(span.start for span in observed), max(span.end for span in observed))
    # Whole days are the ones that the ledger has already built.
    window = Span(min(start // DAY * DAY, known.end - 1), known.end).within(known)
    request = Request(start=window.start, end=window.end, clusters=[cluster])

    def opened(ledger: Ledger) -> _Result:
        return work(open_records(context, manifest, ledger, request).clusters[0])

    return with_ledger(context, manifest, opened)


def _estimated(records: Records) -> set[tuple[str, int]]:
    with sql.connect() as database:
        rows = View(database, records.days, records.currency, ZoneInfo("UTC")).rows(["pool", "day"])
    return {
        (row.key["pool"], (date.fromisoformat(row.key["day"]) - date(1970, 1, 1)).days)
        for row in rows
        if row.estimated_gpu_hours
    }
