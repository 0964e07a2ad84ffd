"""Placeholder pods, which make home's autoscaler try again.

An autoscaler tries only while a pod waits, and burst has just placed the pods that did. A placeholder asks
for what one of them asks for, without the burst toleration. Once it has a node, it holds that node until the
drain begins.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from gpuhour.burst.controller import conditions
from gpuhour.burst.controller.retiring import leaving_for
from gpuhour.burst.controller.sight import Sight
from gpuhour.burst.controller.store import reference
from gpuhour.burst.controller.tools import Tools
from gpuhour.burst.planning.view import View
from gpuhour.kube.client import Object
from gpuhour.kube.resource import PODS
from gpuhour.kube.write import Conflict
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import GROUP, TAINT, find
from gpuhour.model.errors import AccessRefused, BadInput
from gpuhour.model.facts import Pod
from gpuhour.model.scheduling import REQUIRED

PLACEHOLDER = f"{GROUP}/placeholder-for"  # a label, whose value is the burst node
_PROBE_SECONDS = 900  # as long as an autoscaler waits for a node
_REST_SECONDS = 900
_RETRY_SECONDS = 15


class Probes:
    """Those of one pass. A placeholder that no loop asks for is deleted at its end."""

    def __init__(self, tools: Tools, sight: Sight) -> None:
        self._tools, self._sight = tools, sight
        self._wanted: set[str] = set()
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in sight.state.pods:
            if pod.namespace == tools.namespace and (node := (pod.labels or {}).get(PLACEHOLDER)):
                self._pods[node].append(pod)

    def view(self, machine: Machine) -> View:
        """Without the placeholders that would give way to its pods, or are doing so to another's."""
        draining = {
            node for node, one in self._sight.records.machines.items() if one.status.phase == "Draining"
        }
        going = [pod for node in draining for pod in self._pods.get(node, ())]
        return self._sight.view(frozenset(pod.uid for pod in (*self._giving_way(machine), *going)))

    def keep(self, machine: Machine) -> None:
        self._wanted.add(machine.spec.node)

    def run(self, machine: Machine, pods: Sequence[Pod]) -> Machine:
        """By turns with a rest, since a node that has room for only some of the pods is paid for in vain."""
        store, node, now = self._tools.store, machine.spec.node, self._sight.records.at
        before = machine.status.conditions
        if any(self._is_returning(one) for one in self._sight.records.machines.values()):
            self.keep(machine)
            return machine
        if conditions.lasted(before, "Probing", True, _PROBE_SECONDS, now):
            return store.mark(machine, "Probing", False, "Resting", "Home added too few nodes, or none.")
        if not conditions.holds(before, "Probing"):
            if find(before, "Probing") and not conditions.lasted(
                before, "Probing", False, _REST_SECONDS, now
            ):
                return machine
            machine = store.mark(machine, "Probing", True, "Placeholders", "They wait for a node at home.")
            store.event(
                machine, "Probing", f"Placeholders for the pods of {node} ask home's autoscaler for a node."
            )
        wanted = {f"{node}-{sha256(pod.uid.encode()).hexdigest()[:6]}": pod for pod in pods}
        present = {pod.name for pod in self._pods.get(node, ())}
        try:
            for name in wanted.keys() - present:
                if self._tools.due("placeholder", name, _RETRY_SECONDS):
                    self._create(machine, name, wanted[name])
        except (AccessRefused, BadInput) as error:
            store.event(machine, "ProbeRefused", str(error), warning=True)
            return store.mark(machine, "Probing", False, "Refused", str(error))
        self.keep(machine)
        return machine

    def give_way(self, machine: Machine) -> None:
        """To the pods that its drain evicts. One that waits would be first in line for their room."""
        own = self._pods.get(machine.spec.node, [])
        self._delete(self._giving_way(machine) if self._is_returning(machine) else own)

    def clear_unwanted(self) -> None:
        for node in self._pods.keys() - self._wanted:
            self._delete(self._pods[node])
        self._delete(self._in_the_way())

    def _in_the_way(self) -> list[Pod]:
        """Of a real pod, which could preempt them only if they have a priority class."""
        own = [pod for pods in self._pods.values() for pod in pods]
        hidden, bound = frozenset(pod.uid for pod in own), [pod for pod in own if pod.node]
        if not bound or not (waiting := [pod for pod in self._sight.waiting if pod.uid not in hidden]):
            return []
        as_it_is, engine = self._sight.view().engine, self._sight.view(hidden).engine
        homeless = (
            pod
            for pod in waiting
            if pod.waiting_reason == "Unschedulable" and not as_it_is.check(pod).nodes.any()
        )
        wanted = {engine.hosts[spot.node].name for spot in map(engine.choose, homeless) if spot}
        return [pod for pod in bound if pod.node in wanted]

    def _giving_way(self, machine: Machine) -> list[Pod]:
        own = machine.spec.node
        return [pod for node, pods in self._pods.items() for pod in pods if node == own or pod.node is None]

    def _is_returning(self, machine: Machine) -> bool:
        """A drain that a budget holds for long must not keep every other machine from finding room."""
        long = conditions.lasted(
            machine.status.conditions, "Leaving", True, _PROBE_SECONDS, self._sight.records.at
        )
        return machine.status.phase == "Draining" and leaving_for(machine) == "ReturningHome" and not long

    def _delete(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            if pod.outcome != "deleted":
                self._tools.api.delete(PODS, pod.name, pod.namespace, pod.uid)

    def _create(self, machine: Machine, name: str, pod: Pod) -> None:
        original = self._tools.api.get(PODS, pod.name, pod.namespace)
        meta = {
            "namespace": self._tools.namespace,
            "name": name,
            "labels": {PLACEHOLDER: machine.spec.node},
            "ownerReferences": [reference(machine)],
        }
        if original:
            spec = self._spec(pod, original["spec"])
            with suppress(Conflict):
                self._tools.api.create(
                    PODS, {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
                )

    def _spec(self, pod: Pod, original: Object) -> Object:
        """Only what bears on the choice of a node. No image, variable or volume of the user's is copied."""
        settings = self._tools.placeholder
        requests = {
            name: f"{round(amount * 1000)}m" if name == "cpu" else str(round(amount))
            for name, amount in pod.requests.items()
            if amount and name != "pods"
        }
        container = {
            "name": "placeholder",
            "image": settings.image,
            "resources": {"requests": requests, "limits": requests},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }
        required = original.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
        spec = {
            "containers": [container],
            "nodeSelector": original.get("nodeSelector"),
            "affinity": {"nodeAffinity": {REQUIRED: required}} if required else None,
            # One with no key would tolerate the burst taint too.
            "tolerations": [
                one
                for one in original.get("tolerations", ())
                if one.get("key") not in (None, "", TAINT["key"])
            ],
            "priorityClassName": settings.priority_class,
        }
        return {
            **{name: value for name, value in spec.items() if value},
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 0,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
