"""Checking the decisions database, and putting a sound SQLite file in place of a damaged one."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuhour.model.errors import Damaged, GpuhourError
from gpuhour.store import audit, database, dumps, frozen
from gpuhour.store.blobs import disk_errors, sync_folder
from gpuhour.store.dumps import Dump


def check(place: str | Path) -> None:
    """Raises `Damaged`. It reads everything, and changes nothing."""
    with database.reading(place) as connection:
        if connection:
            database.check_structure(connection)
            frozen.read(connection, frozen.months(connection))


def readable(file: Path) -> tuple[Dump | None, list[str]]:
    """The rows that can be trusted, and what is not among them."""
    try:
        found, lost = dumps.dump_readable(file)
        with database.reading(file) as connection:
            months = frozen.months(connection) if connection and lost.isdisjoint(frozen.TABLES) else []
    except Damaged:
        return None, ["everything"]
    unsound = [month for month in months if not _is_sound(file, month)]
    for name in found.tables.keys() & frozen.TABLES:
        rows = found.tables[name]
        found.tables[name] = [row for row in rows if row["month"] in months and row["month"] not in unsound]
    return found, [*(f"the table {name}" for name in sorted(lost)), *(f"the frozen {one}" for one in unsound)]


def _is_sound(file: Path, month: str) -> bool:
    with suppress(Damaged), database.reading(file) as connection:
        return bool(connection and frozen.read(connection, [month]))
    return False


def replace(file: Path, source: Dump | None, aside: Path, actor: str) -> bool:
    """In one step, so that a kill leaves the old or the new. False if the rows are unsound."""
    with disk_errors(file), tempfile.TemporaryDirectory(dir=file.parent, prefix=".writing-") as scratch:
        draft = Path(scratch, file.name)
        try:
            with dumps.loading(draft, source) as connection:
                audit.write(connection, actor, "database.repair", str(aside))
            check(draft)
        except (Damaged, ValueError, TypeError):
            return False
        except GpuhourError as error:
            if "constraint failed" in str(error):
                return False
            raise
        aside.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy2(file, aside / file.name)
        with suppress(FileNotFoundError):  # or SQLite would play it into the new file
            Path(f"{file}-journal").rename(aside / f"{file.name}-journal")
        draft.replace(file)
        sync_folder(file.parent)
    return True
