"""One row for each line and no total, so that a spreadsheet can sum any column."""

from collections.abc import Collection, Iterable
from datetime import datetime
from decimal import Decimal

from gpuhour.model.statements import Statement
from gpuhour.model.times import format_moment
from gpuhour.render.as_csv import as_line, as_text
from gpuhour.render.statements.records import COLUMNS, Record, Value, records
from gpuhour.render.words import printable


def render(statement: Statement) -> str:
    return write(COLUMNS, records(statement))


def write(columns: Collection[str], rows: Iterable[Record]) -> str:
    return as_line(list(columns)) + "".join(as_line([_cell(row[name]) for name in columns]) for row in rows)


def _cell(value: Value) -> str:
    match value:
        case None:
            return ""
        case str():
            return as_text(printable(value))
        case bool():
            return str(value).lower()
        case datetime():
            return format_moment(value)
    return f"{Decimal(str(value)):f}"
