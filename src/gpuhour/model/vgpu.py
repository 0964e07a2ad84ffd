"""The public names of virtual GPUs, and what a container is promised."""

from dataclasses import dataclass
from enum import IntEnum

MEMORY = "volcano.sh/gpu-mem.128Mi"
CORES = "volcano.sh/gpu-core.percentage"
UNIT_MIB = 128
BURST_LABEL = "xgpu.burst/enabled"
SWITCH = "enabled_xgpu_burst"

# On a node, by its device plugin: a JSON list of {"uuid", "index", "model", "memoryMiB", "healthy"}.
# `memoryMiB` is what can be shared out, a multiple of UNIT_MIB.
CARDS = "gpuhour.io/vgpu-cards"
# On a pod, by the controller as it lifts the gate: the card's UUID, and the policy's number.
CARD = "gpuhour.io/vgpu-card"
POLICY = "gpuhour.io/vgpu-policy"
NODE = "gpuhour.io/vgpu-node"  # the card's node, to which the pod is pinned. POLICY is a label too
GATE = "gpuhour.io/vgpu"

# Served by each node, for each container. Beside Prometheus's own target labels, they carry these.
METRIC_LABELS = ("node", "uuid", "gpu", "workload_namespace", "workload_pod", "workload_container", "policy")
USE_METRIC = "gpuhour_vgpu_compute_use_ratio"  # of the whole card, 0 to 1; absent when unknown
REQUEST_METRIC = "gpuhour_vgpu_compute_request_ratio"  # absent under policy 0
MEMORY_METRIC = "gpuhour_vgpu_memory_used_bytes"
QUOTA_METRIC = "gpuhour_vgpu_memory_quota_bytes"


class Policy(IntEnum):
    """How compute is managed. Memory is a hard quota under each."""

    MEMORY_ONLY = 0
    ISOLATED = 1
    BURST = 6


POLICIES = {str(policy.value): policy for policy in Policy}  # as the annotation POLICY spells them


@dataclass(frozen=True)
class Limits:
    card: str  # its UUID, as NVML gives it
    policy: Policy
    percent: int  # 0 under MEMORY_ONLY
    quota_bytes: int


@dataclass(frozen=True)
class Holder:
    namespace: str
    pod: str
    container: str
    pod_uid: str = ""
