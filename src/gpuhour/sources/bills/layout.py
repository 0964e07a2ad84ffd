"""Telling a bill from other files by its beginning, and finding its columns."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.packed import check_growth
from gpuhour.sources.bills.aws import AWS
from gpuhour.sources.bills.azure import AZURE
from gpuhour.sources.bills.dialect import Dialect
from gpuhour.sources.bills.focus import FOCUS
from gpuhour.sources.bills.google import GOOGLE
from gpuhour.sources.files.cells import Cell, clean
from gpuhour.sources.files.content import _OLE, Content
from gpuhour.sources.files.streams import HEAD, head_text, unpack, unwrapped
from gpuhour.sources.files.workbooks import MAX_WORKBOOK_BYTES, read_sheets

_HEADER_WITHIN = 30
_ROW_BYTES = 30
_DIALECTS = (FOCUS, AWS, GOOGLE, AZURE)
_WHOLE = ("additionalinfo", "skupricedetails", "x_skudetails", "system_labels", "tags")
# BigQuery leaves out what is null, so the first rows need not show these.
_GOOGLE_OPTIONAL = (
    "resource.name project.id location.region credits system_labels usage.amount cost_type invoice.month "
    "consumption_model.description export_time service.description sku.description adjustment_info.id"
)


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    form: Literal["csv", "json", "parquet", "sheet"]
    dialect: Dialect
    header: Sequence[str]
    places: dict[str, int]  # of each field in the header
    paths: Sequence[tuple[str, ...]] = ()  # to each column of JSON or Parquet
    encoding: str = "utf-8"
    delimiter: str = ","
    skip: int = 0  # lines or rows above the header
    plain: bool = True  # whether DuckDB can read it as it is
    cells: Sequence[Sequence[Cell]] = field(default=(), repr=False)

    @property
    def untouched(self) -> bool:
        """Nothing shows that it went through a spreadsheet."""
        return self.form != "sheet" and (self.encoding, self.delimiter, self.skip) == ("utf-8", ",", 0)

    def column(self, name: str) -> str:
        return self.header[self.places[name]].strip()


def find_layouts(path: Path, name: str, scratch: Path) -> list[Layout]:
    """One for a bill, one for each sheet of a workbook that is a bill, and none for any other file."""
    with unwrapped(path, name) as (stream, _):
        head = stream.read(HEAD)
        if head.startswith((b"PK", _OLE)):
            head += stream.read(MAX_WORKBOOK_BYTES)
    if head.startswith((b"PK", _OLE)):
        content = Content(name, head)
        return list(_in_workbook(content)) if content.is_workbook else []
    if head.startswith(b"PAR1"):
        found = _in_parquet(unpack(path, name, scratch / "unpacked"), name)
    else:
        text, encoding = head_text(head)
        found = (_in_json if re.match(r"\s*(\[\s*)?\{", text) else _in_text)(text, name, encoding)
    return [found] if found else []


def _layout(name: str, header: Sequence[str], **rest: Any) -> Layout | None:
    for dialect in _DIALECTS:
        found = dialect.match(header)
        if not any(found.keys() >= set(sign.split()) for sign in dialect.signs):
            continue
        if missing := [known for wanted, known in dialect.required.items() if wanted not in found]:
            raise BadInput(
                f"{name}: this {dialect.title} has no column {missing[0]}. Export it with all columns."
            )
        if "credit_rows" in found:
            raise BadInput(
                f"{name}: credits are unnested, which repeats a row's cost for each of its credits. "
                "Export the table as JSON Lines or Parquet, or select TO_JSON_STRING(credits) AS credits."
            )
        if repeated := next((places for places in found.values() if len(places) > 1), None):
            raise BadInput(f"{name}: the column {excerpt(header[repeated[0]])} appears twice. Keep only one.")
        places = {wanted: at[0] for wanted, at in found.items()}
        return Layout(name=name, dialect=dialect, header=header, places=places, **rest)
    return None


def _in_workbook(content: Content) -> Iterator[Layout]:
    for sheet, cells in read_sheets(content).items():
        name = f"{content.name}, sheet {excerpt(sheet)}"
        for skip, row in enumerate(cells[:_HEADER_WITHIN]):
            if found := _layout(name, list(map(str, row)), form="sheet", skip=skip, cells=cells, plain=False):
                yield found
                break


def _in_text(text: str, name: str, encoding: str) -> Layout | None:
    lines = list(islice(io.StringIO(text, newline=""), _HEADER_WITHIN + 200))
    for skip, line in enumerate(lines[:_HEADER_WITHIN]):
        delimiter = max(",;\t|", key=line.count)
        with suppress(csv.Error):
            header = next(csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True), [])
            if found := _layout(name, header, form="csv", encoding=encoding, delimiter=delimiter, skip=skip):
                cells = (
                    row[at]
                    for row in csv.reader(lines, delimiter=delimiter)
                    for at in found.places.values()
                    if at < len(row)
                )
                return replace(found, plain=found.untouched and all(map(_is_tidy, cells)))
    return None


def _is_tidy(cell: str) -> bool:
    cleaned = cell.strip() if cell.isascii() else clean(cell)
    return cell == cleaned and cell.isprintable() and not cell.startswith(("'", '="'))


def _in_json(text: str, name: str, encoding: str) -> Layout | None:
    paths: dict[tuple[str, ...], None] = {}
    at = 0
    with suppress(ValueError, RecursionError):
        while True:
            row, at = json.JSONDecoder().raw_decode(text, text.index("{", at))
            for key, value in row.items():
                nested = isinstance(value, dict) and key.lower() not in _WHOLE
                paths |= dict.fromkeys([(key, inner) for inner in value] if nested else [(key,)])
    found = _layout(name, [".".join(path) for path in paths], form="json")
    if found and found.dialect is GOOGLE:
        names = {".".join(path).replace("_", ".").lower() for path in paths}
        absent = (one for one in _GOOGLE_OPTIONAL.split() if one.replace("_", ".") not in names)
        paths |= dict.fromkeys(tuple(one.split(".")) for one in absent)
    header = [".".join(path) for path in paths]
    return found and _layout(name, header, form="json", paths=list(paths), encoding=encoding)


def _in_parquet(path: Path, name: str) -> Layout | None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema, footer = pq.read_schema(path), pq.read_metadata(path)
    except (pa.ArrowException, OSError, ValueError):
        raise BadInput(f"{name}: the Parquet file is cut short or damaged. Copy it again.") from None
    size, groups = path.stat().st_size, [footer.row_group(at) for at in range(footer.num_row_groups)]
    # A run of equal rows takes a few bytes however long it is, so each row counts too.
    check_growth(name, size, sum(one.total_byte_size + one.num_rows * _ROW_BYTES for one in groups))
    paths: list[tuple[str, ...]] = []
    for column in schema:
        nested = pa.types.is_struct(column.type)
        paths += [(column.name, inner.name) for inner in column.type] if nested else [(column.name,)]
    return _layout(name, [".".join(path) for path in paths], form="parquet", paths=paths)
