"""The decisions database for a server: its schema is brought up to date once, and connections are kept."""

from contextlib import AbstractContextManager
from pathlib import Path

import sqlalchemy as sa

from gpuhour.store import database
from gpuhour.store.blobs import disk_errors


class Database:
    def __init__(self, place: str | Path) -> None:
        if isinstance(place, Path):
            with disk_errors(place.parent):
                place.parent.mkdir(parents=True, exist_ok=True)
        with database.reading(place) as connection:
            if connection:
                database.check_structure(connection)
        with database.writing(place):
            self._engine = database.open_engine(place, pooled=True)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return database.transaction(self._engine, write=False)

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return database.transaction(self._engine, write=True)

    def close(self) -> None:
        self._engine.dispose()
