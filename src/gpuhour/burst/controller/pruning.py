"""Old plans and approvals."""

from collections import defaultdict

from gpuhour.burst.controller.conditions import age
from gpuhour.burst.controller.records import SETTLED, Records, number_of
from gpuhour.burst.controller.tools import Tools
from gpuhour.model.burst.meta import find
from gpuhour.model.burst.plans import OPEN_PHASES, Plan
from gpuhour.model.times import DAY, HOUR

RECEIPT_SECONDS = 35 * DAY  # a month's bill, and some days in which to close it


def prune(tools: Tools, records: Records, plans: list[Plan]) -> None:
    """A policy's last plan stays in view while any other is kept, since it numbers the next."""
    now, by_policy = tools.clock(), defaultdict(list)
    for plan in sorted(plans, key=number_of):
        by_policy[plan.spec.policy].append(plan)
    in_use = {one.spec.plan for one in records.machines.values()}
    for name, own in by_policy.items():
        policy = records.policies.get(name)
        in_view = max(HOUR, policy.spec.timing.cooldown_seconds if policy else 0)
        for plan in own:
            ends = [one.terminated_at for one in plan.status.receipts]
            if plan.status.phase in OPEN_PHASES or plan.name in in_use or not all(ends):
                continue
            closed = find(plan.status.conditions, "Closed")
            since = age(closed.last_transition_time if closed else plan.metadata.creation_timestamp, now)
            if since < in_view:
                continue
            with tools.step("pruning", plan.name):
                if since >= DAY and all(age(end, now) > RECEIPT_SECONDS for end in ends):
                    if plan is not own[-1] or len(own) == 1:
                        tools.store.delete(plan)
                elif plan is not own[-1] and SETTLED not in plan.metadata.labels:
                    tools.store.set_metadata(plan, {"labels": {SETTLED: "true"}})
    known = {plan.metadata.uid for plan in plans}
    for approval in records.approvals.values():
        if approval.spec.plan_uid not in known and age(approval.metadata.creation_timestamp, now) > DAY:
            with tools.step("pruning", approval.name):
                tools.store.delete(approval)
