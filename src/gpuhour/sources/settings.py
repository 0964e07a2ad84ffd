"""The settings file."""

import dataclasses
import difflib
import math
import re
from typing import Any, get_origin

from pydantic import TypeAdapter, ValidationError

from gpuhour.model.compaction import check_keep_months
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.schedules import parse_working_days, parse_working_hours
from gpuhour.model.settings import Settings
from gpuhour.model.times import parse_zone
from gpuhour.sources.class_settings import read_classes, read_duration, read_overrides
from gpuhour.sources.files.content import Content
from gpuhour.sources.files.documents import read_documents

_FIELDS = {field.name: field.type for field in dataclasses.fields(Settings)}
_CARDS_PER_UNIT = (1e-6, 64)


def read_settings(content: Content) -> Settings:
    documents = read_documents(content, scalars_as_text=True) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise BadInput(f"{content.name} must be one mapping of settings, such as `team_labels: [team]`.")
    given = {}
    for name, value in documents[0].items():
        if name not in _FIELDS:
            close = difflib.get_close_matches(str(name).lower(), _FIELDS, 1)
            cure = f"Did you mean {close[0]}?" if close else f"There are {', '.join(_FIELDS)}."
            raise BadInput(f"{content.name}: {excerpt(name)} is not a setting. {cure}")
        if value is not None:
            lone = isinstance(value, str) and get_origin(_FIELDS[name]) is tuple
            given[name] = [part.strip() for part in value.split(",")] if lone else value
    classes = read_classes(given.pop("classes", None), f"{content.name}, classes")
    overrides = read_overrides(given.pop("workload_classes", None), f"{content.name}, workload_classes")
    given |= _of_proposals(given, content.name)
    try:
        settings = TypeAdapter(Settings).validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{content.name}, {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    for name, cards in settings.resources.items():
        if cards != 0 and not _CARDS_PER_UNIT[0] <= cards <= _CARDS_PER_UNIT[1]:
            raise BadInput(f"{content.name}, resources.{name}: give the cards in one unit, from 0 to 64.")
    for team, zone in settings.team_time_zones.items():
        parse_zone(zone, f"{content.name}, team_time_zones.{team}: ")
    for pool, nodes in settings.warm_nodes.items():
        if nodes < 0:
            raise BadInput(f"{content.name}, warm_nodes.{pool}: give a number of nodes, 0 or more.")
    check_keep_months(settings.keep_months, f"{content.name}, keep_months")
    parse_working_days(settings.working_days, f"{content.name}, working_days")
    parse_working_hours(settings.working_hours, f"{content.name}, working_hours")
    for name, rule in settings.metrics.items():
        if not (re.fullmatch(r"[a-zA-Z_:][a-zA-Z0-9_:]*", name) and 0 < rule.scale < math.inf):
            raise BadInput(
                f"{content.name}, metrics: {excerpt(name)} must be a metric name with a scale above 0."
            )
    for pair, quoted in settings.exchange_rates.items():
        by_month = quoted if isinstance(quoted, dict) else {"0000-01": quoted}
        if not re.fullmatch(r"([A-Z]{3})/(?!\1)[A-Z]{3}", pair) or not all(
            re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", month) and 1e-6 <= rate <= 1e6
            for month, rate in by_month.items()
        ):
            raise BadInput(
                f"{content.name}, exchange_rates: write {excerpt(pair)} like `EUR/USD: 1.08`, "
                "or by month like `EUR/USD: {2026-03: 1.08}`."
            )
    return dataclasses.replace(settings, classes=classes, workload_classes=overrides)


def _of_proposals(given: dict[str, Any], file: str) -> dict[str, Any]:
    """In the one spelling that the rules read."""
    found: dict[str, Any] = {}
    if "dormant_after" in given:
        found["dormant_after"] = read_duration(given["dormant_after"], f"{file}, dormant_after")
    if isinstance(days := given.get("working_days"), list):
        found["working_days"] = ",".join(map(str, days))
    if isinstance(terms := given.get("pool_terms"), dict):
        found["pool_terms"] = {
            pool: re.sub(r"[ _]", "-", str(one).strip().lower()) for pool, one in terms.items()
        }
    return found
