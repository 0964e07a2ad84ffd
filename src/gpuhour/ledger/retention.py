"""Which facts can go, so that every day from a time on is still built to the same figures."""

from collections import defaultdict

from gpuhour.ledger.plan import Planner
from gpuhour.model.times import DAY
from gpuhour.store.manifest import Cluster, File

_LAST_DAYS = 2  # a look may straddle midnight


def droppable(cluster: Cluster, kept_from: int) -> list[File]:
    """Nodes always stay. They are few, and a node's price may come from a bill of any earlier month."""
    old = [file for file in cluster.files if file.day < kept_from // DAY and file.kind != "nodes"]
    # A day takes what it lacks from the nearest before it, however long ago that was.
    days = defaultdict(set)
    for file in old:
        days[file.kind, file.source].add(file.day)
    nearest = {key: sorted(own)[-_LAST_DAYS:] for key, own in days.items()}
    # Pods from Prometheus make a day read further for its nodes, which bills are matched to.
    sampled = {file.day for file in cluster.files if (file.kind, file.source) == ("nodes", "prometheus")}
    present = set(plan.files if (plan := Planner("", cluster).moment()) else ())
    return [
        file
        for file in old
        if file.day not in nearest[file.kind, file.source]
        and file not in present
        and ((file.kind, file.source) != ("pods", "prometheus") or file.day in sampled)
    ]
