"""A replay, in each format."""

from dataclasses import fields

from gpuhour.model.replay import Figures, Replay
from gpuhour.render.as_csv import as_table
from gpuhour.render.plain import as_json, plain
from gpuhour.render.replay.wording import headline

SCHEMA = "gpuhour.replay/v1"


def replay_dict(replay: Replay) -> dict[str, object]:
    return {"schema": SCHEMA, "summary": headline(replay), **plain(replay)}


def render_replay(replay: Replay, format: str, *, color: bool = False) -> str:
    if format == "json":
        return as_json(replay_dict(replay))
    if format == "csv":
        return _as_csv(replay)
    from gpuhour.render.pages import render_page
    from gpuhour.render.replay.layout import lay_out

    return render_page(lay_out(replay), format, color=color)


def _as_csv(replay: Replay) -> str:
    """A line for each pool in each run, and no total."""
    constants = {"currency": replay.currency} | ({"simulated": "true"} if replay.simulated else {})
    header = ["run", "kind", "cluster", "pool", *(field.name for field in fields(Figures)), *constants]
    rows = (
        [
            *(outcome.name, outcome.kind, row.cluster, row.pool),
            *plain(row.figures).values(),
            *constants.values(),
        ]
        for outcome in (replay.observed, replay.baseline, *replay.changes)
        for row in outcome.pools
    )
    return as_table(header, rows)
