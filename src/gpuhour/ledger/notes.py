"""What the ledger had to assume or leave out, gathered by day and worded once for a report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpuhour.model.report import Notice

_NAMED = 4
_KEPT = 1000

MESSAGES = {
    "unknown-accelerator": "{} may be an accelerator, and is neither counted nor priced. Under `resources` "
    "in gpuhour.yaml, give its cards per unit, or 0 if it is not one.",
    "uncounted-cards": "{} has GPUs that nothing advertises or counts (an invalid MIG layout, or no device "
    "plugin), so they are neither counted nor priced.",
    "unpriced": "No price for {}: those hours are unpriced, not free. Import a rate card.",
    "burst-without-record": "No record of the burst node {} was collected, so it is unpriced, not free. Scan "
    "again, or import `kubectl get burstplans,burstmachines -o json`.",
    "latest-billed-rate": "Hours of {} that no bill covers yet are estimated at each node's latest "
    "billed rate.",
    "converted": "Converted at your exchange rates: {}.",
    "list-price": "Estimated from list prices ({}), before any discount. Import a bill or a rate card.",
    "spot-at-list-price": "Spot nodes in {} are priced on demand, which overstates them. Add a rate card "
    "row with `capacity_type: spot`.",
    "list-price-region": "List prices are another region's, and usually lower than those of {}.",
    "no-node-labels": "No labels are known for {}, so pool, spot and GPU sharing may be missed. `gpuhour "
    "doctor` prints the kube-state-metrics flag that exports them.",
    "inferred-node": "The instance type of {} is inferred from its processors and cards.",
    "inferred-sharing": "No label says how {} shares its cards, so they are counted from DCGM.",
    "claims-unseen": "DRA claims or GPU fractions on {} are not in the history, so time that no known pod "
    "held there is unobserved rather than idle.",
    "pod-without-node": "GPU pods ran on {}, of which no GPU is known, so they are not counted. Import "
    "the nodes too.",
    "unknown-card-memory": "Pods on {} ask for MiB of a card whose memory is unknown, so each is charged a "
    "whole card or an equal share of one.",
    "oversubscribed": "Pods on {} held more than the cards there, so their shares are scaled down to fit.",
    "telemetry-conflict": "On {}, engine activity read 0 for an hour or more while GPU utilisation was "
    "over half. GPU utilisation is used for that time; do not reclaim those GPUs, and restart "
    "dcgm-exporter.",
    "gpu-utilization-fallback": "{} report no engine activity, so GPU utilisation (DCGM_FI_DEV_GPU_UTIL) "
    "is used, which reads higher.",
    "shared-activity": "On {}, DCGM does not say which pod did the work. It counts for the node, pool and "
    "total, and is unknown for each owner.",
    "borrowed-compute": "On {}, pods with virtual GPUs borrowed compute beyond their share. They pay for "
    "their share and show 100% at most, so some of the idle time there was at work.",
    "usage-without-node": "DCGM series from {} match no node, so they are not used. Set NODE_NAME on "
    "dcgm-exporter.",
}


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, set[str]] = defaultdict(set)

    def add(self, code: str, *subjects: str) -> None:
        if subjects:
            self._subjects[code].update(subjects)

    def extend(self, others: Iterable[Mapping[str, list[str]]]) -> None:
        for other in others:
            for code, subjects in other.items():
                self.add(code, *subjects)

    def as_lists(self) -> dict[str, list[str]]:
        return {code: sorted(subjects)[:_KEPT] for code, subjects in self._subjects.items()}

    def notices(self) -> list[Notice]:
        lists = self.as_lists()
        return [
            Notice(code, message.format(_some(lists[code])))
            for code, message in MESSAGES.items()
            if code in lists
        ]


def _some(subjects: list[str]) -> str:
    more = len(subjects) - _NAMED
    tail = "" if more <= 0 else " and many more" if len(subjects) == _KEPT else f" and {more} more"
    return ", ".join(subjects[:_NAMED]) + tail
