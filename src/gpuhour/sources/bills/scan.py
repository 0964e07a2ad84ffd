"""One pass over a bill file, into the table `lines`: the rows we keep, and sums and samples of the rest."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from glob import escape
from pathlib import Path

import duckdb
import pyarrow as pa

from gpuhour.model.bills import SAMPLES_PER_PERIOD
from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.model.times import DAY
from gpuhour.sources.bills.dates import read_times
from gpuhour.sources.bills.dialect import AMOUNT, OUTPUTS, SHARED_TEXTS, TIMES, amount
from gpuhour.sources.bills.layout import Layout
from gpuhour.sources.bills.tidy import NULLS, read_rows, write_tidy
from gpuhour.sources.files.currencies import CODES

Database = duckdb.DuckDBPyConnection
_ALL_TIMES = (*TIMES, "term_start", "term_end")
_DETAILS = ("resource", '"group"', "gpu", "instance_type", "pool")
_LARGEST_COST = 9 * 10**9  # in nanos, about the most that 64 bits hold
_SMALL_PARQUET, _MOST_TEXT = 4 * 2**20, 2 * 2**30


@contextmanager
def open_database(scratch: Path) -> Iterator[Database]:
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(scratch / "spill"),
        "memory_limit": "1GB",
        "preserve_insertion_order": False,
    }
    with duckdb.connect(config=config) as database:
        # Each thread has buffers of its own, and they must all fit the limit.
        [(threads,)] = database.execute("SELECT current_setting('threads')").fetchall()
        database.execute(f"SET enable_progress_bar = false; SET threads = {min(threads, 8)}")
        try:
            yield database
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise Unavailable(
                f"No room to read the bill ({_first_line(error)}). Point TMPDIR at a larger disk."
            ) from error


def scan(database: Database, layout: Layout, path: Path, scratch: Path, piece: int) -> int:
    """Add a file's rows to `lines`, and count them."""
    if layout.form in ("json", "parquet"):
        try:
            source, fields = _nested(layout, path, scratch)
            if layout.form == "parquet" and path.stat().st_size < _SMALL_PARQUET:
                _check_text(database, layout, source, fields)
            _gather(database, layout, source, fields)
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, UnicodeDecodeError) as error:  # damaged Parquet has no error of its own
            problem = re.sub(r' in file ".*?"|\. Try .*', "", _first_line(error))
            raise BadInput(f"{layout.name}: cut short or damaged ({problem}). Copy it again.") from None
    elif not (layout.plain and _gather_plain(database, layout, path)):
        write_tidy(layout, path, tidy := scratch / "tidy.csv")
        if not tidy.stat().st_size:
            return 0
        columns = {name: f"c{at}" for at, name in enumerate(layout.places)}
        _gather(database, layout, _csv(tidy, len(columns), header=False), columns)
    _check(database, layout, path)
    _add_lines(database, layout, path, piece)
    [(rows,)] = database.execute("SELECT coalesce(sum(rows), 0) FROM found").fetchall()
    return int(rows)


def _check_text(database: Database, layout: Layout, source: str, fields: Mapping[str, str]) -> None:
    """Parquet stores a repeated text once, so its footer does not show what the rows come to."""
    types = database.sql(f"SELECT {_select(fields)} FROM {source}").types
    texts = [one for one, kind in zip(fields.values(), types, strict=True) if str(kind) == "VARCHAR"]
    lengths = " + ".join(["0 * count(*)", *(f"coalesce(sum(strlen({one})), 0)" for one in texts)])
    if database.execute(f"SELECT {lengths} FROM {source}").fetchall()[0][0] > _MOST_TEXT:
        raise BadInput(
            f"{layout.name}: its text unpacks to more than the limit of {_MOST_TEXT >> 30} GiB for a Parquet "
            "file this small. If it is the right file, give it as CSV."
        )


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0][:300]


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _csv(path: Path, width: int, *, header: bool) -> str:
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    return f"""read_csv({_text(escape(str(path)))}, columns = {{{columns}}}, header = {header}, delim = ',',
        quote = '"', escape = '"', auto_detect = false, strict_mode = true, compression = 'none',
        hive_partitioning = false, nullstr = {list(NULLS)})"""


def _gather_plain(database: Database, layout: Layout, path: Path) -> bool:
    """False when the file needs the slow way after all."""
    columns = {name: f"c{at}" for name, at in layout.places.items()}
    try:
        _gather(database, layout, _csv(path, len(layout.header), header=True), columns)
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return False
    doubts = "bad_number IS NOT NULL OR start_at IS NULL OR no_cost"
    return not database.execute(f"FROM found WHERE {doubts} LIMIT 1").fetchall()


def _nested(layout: Layout, path: Path, scratch: Path) -> tuple[str, dict[str, str]]:
    paths = {name: layout.paths[at] for name, at in layout.places.items()}
    if layout.form == "parquet":
        source = f"read_parquet({_text(escape(str(path)))}, hive_partitioning = false)"
        return source, {name: ".".join(map(_name, steps)) for name, steps in paths.items()}
    with path.open("rb") as stream:
        marked = stream.read(1) == b"\xef"
    if marked or layout.encoding != "utf-8":
        encoding = "utf-8-sig" if marked else layout.encoding
        with path.open(encoding=encoding, errors="replace") as text:
            path = scratch / "utf8.json"
            with path.open("w", encoding="utf-8") as copy:
                shutil.copyfileobj(text, copy)
    types = {steps[0]: "JSON" if len(steps) > 1 else "VARCHAR" for steps in paths.values()}
    columns = ", ".join(f"{_text(top)}: '{kind}'" for top, kind in types.items())
    source = f"""read_json({_text(escape(str(path)))}, columns = {{{columns}}}, format = 'auto',
        records = true, compression = 'uncompressed', hive_partitioning = false)"""
    return source, {
        name: f"({_name(top)} ->> {_text('/' + inner[0])})" if inner else _name(top)
        for name, (top, *inner) in paths.items()
    }


def _gather(database: Database, layout: Layout, source: str, columns: Mapping[str, str]) -> None:
    dialect = layout.dialect
    text = {name: f"{column}::VARCHAR" for name, column in columns.items()}
    present = {name: columns[name] for name in dialect.numbers if name in columns}
    types = database.sql(f"SELECT {_select(present)} FROM {source}").types
    numbers = {name: _number(present[name], str(kind)) for name, kind in zip(present, types, strict=True)}
    fields = {
        **{name: f"coalesce({text.get(name, 'NULL')}, '')" for name in (*SHARED_TEXTS, *dialect.texts)},
        **{name: columns.get(name, "NULL::VARCHAR") for name in TIMES},
        **{name: numbers[name][0] if name in numbers else f"NULL::{AMOUNT}" for name in dialect.numbers},
        **{f"{name}_text": written for name, (_, written) in numbers.items()},
    }
    defined = {name for step in dialect.steps for name in step}
    bad = " ".join(f"WHEN {n} IS NULL AND {n}_text <> '' THEN '{n} ' || {n}_text" for n in numbers)
    last = {name: default for name, default in OUTPUTS.items() if default and name not in defined}
    query = f"SELECT {_select(fields)} FROM {source}"
    *steps, final = dialect.steps
    final = {**last, **final}
    # Most rows are not kept, and only CASE spares them the patterns.
    final |= {
        name: f"CASE WHEN kind <> 'discount' THEN {final[name]} END" for name in _DETAILS if name in final
    }
    for step in (*steps, final, {"bad_number": f"CASE {bad} END"}):
        query = f"SELECT *, {_select(step)} FROM ({query})"
    details = ", ".join(f"if(kind <> 'discount', {name}, NULL) AS {name}" for name in _DETAILS)
    # Keys are stored, so they cannot be DuckDB's hash, which changes with its version. md5 is slow.
    database.execute(f"""CREATE OR REPLACE TABLE found AS
        SELECT * REPLACE ({", ".join(f"nullif({name}::VARCHAR, '') AS {name}" for name in _ALL_TIMES)}) FROM (
            SELECT provider, account, currency, kind, {details}, {", ".join(_ALL_TIMES)}, bad_number,
                cost IS NULL AS no_cost,
                (CASE WHEN NOT is_usage THEN 0 WHEN resource_id = '' THEN 1 ELSE 2 END)::TINYINT AS tier,
                corrects, CASE WHEN provider = 'gcp' THEN md5(identity)
                    WHEN corrects THEN md5(concat_ws('|', identity, cost, billed, quantity))
                    WHEN kind IS NOT NULL THEN identity END AS key,
                min(identity, {SAMPLES_PER_PERIOD}) FILTER (kind IS NULL AND provider <> 'gcp') AS keys,
                count(*) AS rows, count(*) FILTER (is_usage AND invoice <> '') AS invoiced,
                sum(cost) AS cost, sum(billed) AS billed, sum(quantity::{AMOUNT}) AS quantity,
                sum(credit::{AMOUNT}) AS credit, sum(plan_credit::{AMOUNT}) AS plan_credit,
                bool_or(shows_net) AS shows_net, bool_or(shows_actual) AS shows_actual
            FROM ({query}) GROUP BY ALL)""")


def _number(column: str, kind: str) -> tuple[str, str]:
    """Its amount, and its text wherever that may be no amount. Typed numbers skip the trip through text."""
    text = f"{column}::VARCHAR"
    if not kind.startswith(("DOUBLE", "DECIMAL", "INTEGER", "BIGINT")):
        return amount(text), text
    # Above this, twelve places of a double are no longer the ones that it prints as.
    small = f"{column} BETWEEN -999 AND 999"
    direct = f"{column}::DECIMAL(18, 12)::{AMOUNT}"
    return (
        f"CASE WHEN {small} THEN {direct} ELSE {amount(text)} END",
        f"CASE WHEN NOT {small} THEN {text} END",
    )


def _select(columns: Mapping[str, str | None]) -> str:
    return ", ".join(f"({expression}) AS {name}" for name, expression in columns.items())


def _refusal(layout: Layout, path: Path, wanted: Mapping[str, str | None], problem: str) -> BadInput:
    """`wanted` tells the row by some of its cells. A table is read again to find its number."""
    wanted = {name: text for name, text in wanted.items() if name in layout.places}
    where = layout.name
    if layout.form in ("csv", "sheet"):
        for place, cells in read_rows(layout, path):
            if all(str(cells[name]) == (text or "").strip() for name, text in wanted.items()):
                where = place
                break
    elif start := wanted.get("start_at"):
        where += f", a row that starts at {excerpt(start)}"
    return BadInput(f"{where}{problem}")


def _check(database: Database, layout: Layout, path: Path) -> None:
    def first(columns: str, condition: str) -> list[tuple[str, ...]]:
        return database.execute(
            f"SELECT {columns} FROM found WHERE {condition} ORDER BY ALL LIMIT 1"
        ).fetchall()

    for bad, start in first("bad_number, start_at", "bad_number IS NOT NULL"):
        name, _, text = bad.partition(" ")
        problem = f", {layout.column(name)}: {excerpt(text)} is not a number. Write it like 1234.50."
        raise _refusal(layout, path, {"start_at": start}, problem)
    for name in ("start_at", "end_at"):
        if name in layout.places and first("1", f"{name} IS NULL"):
            problem = f": {layout.column(name)} is empty. Fill it in, or remove the row if it is no charge."
            raise _refusal(layout, path, {name: None}, problem)
    for (start,) in first("start_at", "no_cost"):
        problem = (
            ": the row has no cost. Its cost or effective cost is empty, or its credits cannot be read. "
            "Export the bill again with all columns."
        )
        cost = next(name for name in layout.dialect.required if name in layout.dialect.numbers)
        blank = layout.form == "csv" and any(cells[cost] == "" for _, cells in read_rows(layout, path))
        raise _refusal(layout, path, {cost: None} if blank else {"start_at": start}, problem)
    for (start,) in first("start_at", f"kind IS NOT NULL AND abs(cost) > {_LARGEST_COST}"):
        raise _refusal(
            layout, path, {"start_at": start}, ": the cost is too large to be one line's. Correct it."
        )
    for (currency,) in database.execute("SELECT DISTINCT currency FROM found ORDER BY 1").fetchall():
        if currency.strip() and currency.strip().upper() not in CODES:
            problem = f": {excerpt(currency)} is not a currency. Write its code, such as USD."
            raise _refusal(layout, path, {"currency": currency}, problem)


def _add_lines(database: Database, layout: Layout, path: Path, piece: int) -> None:
    def refuse(name: str, text: str, problem: str) -> BadInput:
        column = layout.column(name) if name in layout.places else "the reservation's term"
        return _refusal(layout, path, {name: text}, f", {column}: {excerpt(text)} {problem}")

    texts = {
        name: [text for (text,) in database.execute(f"SELECT DISTINCT {name} FROM found").fetchall() if text]
        for name in _ALL_TIMES
    }
    is_azure = layout.dialect.name == "azure"
    for name, times in read_times(texts, is_azure and layout.untouched, refuse).items():
        columns = {"text": pa.array(times, pa.string()), "at": pa.array(times.values(), pa.int64())}
        database.register(f"{name}_", pa.table(columns))
    joins = " ".join(f"LEFT JOIN {name}_ ON {name} = {name}_.text" for name in _ALL_TIMES)
    start = f"start_at_.at // {DAY} * {DAY}" if is_azure else "start_at_.at"
    for (text,) in database.execute(
        f"SELECT end_at FROM found {joins} WHERE end_at_.at < start_at_.at ORDER BY 1 LIMIT 1"
    ).fetchall():
        raise refuse("end_at", text, "is before the row's start. Correct it.")
    period = "make_timestamp(period_start_.at * 1000000)"
    lines = f"""
        SELECT {piece} AS piece, provider, CASE WHEN trim(account) = '' THEN 'unknown'
                WHEN regexp_matches(account, '^\\d+([.,]0+)?$')
                    THEN format(if(provider = 'aws', '{{:0>12}}', '{{}}'), regexp_extract(account, '\\d+'))
                WHEN regexp_matches(account, '^\\d[.,]\\d+[eE]\\+\\d+$')
                    THEN upper(replace(account, ',', '.'))
                ELSE trim(account) END AS account,
            strftime(if(day({period}) = 1 OR (provider <> 'azure' AND {period} IS NOT NULL),
                {period}, make_timestamp(start_at_.at * 1000000)), '%Y-%m') AS month,
            upper(trim(currency)) AS currency, kind, {", ".join(_DETAILS)},
            coalesce(term_start_.at, {start}) AS start,
            coalesce(term_end_.at, end_at_.at, {start} + {DAY}) AS "end",
            exported_at_.at // 60 AS exported, corrects, tier, key, keys, rows, invoiced,
            cost::{AMOUNT} AS cost, billed::{AMOUNT} AS billed, quantity, credit, plan_credit,
            shows_net, shows_actual
        FROM found {joins}"""
    database.execute(f"INSERT INTO lines {lines}" if piece else f"CREATE OR REPLACE TABLE lines AS {lines}")
