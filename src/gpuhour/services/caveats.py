"""What a reader should know before trusting a report's figures."""

from collections.abc import Sequence

from gpuhour.ledger.cache import Ledger
from gpuhour.model.report import Measures, Notice
from gpuhour.model.times import BUCKET, Span, format_time
from gpuhour.store.manifest import Manifest

_WORTH_A_WARNING = 0.01


def bill_notices(manifest: Manifest, ledger: Ledger, window: Span) -> list[Notice]:
    parts = [part for part in manifest.bills if part.start <= window.end and part.end >= window.start]
    found = [*(notice for part in parts for notice in part.notices), *(ledger.bills.notices if parts else ())]
    return list({notice.code: notice for notice in reversed(found)}.values())


def coverage(total: Measures, known: Span, given: Sequence[Notice], filtered: bool) -> list[Notice]:
    found = []
    explained = {notice.code for notice in given}
    observed = total.observed_share
    if not observed and known.seconds < BUCKET:
        if not explained & {"no-prometheus", "no-kube-state-metrics", "partial-reply"}:
            cure = (
                "Run `gpuhour scan` with Prometheus, or import a dump of nodes and pods with "
                "--complete-since."
            )
            found.append(Notice("no-history", f"No span of time was observed. {cure}"))
    elif observed is None and filtered:
        found.append(Notice("no-match", "No GPU-hour of this window matches the filters."))
    elif observed is None:
        holds = f"The workspace spans {format_time(known.start)} to {format_time(known.end)}."
        found.append(Notice("no-gpus", f"No GPU node is known in this window. {holds}"))
    elif observed < 1:
        hours = f"{total.unobserved_gpu_hours:,.1f} GPU-hours are unobserved"
        found.append(
            Notice("unobserved", f"{hours}: the nodes were last known to exist, but not who held them.")
        )
    return found


def unmeasured(basis: Measures, given: Sequence[Notice]) -> list[Notice]:
    lacking = basis.measured_share is not None and basis.measured_share < 1 - _WORTH_A_WARNING
    if lacking and not {notice.code for notice in given} & {"no-prometheus", "no-dcgm"}:
        part = "Part of the" if basis.measured_gpu_hours else "The"
        message = f"{part} allocated time has no DCGM reading, so its utilisation is unknown, not 0."
        return [Notice("unmeasured", f"{message} `gpuhour doctor` checks the exporter.")]
    return []
