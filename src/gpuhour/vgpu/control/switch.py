"""The ConfigMap with the burst switch, which also orders placements.

Before it pins any pod, the controller notes its intent there by compare-and-swap. So of two controllers, or
of a controller and someone who turns the switch, one loses and must look again. An intent names the pod's
version, so whoever finds it can carry it out, and it can happen only once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import msgspec

from gpuhour.kube.client import Forbidden, KubeClient, Object
from gpuhour.kube.config import load_target
from gpuhour.kube.resource import CONFIG_MAPS
from gpuhour.kube.write import Api, Writer
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.vgpu import SWITCH, Policy
from gpuhour.placement.virtual import Seat
from gpuhour.vgpu.control.tenants import Tenant, fetch, seated

NAME = "gpuhour-vgpu"
PLACING = "gpuhour.io/vgpu-placing"
_MOST_NAMED = 30


class Intent(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    version: str
    node: str
    card: str
    policy: Policy

    @property
    def seat(self) -> Seat:
        return Seat(self.node, self.card)


class Switch(NamedTuple):
    namespace: str
    version: str
    burst: bool
    intents: list[Intent]


@contextmanager
def connected(kubeconfig: str | None, context: str | None) -> Iterator[Api]:
    """With the user's own credentials."""
    with closing(KubeClient(load_target(kubeconfig, context))) as client:
        yield Writer(client, timeout=40)  # the webhook may take 25 s to list the pods


def _value(config_map: Object) -> object:
    return (config_map.get("data") or {}).get(SWITCH, "false")


def is_on(config_map: Object) -> bool:
    value = _value(config_map)
    if value not in ("true", "false"):
        raise BadInput(f'{SWITCH} in the ConfigMap {NAME} is {excerpt(value)}. Write "true" or "false".')
    return value == "true"


def intents_of(config_map: Object) -> list[Intent]:
    text = (config_map["metadata"].get("annotations") or {}).get(PLACING, "[]")
    try:
        return msgspec.json.decode(text, type=list[Intent])
    except (msgspec.DecodeError, RecursionError):
        return []  # not ours, then, and the next placement replaces it


def read_switch(api: Api, namespace: str) -> Switch:
    return _switch(_config_map(api, namespace))


def note(api: Api, switch: Switch, intents: Sequence[Intent]) -> Switch:
    """Raises Conflict if anything has changed since `switch` was read."""
    text = msgspec.json.encode(intents).decode() if intents else None
    merge = {"metadata": {"resourceVersion": switch.version, "annotations": {PLACING: text}}}
    return _switch(api.patch(CONFIG_MAPS, NAME, merge, switch.namespace))


def turn(api: Api, namespace: str, on: bool) -> bool:
    """False if it stood so already."""
    old, change = _config_map(api, namespace), {"data": {SWITCH: str(on).lower()}}
    if _value(old) == _value(change):
        return False
    try:
        api.patch(CONFIG_MAPS, NAME, change, namespace)
    except Forbidden:
        with suppress(Forbidden):
            review(api, old, old | change)  # in the webhook's own words, and not cut short
        raise
    return True


def review(api: Api, old: Object | None, new: Object | None) -> None:
    """Refuses a change that would leave pods running under a policy that the switch no longer gives.

    If an intent is noted after this, the API server's write conflicts, and it asks again.
    """
    intents = intents_of(old) if old else []
    if old and new and intents != intents_of(new):
        raise BadInput(f"The annotation {PLACING} is the controller's. Leave it as it is, and try again.")
    if new is None:
        action, affected = f"The ConfigMap {NAME} cannot be deleted", {Policy.ISOLATED, Policy.BURST}
    elif is_on(new):
        action, affected = "Burst cannot be switched on", {Policy.ISOLATED}
    else:
        action, affected = "Burst cannot be switched off", {Policy.BURST}
    # Intents first: one that is carried out meanwhile is then in the list.
    pods = {}
    for intent in (one for one in intents if one.policy in affected):
        one = fetch(api, intent.namespace, intent.name, intent.uid)
        if one and one.version == intent.version:
            pods[one.uid] = one
    pods |= {one.uid: one for one in seated(api) if one.policy in affected}
    if pods:
        policies = " or ".join(f"{policy:d}" for policy in sorted(affected))
        raise BadInput(
            f"{action} while these run under policy {policies}: {listed(pods.values())}. "
            "Scale them to zero or delete them first."
        )


def listed(pods: Iterable[Tenant]) -> str:
    counts = sorted(Counter(one.workload for one in pods).items())
    named = [f"{name} ({count} pod{'s' * (count > 1)})" for name, count in counts[:_MOST_NAMED]]
    more = len(counts) - len(named)
    return ", ".join(named) + (f" and {more} more, which `gpuhour vgpu burst status` lists" if more else "")


def _config_map(api: Api, namespace: str) -> Object:
    if (found := api.get(CONFIG_MAPS, NAME, namespace)) is None:
        raise BadInput(
            f"There is no ConfigMap {NAME} in the namespace {excerpt(namespace, 63)}. "
            "Installing or upgrading the chart gpuhour-vgpu makes it, in the release's namespace."
        )
    return found


def _switch(found: Object) -> Switch:
    meta = found["metadata"]
    return Switch(meta["namespace"], meta["resourceVersion"], is_on(found), intents_of(found))
