"""What a workspace holds and answers, in a form that can be recorded."""

import io
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, redirect_stdout
from pathlib import Path

import pyarrow.parquet as pq
from typer.main import get_command

from gpuhour.cli.commands import app
from gpuhour.store.workspace import Workspace

FORMAT_1 = Path(__file__).parent / "format1"
_COMMANDS = get_command(app)
_PROMISED = (
    "id",
    "target",
    "status",
    "monthly_saving",
    "monthly_capacity_value",
    "gpus_freed",
    "change",
    "patch",
)


def unpacked(folder):
    shutil.unpack_archive(FORMAT_1 / "workspace.zip", folder)
    return with_shared_cache(folder)


def with_shared_cache(data):
    """For a folder in `tmp_path`. The cache is keyed by the facts, so the first test prices them for all."""
    (shared := data.parents[1] / "format1-cache").mkdir(exist_ok=True)
    (data / "cache").symlink_to(shared)
    return data


def recorded():
    return json.loads((FORMAT_1 / "recorded.json").read_text())


def call(*words):
    """In this process, with the commands built once."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as printed:
        assert not _COMMANDS.main([*map(str, words)], "gpuhour", standalone_mode=False)
    return printed.buffer.getvalue()


def command(data, *words):
    return call(*words, "--data", data)


def answer(data, *words):
    return json.loads(command(data, *words, "--format", "json"))


def facts(data):
    workspace, counts = Workspace(str(data)), Counter()
    for cluster in workspace.manifest().clusters.values():
        for file in cluster.files:
            counts[file.kind] += len(pq.read_table(workspace.local(file)))
    return dict(sorted(counts.items()))


def rows(data):
    with closing(sqlite3.connect(data / "decisions.sqlite")) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1").fetchall()
        return {name: database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables}


def figures(data):
    """What follows from the stored data, and not from advice, which may get better."""
    report = answer(data, "report", "--by", "team,pool")
    statement = answer(data, "export", "--month", "2026-03", "--revision", "0")
    return {
        "total": report["total"],
        "rows": {"|".join(row.pop("key").values()): row for row in report["rows"]},
        "bills": answer(data, "report", "--reconcile")["months"],
        "statement": {key: statement[key] for key in ("lines", "total")},
        "pending": [one["pod"] for one in answer(data, "explain")["pending"]],
        "proposals": [
            {key: one[key] for key in _PROMISED} for one in answer(data, "proposals", "list")["proposals"]
        ],
    }
