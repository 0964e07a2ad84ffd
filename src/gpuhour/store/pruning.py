"""Rows of the decisions database that have served their purpose. Statements and the audit log stay whole."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from gpuhour.model.times import DAY

SINCE = "0005"  # the schema version that has every table here
_SENT, _LAPSED = 30 * DAY, 90 * DAY


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns))


_SESSIONS = _table("sessions", "expires")
_BURST = _table("burst_decisions", "expires")
_ALERTS = _table("alerts", "id", "at")
_DELIVERIES = _table("alert_deliveries", "alert", "state", "due")
_EVENTS = _table("proposal_events", "id", "round", "number", "at")
_PROPOSALS = _table("proposals", "id", "round", "status", "current", "progress", "evidence_end")


def _spent(now: int, kept_from: int) -> Iterator[tuple[sa.TableClause, Any]]:
    yield _SESSIONS, _SESSIONS.c.expires <= now
    yield _BURST, _BURST.c.expires < now - _SENT
    yield _DELIVERIES, sa.and_(_DELIVERIES.c.state == "sent", _DELIVERIES.c.due < now - _SENT)
    owed = sa.select(_DELIVERIES.c.alert).where(_DELIVERIES.c.state == "waiting")
    yield _ALERTS, sa.and_(_ALERTS.c.at < kept_from, _ALERTS.c.id.not_in(owed))


def _lapsed(connection: sa.Connection, now: int) -> list[dict[str, Any]]:
    """Rounds that were proposed, never touched, and have long been off the list."""
    rounds, events = _PROPOSALS.c, _EVENTS.c
    touched = sa.exists().where(
        events.id == rounds.id,
        events.round == rounds.round,
        (events.number > 0) | (events.at >= now - _LAPSED),
    )
    query = sa.select(rounds.id, rounds.round).where(
        rounds.status == "open",
        rounds.current == sa.false(),
        rounds.progress == "",
        rounds.evidence_end < now - _LAPSED,
        ~touched,
    )
    return [{"of_id": id, "of_round": round} for id, round in connection.execute(query)]


def count(connection: sa.Connection, now: int, kept_from: int) -> dict[str, int]:
    """By table, where there are any."""
    found = {
        table.name: connection.scalar(sa.select(sa.func.count()).select_from(table).where(spent)) or 0
        for table, spent in _spent(now, kept_from)
    }
    found[_PROPOSALS.name] = len(_lapsed(connection, now))
    return {name: rows for name, rows in found.items() if rows}


def prune(connection: sa.Connection, now: int, kept_from: int) -> None:
    for table, spent in _spent(now, kept_from):
        connection.execute(table.delete().where(spent))
    if rounds := _lapsed(connection, now):
        for table in (_EVENTS, _PROPOSALS):
            mine = table.delete().filter_by(id=sa.bindparam("of_id"), round=sa.bindparam("of_round"))
            connection.execute(mine, rounds)
