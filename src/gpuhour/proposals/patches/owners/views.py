"""An owner as far as it is known: as it was kept, or as its pods show that it must be."""

import copy
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from gpuhour.model.facts import NamedContainer, Pod
from gpuhour.model.names import Labels
from gpuhour.model.owners import OwnerKind, Path
from gpuhour.model.taints import DOWN
from gpuhour.proposals.patches.owners.amounts import has_gpus, respelled
from gpuhour.proposals.patches.owners.subject import Subject, is_described

Json = dict[str, Any]

_INJECTED = re.compile(r"istio-(proxy|init|validation)|linkerd-(proxy|init)|queue-proxy|vault-agent(-init)?")
_REPLICA = re.compile(r"-(master|worker|chief|ps|evaluator|launcher)-\w+$")
_BARE_TEMPLATE = OwnerKind("", "", "", ("spec",))


@dataclass(frozen=True)
class View:
    body: Json
    kind: OwnerKind
    placed: bool = True  # False when the body is a pod template, whose place in the owner is not known

    def sites(self) -> list[Path]:
        """Its pod specs that have GPUs, or all of them when none has."""
        specs = self.kind.pod_specs(self.body)
        with_gpus = [path for path, spec in specs if any(has_gpus(one) for _, one in containers(spec))]
        if self.kind.kind == "InferenceService":
            return with_gpus or [path for path, _ in specs[:1]]
        return with_gpus or [path for path, _ in specs]


def containers(spec: Json) -> list[tuple[Path, Json]]:
    """With their paths in the pod spec. KServe's `model` is a container in all but name."""
    found: list[tuple[Path, Json]] = [(("model",), spec["model"])] if "model" in spec else []
    for part in ("containers", "initContainers"):
        found += (((part, index), one) for index, one in enumerate(spec.get(part, ())))
    return found


def view_of(subject: Subject) -> View:
    if subject.seen and subject.kind:
        metadata = {"labels": subject.seen.labels, "annotations": subject.seen.annotations}
        view = View({"metadata": metadata, "spec": subject.seen.get("spec", {})}, subject.kind)
        # A Rollout may borrow a Deployment's template, and KServe may take the GPUs from a runtime.
        held = [one for _, spec in view.kind.pod_specs(view.body) for _, one in containers(spec)]
        if held and (
            any(map(has_gpus, held)) or not any(map(has_gpus, _spec(subject.pods[-1])["containers"]))
        ):
            return view
    elif subject.kind and (body := _inferred(subject, subject.kind)):
        return View(body, subject.kind)
    return View(_template(subject.pods[-1]), _BARE_TEMPLATE, placed=False)


def _inferred(subject: Subject, kind: OwnerKind) -> Json | None:
    newest = subject.pods[-1]
    if kind.kind == "InferenceService":
        return _predictor(newest)
    if kind.kind == "Notebook":
        return {"metadata": _template(newest)["metadata"], "spec": {"template": {"spec": _spec(newest)}}}
    if len(kind.specs) == 1 and "*" not in kind.specs[0]:
        return _nested(kind.specs[0].split(".")[:-1], _template(newest))
    if kind.group == "ray.io":
        groups = _ray_groups(subject)
        return groups and _nested(kind.specs[0].split(".")[:-3], groups)
    if kind.group == "kubeflow.org":
        roles = {_role(pod): {"template": _template(pod)} for pod in subject.pods}
        return None if "" in roles else _nested(kind.specs[0].split(".")[:2], roles)
    return None


def _ray_groups(subject: Subject) -> Json | None:
    """Pods do not show the order of worker groups, so only one is placed: first, and behind a test."""
    found: Json = {}
    workers = {}
    for pod in subject.pods:
        labels = Labels(pod.labels)
        if labels.get("ray.io/node-type") == "head":
            found["headGroupSpec"] = {"template": _template(pod)}
        else:
            workers[labels.get("ray.io/group")] = _template(pod)
    if workers:
        found["workerGroupSpecs"] = [{"groupName": name, "template": one} for name, one in workers.items()]
    return None if len(workers) > 1 or "" in workers else found


def _role(pod: Pod) -> str:
    role = Labels(pod.labels).get("training.kubeflow.org/replica-type", "pytorch-replica-type").lower()
    role = role or (named[1] if (named := _REPLICA.search(pod.name)) else "")
    return "PS" if role == "ps" else role.capitalize()


def _predictor(pod: Pod) -> Json | None:
    spec = _spec(pod)
    model = next((one for one in spec.pop("containers") if one["name"] == "kserve-container"), None)
    if model is None or (pod.labels or {}).get("component", "predictor") != "predictor":
        return None
    spec.pop("initContainers", None)
    # The pod's arguments are the runtime's and the model's together, so the model's cannot be counted.
    return {
        "spec": {
            "predictor": {**spec, **_template(pod)["metadata"], "model": {"resources": model["resources"]}}
        }
    }


def _nested(names: list[str], value: Json) -> Json:
    for name in reversed(names):
        value = {name: value}
    return value


def _template(pod: Pod) -> Json:
    own = {"labels": pod.labels, "annotations": pod.annotations} if is_described(pod) else {}
    return {"metadata": {part: dict(found) for part, found in own.items() if found}, "spec": _spec(pod)}


def _spec(pod: Pod) -> Json:
    stated = pod.scheduling
    kept = "nodeSelector", "affinity", "schedulerName"
    spec: Json = {name: copy.deepcopy(stated[name]) for name in kept if name in stated}
    if pod.workload_kind == "DaemonSet":
        spec.pop("affinity", None)  # its controller pins each pod to a node there
    if own := [one for one in stated.get("tolerations", ()) if not _is_given(one, pod)]:
        spec["tolerations"] = copy.deepcopy(own)
    asked = {name: f"{amount:.3f}".rstrip("0").rstrip(".") for name, amount in pod.requests.items()}
    devices = {
        name: amount for name, amount in asked.items() if has_gpus({"resources": {"limits": {name: amount}}})
    }
    named = [one for one in pod.containers or () if not _INJECTED.fullmatch(one.name)]
    spec["containers"] = []
    for one in named or [NamedContainer("", asked, devices)]:
        spec.setdefault("initContainers" if one.init else "containers", []).append(_container(one))
    return spec


def _is_given(toleration: Json, pod: Pod) -> bool:
    """By the API server or the DaemonSet controller, and so not in the template."""
    if pod.workload_kind == "DaemonSet":
        return str(toleration.get("key")).startswith("node.kubernetes.io/")
    return toleration.get("key") in DOWN and toleration.get("tolerationSeconds") == 300


def _container(one: NamedContainer) -> Json:
    sides = {"requests": one.requests, "limits": one.limits}
    resources = {side: {respelled(k): v for k, v in found.items()} for side, found in sides.items() if found}
    launch = {"launch": msgspec.to_builtins(one.launch)} if one.launch else {}
    return {"name": one.name, "resources": resources, **launch}
