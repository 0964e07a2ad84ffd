"""`Api` in memory. One contract test holds it and `Writer` to what a real API server does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from gpuhour.kube.client import Object
from gpuhour.kube.resource import BUDGETS, PODS, Resource
from gpuhour.kube.write import Conflict, EvictionRefused
from gpuhour.model.burst.meta import GROUP
from gpuhour.model.cluster import FINISHED
from gpuhour.model.errors import BadInput
from gpuhour.model.times import format_time

_SERVERS_OWN = ("uid", "creationTimestamp", "deletionTimestamp", "generation", "resourceVersion")
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


def _copy(item: Any) -> Any:
    return _decode(_encode(item))


def merged(old: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, Mapping):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key), value)
    return new


def is_ready(item: Object) -> bool:
    conditions = item.get("status", {}).get("conditions", ())
    return any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)


def _has_labels(item: Object, selector: str) -> bool:
    labels = item["metadata"].get("labels", {})
    for term in filter(None, selector.split(",")):
        key, equals, value = term.partition("=")
        if not (labels.get(key) == value if equals else (key.lstrip("!") in labels) != key.startswith("!")):
            return False
    return True


def _has_fields(item: Object, selector: str) -> bool:
    for term in filter(None, selector.split(",")):
        path, _, value = term.partition("=")
        part, _, name = path.partition(".")
        if item.get(part, {}).get(name, "") != value:
            return False
    return True


class MemoryApi:
    """A stored object is never changed in place, so `items` can hand it out uncopied."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._kinds: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        self._version = 0
        self.changes: Counter[str] = Counter()  # by kind

    def items(self, resource: Resource) -> list[Object]:
        """For the simulation's own use: do not change them."""
        return [*self._kinds[resource.kind].values()]

    def item(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        return self._kinds[resource.kind].get((namespace, name))

    def force(self, resource: Resource, item: Object, merge: Mapping[str, object] | None) -> None:
        """As a kubelet or the scheduler may: change any field, or with None remove it at once."""
        key = _key(item)
        if merge is None:
            self._drop(resource, key)
        else:
            self._put(resource, merged(self._kinds[resource.kind][key], merge))

    def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        found: Object | None = _copy(self.item(resource, name, namespace))
        return found

    def create(self, resource: Resource, item: Object) -> Object:
        item = _copy(item)
        if _key(item) in self._kinds[resource.kind]:
            raise Conflict(f"{resource.kind} {item['metadata']['name']} already exists.")
        item["metadata"] |= {"uid": f"uid-{self._version + 1}", "creationTimestamp": self._now()}
        if resource.group == GROUP:
            item["metadata"]["generation"] = 1
            item.pop("status", None)
        elif resource == PODS:
            item["status"] = {"phase": "Pending"}
        created: Object = _copy(self._put(resource, item))
        return created

    def replace(self, resource: Resource, item: Object, status: bool = False) -> Object:
        if not item["metadata"].get("resourceVersion"):
            raise ValueError(
                f"{resource.kind} {item['metadata']['name']} would be replaced whatever its version."
            )
        return self._update(resource, _copy(item), status)

    def patch(
        self, resource: Resource, name: str, merge: Mapping[str, object], namespace: str = ""
    ) -> Object:
        if (old := self.item(resource, name, namespace)) is None:
            raise Conflict(f"{resource.kind} {name} is not found.")
        return self._update(resource, merged(old, _copy(merge)), status=False)

    def delete(self, resource: Resource, name: str, namespace: str = "", uid: str = "") -> None:
        old = self.item(resource, name, namespace)
        if old is None or uid not in ("", old["metadata"]["uid"]) or "deletionTimestamp" in old["metadata"]:
            return
        meta, grace = old["metadata"], 0
        if resource == PODS and old["spec"].get("nodeName") and old["status"]["phase"] not in FINISHED:
            grace = old["spec"].get("terminationGracePeriodSeconds", 30)
        if grace or meta.get("finalizers"):
            marks: Object = {"deletionTimestamp": self._now(grace)}
            if "generation" in meta:
                marks["generation"] = meta["generation"] + 1
            self._put(resource, old | {"metadata": meta | marks})
        else:
            self._drop(resource, (namespace, name))

    def evict(self, namespace: str, name: str, uid: str) -> None:
        pod = self.item(PODS, name, namespace)
        if pod and pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
            budgets = [one for one in self.items(BUDGETS) if _covers(one, pod)]
            if len(budgets) > 1:
                raise EvictionRefused("This pod has more than one PodDisruptionBudget.")
            for budget in budgets:
                healthy, needed = self.healthy(budget), budget["spec"]["minAvailable"]
                if healthy - is_ready(pod) < needed:
                    raise EvictionRefused(
                        f"The disruption budget {budget['metadata']['name']} needs {needed} healthy pods "
                        f"and has {healthy} currently"
                    )
        self.delete(PODS, name, namespace, uid)

    def healthy(self, budget: Object) -> int:
        pods = (pod for pod in self.items(PODS) if _covers(budget, pod))
        return sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods)

    def _update(self, resource: Resource, new: Object, status: bool) -> Object:
        key, version = _key(new), new["metadata"].get("resourceVersion")
        old = self._kinds[resource.kind].get(key)
        if old is None or version != old["metadata"]["resourceVersion"]:
            raise Conflict(f"{resource.kind} {key[1]} has changed or is gone.")
        before = old["metadata"]
        if status:
            new = old | {"status": new.get("status", {})}
        else:
            meta = {
                name: value for name, value in new["metadata"].items() if value and name not in _SERVERS_OWN
            }
            meta |= {name: before[name] for name in _SERVERS_OWN if name in before}
            if "deletionTimestamp" in meta and {*meta.get("finalizers", ())} - {
                *before.get("finalizers", ())
            }:
                raise BadInput(f"{resource.kind} {key[1]} is being deleted, and takes no new finalizer.")
            if "generation" in meta and new.get("spec") != old.get("spec"):
                meta["generation"] += 1
            new = merged(new | {"metadata": meta}, {"status": None})
            new |= {"status": old["status"]} if "status" in old else {}
        if new != old:
            new = self._put(resource, new)
        if (
            "deletionTimestamp" in before
            and before.get("finalizers")
            and not new["metadata"].get("finalizers")
        ):
            self._drop(resource, key)
        updated: Object = _copy(new)
        return updated

    def _put(self, resource: Resource, item: Object) -> Object:
        self._version += 1
        self.changes[resource.kind] += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self._version)}}
        self._kinds[resource.kind][_key(item)] = item
        return item

    def _drop(self, resource: Resource, key: tuple[str, str]) -> None:
        self.changes[resource.kind] += 1
        self._kinds[resource.kind].pop(key, None)

    def _now(self, later: int = 0) -> str:
        return format_time(int(self._clock()) + later)

    def list(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> list[Object]:
        kept: Iterable[Object] = (
            item
            for key, item in sorted(self._kinds[resource.kind].items())
            if namespace in ("", key[0])
            and (not labels or _has_labels(item, labels))
            and (not fields or _has_fields(item, fields))
        )
        return _copy([*kept])  # type: ignore[no-any-return]


def _key(item: Object) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _covers(budget: Object, pod: Object) -> bool:
    labels = budget["spec"]["selector"]["matchLabels"]
    return _key(budget)[0] == _key(pod)[0] and labels.items() <= pod["metadata"].get("labels", {}).items()
