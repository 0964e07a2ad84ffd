"""The tables of frozen statements. Rows are only ever added."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import msgspec
import sqlalchemy as sa

from gpuhour.model.statements import AMOUNTS, Amounts, Coverage, Line, Revision, Terms, in_order
from gpuhour.model.times import Span
from gpuhour.store import database
from gpuhour.store.manifest import content_digest

_HEAD = ("frozen_at", "starts_at", "ends_at", "time_zone", "currency", "idle", "observed", "billed")
_REVISIONS = sa.table("statement_revisions", *map(sa.column, ("month", "revision", *_HEAD, "overridden")))
_LINES = sa.table(
    "statement_lines", *map(sa.column, ("month", "revision", "team", "cluster", "pool", *AMOUNTS))
)
_DIGESTS = sa.table("statement_digests", *map(sa.column, ("month", "revision", "digest")))
TABLES = {table.name for table in (_REVISIONS, _LINES, _DIGESTS)}


def months(connection: sa.Connection) -> list[str]:
    named = set(connection.scalars(sa.select(_REVISIONS.c.month)))
    return sorted(named | {month for month, _ in _digests(connection)}, key=str)


def read(connection: sa.Connection, months: Sequence[str]) -> dict[str, list[Revision]]:
    """Each revision is checked against its digest, unless it is from before those were kept."""
    kept = {key: digest for key, digest in _digests(connection).items() if key[0] in months}
    try:
        found = _read(connection, months)
        digests = {(month, one.number): _digest(one) for month, own in found.items() for one in own}
    except TypeError as error:
        raise database.damaged(connection, "a frozen statement cannot be read") from error
    for key, digest in kept.items():
        if digests.get(key) != digest:
            raise database.damaged(connection, f"the statement of {key[0]} has changed since it was frozen")
    return found


def _digests(connection: sa.Connection) -> dict[tuple[str, int], str]:
    if not sa.inspect(connection).has_table(_DIGESTS.name):
        return {}
    return {(row.month, row.revision): row.digest for row in connection.execute(sa.select(_DIGESTS))}


def _digest(revision: Revision) -> str:
    """Digests are stored, so what goes into one may never change."""
    terms, coverage = revision.terms, revision.coverage
    head = (revision.frozen_at, *terms.span, terms.time_zone, terms.currency, terms.idle, revision.overridden)
    lines = sorted((*line.key, *(getattr(line.amounts, name) for name in AMOUNTS)) for line in revision.lines)
    return content_digest(
        msgspec.json.encode((head, float(coverage.observed), float(coverage.billed), lines))
    )


def _read(connection: sa.Connection, months: Sequence[str]) -> dict[str, list[Revision]]:
    # Revisions first: one that is committed between the two queries is then left out whole.
    query = sa.select(_REVISIONS).where(_REVISIONS.c.month.in_(months)).order_by(_REVISIONS.c.revision)
    heads = connection.execute(query).all()
    lines = defaultdict(list)
    for row in connection.execute(sa.select(_LINES).where(_LINES.c.month.in_(months))):
        amounts = Amounts(**{name: getattr(row, name) for name in AMOUNTS})
        lines[row.month, row.revision].append(Line(row.team, row.cluster, row.pool, amounts))
    found: dict[str, list[Revision]] = {}
    for head in heads:
        span = Span(head.starts_at, head.ends_at)
        revision = Revision(
            number=head.revision,
            terms=Terms(span=span, time_zone=head.time_zone, currency=head.currency, idle=head.idle),
            coverage=Coverage(observed=head.observed, billed=head.billed),
            lines=in_order(lines[head.month, head.revision]),
            frozen_at=head.frozen_at,
            overridden=head.overridden,
        )
        found.setdefault(head.month, []).append(revision)
    return found


def write(connection: sa.Connection, month: str, revision: Revision) -> bool:
    """The caller holds the write lock, so what is absent here stays absent until the commit."""
    key, terms = {"month": month, "revision": revision.number}, revision.terms
    if connection.execute(sa.select(_REVISIONS).filter_by(**key)).first():
        return False
    connection.execute(
        _REVISIONS.insert().values(
            **key,
            **asdict(revision.coverage),
            frozen_at=revision.frozen_at,
            starts_at=terms.span.start,
            ends_at=terms.span.end,
            time_zone=terms.time_zone,
            currency=terms.currency,
            idle=terms.idle,
            overridden=revision.overridden,
        )
    )
    if rows := [
        {**key, "team": line.team, "cluster": line.cluster, "pool": line.pool, **asdict(line.amounts)}
        for line in revision.lines
    ]:
        connection.execute(_LINES.insert(), rows)
    connection.execute(_DIGESTS.insert().values(**key, digest=_digest(revision)))
    return True
