"""What burst is doing and what it costs: the result of `burst status`. Prices are in US dollars."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import Condition, find
from gpuhour.model.burst.plans import OPEN_PHASES, Plan, Quote, Receipt
from gpuhour.model.burst.policies import Policy
from gpuhour.model.times import HOUR

_CLOSED_PLANS = 5


@dataclass(frozen=True, kw_only=True)
class Price:
    """Of one machine. Both totals include transfer."""

    location: str
    zone: str
    machine_type: str
    spot: bool
    gpu_model: str
    gpus: int
    per_gpu_hour: float | None
    per_hour: float | None
    source: str
    transfer_per_gpu_hour: float
    transfer_gb_per_gpu_hour: float
    transfer_basis: str


@dataclass(frozen=True, kw_only=True)
class PolicyRow:
    name: str
    mode: str
    locations: list[str]
    nodes: int
    max_nodes: int
    max_gpu_hour: float
    waiting_pods: int | None  # None until the controller has seen the policy as it is now
    state: str
    message: str
    cost_per_hour: float | None


@dataclass(frozen=True, kw_only=True)
class Compared:
    """A location's best offer for a plan's pods."""

    location: str
    price: Price | None
    verdict: str  # chosen, allowed, or the code of its rejection
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class PlanRow:
    name: str
    uid: str
    policy: str
    phase: str
    created: datetime | None
    nodes: int
    price: Price
    cost_per_hour: float | None
    pods: list[str]  # NAMESPACE/NAME
    approved_by: str
    message: str
    rejected: dict[str, str]  # why, by location
    policy_generation: int
    compared: list[Compared]


@dataclass(frozen=True, kw_only=True)
class MachineRow:
    node: str
    policy: str
    plan: str
    phase: str  # also Orphaned, for one whose record was forced away
    launched_at: datetime | None
    price: Price
    cost_per_hour: float | None  # 0 before its launch and after its end
    cost_so_far: float | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Blocked:
    """A drain that a disruption budget holds. The message names the budget."""

    node: str
    since: datetime
    cost_per_hour: float | None
    cost_since: float | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Problem:
    subject: str
    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Overview:
    at: datetime
    cost_per_hour: float | None  # None if a running machine has no price
    policies: list[PolicyRow]
    plans: list[PlanRow]  # the open ones, then the latest that closed
    machines: list[MachineRow]
    blocked: list[Blocked]
    problems: list[Problem]


def overview_of(
    at: datetime,
    policies: Sequence[Policy] = (),
    locations: Sequence[Location] = (),
    plans: Sequence[Plan] = (),
    machines: Sequence[Machine] = (),
) -> Overview:
    recorded = {one.spec.node for one in machines}
    rows = [_machine_row(one, at) for one in machines] + [
        _orphan_row(plan, one, at)
        for plan in plans
        for one in plan.status.receipts
        if not one.terminated_at and one.node not in recorded
    ]
    newest = sorted(plans, key=lambda one: (one.metadata.creation_timestamp or at, one.name), reverse=True)
    closed = [one for one in newest if one.status.phase not in OPEN_PHASES][:_CLOSED_PLANS]
    return Overview(
        at=at,
        cost_per_hour=_total(one.cost_per_hour for one in rows),
        policies=[_policy_row(one, rows) for one in sorted(policies, key=lambda one: one.name)],
        plans=[plan_row(one) for one in newest if one.status.phase in OPEN_PHASES or one in closed],
        machines=sorted(rows, key=lambda one: (one.policy, one.launched_at or at, one.node)),
        blocked=[found for one in machines if (found := _blocked(one, at))],
        problems=_problems(policies, locations, at),
    )


def plan_row(plan: Plan) -> PlanRow:
    spec, price = plan.spec, _price(plan.spec.quote)
    return PlanRow(
        name=plan.name,
        uid=plan.metadata.uid,
        policy=spec.policy,
        phase=plan.status.phase,
        created=plan.metadata.creation_timestamp,
        nodes=spec.nodes,
        price=price,
        cost_per_hour=_times(price.per_hour, spec.nodes),
        pods=[f"{pod.namespace}/{pod.name}" for pod in spec.pods],
        approved_by=plan.status.approved_by,
        message=_message(plan.status.conditions, "Closed"),
        rejected={one.location: one.reason for one in spec.rejected},
        policy_generation=spec.policy_generation,
        compared=_compared(plan),
    )


def _compared(plan: Plan) -> list[Compared]:
    spec, found = plan.spec, dict[str, Compared]()
    for quote in (spec.quote, *spec.alternatives):
        id, verdict = quote.offer.location, "allowed" if found else "chosen"
        found.setdefault(id, Compared(location=id, price=_price(quote), verdict=verdict))
    for one in spec.rejected:
        price = _price(one.quote) if one.quote else None
        found.setdefault(
            one.location, Compared(location=one.location, price=price, verdict=one.code, reason=one.reason)
        )
    return list(found.values())


def _price(quote: Quote) -> Price:
    offer, transfer = quote.offer, quote.transfer
    return Price(
        location=offer.location,
        zone=offer.zone,
        machine_type=offer.machine_type,
        spot=offer.spot,
        gpu_model=offer.gpu_model,
        gpus=offer.gpus,
        per_gpu_hour=quote.price_per_gpu_hour,
        per_hour=_times(quote.price_per_gpu_hour, offer.gpus),
        source=offer.price_source,
        transfer_per_gpu_hour=transfer.gb_per_gpu_hour * transfer.price_per_gb,
        transfer_gb_per_gpu_hour=transfer.gb_per_gpu_hour,
        transfer_basis=transfer.basis,
    )


def _policy_row(policy: Policy, machines: Sequence[MachineRow]) -> PolicyRow:
    spec, status = policy.spec, policy.status
    own = [one for one in machines if one.policy == policy.name]
    seen = status.observed_generation >= policy.metadata.generation
    standing = find(status.conditions, "PodsWaiting") if seen else None
    state = standing.reason if standing else "Unobserved"
    return PolicyRow(
        name=policy.name,
        mode=spec.mode,
        locations=list(spec.locations),
        nodes=len(own),
        max_nodes=spec.limits.max_nodes,
        max_gpu_hour=spec.limits.max_gpu_hour,
        waiting_pods=status.waiting_pods if standing else None,
        state="Deleting" if policy.metadata.deletion_timestamp else state,
        message=standing.message if standing else "The controller has not acted on it as it is now.",
        cost_per_hour=_total(one.cost_per_hour for one in own),
    )


def _machine_row(machine: Machine, at: datetime) -> MachineRow:
    spec, status, price = machine.spec, machine.status, _price(machine.spec.quote)
    return MachineRow(
        node=spec.node,
        policy=spec.policy,
        plan=spec.plan,
        phase=status.phase,
        launched_at=status.launched_at,
        price=price,
        cost_per_hour=price.per_hour if status.launched_at and not status.terminated_at else 0.0,
        cost_so_far=_spent(price, status.launched_at, status.terminated_at or at),
        message=_message(status.conditions, "Stuck") or _message(status.conditions, "Leaving"),
    )


def _orphan_row(plan: Plan, receipt: Receipt, at: datetime) -> MachineRow:
    price = _price(receipt.quote)
    return MachineRow(
        node=receipt.node,
        policy=plan.spec.policy,
        plan=plan.name,
        phase="Orphaned",
        launched_at=receipt.launched_at,
        price=price,
        cost_per_hour=price.per_hour,
        cost_so_far=_spent(price, receipt.launched_at, at),
        message="Its record is gone. The controller's next sweep removes it.",
    )


def _blocked(machine: Machine, at: datetime) -> Blocked | None:
    held, price = find(machine.status.conditions, "Blocked"), _price(machine.spec.quote)
    if not held or held.status != "True":
        return None
    return Blocked(
        node=machine.spec.node,
        since=held.last_transition_time,
        cost_per_hour=price.per_hour,
        cost_since=_spent(price, held.last_transition_time, at),
        message=held.message,
    )


def _problems(policies: Sequence[Policy], locations: Sequence[Location], at: datetime) -> list[Problem]:
    found = [
        Problem(subject=policy.name, code=one.reason, message=one.message)
        for policy in policies
        for one in policy.status.conditions
        if one.type in ("Ready", "Unscoped") and one.message
    ]
    for location in locations:
        ready = find(location.status.conditions, "Ready")
        if ready and ready.status == "False":
            found.append(Problem(subject=location.id, code=ready.reason, message=ready.message))
        for offer, why in location.set_aside(at.timestamp()).items():
            found.append(Problem(subject=offer, code="SetAside", message=why))
    return found


def _message(conditions: Iterable[Condition], type: str) -> str:
    found = find(conditions, type)
    return found.message if found and found.status == "True" else ""


def _spent(price: Price, start: datetime | None, end: datetime) -> float | None:
    return _times(price.per_hour, max(0, (end - start).total_seconds()) / HOUR) if start else 0.0


def _times(amount: float | None, factor: float) -> float | None:
    return None if amount is None else amount * factor


def _total(amounts: Iterable[float | None]) -> float | None:
    every = list(amounts)
    return None if None in every else sum(filter(None, every), 0.0)
