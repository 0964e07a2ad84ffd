"""Hours, days and months in the report's time zone."""

from datetime import datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from gpuhour.model.times import HOUR, Span

_QUARTER = HOUR // 4  # every zone's offset is a multiple of this


def local(seconds: int, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(seconds, zone)


def period_starts(window: Span, zone: ZoneInfo) -> list[int]:
    """The window cut at every UTC hour and every local hour."""
    return list(_period_starts(window, zone))


@lru_cache(2**10)
def _period_starts(window: Span, zone: ZoneInfo) -> tuple[int, ...]:
    quarters = range(window.start // _QUARTER * _QUARTER + _QUARTER, window.end, _QUARTER)
    return window.start, *(time for time in quarters if time % HOUR == 0 or _begins_hour(time, zone))


def _begins_hour(time: int, zone: ZoneInfo) -> bool:
    """Where the clock moves by half an hour, an hour may begin at half past."""
    moment = local(time, zone)
    return moment.minute == 0 or moment.utcoffset() != local(time - 1, zone).utcoffset()


@lru_cache(2**14)  # a server names the same hours for every view
def period_key(dimension: str, seconds: int, zone: ZoneInfo) -> str:
    moment = local(seconds, zone)
    if dimension == "hour":
        fixed = moment.astimezone(timezone(moment.utcoffset() or timedelta()))
        return fixed.replace(minute=0, second=0).isoformat().replace("+00:00", "Z")
    return moment.strftime("%Y-%m-%d" if dimension == "day" else "%Y-%m")
