"""Facts dated in the future, by a mistyped --at or by a clock that has since stepped back."""

from collections.abc import Mapping

from gpuhour.model.errors import excerpt
from gpuhour.model.report import Notice
from gpuhour.model.times import MOST_SKEW, format_time
from gpuhour.store.manifest import Cluster


def future_end(cluster: Cluster, now: int) -> int | None:
    end = max((file.end for file in cluster.files if file.source != "trace"), default=0)
    return end if end > now + MOST_SKEW else None


def future_notices(clusters: Mapping[str, Cluster], now: int) -> list[Notice]:
    return [
        Notice(
            "future-data",
            f"The data of {excerpt(name)} runs to {format_time(end)}, and the time here is "
            f"{format_time(now)}. It stands for the present until then. See `gpuhour doctor --stored`.",
        )
        for name, cluster in clusters.items()
        if (end := future_end(cluster, now))
    ][:1]
