"""Decisions: what people settled, which no import can rebuild. In SQLite, or in PostgreSQL by URL.

SQLAlchemy is slow to load, so it loads only when there is a database to open.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuhour.model.errors import BadInput
from gpuhour.model.statements import Revision
from gpuhour.model.tracking import Head, Tracked

FILE = "decisions.sqlite"
VARIABLE = "GPUHOUR_DATABASE"


def witness(file: Path) -> Path:
    """An empty file beside an SQLite database. Without it, a lost one would pass for a new one."""
    return file.with_name(f"{file.name}.made")


class Decisions:
    def __init__(self, workspace: str, simulated: bool) -> None:
        self._workspace = workspace
        # A demo's made-up months must never land among real ones.
        url = None if simulated else os.environ.get(VARIABLE)
        file = None if "://" in workspace else Path(workspace).expanduser().absolute() / FILE
        self._place = url or file

    @property
    def available(self) -> bool:
        return self._place is not None

    @property
    def exists(self) -> bool:
        """One that a URL names is taken to."""
        if isinstance(self._place, Path):
            return self._place.exists() or witness(self._place).exists()
        return self.available

    def require(self, what: str = "frozen statements") -> str | Path:
        if self._place is None:
            raise BadInput(
                f"{self._workspace} is not a folder, so {what} need a database. Set {VARIABLE} "
                "to a URL such as postgresql+psycopg://user@host/gpuhour or sqlite:////srv/decisions.sqlite."
            )
        return self._place

    def revisions(self, *months: str) -> dict[str, list[Revision]]:
        """The frozen revisions of those months that have any. Creates nothing."""
        if not self.exists:
            return {}
        from gpuhour.store import database, frozen

        with database.reading(self.require()) as connection:
            return frozen.read(connection, months) if connection else {}

    def freeze(self, month: str, revision: Revision, actor: str = "unknown") -> bool:
        """Record all of it or nothing. False if another writer recorded that revision first."""
        from gpuhour.store import audit, database, frozen

        with database.writing(self.require()) as connection:
            if written := frozen.write(connection, month, revision):
                detail = {"revision": revision.number, "overridden": revision.overridden}
                audit.write(connection, actor, "statement.freeze", month, **detail)
            return written

    def heads(self) -> list[Head]:
        """Where each proposal's latest round stands. Creates nothing."""
        if not self.exists:
            return []
        from gpuhour.store import database, tracked

        with database.reading(self.require(), tracked.SINCE) as connection:
            return tracked.heads(connection) if connection else []

    def tracked(self) -> list[Tracked]:
        """Every round of every proposal, by id and then round. Creates nothing."""
        if not self.exists:
            return []
        from gpuhour.store import database, tracked

        with database.reading(self.require(), tracked.SINCE) as connection:
            return tracked.read(connection) if connection else []

    def revise(
        self, change: Callable[[list[Tracked]], Sequence[Tracked]], action: str = ""
    ) -> Sequence[Tracked]:
        """Store the rounds that `change` returns, given all of them. Other writers wait, so keep it quick.

        With an `action`, each round's last event is a person's decision, and is audited under that name.
        """
        from gpuhour.store import audit, database, tracked

        with database.writing(self.require("tracked proposals")) as connection:
            before = tracked.read(connection)
            changed = change(before)
            tracked.write(connection, before, changed)
            for one in changed if action else ():
                event = one.history[-1]
                audit.write(connection, event.actor, action, one.id, title=one.promise.title, note=event.note)
            return changed
