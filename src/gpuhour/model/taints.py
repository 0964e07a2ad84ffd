"""Taints that tell of a node's role or state. Nobody should be advised to tolerate one of state."""

import re
from functools import lru_cache

CORDON = "node.kubernetes.io/unschedulable"
NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
DOWN = (NOT_READY, UNREACHABLE)  # the API server gives every pod a toleration of these, for 300 seconds
CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")  # labels too
_TROUBLE = re.compile(
    r"node\.kubernetes\.io/(unreachable|.*-pressure|network-unavailable|out-of-service)"
    r"|node\.cloudprovider\.kubernetes\.io/.*|karpenter\.sh/unregistered|startup-taint\..*"
    r"|.*(not-ready|unhealthy).*"
)
_LEAVING = re.compile(
    r"ToBeDeletedByClusterAutoscaler|karpenter\.sh/disrupt(ed|ion)"
    r"|aws-node-termination-handler/.*|cloud\.google\.com/impending-node-termination"
)


@lru_cache(maxsize=1024)
def marks_trouble(key: str) -> bool:
    return bool(_TROUBLE.fullmatch(key))


@lru_cache(maxsize=1024)
def marks_leaving(key: str) -> bool:
    return bool(_LEAVING.fullmatch(key))
