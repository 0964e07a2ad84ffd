"""The lines, with their sums by team and in all."""

import json
from dataclasses import asdict

from gpuhour.model.statements import Statement
from gpuhour.model.times import format_if_known, format_time
from gpuhour.render.statements.records import MEASURES, measures, records

SCHEMA = "gpuhour.statement/v1"
_OF_A_LINE = ("team", "cluster", "pool", "revision", "status", *MEASURES)


def render(statement: Statement) -> str:
    terms = statement.terms
    document = {
        "schema": SCHEMA,
        "month": statement.month,
        "from": format_time(terms.span.start),
        "to": format_time(terms.span.end),
        "time_zone": terms.time_zone,
        "currency": terms.currency,
        "idle_policy": terms.idle,
        "simulated": statement.simulated,
        "coverage": asdict(statement.coverage),
        "revisions": [
            {
                "revision": revision.number,
                "status": revision.status,
                "frozen_at": format_if_known(revision.frozen_at),
                "overridden": revision.overridden or None,
                "coverage": asdict(revision.coverage),
            }
            for revision in statement.revisions
        ],
        "total": measures(statement, statement.total()),
        "teams": [{"team": team, **measures(statement, one)} for team, one in statement.teams().items()],
        "lines": [{name: record[name] for name in _OF_A_LINE} for record in records(statement)],
        "warnings": [asdict(notice) for notice in statement.warnings],
    }
    return json.dumps(document, indent=2, default=float) + "\n"
