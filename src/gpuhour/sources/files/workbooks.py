"""The cells of a workbook's sheets, within limits."""

import io
import json
import re
import subprocess
import sys
import zipfile
from contextlib import suppress
from decimal import Context, Decimal
from xml.etree import ElementTree

from gpuhour.model.errors import BadInput
from gpuhour.model.packed import check_zip
from gpuhour.sources.files import workbook_worker
from gpuhour.sources.files.cells import Cell
from gpuhour.sources.files.content import ARCHIVE_ERRORS, Content

MAX_WORKBOOK_BYTES = 16 * 2**20
MAX_UNZIPPED_BYTES = 128 * 2**20
_SECONDS = 60
_MOST_STYLE_BYTES = 8 * 2**20
_OUT_OF_ROOM = re.compile(rb"Cell limit|memory allocation|MemoryError")
# Spreadsheets show 15 digits; the rest is binary noise.
_SHOWN = Context(prec=15)


def read_sheets(content: Content) -> dict[str, list[list[Cell]]]:
    """Each sheet's rows from A1. Numbers are decimals, and dates are ISO text."""
    if len(content.data) > MAX_WORKBOOK_BYTES or _unzipped_size(content) > MAX_UNZIPPED_BYTES:
        raise BadInput(
            f"{content.name}: the workbook is over the limit of {MAX_WORKBOOK_BYTES >> 20} MiB "
            f"({MAX_UNZIPPED_BYTES >> 20} MiB unzipped). Save the sheet you need as CSV."
        )
    command = [sys.executable, "-P", workbook_worker.__file__]
    with suppress(subprocess.TimeoutExpired):
        done = subprocess.run(command, input=content.data, capture_output=True, timeout=_SECONDS)
        if done.returncode == 0:
            sheets = json.loads(done.stdout, parse_int=Decimal, parse_float=_SHOWN.create_decimal)
            return {name: [list(map(_cell, row)) for row in rows] for name, rows in sheets.items()}
        if done.returncode == workbook_worker.TOO_LARGE or _OUT_OF_ROOM.search(done.stderr):
            raise BadInput(
                f"{content.name}: the sheets span more than the limit of {workbook_worker.MAX_CELLS:,} "
                f"cells or {workbook_worker.MAX_TEXT >> 20} MiB of text. Delete stray cells far from the "
                "table, or save the sheet you need as CSV."
            )
    raise BadInput(
        f"{content.name}: the workbook is damaged or has a password. Save it again without one, or as CSV."
    )


def number_formats(content: Content) -> list[str]:
    """The custom formats that an xlsx file uses. Calamine drops them, and a currency sign with them."""
    try:
        with zipfile.ZipFile(io.BytesIO(content.data)).open("xl/styles.xml") as member:
            text = member.read(_MOST_STYLE_BYTES)
        styles = ElementTree.fromstring(text)
    except (*ARCHIVE_ERRORS, LookupError, ElementTree.ParseError):
        return []
    used = {style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf")}
    formats = styles.iterfind("{*}numFmts/{*}numFmt")
    return [each.get("formatCode", "") for each in formats if each.get("numFmtId") in used]


def _unzipped_size(content: Content) -> int:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content.data))
    except ARCHIVE_ERRORS:
        return 0
    if (size := sum(member.file_size for member in archive.infolist())) <= MAX_UNZIPPED_BYTES:
        check_zip(content.name, archive, len(content.data))
    return size


def _cell(value: object) -> Cell:
    if isinstance(value, Decimal):
        return value.to_integral_value() if value == value.to_integral_value() else value
    return str(value)
