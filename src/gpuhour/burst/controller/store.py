"""Our records, typed, over any `Api`. Every write is conditional on the version that was read."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar, cast

from msgspec.structs import replace

from gpuhour.burst.controller import conditions
from gpuhour.burst.resources import resource_of
from gpuhour.kube.client import Object
from gpuhour.kube.resource import EVENTS
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import API_VERSION, GROUP, Custom
from gpuhour.model.burst.plans import Approval, Plan
from gpuhour.model.burst.policies import Policy
from gpuhour.model.errors import BadInput, GpuhourError

FINALIZER = f"{GROUP}/burst"
_TRIES = 5
_SHOWN = (
    "phase",
    "nodes",
    "waiting_pods",
    "cost_per_hour",
)  # kubectl's columns, written even at their default

R = TypeVar("R", Policy, Location, Plan, Approval, Machine)
Conditioned = TypeVar("Conditioned", Policy, Location, Plan, Machine)
log = logging.getLogger(__name__)


class Clock(Protocol):
    def __call__(self) -> float: ...


class Store:
    def __init__(self, api: Api, clock: Clock, new_id: Callable[[], str]) -> None:
        self._api, self._clock, self._new_id = api, clock, new_id
        self._decoded: dict[tuple[str, str], dict[tuple[str, str], Custom | None]] = {}
        self.unreadable: dict[str, set[str]] = {}  # names, by kind
        self.events: Counter[str] = Counter()

    def every(self, kind: type[R], labels: str = "") -> list[R]:
        """One object that cannot be read must not stop the rest, unless it stands for a machine."""
        before, now, unreadable = self._decoded.get((kind.KIND, labels), {}), {}, set()
        for item in self._api.list(resource_of(kind), labels=labels):
            key = item["metadata"]["uid"], item["metadata"]["resourceVersion"]
            try:
                now[key] = before[key] if key in before else kind.read(item)
            except BadInput as error:
                if kind is Machine:
                    raise
                log.warning("%s It is left alone.", error)
                now[key] = None
            if now[key] is None:
                unreadable.add(item["metadata"]["name"])
        self._decoded[kind.KIND, labels], self.unreadable[kind.KIND] = now, unreadable
        return [cast(R, one) for one in now.values() if one]

    def get(self, kind: type[R], name: str) -> R | None:
        item = self._api.get(resource_of(kind), name) if name else None
        return kind.read(item) if item else None

    def again(self, item: R) -> R | None:
        """As it is now. A namesake is another object."""
        found = self.get(type(item), item.name)
        return found if found and found.metadata.uid == item.metadata.uid else None

    def create(self, item: R) -> R:
        return item.read(self._api.create(resource_of(type(item)), item.written()))

    def set(self, item: R, **changes: Any) -> R:
        """Of its status. Nothing is written if nothing changes."""
        status = replace(item.status, **changes)
        if status == item.status:
            return item
        body = replace(item, status=status).written()
        names = zip(status.__struct_fields__, status.__struct_encode_fields__, strict=True)
        shown = {spelt: getattr(status, name) for name, spelt in names if name in _SHOWN}
        body["status"] = shown | body.get("status", {})
        return item.read(self._api.replace(resource_of(type(item)), body, status=True))

    def mark(
        self, item: Conditioned, type: str, status: bool, reason: str, message: str = "", **changes: Any
    ) -> Conditioned:
        before = changes.pop("conditions", item.status.conditions)
        after = conditions.put(before, type, status, reason, message, self._clock())
        return self.set(item, conditions=after, **changes)

    def amend(self, item: R, change: Callable[[R], R]) -> R | None:
        """For a fact that holds whatever happened meanwhile. None if the object is gone."""
        for _ in range(_TRIES):
            try:
                return change(item)
            except Conflict:
                if (found := self.again(item)) is None:
                    return None
                item = found
        raise Conflict(f"{item.KIND} {item.name} keeps changing.")

    def hold(self, item: R) -> R:
        """Its deletion waits for `release`."""
        if FINALIZER in item.metadata.finalizers:
            return item
        return self.set_metadata(item, {"finalizers": [*item.metadata.finalizers, FINALIZER]})

    def release(self, item: R) -> None:
        if FINALIZER in item.metadata.finalizers:
            others = [one for one in item.metadata.finalizers if one != FINALIZER]
            self.set_metadata(item, {"finalizers": others})

    def set_metadata(self, item: R, changes: Mapping[str, object]) -> R:
        merge = {"metadata": {**changes, "resourceVersion": item.metadata.resource_version}}
        return item.read(self._api.patch(resource_of(type(item)), item.name, merge))

    def delete(self, item: Custom) -> None:
        self._api.delete(resource_of(type(item)), item.name, uid=item.metadata.uid)

    def event(self, item: Custom, reason: str, message: str, warning: bool = False) -> None:
        """For people only, so its loss stops nothing."""
        log.log(logging.WARNING if warning else logging.INFO, "%s %s: %s", item.KIND, item.name, message)
        self.events[reason] += 1
        now = conditions.moment(self._clock()).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            # Kubernetes keeps the events of objects that have no namespace in this one.
            "metadata": {"namespace": "default", "name": f"{item.name[:200].rstrip('.-')}.{self._new_id()}"},
            "involvedObject": reference(item),
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "gpuhour-burst"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._api.create(EVENTS, event)
        except GpuhourError as error:
            log.debug("An event was lost: %s", error)


def reference(item: Custom) -> Object:
    return {"apiVersion": API_VERSION, "kind": item.KIND, "name": item.name, "uid": item.metadata.uid}
