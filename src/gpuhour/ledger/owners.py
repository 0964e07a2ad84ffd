"""Whose a pod is: its team, environment, queue, workload and class."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuhour.ledger import sql
from gpuhour.ledger.arrays import Floats
from gpuhour.ledger.plan import Plan
from gpuhour.model import classes, workloads
from gpuhour.model.access import Ownership, owner_of
from gpuhour.model.facts import SOURCE_RANK
from gpuhour.model.names import Labels
from gpuhour.model.report import NONE
from gpuhour.model.settings import Settings
from gpuhour.store.manifest import File

_FLAGS = classes.Signs._fields[3:]


def with_owners(columns: str, condition: str, settings: Settings, keys: Container[str]) -> str:
    """A query over the tables `pods` and `namespaces`, in order of UID. `keys` are those that pods have."""
    labels, annotations = sql.Lookup("labels", keys), sql.Lookup("annotations", keys)
    non_production = _listed(name.lower() for name in ("non-production", *settings.non_production))
    noted_queues = (*workloads.QUEUE_ANNOTATIONS, workloads.OWNERS_QUEUE)
    return f"""
        SELECT {columns}, concat_ws('/', namespace, workload_kind, workload_name) AS workload,
            coalesce({labels.first(settings.team_labels)}, namespaces.team) AS team,
            CASE WHEN lower(coalesce({labels.first(settings.environment_labels)}, namespaces.environment))
                IN ({non_production}) THEN 'non-production' ELSE 'production' END AS environment,
            coalesce({labels.first(workloads.QUEUE_LABELS)}, {annotations.first(noted_queues)}, '{NONE}')
                AS queue,
            coalesce({labels.first([workloads.CLASS_LABEL])}, namespaces.work_class) AS declared,
            {labels.first(classes.NOTEBOOK_LABELS)} IS NOT NULL AS notebook,
            namespace IN ({_listed(classes.SYSTEM_NAMESPACES)}) AS system,
            contains(scheduling, '"priority":-') OR (
                regexp_matches(scheduling, '"priorityClassName":"[^"]*({classes.LOWLY_PRIORITY_CLASS})')
                AND NOT regexp_matches(scheduling, '"priorityClassName":"[^"]*{classes.NOT_LOWLY}')
            ) AS lowly,
            {labels.first(classes.GANG_LABELS)} IS NOT NULL AS gang
        FROM (SELECT *, {labels.parsed}, {annotations.parsed} FROM pods) JOIN namespaces USING (namespace)
        WHERE {condition} ORDER BY uid
    """


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(map(sql.literal, texts))


def classified(pods: pa.Table, cards: Floats, settings: Settings) -> tuple[pa.Array, pa.Array]:
    """The class of each row of `with_owners`, and the reason for it."""
    texts = ["workload_kind", "declared", *["workload"] * bool(settings.workload_classes)]
    key = (cards > 1).astype(np.int64)
    for name in _FLAGS:
        key = key * 2 + pods[name].to_numpy()
    for name in texts:
        column = pods[name].combine_chunks().dictionary_encode()
        key = key * len(column.dictionary) + column.indices.to_numpy()
    _, first, index = np.unique(key, return_index=True, return_inverse=True)
    found = [
        classes.overridden(row["workload"], settings.workload_classes)
        or classes.classify(
            classes.Signs(row["workload_kind"], size > 1, row["declared"], *(row[name] for name in _FLAGS))
        )
        for row, size in zip(pods.take(first).to_pylist(), cards[first].tolist(), strict=True)
    ]
    names, reasons = (pa.array([pair[side] for pair in found], pa.string()).take(index) for side in (0, 1))
    return names, reasons


def namespace_labels(plan: Plan, paths: Mapping[File, Path]) -> dict[str, str]:
    """As JSON text."""
    rows = [
        (file.day == plan.day, SOURCE_RANK[file.source], row["observed_at"], row["name"], row["labels"])
        for file in plan.namespaces
        for row in pq.ParquetFile(paths[file]).read(use_threads=False).to_pylist()
    ]
    return {name: labels for *_, name, labels in sorted(rows)}


def namespace_table(
    names: list[str], known: Mapping[str, str], settings: Settings, cluster: str, owners: Sequence[Ownership]
) -> pa.Table:
    teams, environments, declared = [], [], []
    for name in names:
        labels = Labels(json.loads(known.get(name, "{}")))
        declared_team = _ruled(name, settings.namespace_teams) or labels.get(*settings.team_labels)
        teams.append(declared_team or owner_of(owners, cluster, name) or name)
        environments.append(
            _ruled(name, settings.namespace_environments) or labels.get(*settings.environment_labels)
        )
        declared.append(labels.get(workloads.CLASS_LABEL))
    columns = {
        "namespace": names,
        "team": teams,
        "environment": environments,
        "work_class": declared,
        "namespace_labels": [known.get(name) for name in names],
    }
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})


def _ruled(namespace: str, rules: dict[str, str]) -> str:
    matching = (value for pattern, value in rules.items() if fnmatchcase(namespace, pattern))
    return rules.get(namespace) or next(matching, "")
