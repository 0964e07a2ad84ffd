"""Why a pod waits, and the smallest change that would let it run."""

from collections.abc import Sequence
from dataclasses import replace

from gpuhour.diagnosis import autoscalers, queues, words
from gpuhour.diagnosis.case import Case
from gpuhour.diagnosis.pending import others, virtual
from gpuhour.diagnosis.pending.answer import Answer, continuing, sentences
from gpuhour.diagnosis.pending.fleet import Fleet
from gpuhour.diagnosis.pending.moves import Effort
from gpuhour.diagnosis.pending.turns import Line
from gpuhour.diagnosis.pending.view import View
from gpuhour.model.cluster import Owned, is_waiting, workload_of
from gpuhour.model.explanation import Pending
from gpuhour.model.facts import Pod

_FOR_ALL = Effort(each=600, in_all=3000, breadth=32)
_FOR_ALL_AT_SCALE = Effort(each=60, in_all=500, breadth=2)
_MANY = 200_000  # nodes times waiting pods
_FOR_ONE = Effort(each=6000, in_all=6000, breadth=200)
_USUAL_WAIT = 120  # seconds in which a scheduler has normally tried a pod again
_NEW_NODE = 900  # and in which an autoscaler has normally brought a node


def explain_pods(case: Case) -> list[Pending]:
    """Every GPU pod that waits for a node, the longest waiting first."""
    fleet = Fleet(case)
    pods = _waiting(fleet)
    found = _explain(fleet, pods, None)
    return sorted(found, key=lambda one: (-(one.waiting_seconds or 0), one.namespace, one.pod))


def explain_pod(case: Case, pod: Pod) -> Pending:
    """Any pod of the state, waiting or not. It searches further for pods to move."""
    if not is_waiting(pod):
        return _pending(case, pod, others.not_waiting(case, pod), [])
    fleet = Fleet(case)
    rivals = [one for one in _waiting(fleet) if one.uid != pod.uid]
    return _explain(fleet, [pod, *rivals], pod)[0]


def _waiting(fleet: Fleet) -> list[Pod]:
    return [
        pod for pod in fleet.case.state.pods if pod.demand and is_waiting(pod) and fleet.asks_for_gpu(pod)
    ]


def _explain(fleet: Fleet, pods: Sequence[Pod], only: Pod | None) -> list[Pending]:
    case = fleet.case
    holds = {pod.uid: hold for pod in pods if (hold := queues.held_by_queue(case, pod))}
    answers = virtual.answers(case, [pod for pod in pods if pod.uid not in holds])
    rest = [pod for pod in pods if pod.uid not in answers]
    answers |= {pod.uid: found for pod in rest if (found := _before_placing(fleet, pod, holds.get(pod.uid)))}
    if free := [pod for pod in pods if pod.uid not in answers]:
        effort = _FOR_ALL if len(free) * len(fleet.hosts) < _MANY else _FOR_ALL_AT_SCALE
        answers |= Line(fleet, _FOR_ONE if only else effort).answers(free, only)
    return [
        _pending(case, pod, answers[pod.uid], holds[pod.uid].said if pod.uid in holds else [])
        for pod in ([only] if only else pods)
    ]


def _before_placing(fleet: Fleet, pod: Pod, hold: queues.Hold | None) -> Answer | None:
    """What keeps the scheduler from trying it, or us from knowing what it would find."""
    state = fleet.case.state
    if hold:
        return Answer("queued", hold.detail, hold.fix, hold.topic, _pools(fleet, pod))
    gates = pod.scheduling.get("schedulingGates")
    if gates or pod.waiting_reason == "SchedulingGated":
        listed = gates if isinstance(gates, list) else []
        names = words.listed(str(one.get("name")) for one in listed if isinstance(one, dict))
        detail = f"The scheduler does not try it while it has the scheduling gate {names}".strip()
        fix = "The controller that set the gate removes it. If that one is gone, edit spec.schedulingGates."
        return Answer("gated", f"{detail}.", fix, pools=_pools(fleet, pod))
    if not state.hosts:
        detail = "No nodes are listed for this cluster, so nothing is known to have room."
        fix = "If it has nodes, import them too: `kubectl get nodes,pods -A -o json`. If not, add a GPU node."
        return Answer("no-capacity", detail, fix, unmodelled=("the nodes",), wants_node=True)
    return None


def _pools(fleet: Fleet, pod: Pod) -> list[str]:
    engine = fleet.case.engine
    view = View(fleet, engine, pod, engine.check(pod))
    return fleet.pools.among(view.eligible if view.eligible.any() else view.matching)


def _pending(case: Case, pod: Pod, answer: Answer, from_queue: Sequence[str]) -> Pending:
    state, waits = case.state, is_waiting(pod)
    owned = state.owned.get(pod.uid) or Owned(workload_of(pod), work_class="")
    waited = max(0, state.at - pod.created) if waits and pod.created is not None else None
    heard = autoscalers.said_of(case, pod) if waits else []
    if waits and answer.cause not in ("queued", "gated"):
        answer = _with_flavor(case, pod, answer) if answer.cause == "affinity" else answer
        if answer.wants_node or (heard and answer.cause != "fits"):
            answer = _with_autoscaler(case, pod, answer, waited)
        answer = _for_this_pod(case, pod, answer, waited)
    said = [f"Scheduler: {pod.waiting_message}"] if waits and pod.waiting_message else []
    return Pending(
        cluster=state.cluster,
        namespace=pod.namespace,
        pod=pod.name,
        workload=owned.workload,
        work_class=owned.work_class,
        team=owned.team,
        queue=owned.queue,
        gpus=round(case.engine.gpus_of(pod), 6),
        waiting_seconds=waited,
        cause=answer.cause,
        topic=answer.topic,
        detail=answer.detail,
        fix=answer.fix,
        pools=list(answer.pools),
        moves=list(answer.moves),
        blockers=list(answer.blockers),
        said=[*said, *from_queue, *heard],
        unmodelled=list(dict.fromkeys(answer.unmodelled)),
    )


def _with_flavor(case: Case, pod: Pod, answer: Answer) -> Answer:
    notes = (
        f"Kueue adds the {key} pin from ResourceFlavor {flavor}, so change it there and requeue the job."
        for key, flavor in queues.flavor_pins(case, pod).items()
        if f"the {key} pin" in answer.fix
    )
    return replace(answer, fix=sentences(answer.fix, *notes))


def _with_autoscaler(case: Case, pod: Pod, answer: Answer, waited: int | None) -> Answer:
    """Nobody adds a node by hand to a pool that an autoscaler runs."""
    growth = autoscalers.scale_up(case, pod)
    rest, cure = continuing(answer.fix), growth.cure
    lacks_only_node = answer.cause == "no-capacity"
    if growth.outcome == "coming":
        fix = "Wait for that node." if lacks_only_node else f"Wait for that node. To do without it: {rest}"
    elif not (answer.wants_node and growth.text):
        return answer
    elif growth.outcome == "possible" and (waited or 0) < _NEW_NODE:
        fix = f"Give the autoscaler a few minutes. If no node comes: {rest}"
    elif not cure or answer.cause == "too-large":  # more nodes of the same size would not help
        fix = answer.fix
    elif lacks_only_node:
        fix = f"{cure} Otherwise: {rest}"
    else:
        fix = f"{answer.fix} To get a new node: {continuing(cure)}"
    return replace(answer, detail=f"{answer.detail} {growth.text}", fix=fix)


def _for_this_pod(case: Case, pod: Pod, answer: Answer, waited: int | None) -> Answer:
    """What equal pods do not share."""
    nominated = pod.scheduling.get("nominatedNodeName")
    unlisted = (
        "" if case.state.lists_pods else "Not every pod is listed, so the nodes may be fuller than this."
    )
    detail = sentences(
        answer.detail,
        f"The scheduler has nominated {nominated} for it, and is preempting pods there." if nominated else "",
        unlisted,
    )
    if nominated:
        fix = f"Wait for the preempted pods on {nominated} to exit."
        return replace(answer, detail=detail, fix=fix, moves=[])
    if unlisted and answer.cause == "fits":
        return replace(answer, detail=detail, fix="Import the cluster's pods too, and ask again.")
    return replace(
        answer, detail=detail, fix=answer.fix or _while_it_fits(pod, waited, bool(answer.unmodelled))
    )


def _while_it_fits(pod: Pod, waited: int | None, unchecked: bool) -> str:
    scheduler = pod.scheduling.get("schedulerName") or "default-scheduler"
    if scheduler != "default-scheduler":
        return f"Its scheduler is {scheduler}. Check that it is running, and what it says of the pod."
    if unchecked:
        describe = f"`kubectl describe pod -n {pod.namespace} {pod.name}`"
        return f"What was not checked may be the cause: see {describe}."
    if pod.waiting_message:
        return (
            "The scheduler refused it when it last tried, and tries again within five minutes. "
            "If the pod still waits then, the scheduler's message has the reason."
        )
    if waited is not None and waited > _USUAL_WAIT:
        return "The scheduler has said nothing of it. Check that kube-scheduler is running."
    return "Nothing to do: the scheduler should place it shortly."
