"""A script: workbook on standard input, its cells as JSON on standard output.

It is a process of its own because calamine allocates a sheet's whole rectangle, so one far-off cell
can take gigabytes or abort the process.
"""

import io
import json
import sys
from contextlib import suppress

MAX_CELLS = 2_000_000
MAX_TEXT = 128 * 2**20
TOO_LARGE = 3
_MAX_MEMORY = 2**30


def main() -> None:
    from python_calamine import CalamineWorkbook

    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets, cells = {}, 0
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name)
        last_row, last_column = sheet.end or (0, 0)
        if (cells := cells + (last_row + 1) * (last_column + 1)) > MAX_CELLS:
            sys.exit(TOO_LARGE)
        rows = sheets[name] = sheet.to_python(skip_empty_area=False)
        # A cell merged downwards holds for each of its rows.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    if len(text := json.dumps(sheets, default=str)) > MAX_TEXT:  # one shared string may fill every cell
        sys.exit(TOO_LARGE)
    sys.stdout.write(text)


if __name__ == "__main__":
    main()
