"""A cluster in memory, and a judge of its cards that shares no code with the controller."""

import json
from collections import defaultdict

from gpuhour.burst.simulated.api import MemoryApi, merged
from gpuhour.kube.resource import CONFIG_MAPS, EVENTS, NODES, PODS
from gpuhour.model.vgpu import CARD, CARDS, CORES, MEMORY, NODE, POLICY, SWITCH
from gpuhour.services.mirror import key_of
from gpuhour.vgpu.control import admitting
from gpuhour.vgpu.control.controller import Controller
from gpuhour.vgpu.control.switch import NAME
from gpuhour.vgpu.control.tenants import TenantMirror
from tests.lab import manifests
from tests.vgpu.control.installed import NAMESPACE, offered


def patched(item, patch):
    item = json.loads(json.dumps(item))
    for step in patch:
        *path, last = (int(part) if part.isdigit() else part for part in step["path"].split("/")[1:])
        place = item
        for part in path:
            place = place[part]
        place[last] = step["value"]
    return item


def admitted(pod, burst=None, volcano=False):
    return patched(pod, admitting.admit(pod, lambda: burst, lambda: volcano).patch)


def judge(nodes, pods):
    """No card is past its memory or 100%, or has two policies. Gives the policies in use."""
    sizes = {
        card["uuid"]: card.get("memoryMiB")
        for node in nodes
        for card in json.loads(node["metadata"]["annotations"].get(CARDS, "[]"))
    }
    cards = defaultdict(list)
    for pod in pods:
        noted = pod["metadata"].get("annotations", {})
        if CARD in noted and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            cards[noted[CARD]] += [
                (noted[POLICY], c["resources"]["limits"]) for c in pod["spec"]["containers"]
            ]
    for card, held in cards.items():
        assert sum(int(limits.get(MEMORY, 0)) for _, limits in held) * 128 <= sizes[card], (card, held)
        assert sum(int(limits.get(CORES, 0)) for _, limits in held) <= 100, (card, held)
        assert len({policy for policy, _ in held}) == 1, (card, held)
    return {held[0][0] for held in cards.values()}


class World:
    def __init__(self, burst=False):
        self.now = 1_800_000_000.0
        self.api = MemoryApi(lambda: self.now)
        switch = manifests.resource("ConfigMap", namespace=NAMESPACE, name=NAME)
        self.api.create(CONFIG_MAPS, switch | {"data": {SWITCH: str(burst).lower()}})
        self._mirror, self._seen = TenantMirror(), {}
        self.controller = self.new_controller()

    def new_controller(self, api=None, look=None):
        return Controller(api or self.api, NAMESPACE, look or self.look, lambda: self.now)

    def look(self):
        items = {key_of(item): item for item in self.api.items(NODES) + self.api.items(PODS)}
        for key in self._seen.keys() - items.keys():
            self._mirror.remove(key)
        for key, item in items.items():
            if self._seen.get(key) is not item:
                self._mirror.put(item, int(self.now))
        self._seen = items
        return self._mirror.sight(int(self.now))

    def node(self, name, cards=1, units=128, unhealthy=(), capacity=None, labels=None, **changes):
        amounts, annotations = offered(name, cards, units, unhealthy)
        made = manifests.node(name, amounts | (capacity or {}), labels or {}, annotations, "")
        self.api.create(NODES, merged(made, changes))

    def add(self, *pods):
        """A second apart, through the webhook."""
        for one in pods:
            self.now += 1
            self.api.create(PODS, admitted(one))

    def pod(self, name):
        return self.api.item(PODS, name, "default")

    def change(self, name, merge):
        self.api.force(PODS, self.pod(name), merge)

    def bind(self, name):
        self.change(name, {"spec": {"nodeName": self.pod(name)["metadata"]["annotations"][NODE]}})

    def place(self, *pods):
        """The card of each pod that has one, after adding these."""
        self.add(*pods)
        assert not all(self.controller.run_pass() for _ in range(5)), "it never comes to rest"
        judge(self.api.items(NODES), self.api.items(PODS))
        noted = {
            one["metadata"]["name"]: one["metadata"].get("annotations", {}) for one in self.api.items(PODS)
        }
        return {name: its[CARD].removeprefix("GPU-") for name, its in noted.items() if CARD in its}

    def events(self, name, reason=""):
        return [
            one["message"]
            for one in self.api.items(EVENTS)
            if one["involvedObject"]["name"] == name and reason in ("", one["reason"])
        ]
