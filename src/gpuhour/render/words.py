"""Names, times and shares as people read them."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from gpuhour.model.report import HOST, IDLE, NONE, UNOBSERVED

DASH = "-"
SIMULATED = "SIMULATED DATA: this fleet and its costs are made up."
UNKNOWN = "unknown"
UNPRICED = "unpriced"

_SPECIAL_KEYS = {IDLE: "(idle)", UNOBSERVED: "(unobserved)", HOST: "(host)", NONE: "(none)"}
_FLOAT_NOISE = 1e-12


def printable(text: str) -> str:
    """Spell out whatever could move a cursor, break a line or reverse the text around it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def key_name(key: str) -> str:
    return _SPECIAL_KEYS.get(key) or printable(key)


def dimension_name(dimension: str) -> str:
    return "GPU model" if dimension == "gpu_model" else printable(dimension)


def heading(name: str) -> str:
    """A label's key keeps its case."""
    return name if ":" in name else name[0].upper() + name[1:]


def plural(number: str, noun: str) -> str:
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def more(count: int, noun: str) -> str:
    return f"{count:,} more {noun}{'s' * (count != 1)}; --format json has them all." if count > 0 else ""


def percent(share: float | None) -> str:
    """0% is none of it and 100% is all of it: neither is reached by rounding."""
    if share is None:
        return UNKNOWN
    if _FLOAT_NOISE < share < 0.01:
        return "<1%"
    if 0.99 < share < 1 - _FLOAT_NOISE:
        return ">99%"
    return f"{share:z.0%}"


def moment(at: datetime, time_zone: str) -> str:
    return f"{_minute(at.astimezone(ZoneInfo(time_zone)))} ({time_zone})"


def window(start: datetime, end: datetime, time_zone: str) -> str:
    """Whole days are named inclusively, as on an invoice."""
    start, end = (at.astimezone(ZoneInfo(time_zone)) for at in (start, end))
    if start < end and start.time() == end.time() == time():
        first, last = _day(start), _day(end - timedelta(days=1))
    else:
        first, last = _minute(start), _minute(end)
    return f"{first} ({time_zone})" if first == last else f"{first} to {last} ({time_zone})"


def _day(at: datetime) -> str:
    return f"{at.day} {at:%b %Y}"


def _minute(at: datetime) -> str:
    return f"{_day(at)} {at:%H:%M}"
