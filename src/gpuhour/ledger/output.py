"""A day's rows, given their dimensions, as a detail file and a summary of it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuhour.ledger import entries
from gpuhour.ledger.arrays import Ints
from gpuhour.ledger.describe import UNKNOWN
from gpuhour.ledger.fleet import Stretch

_OWNERS = (*entries.SUMMARY_OWNERS, "workload", "pod", "labels", "namespace_labels")


def write(
    folder: Path,
    rows: pa.Table,
    cluster: str,
    fleet: Sequence[Stretch],
    stretch: Ints,
    pods: pa.Table | None,
    pod: Ints,
) -> None:
    """`stretch` and `pod` are by row, the latter -1 where nobody holds it."""
    places = {
        "cluster": [cluster] * len(fleet),
        "pool": [one.profile.platform.pool for one in fleet],
        "node": [one.name for one in fleet],
        "gpu_model": [one.profile.layout.model or UNKNOWN for one in fleet],
        "currency": [one.price.currency if one.price else "" for one in fleet],
        "price_source": [one.price.source if one.price else "" for one in fleet],
    }
    where = {name: pa.array(values, pa.string()).dictionary_encode() for name, values in places.items()}
    who = _owners(pods)

    # Group by one number for each place and each owner; that is much faster than by their texts.
    place, owner = (
        _codes([where[name] for name in entries.SUMMARY_PLACES]),
        _codes([who[name] for name in entries.SUMMARY_OWNERS]),
    )
    pod = np.where(pod < 0, len(owner) - 1, pod)
    keyed = rows.append_column("place", pa.array(place[stretch])).append_column("owner", pa.array(owner[pod]))
    summed = keyed.group_by(["period", "state", "place", "owner"], use_threads=False).aggregate(
        [(name, "sum") for name in entries.AMOUNTS]
    )
    del keyed
    summary = {
        **{name: summed[name] for name in ("period", "state")},
        **{name: summed[name + "_sum"] for name in entries.AMOUNTS},
        **{name: where[name].take(summed["place"]) for name in entries.SUMMARY_PLACES},
        **{name: who[name].take(summed["owner"]) for name in entries.SUMMARY_OWNERS},
    }
    detail = {
        **{name: rows[name] for name in rows.column_names},
        **{name: values.take(stretch) for name, values in where.items()},
        **{name: values.take(pod) for name, values in who.items()},
    }
    for name, columns in ((entries.SUMMARY, summary), (entries.DETAIL, detail)):
        texts = [column for column in columns if column not in rows.column_names]
        table = pa.table(columns)
        pq.write_table(
            table.cast(pa.schema(field.with_nullable(False) for field in table.schema)),  # a third faster
            folder / name,
            row_group_size=max(1, len(table)),  # each group would repeat the name of every pod
            use_dictionary=texts,
            dictionary_pagesize_limit=2**26,
            write_statistics=False,
            store_schema=False,
        )


def _owners(pods: pa.Table | None) -> dict[str, pa.Array]:
    """By pod, with one more entry at the end for rows that nobody holds."""
    nobody = pa.array([""], pa.string())
    if pods is None:
        return dict.fromkeys(_OWNERS, nobody.dictionary_encode())
    return {
        name: pa.concat_arrays([*pods[name].chunks, nobody]).fill_null("").dictionary_encode()
        for name in _OWNERS
    }


def _codes(columns: Sequence[pa.Array]) -> Ints:
    """For each entry, the first that has the same value in every column."""
    code = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        keys = code * len(column.dictionary) + column.indices.to_numpy()
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        code = first[index]
    return code
