"""What programs meet as they come and go beside a busy neighbour."""

import time

import pytest

from tests.vgpu.rig import MS, Rig, expect_split, until

GLOBAL, THREAD_LOCAL, RELAXED = range(3)


@pytest.fixture(scope="module", autouse=True)
def deep_queue(tmp_path_factory):
    """A container that queued all it could while alone, and then got a neighbour.

    It takes seconds to judge, so it runs on a node of its own during the other tests.
    """
    with Rig(tmp_path_factory.mktemp("deep")) as rig:
        rig.start_daemon()
        card = rig.machine.add()
        client = rig.add(card, 5).run()
        client("work", "kernels", 20 * MS)
        time.sleep(0.1)
        rig.add(card, 20).run()("work", "kernels", 5 * MS)
        yield card, client, card.account(client.pid).queued_ns, time.monotonic()


def test_an_idle_share_is_lent_out_taken_back_and_lent_again(rig, card):
    containers = [rig.add(card, percent, wait=percent == 10) for percent in (5, 5, 10)]
    first, second, third = (container.run() for container in containers)
    first("work", "kernels", MS)
    expect_split(containers, [100, 0, 0], seconds=0.3)
    second("work", "kernels", MS)
    third("work", "kernels", MS)
    expect_split(containers, [25, 25, 50])
    third("rest")
    expect_split(containers, [50, 50, 0], seconds=0.5)


def test_a_container_that_had_the_card_to_itself_makes_room_for_a_new_one(rig, card):
    first = rig.add(card, 5)
    first.run()("work", "kernels", MS // 4)
    until(lambda: card.account().launches > 1024, "as many launches as fill the driver's queue")
    second = rig.add(card, 20)
    second.run()("work", "kernels", MS)
    expect_split([first, second], [20, 80], seconds=0.6)


@pytest.mark.parametrize("neighbour_works", [False, True])
def test_the_queue_stays_short_enough_to_hand_the_card_over(rig, card, neighbour_works):
    client, neighbour = rig.add(card).run(), rig.add(card).run()
    if neighbour_works:
        neighbour("work", "kernels", MS)
    client("work", "kernels", 2 * MS)
    queued = []
    until(lambda: queued.append(card.account(client.pid).queued_ns) or len(queued) > 30, "samples")
    until(lambda: card.account(client.pid).launches > 50, "launches")
    assert max(queued) < 100 * MS, "the driver alone would queue 2 s"


@pytest.mark.parametrize(("program", "stream"), [("bindings", "own"), ("bindings-per-thread", "default")])
def test_graphs_are_captured_whole_while_turns_are_taken(rig, card, program, stream):
    rig.add(card).run()("work", "kernels", MS)
    client = rig.add(card).run(program)
    client("work", "streams", MS)  # another thread's work keeps the library querying events
    for mode in (GLOBAL, THREAD_LOCAL, RELAXED):
        assert client("capture", mode, 50, stream) == 52
    assert card.account().misuses == 0


def test_a_program_with_work_in_flight_exits_cleanly(rig, card):
    rig.add(card).run()("work", "kernels", MS)
    client = rig.add(card).run()
    client("launch", 50 * MS)
    client.popen.stdin.close()
    assert (client.popen.wait(30), client.log.read_text()) == (0, "")


def test_a_deep_queue_from_before_a_newcomer_is_not_filled_again(deep_queue):
    card, client, queued_ns, start = deep_queue
    time.sleep(max(start + 7 - time.monotonic(), 0))
    done_ns = card.busy(start, time.monotonic(), client.pid) * 1e9
    assert card.account(client.pid).queued_ns < max(queued_ns - done_ns, 0) + 500 * MS
