"""Facts as Parquet."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from gpuhour.model.times import Span
from gpuhour.store import tables


def test_each_row_group_has_only_its_own_words(monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_ROWS", 3)
    pods = ["a", "a", "b", "c", None, "a", "d"]
    table = pa.table({"start": range(7), "pod": pa.array(pods).dictionary_encode()})
    _, content = tables.parquet_file("c", "usage", 0, "prometheus", Span(0, 1), table)
    read = pq.ParquetFile(io.BytesIO(content), read_dictionary=["pod"]).read()["pod"]
    assert read.to_pylist() == pods
    assert [part.dictionary.to_pylist() for part in read.chunks] == [["a", "b"], ["c", "a"], ["d"]]
