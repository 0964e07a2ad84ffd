"""Time is whole Unix seconds, and every end is exclusive."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpuhour.model.errors import BadInput, excerpt

BUCKET = 300
HOUR = 3600
DAY = 86400
EARLIEST = 0
LATEST = 7258118400  # 2200-01-01
LONGEST_WINDOW = 3660 * DAY
MOST_SKEW = 600  # between two clocks, before one is taken to be wrong

_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}


class Span(NamedTuple):
    """A stretch of time. When both ends are equal it is an instant."""

    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def days(self) -> range:
        """The UTC days it touches, as days since 1970."""
        return range(self.start // DAY, max(self.start, self.end - 1) // DAY + 1)

    def within(self, other: "Span") -> "Span":
        """The part inside `other`; with none, the instant of `other` nearest to it."""
        (start, end), (first, last) = self, other
        if first <= start <= end <= last:
            return self
        return Span(min(max(start, first), last), min(max(end, first), last))


def day_span(day: int) -> Span:
    return Span(day * DAY, (day + 1) * DAY)


def merge(spans: Iterable[Span]) -> list[Span]:
    """Sort spans and join those that touch."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def clip(spans: Iterable[Span], window: Span) -> list[Span]:
    """The parts of `spans` in the window, instants included."""
    return [span.within(window) for span in spans if span.start <= window.end and span.end >= window.start]


def gaps(spans: Iterable[Span], window: Span) -> list[Span]:
    """The parts of the window that no span covers."""
    missing, position = [], window.start
    for span in merge(clip(spans, window)):
        if span.seconds:
            missing.append(Span(position, span.start))
            position = span.end
    missing.append(Span(position, window.end))
    return [span for span in missing if span.seconds]


def parse_time(value: object, where: str, zone: tzinfo = UTC) -> int:
    """Read an RFC 3339 time or a date. Without an offset it is in `zone`."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip().upper())
        seconds = int((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp())
    except (ValueError, OverflowError):
        raise BadInput(
            f"{where}: {excerpt(value)} is not a time. Write it like 2026-03-01T09:30:00Z or 2026-03-01."
        ) from None
    if not EARLIEST <= seconds < LATEST:
        raise BadInput(f"{where}: {excerpt(value)} is outside the years 1970 to 2199.")
    return seconds


def parse_duration(text: str, where: str) -> int:
    compact = text.strip().lower()
    if not re.fullmatch(r"([0-9]{1,9}[smhdw])+", compact):
        raise BadInput(f"{where}: {excerpt(text)} is not a duration. Write it like 14d, 36h or 90m.")
    seconds = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", compact))
    if not 0 < seconds <= LONGEST_WINDOW:
        raise BadInput(f"{where}: {excerpt(text)} must be longer than zero and at most ten years.")
    return seconds


def parse_zone(name: str, where: str = "") -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(f"{where}{excerpt(name)} is not a time zone. Write it like Europe/Berlin.") from None


def to_datetime(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def format_time(seconds: int) -> str:
    return to_datetime(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_if_known(seconds: int | None) -> str | None:
    return None if seconds is None else format_time(seconds)


def format_moment(moment: datetime) -> str:
    return format_time(int(moment.timestamp()))


def format_day(day: int) -> str:
    return to_datetime(day * DAY).strftime("%Y-%m-%d")
