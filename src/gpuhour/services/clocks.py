"""Clocks that disagree. Times come from this machine, the API server and Prometheus, and meet in a ledger."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2 as httpx

from gpuhour.kube.client import KubeClient
from gpuhour.model.errors import GpuhourError, Unavailable
from gpuhour.model.report import Notice
from gpuhour.model.times import MOST_SKEW
from gpuhour.sources.prometheus.client import Prometheus

API_SERVER = "the API server"
_HARMLESS = 60


def of_api_server(kube: KubeClient) -> int:
    return _lead(lambda: kube.send("/version", {}, {}))


def of_prometheus(prometheus: Prometheus) -> int:
    return _lead(
        lambda: prometheus.send("/api/v1/query", {"query": "vector(1)", "time": str(int(time.time()))})
    )


def _lead(ask: Callable[[], httpx.Response]) -> int:
    """The seconds by which a server's clock is surely ahead of ours, or behind. 0 if it does not tell."""
    with suppress(GpuhourError, httpx.HTTPError, KeyError, ValueError, OverflowError):
        asked = int(time.time())
        theirs = int(parsedate_to_datetime(ask().headers["Date"]).timestamp())
        return theirs - min(max(theirs, asked), int(time.time()))
    return 0


def skew_notices(seconds: int, whose: str) -> list[Notice]:
    if abs(seconds) <= _HARMLESS:
        return []
    way = "ahead of" if seconds > 0 else "behind"
    message = (
        f"The clock of {whose} is {abs(seconds) / 60:,.0f} minute(s) {way} this machine's, "
        "so their times do not match. Synchronise both clocks, with NTP for example."
    )
    return [Notice("clock-skew", message)]


def require_close(kube: KubeClient) -> list[Notice]:
    """Pods state their times by the cluster's clock, and we say by ours when they were seen."""
    notices = skew_notices(seconds := of_api_server(kube), API_SERVER)
    if abs(seconds) > MOST_SKEW:
        raise Unavailable(f"{notices[0].message} Nothing is collected until then.")
    return notices
