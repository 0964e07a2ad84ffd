"""Seeded schedules: rival controllers, late caches, lost and late writes, and someone at the switch.

Before any request of one actor, others may take whole turns, which is all that a pause can come to.
"""

import random
from contextlib import suppress

import pytest

from gpuhour.kube.resource import CONFIG_MAPS, NODES, PODS
from gpuhour.kube.write import Conflict
from gpuhour.model.errors import BadInput, GpuhourError, Unavailable
from gpuhour.model.vgpu import CARD, SWITCH
from gpuhour.vgpu.control import switch
from gpuhour.vgpu.control.controller import Controller
from tests.vgpu.control.installed import NAMESPACE, pod
from tests.vgpu.control.world import World, judge

ON = {"data": {SWITCH: "true"}}


class Died(Exception):
    pass


class Schedule:
    def __init__(self, seed):
        self.chance, self.world, self.made = random.Random(seed), World(burst=seed % 2 == 0), 0
        self.world.node("a", 2)
        self.judged = None
        self.sights = [self.world.look()] * 2
        self.controllers = [self.controller(number) for number in range(2)]
        self.acting, self.late, self.turns, self.refusals, self.placed = set(), [], 0, 0, set()

    def controller(self, number):
        return self.world.new_controller(self, lambda: self.sights[number])

    def __getattr__(self, verb):
        """The API, as the controllers and the webhook have it."""

        def request(resource, *arguments, **options):
            def call():
                return getattr(self.world.api, verb)(resource, *arguments, **options)

            if verb == "create":  # an event
                return call()
            while self.chance.random() < 0.35:
                self.step()
            luck = self.chance.random()
            if luck < 0.02:
                raise Died
            if luck < 0.08:
                self.late.append(call)
                raise Unavailable("It may yet arrive.")
            answer = call()
            self.check()
            if luck < 0.12:
                raise Unavailable("The answer was lost.")
            return answer

        return request

    def check(self):
        api = self.world.api
        if self.judged == (now := api.items(PODS) + api.items(CONFIG_MAPS)):
            return
        self.judged = now
        in_use = judge(api.items(NODES), api.items(PODS))
        assert ("1" if switch.read_switch(api, NAMESPACE).burst else "6") not in in_use
        self.placed |= {one["metadata"]["uid"] for one in api.items(PODS) if "annotations" in one["metadata"]}

    def step(self):
        actor = self.chance.choice([0, 0, 1, 1, "look", "look", "add", "add", "end", "end", "turn", "late"])
        if actor in self.acting:
            return
        self.acting.add(actor)
        self.world.now += 1
        with suppress(GpuhourError, Died):
            self.act(actor)
        self.acting.remove(actor)
        self.check()

    def act(self, actor):
        chance, api = self.chance, self.world.api
        if actor == "look":
            self.sights[chance.randrange(2)] = self.world.look()
        elif actor == "add" and len(api.items(PODS)) < 5:
            self.made += 1
            self.world.add(
                pod(
                    f"p{self.made}",
                    chance.choice([40, 70]),
                    chance.choice([0, 30, 60]),
                    burst=True,
                    priority=self.made,
                )
            )
        elif actor == "end" and (pods := api.items(PODS)):
            changes = [None, None, None, {"metadata": {"labels": {"touched": str(self.world.now)}}}]
            api.force(PODS, chance.choice(pods), chance.choice(changes))
        elif actor == "late" and self.late:
            self.late.pop(chance.randrange(len(self.late)))()
        elif actor == "turn":
            self.turn()
        elif actor in (0, 1):
            try:
                self.controllers[actor].run_pass()
            except Died:
                self.controllers[actor] = self.controller(actor)

    def turn(self):
        """As the API server does it: admission, then a write over the version that was admitted."""
        old = self.world.api.get(CONFIG_MAPS, switch.NAME, NAMESPACE)
        new = old | {"data": {SWITCH: str(not switch.is_on(old)).lower()}}
        try:
            switch.review(self, old, new)
        except BadInput:
            self.refusals += 1
            return
        self.step()
        with suppress(Conflict):
            self.world.api.replace(CONFIG_MAPS, new)
            self.turns += 1


@pytest.mark.parametrize("seed", range(8))
def test_no_card_is_overfilled_and_no_pod_runs_against_the_switch(seed):
    schedule = Schedule(seed)
    for _ in range(300):
        schedule.step()
    assert len(schedule.placed) > 5 and schedule.turns and schedule.refusals
    # Once the faults end, nothing is leaked: both cards can be had whole.
    world = schedule.world
    for one in world.api.items(PODS):
        world.api.force(PODS, one, None)
    world.now += 5
    world.controller = schedule.controllers[0]
    schedule.chance.random = lambda: 0.99
    world.add(pod("x", 128), pod("y", 128))
    schedule.sights[0] = world.look()
    world.controller.run_pass()
    assert {world.pod(name)["metadata"]["annotations"][CARD] for name in "xy"} == {"GPU-a-0", "GPU-a-1"}
    assert switch.read_switch(world.api, NAMESPACE).intents == []


def write_arrives_late(retry_fails, monkeypatch):
    """The pin of `first` times out, and lands only after a new leader has seen a more urgent pod."""
    world, late = World(), []
    world.node("a")
    real = world.api.patch

    def slow(resource, name, *rest):
        if name == "first" and (retry_fails or not late):
            late.append(lambda: real(resource, name, *rest))
            raise Unavailable("It may yet arrive.")
        return real(resource, name, *rest)

    monkeypatch.setattr(world.api, "patch", slow)
    world.add(pod("first", 100))
    world.controller.run_pass()
    for name in ("urgent", "more-urgent"):
        world.controller = world.new_controller()
        world.place(pod(name, 100, priority=len(name)))
    with suppress(Conflict):
        late[0]()
    return world.place()


@pytest.mark.parametrize("retry_fails", [False, True])
def test_a_card_is_kept_for_a_write_that_may_yet_arrive(retry_fails, monkeypatch):
    assert write_arrives_late(retry_fails, monkeypatch) == {"first": "a-0"}


@pytest.mark.parametrize(
    ("method", "broken"),
    [
        ("_finish", lambda real: lambda *_: {}),  # it ignores the intents that it finds
        ("_finish", lambda real: lambda *given: real(*given) and {}),  # it tries them once and forgets
        ("_pin", lambda real: lambda *given: real(*given) or True),  # it takes no answer for a refusal
        ("_note", lambda real: lambda _, found, __: found),  # it notes none
    ],
)
def test_a_controller_that_drops_unfinished_intents_is_caught(method, broken, monkeypatch):
    monkeypatch.setattr(Controller, method, broken(getattr(Controller, method)))
    with pytest.raises(AssertionError, match="GPU-a-0"):  # the judge names the overfilled card
        write_arrives_late(True, monkeypatch)


def test_a_new_leader_with_an_old_cache_reads_the_holders_afresh():
    world = World()
    world.node("a")
    before = world.look()
    world.add(pod("first", 100))
    early = world.look()
    world.add(pod("urgent", 100, priority=1))
    late = world.look()
    for sight in (before, early, late):
        world.new_controller(look=lambda sight=sight: sight).run_pass()
    assert world.place() == {"first": "a-0"}


def test_a_leader_that_stalls_before_its_write_is_helped_and_then_harmless(monkeypatch):
    world = World()
    world.node("a")

    def stalling(resource, *rest, real=world.api.patch):
        if resource == PODS:
            monkeypatch.undo()
            with pytest.raises(BadInput, match="default/Pod/first"):
                switch.review(world.api, old := world.api.items(CONFIG_MAPS)[0], old | ON)
            world.controller = world.new_controller()
            assert world.place(pod("urgent", 100, priority=1)) == {"first": "a-0"}
        return real(resource, *rest)

    monkeypatch.setattr(world.api, "patch", stalling)
    assert world.place(pod("first", 100, 5)) == {"first": "a-0"}
    assert world.pod("urgent") and len(world.events("first", "CardChosen")) == 1
