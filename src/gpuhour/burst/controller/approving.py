"""Reviewers' decisions, carried over to their plans.

The plan's own status names the one approval that it used, and an approval names one plan by UID, so no
approval is used twice. An approval's status only reports that.
"""

from gpuhour.burst.controller import borders
from gpuhour.burst.controller.records import Records
from gpuhour.burst.controller.tools import Tools
from gpuhour.model.burst.plans import OPEN_PHASES, Approval, Plan


def take_decisions(tools: Tools, records: Records) -> None:
    # Of two decisions that arrive together, the refusal wins.
    for approval in sorted(records.approvals.values(), key=lambda one: one.spec.decision != "Reject"):
        if approval.status.phase == "Unused":
            with tools.step("approving", approval.name):
                records.approvals[approval.name] = _take(tools, records, approval)


def _take(tools: Tools, records: Records, approval: Approval) -> Approval:
    store, spec = tools.store, approval.spec
    plan = records.plans.get(spec.plan)
    if plan is None or plan.metadata.uid != spec.plan_uid:
        plan = store.get(Plan, spec.plan)  # it may be newer than our list, or settled
    if plan and plan.status.approval == approval.name and not borders.mismatch(approval, plan):
        return store.set(approval, phase="Used")
    if why := _void(records, approval, plan):
        store.event(approval, "Void", why, warning=True)
        return store.set(approval, phase="Void", message=why)
    assert plan
    if spec.decision == "Reject":
        said = f"Rejected by {spec.by}."
        plan = store.mark(plan, "Closed", True, "Rejected", said, phase="Rejected", approval=approval.name)
    elif borders.expired(approval, records.policies[plan.spec.policy], tools.clock()):
        return store.set(approval, phase="Expired", message="It expired before it could be used.")
    else:
        said = f"Approved by {spec.by}."
        plan = store.mark(
            plan,
            "Approved",
            True,
            "Reviewed",
            said,
            phase="Approved",
            approval=approval.name,
            approved_by=spec.by,
        )
    records.plans[plan.name] = plan
    store.event(plan, plan.status.phase, said)
    return store.set(approval, phase="Used")


def _void(records: Records, approval: Approval, plan: Plan | None) -> str:
    if plan is None:
        return "There is no such plan."
    if why := borders.mismatch(approval, plan):
        return why
    # A rejection still stops what an approved plan has not bought yet.
    if plan.status.phase not in (OPEN_PHASES if approval.spec.decision == "Reject" else OPEN_PHASES[:1]):
        return f"The plan is already {plan.status.phase.lower()}."
    why = borders.outdated(plan, records.policies.get(plan.spec.policy))
    return why and f"The plan no longer holds. {why}"
