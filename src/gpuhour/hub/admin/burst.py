"""Burst in the hub: controllers' pushes, what each person may see of them, and decisions on plans."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal
from urllib.parse import urlencode

import msgspec
from fastapi import HTTPException
from pydantic import BaseModel

from gpuhour.hub.access import Caller
from gpuhour.hub.state import Hub
from gpuhour.model.access import Scope
from gpuhour.model.alerts import Alert
from gpuhour.model.burst.exchange import MOST_TROUBLES, Decision, Push, Reply, Standing, awaits_review
from gpuhour.model.burst.overview import Overview, overview_of
from gpuhour.model.burst.plans import OPEN_PHASES, ApprovalSpec, Plan, PodRef
from gpuhour.model.burst.policies import Policy, Timing
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.times import DAY, to_datetime
from gpuhour.render.burst.alerts import plan_alert, trouble_alert
from gpuhour.render.burst.overview import overview_dict
from gpuhour.render.plain import as_json
from gpuhour.services import alerting
from gpuhour.store import audit, burst
from gpuhour.store.burst import Heard

_QUIET_SECONDS = 120  # a controller calls every ten
_FORGOTTEN_SECONDS = 7 * DAY
_HELD = "A disruption budget holds a pod of another team. The platform team can see which."


class Review(BaseModel, extra="forbid"):
    """It repeats what the reviewer saw. If the plan is any other, it gets 409."""

    decision: Literal["approve", "reject"]
    cluster: str
    plan: str
    uid: str
    policy_generation: int
    location: str
    nodes: int


def receive(hub: Hub, cluster: str, content: bytes) -> Reply:
    now = int(time.time())
    push = _decoded(content, now)
    known = hub.context.workspace.manifest().clusters.get(cluster)
    if known and known.uid not in (None, push.cluster_uid):
        raise HTTPException(409, f"The token is for {cluster!r}, which is another cluster. Use this one's.")
    link = f"{hub.config.url}/burst?{urlencode({'cluster': cluster})}"
    events = [
        *(
            plan_alert(one, now, cluster, link)
            for one in push.plans
            if awaits_review(one, _policy(push, one))
        ),
        *(trouble_alert(one, cluster, link) for one in push.troubles[:MOST_TROUBLES]),
    ]
    with hub.database.writing() as connection:
        burst.keep(connection, Heard(cluster, now, msgspec.structs.replace(push, troubles=(), taken=())))
        alerting.announce(connection, [_storable(one, cluster, now) for one in events])
        owed = [one for one in burst.decisions(connection, cluster, now) if one.id not in push.taken]
        burst.keep_decisions(connection, cluster, [one.id for one in owed])
    return Reply(cluster=cluster, decisions=tuple(owed))


def _decoded(content: bytes, now: int) -> Push:
    """Whatever could not be shown is refused here, or one cluster would break the page for all."""
    try:
        push = msgspec.json.decode(content, type=Push)
        as_json(overview_dict(_overview(Heard("", now, push))))
    except (msgspec.DecodeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise BadInput(f"The body is not a burst controller's push: {excerpt(error, 200)}.") from None
    return push


def _storable(alert: Alert, cluster: str, now: int) -> Alert:
    """Its id is the cluster's own, so that no controller can silence another."""
    digest = hashlib.sha256(f"{cluster}\n{alert.id}".encode()).hexdigest()[:24]
    texts = audit.storable(alert.title), audit.storable(alert.text)
    return replace(alert, id=f"{alert.kind}-{digest}", at=now, title=texts[0], text=texts[1])


def _policy(push: Push, plan: Plan) -> Policy | None:
    return next((one for one in push.policies if one.name == plan.spec.policy), None)


def _overview(heard: Heard) -> Overview:
    push = heard.push
    return overview_of(to_datetime(heard.at), push.policies, push.locations, push.plans, push.machines)


def standings(hub: Hub, caller: Caller) -> list[Standing]:
    """A limited person gets the plans and machines that are wholly their teams', as with proposals."""
    now, found = int(time.time()), []
    owners = hub.results.owners()
    seeing, reviewing = (caller.principal.scope(role, owners) for role in ("viewer", "reviewer"))
    with hub.database.reading() as connection:
        every = [(one, burst.decisions(connection, one.cluster, now)) for one in burst.heard(connection)]
    for heard, owed in every:
        cluster, push = heard.cluster, heard.push
        overview = _limited(heard, seeing) if seeing else _overview(heard)
        # A controller that was uninstalled says nothing. One that left machines stays in view.
        gone = now - heard.at > _FORGOTTEN_SECONDS and not overview.machines
        if gone or (seeing and not (overview.plans or overview.machines)):
            continue
        shown = {one.uid for one in overview.plans}
        found.append(
            Standing(
                cluster=cluster,
                stale=now - heard.at > _QUIET_SECONDS,
                overview=overview,
                decisions=[one.spec for one in owed if one.spec.plan_uid in shown],
                choices={
                    one.metadata.uid: _choices(push, one, owed)
                    for one in push.plans
                    if _owns(reviewing, cluster, one.spec.pods)
                },
            )
        )
    return found


def _owns(scope: Scope | None, cluster: str, pods: Sequence[PodRef]) -> bool:
    return scope is None or (bool(pods) and all(scope.allows(cluster, pod.namespace) for pod in pods))


def _limited(heard: Heard, scope: Scope) -> Overview:
    """The controller's sentences may name anyone's objects, so only those known not to are kept."""
    cluster, push = heard.cluster, heard.push
    plans = [one for one in push.plans if _owns(scope, cluster, one.spec.pods)]
    machines = [one for one in push.machines if _owns(scope, cluster, one.spec.pods)]
    found = overview_of(to_datetime(heard.at), plans=plans, machines=machines)

    def held(message: str) -> str:
        named = re.findall(r"(\S+)/\S+ is held", message)
        return message if named and all(scope.allows(cluster, one) for one in named) else _HELD

    return replace(
        found,
        plans=[
            replace(one, message="", rejected={}, compared=[replace(it, reason="") for it in one.compared])
            for one in found.plans
        ],
        machines=[replace(one, message="") for one in found.machines],
        blocked=[replace(one, message=held(one.message)) for one in found.blocked],
    )


def _choices(push: Push, plan: Plan, owed: Sequence[Decision]) -> list[str]:
    """A rejection still stops what an approved plan has not launched."""
    given = {one.spec.decision for one in owed if one.spec.plan_uid == plan.metadata.uid}
    if "Reject" in given or plan.status.phase not in OPEN_PHASES:
        return []
    return ["approve"] * (not given and awaits_review(plan, _policy(push, plan))) + ["reject"]


def decide(hub: Hub, caller: Caller, review: Review) -> ApprovalSpec:
    now, cluster, name = int(time.time()), review.cluster, excerpt(review.plan)
    with hub.database.writing() as connection:
        pushes = (one.push for one in burst.heard(connection) if one.cluster == cluster)
        push = next(pushes, Push(cluster_uid=""))
        plan = next((one for one in push.plans if one.name == review.plan), None)
        if plan is None or not _owns(caller.scope, cluster, plan.spec.pods):
            raise HTTPException(404, f"There is no plan {name} that you may review in {excerpt(cluster)}.")
        spec = plan.spec
        seen = review.uid, review.policy_generation, review.location, review.nodes
        if seen != (plan.metadata.uid, spec.policy_generation, spec.location, spec.nodes):
            raise HTTPException(409, f"The plan {name} is not the one that you saw. Review it again.")
        if review.decision not in _choices(push, plan, burst.decisions(connection, cluster, now)):
            raise HTTPException(409, f"The plan {name} is already decided, or no longer holds. Look again.")
        timing = policy.spec.timing if (policy := _policy(push, plan)) else Timing()
        approval = ApprovalSpec(
            plan=plan.name,
            plan_uid=plan.metadata.uid,
            policy_generation=spec.policy_generation,
            location=spec.location,
            nodes=spec.nodes,
            decision="Approve" if review.decision == "approve" else "Reject",
            by=f"{audit.storable(caller.principal.name)[:500]} in the hub",
            expires_at=to_datetime(now + min(max(0, timing.approval_seconds), _FORGOTTEN_SECONDS)),
        )
        decision = Decision(id=secrets.token_hex(8), spec=approval)
        burst.add_decision(connection, cluster, decision)
        detail = review.model_dump(exclude={"decision", "plan"})
        detail |= {"price_per_gpu_hour": spec.quote.price_per_gpu_hour, "approval": decision.approval}
        audit.write(connection, caller.principal.name, f"burst.{review.decision}", plan.name, **detail)
    return approval
