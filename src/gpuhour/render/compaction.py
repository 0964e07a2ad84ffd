"""What `compact` did, for the terminal or as JSON."""

from collections.abc import Iterator

from gpuhour.diagnosis.words import count
from gpuhour.model.compaction import Compaction, Dropped, Files
from gpuhour.render.plain import as_json, plain
from gpuhour.render.words import moment, printable

_ROWS = {
    "sessions": "expired sign-in",
    "burst_decisions": "expired burst approval",
    "alert_deliveries": "sent alert's receipt",
    "alerts": "old alert",
    "proposals": "lapsed proposal",
}


def render_compaction(result: Compaction, format: str) -> str:
    if format == "json":
        return as_json({"schema": result.SCHEMA, **plain(result)})
    lines = [
        f"{f'Would {verb}' if result.dry_run else done} {what}." for verb, done, what in _steps(result)
    ] or ["There is nothing to compact."]
    if result.waiting.files:
        lines.append(f"Unused, and deleted by a compaction a day later: {_files(result.waiting)}.")
    lines.append(f"In use: {_files(result.kept)}, and {size(result.cache_bytes)} of cache.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _steps(result: Compaction) -> Iterator[tuple[str, str, str]]:
    if result.merged_files:
        yield "merge", "Merged", f"{count(result.merged_files, 'small file')} into {result.merged_into:,}"
    for one in result.dropped:
        before = moment(one.before, result.time_zone)
        yield "drop", "Dropped", f"the history of {one.cluster} before {before}: {_files(one)}"
    if result.indexed_files:
        yield (
            "move",
            "Moved",
            f"the names of {count(result.indexed_files, 'file')} from the manifest to indexes",
        )
    if result.deleted.files:
        yield "delete", "Deleted", f"what had been unused for a day: {_files(result.deleted)}"
    if result.cache_bytes_freed:
        yield "free", "Freed", f"{size(result.cache_bytes_freed)} of cache"
    if rows := [count(number, _ROWS[table]) for table, number in result.rows_deleted.items()]:
        yield "forget", "Forgot", ", ".join(rows)


def _files(some: Files | Dropped) -> str:
    return f"{count(some.files, 'file')}, {size(some.bytes)}"


def size(total: int) -> str:
    unit, scale = next((one for one in (("GB", 1e9), ("MB", 1e6)) if total >= one[1]), ("kB", 1e3))
    return f"{total / scale:,.1f} {unit}"
