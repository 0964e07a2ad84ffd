"""`explain`: why pods wait, a verdict for each pool, and each kind of waste."""

import difflib
import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpuhour.diagnosis import breaches, free, health, held, pending, pools, queues, service
from gpuhour.diagnosis.case import Case
from gpuhour.ledger.cache import Ledger
from gpuhour.ledger.holdings import read_holdings
from gpuhour.ledger.idle import read_idle
from gpuhour.ledger.notes import Notes
from gpuhour.ledger.records import Records
from gpuhour.ledger.states import read_history, read_state
from gpuhour.ledger.telemetry import read_telemetry
from gpuhour.model.access import Scope
from gpuhour.model.cluster import State, is_live, is_waiting
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.explanation import Explanation, Pending
from gpuhour.model.report import Notice
from gpuhour.model.times import DAY, HOUR, format_moment, format_time, to_datetime
from gpuhour.placement.engine import Engine
from gpuhour.services.context import Context
from gpuhour.services.records import Opened, open_records
from gpuhour.services.reporting import Request, with_ledger

DEFAULT_WINDOW = 7 * DAY
_OF_COST = re.compile("price|billed|currency|converted|shared-activity")  # warnings that no wait depends on


def explain(
    context: Context,
    request: Request,
    subject: str | None = None,
    notices: Sequence[Notice] = (),
    scope: Scope | None = None,
    with_service: bool = True,
) -> Explanation:
    """With a subject, only that pod, job or workload, and the pools it waits for.

    The subject is looked for only within the scope. Cutting the answer down is `redacting`'s job.
    The measures of service are slow, and a summary does without them.
    """
    manifest = context.workspace.manifest()

    def work(ledger: Ledger) -> Explanation:
        opened = open_records(context, manifest, ledger, request, HOUR if subject else DEFAULT_WINDOW)
        cases = [read_case(records, with_energy=with_service and not subject) for records in opened.clusters]
        observed = any(case.history.observed for case in cases) and not subject
        whole = Explanation(
            at=to_datetime(max(case.state.at for case in cases)),
            start=to_datetime(opened.window.start) if observed else None,
            end=to_datetime(opened.window.end) if observed else None,
            time_zone=context.settings.time_zone,
            currency=opened.currency,
            estimated=opened.estimated,
            simulated=manifest.simulated,
            clusters=[records.name for records in opened.clusters],
            pending=[],
            pools=[],
            warnings=[*notices, *opened.notices, *_doubts(cases, opened, manifest.simulated)],
        )
        for case, records in zip(cases, opened.clusters, strict=True):
            _diagnose(whole, case, records, bool(subject), with_service)
        whole.findings.sort(key=lambda one: (-(one.cost or 0), -(one.cost_per_hour or 0), -one.gpus))
        return _about(whole, cases, subject, scope) if subject else whole

    return with_ledger(context, manifest, work)


def read_case(records: Records, with_energy: bool = False) -> Case:
    state = read_state(records) or State(cluster=records.name, at=records.window.end, lists_pods=False)
    telemetry = read_telemetry(records, with_energy)
    return Case(state, Engine(state), read_history(records), telemetry, records.settings)


def _diagnose(whole: Explanation, case: Case, records: Records, briefly: bool, with_service: bool) -> None:
    with ThreadPoolExecutor(1) as reader:  # it mostly decodes Parquet, which another core can do meanwhile
        reading = None if briefly else reader.submit(read_holdings, records, with_totals=with_service)
        waiting = [*pending.explain_pods(case), *queues.explain_queued(case)]
        idle = read_idle(records)
        waste, findings = free.divide_free(case, waiting, idle)
        judged = pools.judge_pools(case, waiting, waste, idle)
    whole.pending.extend(waiting)
    whole.pools.extend(judged)
    if reading is None:
        return
    holdings = reading.result()
    held_waste, held_findings = held.divide_held(case, holdings)
    whole.waste.extend([*waste, *held_waste])
    whole.findings.extend([*findings, *held_findings, *queues.queue_findings(case), *health.risks(case)])
    whole.queues.extend(queues.queue_rows(case))
    whole.workloads.extend(breaches.classified_workloads(case))
    whole.breaches.extend(breaches.find_breaches(case, waiting, judged))
    if with_service:
        for dimension, rows in service.measure_service(case, holdings).items():
            whole.service.setdefault(dimension, []).extend(rows)


def _about(whole: Explanation, cases: Sequence[Case], subject: str, scope: Scope | None) -> Explanation:
    """A pod or queued job of that name; else the waiting pods of a workload of that name."""
    parts = subject.strip().split("/")
    if not all(parts) or len(parts) > 3:
        raise BadInput(f"{excerpt(subject)} is not NAMESPACE/POD, such as ml/trainer-0.")
    namespace = parts[0] if len(parts) > 1 and parts[0] not in ("pod", "pods") else None

    def may_see(cluster: str, namespace: str) -> bool:
        return scope is None or scope.allows(cluster, namespace)

    whole = replace(whole, pending=[one for one in whole.pending if may_see(one.cluster, one.namespace)])

    def named(candidates: Iterable[tuple[Pending, str]]) -> list[Pending]:
        return [one for one, name in candidates if name == parts[-1] and namespace in (None, one.namespace)]

    def of_pods(case: Case) -> list[Pending]:
        pods = [
            pod
            for pod in case.state.pods
            if pod.name == parts[-1]
            and namespace in (None, pod.namespace)
            and may_see(case.state.cluster, pod.namespace)
        ]
        return [pending.explain_pod(case, pod) for pod in list(filter(is_live, pods)) or pods]

    found = (
        [one for case in cases for one in of_pods(case)]
        or named((one, one.pod) for one in whole.pending)
        or named((one, one.queue_object.rpartition("/")[2]) for one in whole.pending)
        or named((one, one.workload.rpartition("/")[2]) for one in whole.pending)
    )
    if not found:
        raise _not_found(whole, cases, subject, suggest=scope is None)
    wanted = {(one.cluster, pool) for one in found for pool in one.pools}
    own = [pool for pool in whole.pools if (pool.cluster, pool.pool) in wanted]
    warnings = [notice for notice in whole.warnings if not _OF_COST.search(notice.code)]
    return replace(whole, subject=subject.strip(), pending=found, pools=own, warnings=warnings)


def _not_found(whole: Explanation, cases: Sequence[Case], subject: str, suggest: bool) -> BadInput:
    if not any(case.state.hosts or case.state.pods for case in cases):
        return BadInput(
            "The workspace lists no nodes. Import `kubectl get nodes,pods -A -o json`, or add --live."
        )
    names = [f"{one.namespace}/{one.pod}" for one in whole.pending]
    names += [f"{pod.namespace}/{pod.name}" for case in cases for pod in case.state.pods if pod.demand][:2000]
    close = difflib.get_close_matches(subject[:300], names if suggest else [], 1, 0.75)
    return BadInput(
        f"No GPU pod, queued job or waiting workload is named {excerpt(subject)} as of "
        f"{format_moment(whole.at)}. "
        + (
            f"Did you mean {close[0]}?"
            if close
            else "`gpuhour explain --live` reads the cluster as it is now."
        )
    )


def _doubts(cases: Sequence[Case], opened: Opened, simulated: bool) -> list[Notice]:
    found = []
    for case, records in zip(cases, opened.clusters, strict=True):
        state, name = case.state, excerpt(records.name)
        if records.present is None:
            found.append(
                Notice("no-present", f"No list of nodes shows the cluster {name} at any one moment.")
            )
        elif not state.lists_pods:
            message = f"The latest look at the cluster {name} has nodes and no pods, so no GPU is known to be"
            found.append(Notice("no-pods", f"{message} free. Import its pods too."))
        elif state.at < time.time() - HOUR and not simulated:
            message = f"This is the cluster {name} as of {format_time(state.at)}."
            found.append(Notice("old-state", f"{message} `gpuhour explain --live` reads it as it is now."))
        fresh = records.present.plan.moment.fresh if records.present and records.present.plan.moment else ()
        described = any(file.kind == "pods" and file.source != "prometheus" for file in fresh)
        if not described and any(pod.demand and is_waiting(pod) for pod in state.pods):
            message = "Prometheus does not show the selectors and affinity of pods, so a cause may be missed."
            found.append(Notice("constraints-unseen", f"{message} Run `gpuhour scan`, or import a dump."))
    notes = Notes()
    notes.extend(records.present.facts.notes for records in opened.clusters if records.present)
    return [*found, *notes.notices()]
