"""Result objects as JSON, field for field."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from gpuhour.model.times import format_moment

_KEYWORDS = {"start": "from", "end": "to", "work_class": "class"}
_AS_THEY_ARE = (str, int)
_DIGITS = 9  # the ledger's own precision; beyond it is only the noise of floats


def plain(value: Any) -> Any:
    if value is None or isinstance(value, _AS_THEY_ARE):
        return value
    if isinstance(value, float):
        return round(float(value), _DIGITS) + 0.0
    if fields := json_fields(value.__class__):
        return {key: plain(getattr(value, name)) for key, name in fields}
    if isinstance(value, datetime):
        return format_moment(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value]


@cache
def json_fields(kind: Any) -> list[tuple[str, str]]:
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [(_KEYWORDS.get(name, name), name) for name in names]


def as_json(document: Mapping[str, object]) -> str:
    # The standard library indents slowly, and msgspec does not escape what a terminal might act on.
    return msgspec.json.format(json.dumps(document, allow_nan=False), indent=2) + "\n"
