"""The unfinished pods that ask for a virtual GPU. Their annotations are the only record of who has a card."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gpuhour.kube.client import Object
from gpuhour.kube.resource import PODS
from gpuhour.kube.write import Api
from gpuhour.model.cluster import FINISHED, State
from gpuhour.model.errors import BadInput
from gpuhour.model.facts import Pod
from gpuhour.model.scheduling import REQUIRED
from gpuhour.model.vgpu import CARD, GATE, NODE, POLICIES, POLICY, Policy
from gpuhour.placement.needs import NODE_NAME
from gpuhour.placement.virtual import Claim, Seat
from gpuhour.services.mirror import Key, Mirror, key_of
from gpuhour.services.observing import state_of
from gpuhour.vgpu.control.admitting import APART
from gpuhour.vgpu.control.requests import Request, check_admitted, read_request


@dataclass(frozen=True)
class Tenant:
    namespace: str
    name: str
    uid: str
    version: str
    fact: Pod | None  # None if the pod cannot be read, which `problem` then tells
    request: Request
    problem: str
    seat: Seat | None
    policy: Policy  # meaningless without a seat
    bound: bool
    leaving: bool
    gates: list[str]
    terms: list[Object]  # of its required node affinity
    owner: str  # the kind of its controller

    @property
    def claim(self) -> Claim:
        return Claim(self.policy, self.request.units, self.request.percent)

    @property
    def waits(self) -> bool:
        return GATE in self.gates and not (self.seat or self.leaving)

    @property
    def workload(self) -> str:
        kind, name = (self.fact.workload_kind, self.fact.workload_name) if self.fact else ("Pod", self.name)
        return f"{self.namespace}/{kind}/{name}"

    def pinning(self, seat: Seat, policy: Policy) -> Object:
        """One merge patch, over this version only. A gated pod's terms may be narrowed, but no empty one."""
        here = {"key": NODE_NAME, "operator": "In", "values": [seat.node]}
        terms = [
            term | {"matchFields": [*term.get("matchFields", ()), here]} if any(term.values()) else term
            for term in self.terms
        ]
        return {
            "metadata": {
                "resourceVersion": self.version,
                "labels": {POLICY: str(policy.value)},
                "annotations": {CARD: seat.card, NODE: seat.node, POLICY: str(policy.value)},
            },
            "spec": {
                "schedulingGates": [{"name": name} for name in self.gates if name != GATE] or None,
                "affinity": {
                    "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms or [{"matchFields": [here]}]}}
                },
            },
        }


def _fact(pod: Object) -> Pod:
    return state_of([pod], 0).pods[0]


def _without_our_term(pod: Object) -> Object:
    """`VirtualCards` keeps other plugins' pods apart by itself. The term would only slow every pass."""
    affinity = pod["spec"].get("affinity") or {}
    terms = [one for one in (affinity.get("podAntiAffinity") or {}).get(REQUIRED) or () if one != APART]
    affinity = affinity | {"podAntiAffinity": {REQUIRED: terms} if terms else {}}
    return pod | {"spec": pod["spec"] | {"affinity": affinity}}


def read_tenant(pod: Object, read_fact: Callable[[Object], Pod] = _fact) -> Tenant | None:
    meta, spec, problem, fact = pod["metadata"], pod["spec"], "", None
    try:
        request = read_request(pod)
    except BadInput:
        return None  # no node has such an amount, and the webhook refuses it
    if request is None or (pod.get("status") or {}).get("phase") in FINISHED:
        return None
    try:
        fact = read_fact(_without_our_term(pod))
        check_admitted(pod)
    except BadInput as error:
        problem = str(error)
    noted, bound = meta.get("annotations") or {}, spec.get("nodeName", "")
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}
    owners = (one["kind"] for one in meta.get("ownerReferences") or () if one.get("controller"))
    return Tenant(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        version=meta["resourceVersion"],
        fact=fact,
        request=request,
        problem=problem,
        seat=Seat(noted.get(NODE, bound), noted[CARD]) if CARD in noted else None,
        policy=POLICIES.get(noted.get(POLICY, ""), Policy.MEMORY_ONLY),
        bound=bool(bound),
        leaving="deletionTimestamp" in meta,
        gates=[one["name"] for one in spec.get("schedulingGates") or ()],
        terms=required.get("nodeSelectorTerms") or [],
        owner=next(owners, ""),
    )


def fetch(api: Api, namespace: str, name: str, uid: str) -> Tenant | None:
    """As of now. None once that pod has finished or gone."""
    pod = api.get(PODS, name, namespace)
    return read_tenant(pod) if pod and pod["metadata"]["uid"] == uid else None


def seated(api: Api) -> list[Tenant]:
    """As of now, every pod that holds a card."""
    return [one for one in map(read_tenant, api.list(PODS, labels=POLICY)) if one and one.seat]


class Sight(NamedTuple):
    state: State
    tenants: dict[str, Tenant]  # by UID


class TenantMirror(Mirror):
    """Calls `changed` for what may well end a wait. The rest is left to the next regular pass."""

    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._changed = changed
        self._tenants: dict[Key, Tenant] = {}

    def put(self, item: Object, at: int) -> None:
        key, put = key_of(item), super().put

        def read_fact(pod: Object) -> Pod:
            put(pod, at)
            return self._pods[key]

        if item.get("kind") != PODS.kind or (tenant := read_tenant(item, read_fact)) is None:
            self._drop(key)
            put(item, at)
            return
        self._tenants[key] = tenant
        if not tenant.bound:
            self._changed()

    def remove(self, key: Key) -> None:
        super().remove(key)
        self._drop(key)

    def sight(self, at: int) -> Sight:
        return Sight(self.state(at), {one.uid: one for one in self._tenants.values()})

    def _drop(self, key: Key) -> None:
        if self._tenants.pop(key, None):
            self._changed()
