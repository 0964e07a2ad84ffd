"""The day's GPU pods: one record for each, merged from every source, with its owners."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from gpuhour.ledger import owners, sql
from gpuhour.ledger.plan import Plan
from gpuhour.model.facts import SOURCE_RANK, Pod
from gpuhour.model.settings import Settings
from gpuhour.model.times import LATEST
from gpuhour.store.manifest import File

_BEST = (
    "namespace",
    "name",
    "node",
    "bound",
    "finished",
    "workload_kind",
    "workload_name",
    "labels",
    "annotations",
    "demand",
    "scheduling",
)
_OPTIONAL = "NULL::BIGINT AS restarts, NULL::VARCHAR AS containers"  # columns that a stored file may lack
_MANY_BYTES = 2**20  # of files. Below that, a longer query takes more planning than it saves
_COSTED = {name: f"arg_max({name}, priority)" for name in _BEST}
# What a pod is doing comes from the last look at it, whatever the source.
_WHOLE = {
    **_COSTED,
    **{name: f"arg_max({name}, priority)" for name in ("created", "started", "outcome", "requests")},
    **{
        name: f"arg_max_null({name}, (last_seen, priority))" for name in ("waiting_reason", "waiting_message")
    },
    "phase": "arg_max(phase, (phase IN ('Succeeded', 'Failed'), last_seen, priority))",
    "restarts": "max(restarts)",
    "containers": "arg_max(containers, priority)",
}

# A pod whose labels no source exported takes those that the described pods of its workload agree on.
_INHERITED = """
    SELECT namespace, workload_kind, workload_name, json_group_object(key, value)::VARCHAR AS labels FROM (
        SELECT namespace, workload_kind, workload_name, key, min(labels::JSON ->> pointer) AS value
        FROM (
            SELECT *, '/' || replace(replace(key, '~', '~0'), '/', '~1') AS pointer
            FROM (SELECT *, unnest(json_keys(labels)) AS key FROM (
                SELECT *, count(*) OVER (PARTITION BY namespace, workload_kind, workload_name) AS siblings
                FROM pods SEMI JOIN (SELECT * FROM pods WHERE labels IS NULL)
                    USING (namespace, workload_kind, workload_name)
                WHERE labels IS NOT NULL AND demand IS NOT NULL
            ))
        )
        GROUP BY ALL
        HAVING count(*) = max(siblings) AND min(labels::JSON ->> pointer) = max(labels::JSON ->> pointer)
        ORDER BY key
    ) GROUP BY ALL
"""
_KEYS = """
    SELECT DISTINCT unnest(json_keys(labels))
    FROM (SELECT labels FROM pods UNION SELECT annotations FROM pods) WHERE labels <> ''
"""
# A source without UIDs keys a pod by namespace/name. It is the best-known pod of that name that was
# created, or was there, at the same time.
_ALIASES = """
    lives AS (
        SELECT id, namespace, name, '/' NOT IN id AS real, max(created) AS created,
            min(least(bound, first_seen, last_seen)) AS first, max(last_seen) AS last
        FROM seen SEMI JOIN (FROM seen WHERE '/' IN id) USING (namespace, name) GROUP BY ALL
    ), aliases AS (
        SELECT a.id, arg_max(b.id, (b.real, b.created IS NOT NULL, b.last, b.id)) AS alias
        FROM lives a JOIN lives b USING (namespace, name)
        WHERE NOT a.real AND (
            a.created = b.created
            OR (a.first <= b.last AND b.first <= a.last AND (b.real OR a.created IS NULL))
        ) GROUP BY a.id
    )
"""


@dataclass(frozen=True)
class Pods:
    """`table` has a row for each pod that held something in the window, in order of UID."""

    table: pa.Table
    nodes_of_others: dict[str, str]  # by pod name: DCGM may know a node only by its exporter's pod
    pending: dict[str, int]  # by namespace


def read_pods(plan: Plan, paths: dict[File, Path], settings: Settings) -> Pods | None:
    if not plan.pods:
        return None
    with _database(plan, paths, threads=1) as database:
        keys = _load(database, plan, paths, settings, _COSTED)
        # A query that gives Arrow is planned twice, and planning this one is most of a small day's work.
        database.execute(f"CREATE TEMP TABLE owned AS {_owned(plan, settings, keys)}")
        table = database.table("owned").to_arrow_table()
        exporters = "SELECT name, max(node) FROM pods WHERE demand IS NULL AND node IS NOT NULL GROUP BY name"
        others = dict(database.execute(exporters).fetchall())
        waiting = (
            "SELECT namespace, count(*) FROM pods WHERE present AND node IS NULL AND demand IS NOT NULL AND "
            "finished IS NULL GROUP BY 1"
        )
        pending = dict(database.execute(waiting).fetchall()) if plan.moment else {}
    return Pods(table.combine_chunks(), others, pending)


def read_whole_pods(plan: Plan, paths: dict[File, Path], settings: Settings, condition: str) -> pa.Table:
    """Every field of the pods that meet the condition, and their owners."""
    with _database(plan, paths) as database:
        keys = _load(database, plan, paths, settings, _WHOLE)
        columns = ", ".join(Pod.__struct_fields__)
        return database.sql(owners.with_owners(columns, condition, settings, keys)).to_arrow_table()


def _database(plan: Plan, paths: dict[File, Path], threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """Only a database that is closed gives all its memory back."""
    return sql.connect(threads) if _are_many(plan, paths) else sql.session(threads)


def _are_many(plan: Plan, paths: dict[File, Path]) -> bool:
    with suppress(OSError):  # the query names a file that is missing
        return sum(paths[file].stat().st_size for file in plan.pods) >= _MANY_BYTES
    return False


def _load(
    database: duckdb.DuckDBPyConnection,
    plan: Plan,
    paths: dict[File, Path],
    settings: Settings,
    fields: Mapping[str, str],
) -> set[str]:
    """Makes the tables `pods` and `namespaces`. Returns the keys of all the pods' labels and annotations."""
    database.execute(f"CREATE TEMP TABLE pods AS {_merged(plan, paths, fields)}")
    if any(file.source == "prometheus" for file in plan.pods):
        database.execute(
            f"UPDATE pods SET labels = known.labels FROM ({_INHERITED}) AS known WHERE pods.labels IS "
            "NULL AND (pods.namespace, pods.workload_kind, pods.workload_name) = (known.namespace, "
            "known.workload_kind, known.workload_name)"
        )
    names = [name for (name,) in database.execute("SELECT DISTINCT namespace FROM pods").fetchall()]
    labels = owners.namespace_labels(plan, paths)
    database.register(
        "namespaces", owners.namespace_table(names, labels, settings, plan.cluster, plan.owners)
    )
    return {key for (key,) in database.execute(_KEYS).fetchall()}


def _merged(plan: Plan, paths: dict[File, Path], fields: Mapping[str, str]) -> str:
    """Each field from the best source that has it: watch, then dump, then Prometheus, then the later."""
    fresh = plan.moment.fresh if plan.moment else ()
    ranks = ", ".join(str(SOURCE_RANK[file.source]) for file in plan.pods)
    present_from = ", ".join(str(file.end if file in fresh else LATEST) for file in plan.pods)
    source = sql.parquet((paths[file] for file in plan.pods), f"union_by_name = {len(plan.pods) > 1}")
    optional = f"UNION ALL BY NAME SELECT {_OPTIONAL} WHERE false" if "containers" in fields else ""
    seen = f"""
        SELECT uid, first_seen, last_seen, {", ".join(dict.fromkeys(["created", *fields]))},
            [{present_from}][file + 1] < {LATEST} AS fresh,
            last_seen >= [{present_from}][file + 1]
                AND coalesce(phase, '') NOT IN ('Succeeded', 'Failed') AS present,
            ([{ranks}][file + 1]::BIGINT << 56) + (observed_at << 20)
                + file AS priority
        FROM (SELECT *, file_index::BIGINT AS file FROM {source} {optional})
    """
    if len(plan.pods) == 1:
        return seen
    seen = f"SELECT *, if('/' IN uid, concat(uid, '@', created), uid) AS id FROM ({seen})"
    rows = "seen LEFT JOIN aliases USING (id)"
    merging = f"""SELECT coalesce(alias, id) AS uid, min(first_seen) AS first_seen,
        max(last_seen) AS last_seen, bool_or(present) AS present, bool_or(fresh) AS fresh,
        {", ".join(f"{merged} AS {name}" for name, merged in fields.items())} FROM {rows}"""
    if not _are_many(plan, paths):
        return f"WITH seen AS ({seen}), {_ALIASES} {merging} GROUP BY 1"
    # Merging takes kilobytes for each pod, and most of a long history's are in one file only.
    repeated = "coalesce(alias, id) IN (FROM repeated)"
    return f"""
        WITH seen AS NOT MATERIALIZED ({seen}), {_ALIASES},
        repeated AS (SELECT coalesce(alias, id) FROM {rows} GROUP BY 1 HAVING count(*) > 1)
        {merging} WHERE {repeated} GROUP BY 1
        UNION ALL SELECT coalesce(alias, id), first_seen, last_seen, present, fresh, {", ".join(fields)}
        FROM {rows} WHERE NOT {repeated}
    """


def _owned(plan: Plan, settings: Settings, keys: set[str]) -> str:
    start, end = plan.window
    if plan.moment:
        held = f"{start} AS start, {end} AS end"
        alive = "present AND finished IS NULL"
    else:
        since = f"greatest(coalesce(bound, first_seen), {start})"
        until = f"least(coalesce(finished, last_seen), {end})"
        held, alive = f"{since} AS start, {until} AS end", f"{since} < {until}"
    columns = f"node, demand, {held}, namespace, namespace || '/' || name AS pod, workload_kind"
    holding = f"demand IS NOT NULL AND node IS NOT NULL AND {alive}"
    return owners.with_owners(f"{columns}, labels, namespace_labels", holding, settings, keys)
