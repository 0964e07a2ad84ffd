"""Shares of a card, judged by the simulator's books."""

import time

import pytest

from tests.vgpu import splits
from tests.vgpu.rig import expect_split

SETTLING = 0.3


def side_by_side(rig, table):
    rig.start_daemon()
    running = splits.start(rig, table)
    start = time.monotonic() + SETTLING

    def judge(name, seconds):
        percents = [load.gets for load in table[name][1]]
        expect_split(running[name], percents, start=start, seconds=seconds, windows=5, step=seconds)
        assert running[name][0].card.account().misuses == 0

    yield judge
    rig.clear()


class TestPolicies:
    @pytest.fixture(scope="class")
    @classmethod
    def judge(cls, module_rig):
        yield from side_by_side(module_rig, splits.OF_THE_RULES)

    @pytest.mark.parametrize("name", splits.OF_THE_RULES)
    def test_each_container_has_its_share(self, judge, name):
        judge(name, seconds=3)


class TestWaysOfLaunching:
    @pytest.fixture(scope="class")
    @classmethod
    def judge(cls, module_rig):
        yield from side_by_side(module_rig, splits.OF_LAUNCHING)

    @pytest.mark.parametrize("name", splits.OF_LAUNCHING)
    def test_a_5_beside_a_20_has_a_fifth(self, judge, name):
        judge(name, seconds=1.5)
