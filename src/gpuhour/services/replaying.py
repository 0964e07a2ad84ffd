"""`simulate replay`: the workspace's history, as it was and under each change."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuhour.ledger.cache import Ledger
from gpuhour.ledger.node_prices import with_node_prices
from gpuhour.ledger.peaks import read_peaks
from gpuhour.ledger.records import Records
from gpuhour.ledger.states import read_history
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.rates import ESTIMATES
from gpuhour.model.replay import DEFAULT_BOOT_SECONDS, Replay, Scenario, Sharing
from gpuhour.model.times import format_time, parse_duration, to_datetime
from gpuhour.placement.policies import policy_name
from gpuhour.services.context import Context
from gpuhour.services.records import Opened, Reference, open_records
from gpuhour.services.reporting import Request, with_ledger
from gpuhour.simulation.replay import Played, Replayer, Trial, compare
from gpuhour.store.pinned import Pinned


@dataclass(frozen=True, kw_only=True)
class Changes:
    """As a person typed them."""

    pool_sizes: Sequence[str] = ()
    policies: Sequence[str] = ()
    shares: Sequence[str] = ()
    scale_down_after: str | None = None
    boot_time: str | None = None
    pools: Sequence[str] = ()


def scenarios_for(changes: Changes) -> list[Scenario]:
    """One for each policy. The other changes also stand alone, so that a policy gets only its own credit."""
    if changes.boot_time is not None and changes.scale_down_after is None:
        raise BadInput("--boot-time is for nodes that were scaled down. Give --scale-down-after too.")
    idle, boot = changes.scale_down_after, changes.boot_time
    common = Scenario(
        pool_sizes=_sizes(changes.pool_sizes),
        sharing=tuple(map(_sharing, changes.shares)),
        scale_down_after_seconds=None if idle is None else _seconds(idle, "--scale-down-after"),
        boot_seconds=DEFAULT_BOOT_SECONDS if boot is None else _seconds(boot, "--boot-time"),
        pools=tuple(changes.pools),
    )
    policies = dict.fromkeys(policy_name(name) for text in changes.policies for name in text.split(","))
    alone = [common] if changes.pool_sizes or changes.shares or idle is not None else []
    return [*alone, *(replace(common, policy=policy) for policy in policies)]


def _seconds(text: str, where: str) -> int:
    return 0 if re.fullmatch(r"0+[smhdw]?", text.strip()) else parse_duration(text, where)


def _sizes(texts: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for text in texts:
        match = re.fullmatch(r"\s*([^=]+?)\s*=\s*([0-9]{1,9})\s*", text)
        if not match:
            raise BadInput(
                f"--pool-size: {excerpt(text)} is not a pool and a number of nodes, such as gpu=8."
            )
        if sizes.setdefault(match[1], int(match[2])) != int(match[2]):
            raise BadInput(f"--pool-size gives the pool {excerpt(match[1])} two sizes. Replay one at a time.")
    return sizes


def _sharing(text: str) -> Sharing:
    match = re.fullmatch(
        r"\s*([^=]+?)\s*=\s*(?:([0-9]{1,9})|([0-9]g\.[0-9]+gb))\s*(?::(.+))?", text, re.IGNORECASE
    )
    if not match:
        raise BadInput(
            f"--share: {excerpt(text)} is not a plan. Write POOL=REPLICAS or POOL=PROFILE, and after a colon "
            "any classes or workloads that it is for: gpu=4, or gpu=1g.10gb:interactive,ml/embedder."
        )
    pool, replicas, profile, only = match.groups()
    rules = tuple(rule.strip() for rule in only.split(",")) if only else ()
    return Sharing(pool, int(replicas) if replicas else None, profile and profile.lower(), rules)


def replay(
    context: Context, request: Request, scenarios: Sequence[Scenario], pools: Sequence[str] = ()
) -> Replay:
    """Without scenarios, `pools` chooses what to replay unchanged."""
    manifest = context.workspace.manifest()
    shared = any(scenario.sharing for scenario in scenarios)

    def work(ledger: Ledger) -> Replay:
        opened = open_records(context, manifest, ledger, request)
        replayers = [one for records in opened.clusters if (one := _replayer(records, shared))]
        if not replayers:
            raise _no_history(opened)
        references = {records.name: Reference.to(records) for records in opened.clusters}

        def play_apart(trials: Sequence[Trial]) -> Iterable[Played]:
            assert context.scheduler
            orders = (
                (references[replayer.cluster], shared, replayer.families(()).index(family), scenario)
                for replayer, family, scenario in trials
            )
            return context.scheduler.map_over(context.workspace, manifest, _on_worker, orders)

        comparison = compare(replayers, scenarios, pools, play_apart if context.scheduler else None)
        clusters = list(dict.fromkeys(one.cluster for one in comparison.baseline.pools))
        days = (day for records in opened.clusters if records.name in clusters for day in records.days)
        return Replay(
            **vars(comparison),
            start=to_datetime(opened.window.start),
            end=to_datetime(opened.window.end),
            time_zone=context.settings.time_zone,
            currency=opened.currency,
            estimated=any(source in ESTIMATES for day in days for source, _ in day.facts.prices),
            simulated=manifest.simulated,
            clusters=clusters,
            warnings=opened.notices,
        )

    return with_ledger(context, manifest, work)


def _replayer(records: Records, shared: bool) -> Replayer | None:
    if not (history := read_history(records)).observed:
        return None
    return Replayer(with_node_prices(history, records), read_peaks(records) if shared else None)


def _on_worker(workspace: Pinned, order: tuple[Reference, bool, int, Scenario]) -> Played:
    """The last history is kept, since the next trial is likely of the same."""
    reference, shared, family, scenario = order
    known, replayer = workspace.kept.pop("replayer", (None, None))
    if known != (reference, shared):
        replayer = reference.read(workspace, lambda records: _replayer(records, shared))
    workspace.kept["replayer"] = (reference, shared), replayer
    played: Played = replayer.changed(replayer.families(())[family], scenario)
    return played


def _no_history(opened: Opened) -> BadInput:
    spans = [span for records in opened.clusters for span in records.cluster.complete if span.seconds]
    if not spans:
        return BadInput(
            "There is no history to replay: no span of time was observed. Run `gpuhour scan` with "
            "Prometheus, or import a dump of nodes and pods with --complete-since."
        )
    first, last = format_time(min(spans).start), format_time(max(span.end for span in spans))
    return BadInput(f"No GPU node was observed in this window. The history spans {first} to {last}.")
