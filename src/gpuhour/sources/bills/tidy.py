"""The slow way through a table: row by row, for files that people saved and to say where one is wrong."""

import codecs
import csv
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import IO

from gpuhour.model.errors import BadInput
from gpuhour.sources.bills.layout import Layout
from gpuhour.sources.files.cells import Cell, clean, number_readings, time_readings
from gpuhour.sources.files.currencies import meanings, split_currency
from gpuhour.sources.files.records import Record, Table
from gpuhour.sources.files.tables import _RULE, _is_comment

NULLS = ("", "NULL", "null", "Null")
_TOTAL = re.compile(r"(grand |sub)?(total|sum|summe|gesamt)\w*:?", re.IGNORECASE)
_AS_TEXT = re.compile(r"""^'|^="(.*)"$""")
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\ufeff\0]")
_ACCOUNTING = re.compile(r"^\((.*)\)$|^(.+)-$")
_LONGEST_CELL = 2**21
_LONGEST_LINE = 2**23


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Only the beginning of a file was seen to be UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("gpuhour.cp1252", _as_windows)


def read_rows(layout: Layout, path: Path) -> Iterator[tuple[str, dict[str, Cell]]]:
    """The cells of each data row by field, with the row's place."""
    header = [clean(name) for name in layout.header]
    width = max(at for at, name in enumerate(header, 1) if name)
    start = layout.places["start_at"]
    usual = 0
    for where, row in _sheet(layout) if layout.form == "sheet" else _text(layout, path):
        first = next((text for cell in row if (text := clean(str(cell)))), "")
        dated = start < len(row) and _is_time(str(row[start]))
        if not first or (
            not dated and (_TOTAL.fullmatch(first) or _is_comment(first) or _RULE.fullmatch(first))
        ):
            continue
        if not dated and [clean(str(cell)).lstrip("\ufeff") for cell in row[:width]] == header[:width]:
            continue
        # A delimiter more or less on every row is a habit. On only some, their cells have shifted.
        usual = usual or len(row)
        lacks_last = len(row) == usual == width - 1 > max(layout.places.values())
        if not (width <= len(row) <= max(usual, len(header)) or lacks_last) or any(
            str(cell).strip() for cell in row[width:]
        ):
            raise BadInput(
                f"{where}: the row has {len(row)} cells, and the header names {width}. "
                "Copy the file again if it is cut short, or correct the row."
            )
        yield where, {name: _plain(row[at]) for name, at in layout.places.items()}


@lru_cache(maxsize=4096)
def _is_time(text: str) -> bool:
    return bool(time_readings(clean(text)))


def _plain(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    text = _AS_TEXT.sub(lambda found: found[1] or "", clean(_UNSEEN.sub("", cell)))
    return "" if text in NULLS else text


def _sheet(layout: Layout) -> Iterator[tuple[str, list[Cell]]]:
    for number, row in enumerate(layout.cells[layout.skip + 1 :], layout.skip + 2):
        yield f"{layout.name}, row {number}", list(row)


def _text(layout: Layout, path: Path) -> Iterator[tuple[str, list[Cell]]]:
    errors = "gpuhour.cp1252" if layout.encoding in ("utf-8", "cp1252") else "strict"
    limit, line = csv.field_size_limit(_LONGEST_CELL), layout.skip + 1
    try:
        with path.open(encoding=layout.encoding, errors=errors, newline="") as stream:
            for _ in range(layout.skip):
                stream.readline(_LONGEST_LINE)
            lines = (_unpadded(text, layout.delimiter) for text in _lines(stream, layout.name))
            rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
            for row in rows:
                if line > layout.skip + 1:
                    yield f"{layout.name}, line {line}", list(row)
                line = layout.skip + rows.line_num + 1
    except (csv.Error, UnicodeError):
        raise BadInput(
            f"{layout.name}, line {line}: a quote is never closed, or the text is damaged. "
            "Copy the file again if it is cut short, or correct the row."
        ) from None
    finally:
        csv.field_size_limit(limit)


def _lines(stream: IO[str], name: str) -> Iterator[str]:
    while line := stream.readline(_LONGEST_LINE + 1):
        if len(line) > _LONGEST_LINE:
            raise BadInput(f"{name}: a line is over the limit of {_LONGEST_LINE >> 20} MiB. Export it again.")
        yield line


def _unpadded(line: str, delimiter: str) -> str:
    """Strict reading, which catches a stray quote, would also refuse spaces after a closing one."""
    line = line.lstrip("\ufeff").removesuffix("\x1a")
    return re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', line) if '" ' in line else line


def write_tidy(layout: Layout, path: Path, target: Path) -> None:
    """The fields alone as plain CSV without a header, in the order of `layout.places`."""
    numbers = [name for name in layout.dialect.numbers if name in layout.places]
    evidence: dict[str, str] = {}
    for _, cells in read_rows(layout, path):
        for name in numbers:
            if isinstance(text := cells[name], str) and text and len(found := number_readings(text)) == 1:
                evidence[next(iter(found))] = text
    points = layout.form == "csv" and layout.delimiter == ","
    table = Table(layout.name, ["number"], [("", [text]) for text in evidence.values()], points=points)
    with target.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        for where, cells in read_rows(layout, path):
            for name in numbers:
                if (cell := cells[name]) != "":
                    column = layout.column(name)
                    cell = _ACCOUNTING.sub(r"-\1\2", cell) if isinstance(cell, str) else cell
                    cells[name] = _number(Record(table, where, {column: cell}), column, cells.get("currency"))
            writer.writerow(cell if isinstance(cell, str) else f"{cell:f}" for cell in cells.values())


def _number(record: Record, column: str, currency: Cell | None) -> Cell:
    number = record.number(column) or Decimal(0)
    code = str(currency or "USD").upper()
    if any(code not in meanings(mark) for mark in split_currency(record.text(column))[1]):
        raise record.error(column, f"is not in the row's currency, {code}. Correct the one that is wrong.")
    if abs(number) >= 10**24:
        raise record.error(column, "is too large. Correct it.")
    return f"{number:.12f}"
