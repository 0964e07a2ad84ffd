"""What workloads were measured to use of their GPUs. None is unknown, never 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpuhour.model.times import Span

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

LEAST_MEASURED = 0.7  # of a workload's time, for its peak to be believed


@dataclass(frozen=True, slots=True, kw_only=True)
class PodUse:
    """One pod's own readings. A pod on a shared card with no series of its own has none."""

    measured: Sequence[Span] = ()
    working: Sequence[Span] = ()  # any of its cards showed activity, by either metric
    memory_mib: float | None = None  # its peak on one device
    cards_measured: int = 0
    cards_used: int = 0  # that ever showed activity, or held more memory than an idle context does


@dataclass(frozen=True, kw_only=True)
class Server:
    """A model server that reserves GPU memory at start, so that memory used is not memory needed."""

    name: str  # such as vLLM
    weights_mib: float | None = None  # on one device, with all else that is not KV cache
    kv_cache_peak_mib: float | None = None
    missing: Sequence[str] = ()  # the metrics without which either is unknown
    kv_cache_usage: float | None = None  # the most of its cache that was in use, from 0 to 1
    tokens_per_mib: float | None = None  # of cache


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """Over all of a workload's pods. Activity is from 0 to 1, of the device that a pod had."""

    measured_share: float = 0  # of the time that its pods held GPUs, for activity
    memory_measured_share: float = 0
    days: float = 0  # from its first reading to its last, less time that nothing observed
    memory_mib: float | None = None  # the peak on one device
    memory_growing: bool = False  # its peak was still rising at the end of the window
    mean_activity: float | None = None
    p95_activity: float | None = None  # of five-minute means, on the busiest card of each pod
    peak_activity: float | None = None  # the highest five-minute mean
    conflict: bool = False  # the two activity metrics disagreed on a node while it ran there
    server: Server | None = None
    p99_activity: float | None = None
    busiest_hour_activity: float | None = None  # the highest mean of one pod over a clock hour
    device_cards: float = 1  # the largest device that a pod had: under 1 for a MIG instance
    mean_memory_mib: float | None = None
    memory_impossible: bool = False  # a reading was above the device's own memory
    shared: bool = False  # its pods were on devices that others may use too
    # Cards at work in each hour of the window's days, which are the same for every workload. 0 if unmeasured.
    work_by_hour: "NDArray[np.float32] | None" = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Footprints:
    workloads: Mapping[str, Footprint] = field(default_factory=dict)  # by namespace/Kind/name
    pods: Mapping[str, PodUse] = field(default_factory=dict)  # by UID, for the pods of those workloads
