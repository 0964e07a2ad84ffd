"""From waiting pods to plans, and from approved plans to purchases."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpuhour.burst.controller import borders, conditions
from gpuhour.burst.controller.buying import buy, free_places, numbered
from gpuhour.burst.controller.records import Records, number_of
from gpuhour.burst.controller.retiring import hourly_cost, leaving_for
from gpuhour.burst.controller.sight import Sight
from gpuhour.burst.controller.tools import Tools
from gpuhour.burst.planning.compare import compare, recheck
from gpuhour.burst.planning.detect import detect
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import Meta, find
from gpuhour.model.burst.plans import OPEN_PHASES, Plan, PlanSpec, PodRef, Quote, Rejection
from gpuhour.model.burst.policies import Policy
from gpuhour.model.facts import Pod

_REVIEW_SECONDS = 600  # for which a plan is left to its reviewer, though more pods have come
_REPEAT_SECONDS = 60  # before the very same plan is made again


@dataclass(frozen=True)
class Standing:
    """How a policy's pods fare."""

    waiting: int
    reason: str
    message: str = ""


def close_outdated(tools: Tools, records: Records) -> None:
    for plan in list(records.plans.values()):
        why = plan.status.phase in OPEN_PHASES and borders.outdated(
            plan, records.policies.get(plan.spec.policy)
        )
        if why and tools.fresh(records.at):
            with tools.step("planning", plan.name):
                _close(tools, records, plan, "PolicyChanged", why)


def provide(tools: Tools, sight: Sight, policy: Policy) -> Standing:
    """Raises `Conflict` when another controller is at work on the same need."""
    records = sight.records
    need = _need(sight, policy)
    for plan in _open_plans(records, policy):
        need = _pursue(tools, sight, policy, plan, need)
    if not need:
        return Standing(0, "Idle", "No pod needs a machine that is not on its way.")
    unfilled = [one for one in _open_plans(records, policy) if _unspent(records, one)]
    if asked := next((one for one in unfilled if one.status.phase == "AwaitingApproval"), None):
        return _awaiting(need, asked)
    claimed = {pod.uid for one in unfilled for pod in one.spec.pods}
    rest = [pod for pod in _not_refused(sight, policy, need) if pod.uid not in claimed]
    if free_places(records, policy) <= 0:
        return Standing(len(need), "AtLimit", f"All {policy.spec.limits.max_nodes} of maxNodes are in use.")
    if not rest and unfilled:
        return Standing(len(need), "NoOffer", f"{unfilled[0].name} is approved, and waits for capacity.")
    if not rest:
        return Standing(len(need), "Rejected", "A reviewer said no. They are asked again after the cooldown.")
    comparison = compare(sight.view(), policy, rest)
    spec = comparison.plan
    if spec is None or borders.outside(spec.quote, policy):
        reasons = " ".join(f"{one.location}: {one.reason}" for one in comparison.rejected)
        return Standing(len(need), "NoOffer", reasons)
    if not tools.due("propose", _essence(spec), _REPEAT_SECONDS):
        return Standing(len(need), "NoOffer", "The last plan came to nothing, and is made again shortly.")
    plan = _propose(tools, records, policy, spec)
    if policy.spec.mode == "Approve":
        return _awaiting(need, plan)
    return Standing(len(_pursue(tools, sight, policy, plan, need)), "Buying", f"Under {plan.name}.")


def _need(sight: Sight, policy: Policy) -> Sequence[Pod]:
    return detect(sight.view(), policy).pods if sight.waiting else ()


def _open_plans(records: Records, policy: Policy) -> list[Plan]:
    plans = records.plans_of(policy)
    return [one for one in plans if one.status.phase in OPEN_PHASES and not borders.outdated(one, policy)]


def _awaiting(need: Sequence[Pod], plan: Plan) -> Standing:
    return Standing(len(need), "AwaitingApproval", f"Run `gpuhour burst approve {plan.name}`.")


def _essence(spec: PlanSpec) -> str:
    pods = hash(tuple(pod.uid for pod in spec.pods))
    return f"{spec.policy_uid} {spec.policy_generation} {spec.quote.offer.key} {pods}"


def _propose(tools: Tools, records: Records, policy: Policy, spec: PlanSpec) -> Plan:
    """Plans are numbered, so of two controllers that make the next, one fails."""
    number = max(map(number_of, records.plans_of(policy)), default=0) + 1
    plan = tools.store.create(Plan(metadata=Meta(name=numbered(policy, number)), spec=spec))
    records.plans[plan.name] = plan
    quote, pods = spec.quote, len(spec.pods)
    message = (
        f"{spec.nodes} {quote.offer.machine_type} in {spec.location} for {pods} pod{'s' * (pods != 1)}, "
        f"at ${quote.price_per_gpu_hour:.2f} a GPU-hour with transfer "
        f"(${hourly_cost(quote) * spec.nodes:,.2f} an hour)."
    )
    if quote.offer.price_source == "list":
        message += " That is a list price of a US region, and the bill may be higher."
    tools.store.event(plan, "Planned", message)
    return _ask(tools, records, plan) if policy.spec.mode == "Approve" else plan


def _ask(tools: Tools, records: Records, plan: Plan) -> Plan:
    if not find(plan.status.conditions, "Approved"):
        asked = f"Run `gpuhour burst approve {plan.name}`."
        plan = records.plans[plan.name] = tools.store.mark(plan, "Approved", False, "AwaitingApproval", asked)
    tools.reporter.plan_waits(plan)
    return plan


def _pursue(tools: Tools, sight: Sight, policy: Policy, plan: Plan, need: Sequence[Pod]) -> Sequence[Pod]:
    """Returns the need that is left."""
    records = sight.records
    if plan.status.phase == "AwaitingApproval":
        if policy.spec.mode == "Approve":
            _review(tools, sight, policy, plan, need)
            return need
        plan = records.plans[plan.name] = tools.store.mark(
            plan, "Approved", True, "Automatic", phase="Approved", approved_by="Automatic"
        )
    while _unspent(records, plan) and (own := _own(plan, need)):
        approval = records.approvals.get(plan.status.approval)
        if why := borders.unauthorised(plan, policy, approval, tools.clock()):
            _close(tools, records, plan, "ApprovalEnded", why)
            return need
        if free_places(records, policy) <= 0:
            return need
        quote = _requote(sight, policy, plan, own)
        if isinstance(quote, str):
            # With nowhere else to go, the approval is worth keeping until capacity comes.
            if compare(sight.view(), policy, _pods(own, need)).plan:
                _close(tools, records, plan, "OfferGone", quote)
            return need
        plan = buy(tools, records, policy, plan, quote, _share(own, quote))
        need = _need(sight, policy)
    machines = filter(None, map(records.machines.get, plan.status.machines))
    if not any(one.status.phase in ("Launching", "Joining") for one in machines):
        spent = not _unspent(records, plan)
        _close(
            tools, records, plan, *(("Bought", "") if spent else ("NotNeeded", "Its pods no longer wait."))
        )
    return need


def _review(tools: Tools, sight: Sight, policy: Policy, plan: Plan, need: Sequence[Pod]) -> None:
    """A reviewer is never left with a plan that could not be carried out."""
    records, own = sight.records, _own(plan, need)
    if not own:
        return _close(tools, records, plan, "NotNeeded", "Its pods no longer wait.")
    if free_places(records, policy) > 0 and isinstance(why := _requote(sight, policy, plan, own), str):
        return _close(tools, records, plan, "OfferGone", why)
    if (
        len(own) < len(need)
        and conditions.age(plan.metadata.creation_timestamp, records.at) >= _REVIEW_SECONDS
    ):
        wider = compare(sight.view(), policy, _not_refused(sight, policy, need)).plan
        if wider and wider.nodes > plan.spec.nodes:
            return _close(tools, records, plan, "NeedGrew", "More pods wait now.")
    _ask(tools, records, plan)
    return None


def _requote(sight: Sight, policy: Policy, plan: Plan, own: Sequence[PodRef]) -> Quote | str:
    """What the next machine would be now, or why there can be none."""
    spec = replace(plan.spec, pods=tuple(own), nodes=_unspent(sight.records, plan))
    found = recheck(sight.view(), policy, spec)
    if isinstance(found, Rejection):
        return found.reason
    return borders.outside(found, policy) or borders.beyond(found, plan) or found


def _unspent(records: Records, plan: Plan) -> int:
    return plan.spec.nodes - sum(
        not _came_to_nothing(records.machines.get(one)) for one in plan.status.machines
    )


def _came_to_nothing(machine: Machine | None) -> bool:
    """A machine that may have run has used up its part of the approval, whatever became of it."""
    if machine is None or machine.status.phase != "Terminating":
        return False
    status = machine.status
    refused = leaving_for(machine) in ("SoldOut", "OverQuota") and not (
        status.open_tries or status.launched_at
    )
    return refused or status.tried_at is None


def _own(plan: Plan, need: Sequence[Pod]) -> list[PodRef]:
    uids = {pod.uid for pod in need}
    return [one for one in plan.spec.pods if one.uid in uids]


def _pods(refs: Sequence[PodRef], pods: Sequence[Pod]) -> list[Pod]:
    uids = {one.uid for one in refs}
    return [pod for pod in pods if pod.uid in uids]


def _share(pods: Sequence[PodRef], quote: Quote) -> list[PodRef]:
    """Those that one machine is for. The scheduler will make its own choice."""
    taken, left = [], float(quote.offer.gpus)
    for pod in pods:
        if pod.gpus <= left:
            taken.append(pod)
            left -= pod.gpus
    return taken


def _not_refused(sight: Sight, policy: Policy, need: Sequence[Pod]) -> list[Pod]:
    """A rejection speaks for the whole of each workload in the plan."""
    refused: list[PodRef] = []
    for plan in sight.records.plans_of(policy):
        over = conditions.lasted(
            plan.status.conditions, "Closed", True, policy.spec.timing.cooldown_seconds, sight.records.at
        )
        if plan.status.phase == "Rejected" and not over and not borders.outdated(plan, policy):
            refused += plan.spec.pods
    workloads = {
        (pod.namespace, pod.workload_kind, pod.workload_name) for pod in _pods(refused, sight.waiting)
    }
    return [pod for pod in need if (pod.namespace, pod.workload_kind, pod.workload_name) not in workloads]


def _close(tools: Tools, records: Records, plan: Plan, reason: str, message: str) -> None:
    phase = "Done" if _unspent(records, plan) < plan.spec.nodes else "Superseded"
    records.plans[plan.name] = tools.store.mark(plan, "Closed", True, reason, message, phase=phase)
    if message:
        tools.store.event(plan, phase, message)
