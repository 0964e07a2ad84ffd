"""One pass: finish what was begun, plan, note the intents, pin the pods.

A pod is pinned once and for good, so a late cache can only miss holders. Those that we pinned are remembered
until it shows them; and if anyone else has written the ConfigMap, all are read afresh.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from gpuhour.kube.resource import PODS
from gpuhour.kube.write import Api, Conflict
from gpuhour.model.errors import BadInput, GpuhourError, Unavailable
from gpuhour.vgpu.control.events import Events
from gpuhour.vgpu.control.planning import MOST_AT_ONCE, Remark, plan
from gpuhour.vgpu.control.switch import Intent, Switch, note, read_switch
from gpuhour.vgpu.control.tenants import Sight, Tenant, fetch, read_tenant, seated
from gpuhour.vgpu.control.tending import Tender

_RECHECK_SECONDS = 5  # a pod that came and went between two looks is never seen in the cache
_REFUSED_SECONDS = 30

log = logging.getLogger(__name__)


class Controller:
    def __init__(
        self,
        api: Api,
        namespace: str,
        look: Callable[[], Sight | None],
        clock: Callable[[], float],
        patience: float = 120,
    ) -> None:
        self._api, self._namespace, self._look, self._clock = api, namespace, look, clock
        self._tender = Tender(api, clock, patience)
        self._version = ""  # of the ConfigMap, up to which every holder is in the cache or in `_ahead`
        self._ahead: dict[str, tuple[Tenant, float]] = {}
        self._refused: dict[str, tuple[Remark, float]] = {}
        self.events = Events(api, clock)
        self.burst: bool | None = None
        self.waiting = Counter[str]()  # by reason
        self.placed = Counter[int]()  # by policy
        self.passed = 0.0

    def run_pass(self) -> bool:
        """True if it placed pods, or lost a race to, so that another pass is due at once."""
        if (sight := self._look()) is None:
            return False
        try:
            switch = read_switch(self._api, self._namespace)
        except BadInput as error:
            self.burst = None
            self._report(
                sight, [Remark(one, "NoSwitch", str(error)) for one in sight.tenants.values() if one.waits]
            )
            return False
        self.burst, remarks = switch.burst, list[Remark]()
        unsure = self._finish(switch.intents, remarks)
        if switch.version != self._version:
            self._ahead |= {one.uid: (one, self._clock()) for one in seated(self._api)}
            self._version = switch.version
        tenants = sight.tenants | self._unseen(sight) | {one.uid: one for one in unsure.values()}
        self._refused = {uid: kept for uid, kept in self._refused.items() if kept[1] > self._clock()}
        resting = {uid for uid in self._refused if uid in tenants and tenants[uid].waits}
        intents, waits = plan(
            sight.state,
            (one for one in tenants.values() if one.uid not in resting),
            switch.burst,
            self._tender.shunned,
        )
        try:
            switch = self._note(switch, [*unsure, *intents])
            failed = [one for one in intents if not self._pin(tenants[one.uid], one, remarks)]
            self._note(switch, [*unsure, *failed])
        except Conflict:
            return True
        finally:
            self.events.say(remarks, len(remarks))
        self._report(sight, waits + [self._refused[uid][0] for uid in resting])
        return bool(intents)

    def _note(self, switch: Switch, intents: list[Intent]) -> Switch:
        if intents != switch.intents:
            switch = note(self._api, switch, intents)
            self._version = switch.version
        return switch

    def _finish(self, intents: list[Intent], remarks: list[Remark]) -> dict[Intent, Tenant]:
        """Gives those that may yet come true, each with its pod as it would be then."""
        unsure = {}
        for intent in intents:
            one = fetch(self._api, intent.namespace, intent.name, intent.uid)
            if one and one.seat:
                self._ahead[one.uid] = one, self._clock()
            elif one and one.version == intent.version and not self._pin(one, intent, remarks):
                unsure[intent] = replace(one, seat=intent.seat, policy=intent.policy)
        return unsure

    def _pin(self, one: Tenant, intent: Intent, remarks: list[Remark]) -> bool:
        """False while the outcome is unknown."""
        merge = one.pinning(intent.seat, intent.policy)
        try:
            try:
                pinned = read_tenant(self._api.patch(PODS, one.name, merge, one.namespace))
            except Conflict:  # it changed, or another controller carried out the same intent
                pinned = fetch(self._api, one.namespace, one.name, one.uid)
            else:
                self.placed[intent.policy] += 1
        except Unavailable as error:
            remarks.append(Remark(one, "PinRefused", str(error)))
            return False
        except GpuhourError as error:
            self._refused[one.uid] = Remark(one, "PinRefused", str(error)), self._clock() + _REFUSED_SECONDS
            return True
        if pinned and pinned.seat:
            self._ahead[one.uid] = pinned, self._clock()
            message = f"It has {pinned.claim} on the card {pinned.seat.card} of {pinned.seat.node}."
            remarks.append(Remark(one, "CardChosen", message))
            log.info("%s/%s: %s", one.namespace, one.name, message)
        return True

    def _unseen(self, sight: Sight) -> dict[str, Tenant]:
        """The holders that the cache does not show as such."""
        for uid, (one, since) in list(self._ahead.items()):
            if uid in sight.tenants and sight.tenants[uid].seat:
                del self._ahead[uid]
            elif self._clock() - since >= _RECHECK_SECONDS:
                if fetch(self._api, one.namespace, one.name, uid):
                    self._ahead[uid] = one, self._clock()
                else:
                    del self._ahead[uid]
        return {uid: one for uid, (one, _) in self._ahead.items()}

    def _report(self, sight: Sight, waits: list[Remark]) -> None:
        troubles = self._tender.tend(sight.state, sight.tenants)
        self.waiting = Counter(one.reason for one in waits + troubles if not one.tenant.bound)
        self.events.say(troubles + waits, MOST_AT_ONCE)
        self.events.keep(sight.tenants)
        self.passed = self._clock()
