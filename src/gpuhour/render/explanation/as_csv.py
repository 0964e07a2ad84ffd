"""One table for a spreadsheet: the pods asked about, or else a row for each pool."""

from typing import get_args

from gpuhour.model.explanation import Explanation, FreeKind, HeldKind, Pool
from gpuhour.render.as_csv import as_table
from gpuhour.render.plain import plain

_PENDING = "cluster namespace pod kind workload class team queue gpus waiting_seconds cause topic detail fix"
_POOL = (
    "cluster pool gpu_model verdict reason nodes gpus allocatable_gpus allocated_gpus free_gpus "
    "largest_free_block utilization memory_utilization pending_pods pending_gpus cost_per_hour"
)
_KINDS = (*get_args(FreeKind), *get_args(HeldKind))
_AMOUNTS = ("gpus", "cost_per_hour", "gpu_hours", "cost")


def render(explanation: Explanation, of_pods: bool = False) -> str:
    if of_pods or explanation.subject:
        names, rows = _PENDING.split(), plain(explanation.pending)
    else:
        names = [
            *_POOL.split(),
            *(_column(kind, amount) for kind in _KINDS for amount in _AMOUNTS),
            "currency",
        ]
        rows = [plain(pool) | _waste(explanation, pool) for pool in explanation.pools]
    constants = {"currency": explanation.currency, "simulated": "true"}
    names += ["simulated"] * explanation.simulated
    lines = ([(constants | row).get(name) for name in names] for row in rows)
    return as_table(names, lines)


def _column(kind: str, amount: str) -> str:
    return f"{kind.replace('-', '_')}_{amount}"


def _waste(explanation: Explanation, pool: Pool) -> dict[str, float | None]:
    priced, observed = pool.cost_per_hour is not None, explanation.start is not None
    known = dict(zip(_AMOUNTS, (True, priced, observed, priced and observed), strict=True))
    nothing = {_column(kind, amount): 0 if known[amount] else None for kind in _KINDS for amount in _AMOUNTS}
    return nothing | {
        _column(one.kind, amount): plain(getattr(one, amount))
        for one in explanation.waste
        if (one.cluster, one.pool) == (pool.cluster, pool.pool)
        for amount in _AMOUNTS
    }
