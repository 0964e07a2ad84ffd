"""Further sums of a day's rows, for a server that is asked for many views of the same days.

They have the columns of the files that they stand in for, and give the same totals to the last unit. A day
that has none is read from those files.
"""

from collections.abc import Collection
from pathlib import Path
from zoneinfo import ZoneInfo

from gpuhour.ledger import entries, folders, sql
from gpuhour.ledger.cache import Day
from gpuhour.ledger.periods import period_key, period_starts

_FOLDER = "rollups/all"
RECENT_DAYS = 100  # they double a day's size, and the hub's usual views go back 90 days
_SUMMARISED = (*entries.SUMMARY_PLACES, *entries.SUMMARY_OWNERS)
_DETAILED = (*_SUMMARISED, "node", "workload", "pod", "labels", "namespace_labels")
_BY_DAY = {"teams": _SUMMARISED, "nodes": (*entries.SUMMARY_PLACES, "node"), "pods": _DETAILED}
# In this order, a team, namespace, workload or pod is in few row groups, and the rest are skipped.
_ORDER = "namespace, workload, pod"
_GROUP_ROWS = {"pods": 8192, "hosted": 4096, "hours": 32768}


def file_for(day: Day, dimensions: Collection[str], filtered: Collection[str] = ()) -> Path:
    """The smallest that has them all."""
    wanted = set(dimensions) - {"day", "month"}
    summarised = wanted.issubset({*_SUMMARISED, "hour"})
    if not (day.folder / _FOLDER).is_dir() or (summarised and "hour" in wanted):
        return day.folder / (entries.SUMMARY if summarised else entries.DETAIL)
    name = next((name for name, has in _BY_DAY.items() if wanted.issubset(has)), "pods")
    if name == "pods" and "node" in filtered:
        name = "hosted"
    return day.folder / _FOLDER / f"{'hours' if 'hour' in wanted else name}.parquet"


def roll_up(day: Day, zone: ZoneInfo) -> None:
    if day.facts.has_rows and not day.plan.moment and not (day.folder / _FOLDER).is_dir():
        folders.write(day.folder / _FOLDER, lambda draft: _write(day, zone, draft))


def _write(day: Day, zone: ZoneInfo, folder: Path) -> bool:
    """A local day's sums are filed under the first of its periods."""
    periods = period_starts(day.plan.window, zone)
    firsts = {period_key("day", period, zone): period for period in reversed(periods)}.values()
    first = " ".join(f"WHEN period >= {period} THEN {period}" for period in sorted(firsts, reverse=True))
    sums = ", ".join(f"sum({name})::BIGINT AS {name}" for name in entries.AMOUNTS)
    queries = {
        name: f"SELECT (CASE {first} END)::BIGINT AS period, state, {', '.join(has)}, {sums} "
        f"FROM {'detail' if name == 'pods' else 'pods'} GROUP BY ALL"
        for name, has in _BY_DAY.items()
    }
    with sql.connect(threads=1) as database:
        sql.cached_rows(database, f"CREATE TABLE detail AS FROM {sql.parquet([day.folder / entries.DETAIL])}")
        database.execute(f"CREATE TABLE pods AS {queries['pods']}")
        queries |= {"pods": f"FROM pods ORDER BY {_ORDER}", "hours": f"FROM detail ORDER BY {_ORDER}"}
        queries["hosted"] = "FROM pods ORDER BY node"
        for name, query in queries.items():
            path, rows = sql.literal(str(folder / f"{name}.parquet")), _GROUP_ROWS.get(name, 2**17)
            sql.cached_rows(database, f"COPY ({query}) TO {path} (ROW_GROUP_SIZE {rows})")
    return True
