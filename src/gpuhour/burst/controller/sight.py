"""The cluster and our records together, as one pass sees them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from functools import cached_property

from msgspec.structs import replace

from gpuhour.burst.controller.conditions import age
from gpuhour.burst.controller.records import Records
from gpuhour.burst.planning.view import View
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import find
from gpuhour.model.cluster import Host, State, is_live, is_waiting
from gpuhour.model.facts import Pod
from gpuhour.model.rates import Rate
from gpuhour.placement.engine import Engine, stays_with_node

_LAG_SECONDS = 120


@dataclass(kw_only=True)
class Sight:
    state: State
    records: Records
    rates: Sequence[Rate] = ()
    measured_transfer: Mapping[str, float] = field(default_factory=dict)
    engines: dict[frozenset[str], Engine] = field(default_factory=dict)

    @cached_property
    def hosts(self) -> dict[str, Host]:
        return {host.name: host for host in self.state.hosts}

    @cached_property
    def waiting(self) -> list[Pod]:
        return [pod for pod in self.state.pods if pod.demand and is_waiting(pod)]

    @cached_property
    def _guests(self) -> dict[str | None, list[Pod]]:
        found = defaultdict(list)
        for pod in self.state.pods:
            if pod.demand and is_live(pod) and not stays_with_node(pod):
                found[pod.node].append(pod)
        return found

    def guests(self, machine: Machine) -> list[Pod]:
        """The GPU pods on it. No other kind is worth keeping it for."""
        return self._guests.get(machine.spec.node, [])

    def view(self, hidden: frozenset[str] = frozenset()) -> View:
        """With the records as they are by now, and without the pods of those UIDs."""
        records, state = self.records, self.state
        if hidden:
            state = with_fields(state, pods=[pod for pod in state.pods if pod.uid not in hidden])
        locations = {id: one for id, one in records.locations.items() if not one.metadata.deletion_timestamp}
        view = View(
            state=state,
            policies=list(records.policies.values()),
            locations=locations,
            machines=[self._as_seen(one) for one in records.machines.values()],
            set_aside={
                key: why for one in locations.values() for key, why in one.set_aside(records.at).items()
            },
            rates=self.rates,
            measured_transfer=self.measured_transfer,
        )
        if hidden not in self.engines:
            self.engines[hidden] = Engine(state)
        vars(view)["engine"] = self.engines[hidden]
        return view

    def follow(self, earlier: "Sight | None") -> None:
        """An engine is slow to build, and holds for as long as no node, pod or other object changes."""
        parts = ("hosts", "pods", "objects", "namespaces")
        if earlier and all(getattr(earlier.state, part) == getattr(self.state, part) for part in parts):
            self.engines = earlier.engines

    def _as_seen(self, machine: Machine) -> Machine:
        """It is still on its way while our watch has yet to show its GPUs, or its reopening after a drain."""
        status, now = machine.status, self.records.at
        if status.phase != "Ready":
            return machine
        host, reopened = self.hosts.get(machine.spec.node), find(status.conditions, "Leaving")
        shown = host and host.node.ready and (host.layout.units or host.node.devices)
        new = not shown and age(status.ready_at, now) < _LAG_SECONDS
        if new or (reopened and age(reopened.last_transition_time, now) < _LAG_SECONDS):
            return replace(machine, status=replace(status, phase="Joining"))
        return machine
