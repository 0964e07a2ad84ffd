"""A killed or frozen client or daemon, or a spoilt page, hangs nobody and leaks no quota."""

import random
import time

import pytest

from gpuhour.model.vgpu import Policy
from gpuhour.vgpu import pages, shares
from tests.vgpu.rig import MIB, MS, NOT_INITIALIZED, OUT_OF_MEMORY, expect_split, until

WHOLE_QUOTA = (5120 - 300) * MIB  # beside a context


def working(rig, card, *percents):
    containers = [rig.add(card, percent) for percent in percents]
    for container in containers:
        container.run()("work", "kernels", MS // 4)
    until(
        lambda: all(card.account(one.clients[0].pid).launches > 20 for one in containers),
        "all to have a turn",
    )
    return containers


def has_the_card(container):
    expect_split([container], [100], seconds=0.2)


def test_a_client_killed_in_its_turn_leaves_the_card_and_its_quota(rig, card):
    victim, neighbour = working(rig, card, 90, 10)
    client = victim.clients[0]
    client("allocate", "plain", WHOLE_QUOTA)
    until(lambda: card.account(client.pid).queued_ns, "its turn")
    client.kill()
    has_the_card(neighbour)
    assert shares.occupancy(victim.share) == shares.Occupancy((), 0)
    heir = victim.run()
    assert heir.result("allocate", "plain", WHOLE_QUOTA) == 0
    heir("launch", MS)
    heir("synchronize")


def test_a_living_process_gets_the_memory_of_a_killed_one(rig, card):
    container = rig.add(card)
    victim, heir = container.run(), container.run()
    victim("allocate", "plain", 4096 * MIB)
    assert heir.result("allocate", "plain", 1024 * MIB) == OUT_OF_MEMORY
    victim.kill()
    assert heir.result("allocate", "plain", WHOLE_QUOTA) == 0


@pytest.mark.parametrize("percents", [(90, 10), (10, 90)], ids=["in its turn", "while it waits"])
def test_a_frozen_client_is_passed_over_keeps_its_memory_and_goes_on_when_thawed(rig, card, percents):
    victim, neighbour = working(rig, card, *percents)
    client = victim.clients[0]
    client("allocate", "plain", 4096 * MIB)
    until(lambda: bool(card.account(client.pid).queued_ns) == (percents[0] == 90), "the moment")
    rig.machine.freeze(client.pid)
    has_the_card(neighbour)
    assert victim.run().result("allocate", "plain", 1024 * MIB) == OUT_OF_MEMORY
    client.thaw()
    expect_split([victim, neighbour], percents, seconds=0.6)


def test_a_kernel_that_runs_on_and_on_does_not_keep_the_neighbour_out(rig, card):
    hog, neighbour = rig.add(card), rig.add(card)
    hog.run()("work", "kernels", 2000 * MS)
    until(lambda: card.account().launches, "the long kernel")
    client = neighbour.run()
    client("launch", MS)
    client("synchronize")
    assert card.busy(0, time.monotonic(), hog.clients[0].pid) < 2


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_without_the_daemon_work_goes_on_and_quotas_hold_until_it_is_back(rig, card, fate):
    containers = working(rig, card, 20, 5)
    try:
        rig.end_daemon() if fate == "killed" else rig.machine.freeze(rig.daemon.pid)
        expect_split(containers, [50, 50], seconds=0.2)
        late = containers[0].run()
        assert late.result("allocate", "plain", 4096 * MIB) == 0
        assert containers[0].clients[0].result("allocate", "plain", 2048 * MIB) == OUT_OF_MEMORY
    finally:
        rig.start_daemon() if fate == "killed" else rig.daemon.thaw()
    expect_split(containers, [80, 20], seconds=0.6)


def test_a_daemon_that_is_told_to_stop_opens_the_gates(rig, card):
    container = rig.add(card, 5, Policy.ISOLATED)
    container.run()("work", "kernels", MS)
    rig.daemon.popen.terminate()
    try:
        assert rig.daemon.popen.wait(30) == 0
        assert not container.served()
        has_the_card(container)
    finally:
        rig.end_daemon()


def test_a_share_that_is_removed_under_a_process_does_not_hang_it(rig, card):
    gone, neighbour = working(rig, card, 5, 90)
    shares.remove(gone.share.folder)
    gone.clients[0]("rest")
    gone.clients[0]("synchronize")
    has_the_card(neighbour)


def test_spoilt_slots_harm_no_other_container(rig, card):
    garbage = random.Random(0).randbytes(pages.SLOTS_BYTES)
    contents = [garbage, b"\xff" * pages.SLOTS_BYTES, garbage[:1000], b""]
    spoilt = [rig.add(card, 10, wait=False) for _ in contents]
    containers = working(rig, card, 20, 5)
    for container, content in zip(spoilt, contents, strict=True):
        (container.share.folder / shares.SLOTS).write_bytes(content)
    # Long enough for the daemon's meter to read them too.
    expect_split(containers, [80, 20], seconds=1.2)
    assert rig.daemon_runs()
    for container in spoilt[:2]:
        client = container.run()
        assert client.result("allocate", "plain", WHOLE_QUOTA) == 0
        assert client.result("allocate", "plain", 2 * MIB) == OUT_OF_MEMORY
    for container in spoilt[2:]:
        assert container.spawn().result("start") == NOT_INITIALIZED
    assert [shares.occupancy(one.share).used_bytes for one in spoilt] == [5120 * MIB, 5120 * MIB, 0, 0]
