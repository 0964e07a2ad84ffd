"""What `compact` did, or would do."""

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from gpuhour.model.errors import BadInput
from gpuhour.model.report import Notice

FEWEST_MONTHS, MOST_MONTHS = 4, 1200  # the hub's views go back 90 days


def check_keep_months(months: int | None, where: str) -> None:
    if months is not None and not FEWEST_MONTHS <= months <= MOST_MONTHS:
        raise BadInput(
            f"{where}: give a number of months from {FEWEST_MONTHS} to {MOST_MONTHS:,}, or leave it out to "
            "keep everything."
        )


@dataclass(frozen=True)
class Files:
    files: int = 0
    bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Dropped:
    cluster: str
    before: datetime
    files: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Compaction:
    SCHEMA: ClassVar = "gpuhour.compaction/v1"

    dry_run: bool
    time_zone: str
    merged_files: int
    merged_into: int
    indexed_files: int  # that the manifest no longer lists itself
    dropped: list[Dropped]  # by `keep_months`
    deleted: Files
    waiting: Files  # unused, and deleted once they have been for a day
    kept: Files
    cache_bytes: int
    cache_bytes_freed: int
    rows_deleted: dict[str, int]  # by table of the decisions database
    warnings: list[Notice]
