"""One call to the hub: our records go out, and reviewers' decisions come back to become BurstApprovals."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import httpx2 as httpx
import msgspec
from msgspec.structs import replace

from gpuhour.burst import config
from gpuhour.burst.controller.records import SETTLED
from gpuhour.burst.reporting.outlet import Outlet
from gpuhour.burst.resources import APPROVALS, PLANS, resource_of
from gpuhour.kube.resource import NAMESPACES
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.burst.exchange import PATH, Decision, Push, Reply
from gpuhour.model.burst.locations import Location, LocationSpec
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import Meta
from gpuhour.model.burst.plans import OPEN_PHASES, Approval, Plan
from gpuhour.model.burst.policies import Policy
from gpuhour.model.errors import BadInput, Unavailable, excerpt
from gpuhour.services.hub_files import read_token, read_trust

_WAIT_SECONDS = 15
_MOST_CLOSED = 20  # plans
_Record = TypeVar("_Record", Policy, Location, Plan, Machine)

log = logging.getLogger(__name__)


class _Failure(msgspec.Struct):
    error: str


def _is_live(plan: Plan) -> bool:
    return plan.status.phase in OPEN_PHASES or not all(one.terminated_at for one in plan.status.receipts)


class HubLink(Outlet):
    NAME = "The hub"
    EVERY_SECONDS = 10
    LONGEST_PAUSE = 60

    def __init__(self, settings: config.Hub, api: Api, clock: Callable[[], float]) -> None:
        super().__init__(api, clock)
        self._settings, self._url = settings, settings.url.rstrip("/")
        self._trust = read_trust(self._url, settings.ca_file, "hub.ca_file")
        self._cluster_uid = ""
        self._taken: set[str] = set()
        read_token(settings.token_file, "hub.token_file")

    def send(self) -> None:
        push = self._push()
        reply = self._call(push)
        self.troubles.clear()
        self._taken &= {one.id for one in reply.decisions}
        # Of two decisions that arrive together, the refusal must be there first.
        for decision in sorted(reply.decisions, key=lambda one: one.spec.decision != "Reject"):
            if decision.id not in self._taken:
                self._take(decision)
                self._taken.add(decision.id)

    def _push(self) -> Push:
        if not self._cluster_uid and (namespace := self.api.get(NAMESPACES, "kube-system")):
            self._cluster_uid = namespace["metadata"]["uid"]
        # Plans come after machines, or one that ended in between would pass for an orphan.
        machines, plans = self._every(Machine), self._every(Plan, f"!{SETTLED}")
        oldest_first = sorted(plans, key=lambda one: (_is_live(one), str(one.metadata.creation_timestamp)))
        return Push(
            cluster_uid=self._cluster_uid,
            policies=self._every(Policy),
            locations=tuple(
                replace(one, spec=LocationSpec(provider=one.spec.provider, region=one.spec.region))
                for one in self._every(Location)
            ),
            plans=tuple(oldest_first[-(_MOST_CLOSED + sum(map(_is_live, plans))) :]),
            machines=machines,
            troubles=tuple(self.troubles),
            taken=tuple(sorted(self._taken)),
        )

    def _every(self, kind: type[_Record], labels: str = "") -> tuple[_Record, ...]:
        """Without annotations, which may hold anything."""
        found = []
        for item in self.api.list(resource_of(kind), labels=labels):
            with suppress(BadInput):  # the controller says so
                one = kind.read(item)
                found.append(replace(one, metadata=replace(one.metadata, annotations={})))
        return tuple(found)

    def _call(self, push: Push) -> Reply:
        token = read_token(self._settings.token_file, "hub.token_file")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            with httpx.Client(verify=self._trust, timeout=_WAIT_SECONDS) as http:
                answer = http.post(self._url + PATH, content=msgspec.json.encode(push), headers=headers)
        except httpx.HTTPError as error:
            problem = (str(error) or type(error).__name__).rstrip(".")
            cure = " Give its CA as hub.ca_file." * ("CERTIFICATE_VERIFY_FAILED" in problem)
            raise Unavailable(f"{self._url} does not answer: {problem}.{cure}") from None
        try:
            if answer.status_code == 200:
                return msgspec.json.decode(answer.content, type=Reply)
            said = excerpt(msgspec.json.decode(answer.content, type=_Failure).error, 500)[1:-1]
        except msgspec.DecodeError:
            said = "That is not a hub's answer; check hub.url."
        raise Unavailable(f"{self._url} answered HTTP {answer.status_code}. {said}")

    def _take(self, decision: Decision) -> None:
        """The controller judges the approval like any other. One that was used and deleted stays deleted."""
        item = self.api.get(PLANS, decision.spec.plan)
        if item is None or item.get("status", {}).get("approval") == decision.approval:
            return
        approval = Approval(metadata=Meta(name=decision.approval), spec=decision.spec)
        try:
            self.api.create(APPROVALS, approval.written())
        except Conflict:
            pass
        except BadInput as error:
            log.warning("The hub's decision on %s is dropped: %s", decision.spec.plan, error)
