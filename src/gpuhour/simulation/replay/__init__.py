"""History replayed under a change. Pure: the same history and scenario always give the same result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal

from gpuhour.diagnosis.words import count, duration, listed
from gpuhour.model.cluster import History
from gpuhour.model.errors import BadInput
from gpuhour.model.replay import Comparison, Outcome, Peak, PoolFigures, Scenario, Shared
from gpuhour.simulation.replay.assumptions import assumptions
from gpuhour.simulation.replay.checks import check
from gpuhour.simulation.replay.difference import difference
from gpuhour.simulation.replay.meter import Tally, figures
from gpuhour.simulation.replay.replayer import Replayer
from gpuhour.simulation.replay.workload import Family

__all__ = ["Played", "Replayer", "Trial", "compare", "replay"]

Trial = tuple[Replayer, Family, Scenario]
Played = tuple[list[Tally], list[Shared]]


def _in_turn(trials: Sequence[Trial]) -> Iterable[Played]:
    return (replayer.changed(family, scenario) for replayer, family, scenario in trials)


def replay(history: History, scenario: Scenario, peaks: Mapping[str, Peak] | None = None) -> Comparison:
    return compare([Replayer(history, peaks)], [scenario])


def compare(
    replayers: Sequence[Replayer],
    scenarios: Sequence[Scenario],
    only: Sequence[str] = (),
    play: Callable[[Sequence[Trial]], Iterable[Played]] | None = None,
) -> Comparison:
    """Over the pools that the scenarios can touch; with none, `only` those, or else all. Raises BadInput."""
    if not any(one.workload.pools for one in replayers):
        raise BadInput("No GPU node was observed in this window, so there is nothing to replay.")
    scope = scenarios or [Scenario(pools=tuple(only))]
    for scenario in scope:
        check(scenario, [one.workload for one in replayers])
    named = [scenario.named_pools() for scenario in scope]
    pools = {pool for own in named for pool in own} if all(named) else ()
    parts = [(replayer, family) for replayer in replayers for family in replayer.families(pools)]
    seen = [one for replayer, family in parts for one in replayer.observed(family)]
    trials = [(*part, scenario) for scenario in (Scenario(), *scenarios) for part in parts]
    played = iter((play or _in_turn)(trials))
    unchanged = [one for own, _ in islice(played, len(parts)) for one in own]
    changes = []
    for scenario in scenarios:
        results = list(islice(played, len(parts)))
        tallies = [one for own, _ in results for one in own]
        shared = [one for _, own in results for one in own]
        changes.append(_changed(scenario, tallies, unchanged, shared))
    observed, baseline = _outcome("observed", "observed", seen), _outcome("unchanged", "baseline", unchanged)
    workloads = [(replayer.workload, family) for replayer, family in parts]
    return Comparison(
        observed=observed,
        baseline=baseline,
        changes=changes,
        assumptions=assumptions(workloads, scenarios, [one.total for one in (observed, baseline, *changes)]),
    )


def _outcome(
    name: str, kind: Literal["observed", "baseline", "changed"], tallies: Sequence[Tally]
) -> Outcome:
    pools = [PoolFigures(cluster=one.cluster, pool=one.pool, figures=figures([one])) for one in tallies]
    return Outcome(name=name, kind=kind, total=figures(tallies), pools=pools)


def _changed(
    scenario: Scenario, tallies: list[Tally], baseline: list[Tally], shared: list[Shared]
) -> Outcome:
    outcome = _outcome(_name(scenario), "changed", tallies)
    return replace(outcome, scenario=scenario, difference=difference(baseline, tallies), shared=shared)


def _name(scenario: Scenario) -> str:
    parts = [f"{count(size, 'node')} in {pool}" for pool, size in scenario.pool_sizes.items()]
    for plan in scenario.sharing:
        how = f"MIG {plan.profile}" if plan.profile else f"{plan.replicas}-way time-slicing"
        parts.append(f"{how} in {plan.pool}" + (f" for {listed(plan.only)}" if plan.only else ""))
    if scenario.scale_down_after_seconds is not None:
        parts.append(f"scale-down after {duration(scenario.scale_down_after_seconds)}")
    if scenario.policy:
        parts.append(f"{scenario.policy} scoring")
    return listed(parts, len(parts)) or "no change"
