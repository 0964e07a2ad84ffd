"""The DaemonSets that the burst taint keeps off a node, and how to let each one on."""

import json
import re
from collections.abc import Iterator, Sequence
from shlex import quote

import msgspec

from gpuhour.kube.client import Object
from gpuhour.model.burst.meta import TAINT
from gpuhour.model.checks import Check
from gpuhour.model.scheduling import Toleration
from gpuhour.model.taints import CONTROL_PLANE
from gpuhour.placement.node_rules import Taint, tolerates

TOLERATION = {"key": TAINT["key"], "operator": "Exists", "effect": TAINT["effect"]}
_NETWORK = re.compile(r"kube-proxy|flannel|calico-node|cilium|canal|kube-router|antrea|weave-net|multus|ovn")
_GPU = re.compile(r"nvidia|gpu-feature|gpu-operator|node-feature-discovery|nfd-worker|amdgpu|device-plugin")
_ADVERTISER = re.compile(r"device-plugin|dra-driver")


def daemon_checks(daemons: Sequence[Object]) -> Iterator[Check]:
    barred = [one for one in daemons if _is_barred(one)]
    operated = [one for one in barred if _owned_by(one) == "ClusterPolicy"]
    needed = [one for one in barred if one not in operated and _is_needed(one)]
    others = [one for one in barred if one not in operated and one not in needed]
    if operated:
        kept = _pod(operated[0]).get("tolerations") or []
        yield Check(
            "GPU Operator",
            "fail",
            f"A burst node would never advertise a GPU, as its taint keeps off {_names(operated)}.",
            "The operator undoes a patch of its DaemonSets, so add this to its Helm values:\n"
            "daemonsets:\n  tolerations:\n" + "\n".join(f"  - {json.dumps(t)}" for t in [*kept, TOLERATION]),
        )
    if needed:
        detail = f"A burst node needs {_names(needed)} for its network or its GPUs, and its taint bars them."
        yield Check("needed DaemonSets", "fail", detail, _cure(needed))
    if others:
        yield Check("other DaemonSets", "warn", f"Burst nodes will not run {_names(others)}.", _cure(others))
    if not barred:
        yield Check("DaemonSets", "ok", "None is kept off a burst node by its taint.")
    if not any(_ADVERTISER.search(_words(one)) for one in daemons):
        yield Check(
            "device plugin",
            "warn",
            "No DaemonSet looks like a device plugin. A node that advertises no GPU is removed again.",
            "Install the GPU Operator or a device plugin, or start one from the machines' image.",
        )


def _pod(daemon: Object) -> Object:
    spec: Object = daemon["spec"]["template"]["spec"]
    return spec


def _is_barred(daemon: Object) -> bool:
    selector = _pod(daemon).get("nodeSelector") or {}
    if selector.get("kubernetes.io/os", "linux") != "linux" or any(key in selector for key in CONTROL_PLANE):
        return False
    tolerations = msgspec.convert(_pod(daemon).get("tolerations") or (), tuple[Toleration, ...])
    return not tolerates(tolerations, Taint(**TAINT))


def _words(daemon: Object) -> str:
    images = (one.get("image", "").rpartition("/")[2] for one in _pod(daemon)["containers"])
    return " ".join((daemon["metadata"]["name"], *images))


def _is_needed(daemon: Object) -> bool:
    words = _words(daemon)
    return bool(_NETWORK.search(words) or _GPU.search(words)) and "exporter" not in words


def _owned_by(daemon: Object) -> str:
    return next((one["kind"] for one in daemon["metadata"].get("ownerReferences") or ()), "")


def _names(daemons: Sequence[Object]) -> str:
    return ", ".join("{namespace}/{name}".format(**one["metadata"]) for one in daemons)


def _cure(daemons: Sequence[Object]) -> str:
    lines = [
        "Add this toleration in the chart or operator of each, or patch them, which restarts their pods:"
    ]
    for one in daemons:
        # A merge would replace the tolerations that it has.
        path, value = ("/-", TOLERATION) if _pod(one).get("tolerations") else ("", [TOLERATION])
        patch = [{"op": "add", "path": f"/spec/template/spec/tolerations{path}", "value": value}]
        text = quote(json.dumps(patch, separators=(",", ":")))
        lines.append(
            "kubectl -n {namespace} patch daemonset {name} --type json -p ".format(**one["metadata"]) + text
        )
    return "\n".join(lines)
