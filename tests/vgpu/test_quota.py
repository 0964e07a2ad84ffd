"""Memory quotas, judged by what the simulated card has really given out."""

import pytest

from gpuhour.model.vgpu import Policy
from gpuhour.vgpu import shares
from tests.vgpu.rig import MIB, MS, NOT_INITIALIZED, OUT_OF_MEMORY, until

QUOTA, CONTEXT = 1024, 300
IN_A_STREAM = ["stream_ordered", "hoarding_pool", "captured_graph", "uploaded_graph"]
OTHERS = ["plain", "managed", "pitched", "array", "array_3d", "mipmapped", "physical", "mapped", "retained"]


@pytest.fixture
def container(rig, card):
    return rig.add(card, quota_mib=QUOTA)


def fits(client, mib, how="plain"):
    result = client.result("allocate", how, mib * MIB)
    assert result in (0, OUT_OF_MEMORY)
    return not result


@pytest.mark.parametrize(
    ("program", "allocators"),
    [("bindings", OTHERS), ("bindings", IN_A_STREAM), ("bindings-per-thread", IN_A_STREAM)],
)
def test_every_allocator_stops_at_the_quota_and_gives_back_what_is_freed(
    container, card, program, allocators
):
    client = container.run(program)
    for how in allocators:
        assert fits(client, 512, how), how
        assert not fits(client, 256, how), f"{how}: with the context, that is past the quota"
        assert not fits(client, 256), how
        assert card.account().bytes == (CONTEXT + 512) * MIB, how
        client("free")
        assert fits(client, QUOTA - CONTEXT), how
        client("free")
        # Beside other graphs' memory, a graph passes the quota for a moment before it is refused.
        assert card.account().peak_bytes == QUOTA * MIB or "graph" in how, how
    assert card.account().misuses == 0


@pytest.mark.parametrize("program", ["linked", "linked-per-thread"])
@pytest.mark.parametrize("how", ["plain", "async"])
def test_a_program_linked_to_the_driver_stops_at_the_quota(container, card, program, how):
    client = container.run(program)
    assert [fits(client, mib, how) for mib in (512, 256, 128)] == [True, False, True]
    assert card.account().peak_bytes == (CONTEXT + 640) * MIB


@pytest.mark.parametrize("policy", Policy)
def test_memory_is_a_hard_quota_under_every_policy(rig, card, policy):
    client = rig.add(card, 0 if policy is Policy.MEMORY_ONLY else 50, policy, quota_mib=5120).run()
    assert [fits(client, mib) for mib in (4096, 2048, 724, 2)] == [True, False, True, False]


def test_sizes_that_would_overflow_are_refused(container):
    client = container.run()
    for how in ("plain", "async"):
        assert fits(client, 32, how)
        assert client.result("allocate", how, 2**64 - MIB) == OUT_OF_MEMORY


def test_sizes_that_the_driver_rounds_up_stop_at_the_quota(container, card):
    container.run()("fill", MIB + 1)
    assert card.account().peak_bytes == QUOTA * MIB


def test_what_is_known_to_be_too_much_only_afterwards_is_given_back(container, card):
    client = container.run("bindings")
    assert not fits(client, 800, "graph_of_parts")
    assert card.account().peak_bytes == CONTEXT * MIB, "a graph's nodes are added up beforehand"
    assert not fits(client, QUOTA - CONTEXT - 2, "stream_ordered"), "a pool grows 32 MiB at a time"
    assert card.account().bytes == CONTEXT * MIB
    assert fits(client, 640, "graph_of_parts")


def test_the_hosts_memory_is_not_counted(container):
    client = container.run("bindings")
    assert fits(client, 2 * QUOTA, "physical_on_host")
    assert fits(client, 2 * QUOTA, "pool_on_host")
    assert fits(client, QUOTA - CONTEXT)


def test_memory_made_with_no_context_is_counted(container, card):
    client = container.spawn("bindings")
    client("init")
    assert [fits(client, mib, "physical") for mib in (768, 512, 256)] == [True, False, True]
    assert card.account().peak_bytes == QUOTA * MIB


def test_what_the_driver_refuses_is_not_counted(rig):
    card = rig.machine.add(memory_mib=1536)
    client, stranger = rig.add(card, quota_mib=QUOTA).run(), rig.unconfined(card).run()
    assert fits(stranger, 512)
    assert not fits(client, 512)
    stranger.kill()
    assert fits(client, QUOTA - CONTEXT)


def test_processes_share_one_quota_and_containers_do_not(rig, card, container):
    first, second = container.run(), container.run()
    assert fits(first, 256)
    assert fits(second, 128)
    assert not fits(first, 64), "two contexts and 448 MiB are past the quota"
    assert fits(rig.add(card, quota_mib=QUOTA).run(), QUOTA - CONTEXT)


def test_processes_that_race_fill_the_quota_and_no_more(rig):
    card = rig.machine.add(context_mib=16)
    container = rig.add(card, quota_mib=16384)
    clients = [container.run() for _ in range(4)]
    for client in clients:
        assert fits(client, 2)
    for client in clients:
        client.send("fill", 2 * MIB)
    for client in clients:
        client.receive()
    clients[0]("fill", 2 * MIB)
    assert card.account().peak_bytes == 16384 * MIB


def test_a_process_that_only_has_a_context_counts_too(container):
    container.run()
    client = container.run()
    until(lambda: shares.occupancy(container.share).used_bytes == 2 * CONTEXT * MIB, "both contexts to count")
    assert [fits(client, mib) for mib in (512, 424)] == [False, True]


def test_a_context_past_the_quota_is_refused_and_given_back(container, card):
    client = container.run()
    assert fits(client, 512)
    late = container.spawn()
    assert late.result("start") == OUT_OF_MEMORY
    assert card.account(late.pid).bytes == 0
    assert fits(client, 212)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_share_their_parents_quota(rig, method):
    card = rig.machine.add(context_mib=100)
    parent = rig.add(card, quota_mib=QUOTA).spawn("bindings")
    assert parent("child", method, 512 * MIB) == 0
    assert parent("child", method, 512 * MIB) == OUT_OF_MEMORY
    parent("start")
    assert [fits(parent, mib) for mib in (256, 212)] == [False, True]
    assert card.account().peak_bytes == QUOTA * MIB


def test_a_forked_child_neither_frees_nor_keeps_its_parents_memory(container):
    parent = container.run("bindings")
    assert fits(parent, 512)
    assert parent("child", "fork", MIB) == NOT_INITIALIZED
    assert not fits(parent, 640)
    parent.kill()
    assert fits(container.run(), QUOTA - CONTEXT)


def test_a_context_that_ends_gives_its_memory_back(rig, card, container):
    rig.add(card).run()("work", "kernels", MS)  # so that the library has events in the context
    client = container.spawn("bindings")
    for how in ("destroy", "release", "reset", "reset"):
        client("begin_context", how)
        assert fits(client, 512), how
        client("launch", MS)
        client("end_context", how)
    assert card.account(client.pid).misuses == 0


def test_a_module_is_counted_once_it_has_been_measured(container):
    client = container.run("bindings")
    assert client("memory")["cuMemGetInfo"][0] == (QUOTA - CONTEXT) * MIB
    client("allocate", "module", 400 * MIB)
    until(lambda: client("memory")["cuMemGetInfo"][0] == (QUOTA - CONTEXT - 400) * MIB, "the module to count")
    assert not fits(client, 512)


def test_a_container_sees_its_quota_as_the_cards_memory(rig, card, container):
    assert fits(rig.add(card).run(), 4096)
    client = container.run("bindings")
    assert fits(client, 100)
    used, free, total = 400 * MIB, 624 * MIB, QUOTA * MIB
    assert client("memory") == {"cuMemGetInfo": [free, total], "cuDeviceTotalMem": total}
    assert client("memory_by_halves") == [free, total]
    assert client("nvml") == [[used, free, total]] * 2
    assert container.spawn("bindings")("nvml") == [[used, free, total]] * 2, (
        "as nvidia-smi would, with no CUDA"
    )


def test_without_its_share_a_program_gets_no_gpu_and_is_told_why(container):
    shares.remove(container.share.folder)
    client = container.spawn()
    assert client.result("start") == NOT_INITIALIZED
    assert str(container.share.folder) in client.log.read_text()
