import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpuhour.model.errors import Unavailable
from gpuhour.model.vgpu import CORES, MEMORY, Holder, Limits, Policy
from gpuhour.vgpu import shares
from gpuhour.vgpu.node.holdings import Holding
from gpuhour.vgpu.node.keeper import Keeper
from gpuhour.vgpu.node.rules import Refused
from tests.vgpu.node.builders import FIRST, FROM_CARD, SECOND, holding, occupied, pod


class Host:
    def __init__(self, root):
        self.root, self.pods, self.holdings, self.cards = root, {}, {}, [FIRST, SECOND]
        self.on_list = lambda: None
        self.keeper = Keeper(root, self._list, lambda: list(self.holdings.values()))

    def _list(self):
        listed = list(self.pods.values())
        self.on_list()
        return listed

    def admit(self, one, **amounts):
        name = one["metadata"]["name"]
        self.pods[name], self.holdings[name] = one, holding(name, **amounts)
        return name

    def start(self, name):
        (self.root / ".alive").touch()
        return self.keeper.start(list(self.holdings[name].ids[MEMORY]), self.cards)

    def run(self, one, **amounts):
        return self.start(self.admit(one, **amounts))

    def delete(self, name):
        del self.pods[name], self.holdings[name]

    def holders(self):
        return sorted(share.holder.pod_uid for share in shares.find(self.root))


def fail():
    raise Unavailable("no answer")


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_a_container_gets_its_own_limits_in_the_folder_that_was_mounted(host):
    host.run(pod("other", card="GPU-b"), units=8, percent=5)
    share = host.run(pod("web"), units=40, percent=20)
    assert share.limits == Limits("GPU-a", Policy.BURST, 20, 5120 << 20)
    assert share.folder == host.keeper.folder(sorted(host.holdings["web"].ids[MEMORY], reverse=True))
    read = [(share.folder / name).read_text() for name in ("policy", "percent", "memory_mib", "card")]
    assert read == ["6\n", "20\n", "5120\n", "GPU-a\n"]


def test_a_card_can_be_filled_exactly_and_a_restart_is_not_counted_twice(host):
    host.run(pod("one"), units=40, percent=80)
    host.run(pod("two"), units=40, percent=20)
    host.start("two")
    assert host.holders() == ["one", "two"]


@pytest.mark.parametrize(
    ("second", "amounts", "said"),
    [
        (pod("new"), {"percent": 81}, "101% promised"),
        (pod("new"), {"units": 41}, "10,368 of 10,240 MiB"),
        (pod("new", policy=0), {"percent": 0}, "ml/old/main is there with policy 6"),
        (pod("new", policy=1), {}, "policies never share a card"),
        (pod("new", policy=0, card="GPU-b"), {}, "policy 0 does not manage"),
        (pod("new"), {"percent": 0}, "asks for no volcano.sh/gpu-core"),
        (pod("new", policy=2), {}, "not placed by"),
        (pod("new", card=""), {}, "not placed by"),
        (pod("new", card="GPU-z"), {}, "'GPU-z', which this node does not offer"),
        (pod("new", env=[]), {}, "would not get its card"),
        (pod("new", env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]), {}, "would not get its card"),
        (pod("new", securityContext={"privileged": True}), {}, "sees every card"),
    ],
)
def test_what_would_break_a_promise_does_not_start(host, second, amounts, said):
    host.run(pod("old"))
    with pytest.raises(Refused, match=said):
        host.run(second, **amounts)
    assert host.holders() == ["old"]


def test_a_privileged_container_starts_if_cuda_is_told_its_card(host):
    variables = [{"name": f"{name}_VISIBLE_DEVICES", **FROM_CARD} for name in ("NVIDIA", "CUDA")]
    assert host.run(pod("web", securityContext={"privileged": True}, env=variables)).limits.card == "GPU-a"


def test_an_init_container_is_refused_though_the_kubelet_lends_it_the_main_ones_ids(host):
    one = pod("web")
    one["spec"]["initContainers"] = [{"name": "warm", "resources": {"limits": {MEMORY: "40"}}}]
    with pytest.raises(Refused, match="init container warm"):
        host.run(one)


def test_compute_without_memory_is_refused(host):
    host.admit(pod("both"))
    host.admit(pod("bare"), units=0)
    host.keeper.check_cores(list(host.holdings["both"].ids[CORES]))
    with pytest.raises(Refused, match="alone"):
        host.keeper.check_cores(list(host.holdings["bare"].ids[CORES]))


def test_nothing_starts_on_a_faulty_card_or_with_unknown_ids_or_with_no_daemon(host):
    host.cards = [replace(FIRST, fault="Xid 79")]
    with pytest.raises(Refused, match=r"unhealthy \(Xid 79\)"):
        host.run(pod("web"))
    with pytest.raises(Refused, match="lists 0 containers"):
        host.keeper.start(["web0"], [FIRST])
    os.utime(host.root / ".alive", (0, 0))
    with pytest.raises(Refused, match="turn daemon"):
        host.keeper.start(list(host.holdings["web"].ids[MEMORY]), [FIRST])
    assert host.holders() == []


def test_another_plugins_replica_goes_only_with_policy_0_and_its_whole_card_with_nothing(host):
    host.holdings["plain"] = Holding(Holder("ml", "plain", "main"), {"nvidia.com/gpu": {"GPU-a::3", "GPU-b"}})
    with pytest.raises(Refused, match="ml/plain/main holds as nvidia"):
        host.run(pod("burst"))
    with pytest.raises(Refused, match="ml/plain/main holds as nvidia"):
        host.run(pod("whole", policy=0, card="GPU-b"), percent=0)
    host.run(pod("memory", policy=0), percent=0)
    assert host.holders() == ["memory"]


def test_containers_that_start_at_once_cannot_overfill_a_card(host):
    names = [host.admit(pod(f"p{n}-"), units=1, percent=30) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(host.start, name) for name in names]]
    assert (len(host.holders()), [type(one) for one in errors if one]) == (3, [Refused] * 5)


def test_reused_ids_wait_for_the_old_pods_processes_and_then_get_new_limits(host):
    old = host.run(pod("old"))
    host.delete("old")
    with occupied(old):
        with pytest.raises(Refused, match="takes over from ml/old/main"):
            host.run(pod("new", policy=1), percent=70, ids="old")
        host.keeper.sweep()
        assert host.holders() == ["old"]
    new = host.start("new")
    assert (new.folder, shares.read(new.folder).limits.percent, host.holders()) == (old.folder, 70, ["new"])


def test_a_finished_or_replaced_pod_makes_room_at_once(host):
    host.run(pod("job"), percent=50)
    host.run(pod("set-0", uid="first"), percent=50)
    host.pods["job"]["status"]["phase"] = "Succeeded"
    host.run(pod("set-0", uid="second", policy=1), percent=100, ids="fresh")
    assert host.holders() == ["second"]


def test_without_the_api_server_a_container_restarts_but_no_new_one_starts(host):
    before = host.run(pod("set-0"))
    host.on_list = fail
    assert host.start("set-0") == before
    with pytest.raises(Unavailable):
        host.run(pod("new"))
    assert host.keeper.allocate(list(host.holdings["set-0"].ids[MEMORY])) == before.folder
    with pytest.raises(Unavailable):
        host.run(pod("set-0", uid="namesake", card="GPU-b"))


def test_a_sweep_removes_only_what_a_list_proves_gone(host):
    host.run(pod("stays"))
    host.run(pod("goes"))
    host.delete("goes")
    (host.root / "made-by-the-runtime" / "slots").mkdir(parents=True)

    host.on_list = fail
    with pytest.raises(Unavailable):
        host.keeper.sweep()
    assert host.holders() == ["goes", "stays"]

    def start_meanwhile():
        host.on_list = lambda: None
        host.run(pod("late"), ids="goes")

    host.on_list = start_meanwhile
    host.keeper.sweep()
    assert host.holders() == ["late", "stays"]
    host.delete("late")
    host.keeper.sweep()
    assert (host.holders(), len(list(host.root.glob("*/")))) == (["stays"], 1)
