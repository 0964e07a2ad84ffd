import logging

import pytest

from gpuhour.burst.resources import MACHINES, POLICIES
from gpuhour.kube.resource import EVENTS
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.policies import Policy
from tests.burst.schedules.faults import LISTED, POLICY, STEP, Run

AWS, GCP, OWNED = LISTED


class Story(Run):
    """One pod waits, nothing fails unless the test says so, and the judge is watching."""

    def __init__(self):
        super().__init__(0)
        self.chat.replicas, self.diligence = 1, 0
        self.api, self.cluster, self.places = self.world.api, self.world.cluster, self.world.places

    def wait(self, seconds):
        for _ in range(seconds // STEP):
            self.step()

    def reach(self, done):
        self.until(done, "liveness", lambda: "the story stopped", hours=2)
        return done()

    def asked(self):
        (plan,) = self.reach(lambda: self.world.plans("AwaitingApproval"))
        return plan

    def approve(self, plan, seconds=3600):
        approval = self.world.decide(plan, "reviewer", seconds=seconds)
        self.judge.approved(approval, plan, seconds)
        return approval

    def serve(self, **changes):
        self.apply(**{"mode": "Automatic", "locations": (AWS,), **changes})
        self.reach(lambda: self.running() == self.chat.replicas)
        self.step()
        return self.machines()[0]

    def machines(self):
        return [Machine.read(one) for one in self.api.items(MACHINES)]

    def condition(self, type):
        policy = Policy.read(self.api.item(POLICIES, POLICY.name))
        found = (one for item in (policy, *self.machines()) for one in item.status.conditions)
        return next((one for one in found if one.type == type), None)

    def events(self, reason):
        return [one["message"] for one in self.api.items(EVENTS) if one["reason"] == reason]

    def launched(self):
        boxes = (box for place in self.places.values() for box in place.boxes if box.placed)
        return [f"{box.order.offer.location} {box.order.offer.zone}" for box in boxes]


@pytest.fixture
def story(caplog):
    caplog.set_level(logging.WARNING, "gpuhour")
    yield Story()
    assert [one.exc_text for one in caplog.get_records("call") if one.exc_info] == []
