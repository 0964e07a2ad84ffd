from contextlib import ExitStack, closing
from types import SimpleNamespace

import pynvml
import pytest

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.vgpu.node.cards import Activity, Cards
from tests.vgpu import simulated


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    with simulated.Machine(tmp_path / "gpus") as machine:
        machine.load_nvml(monkeypatch)
        for number in range(5):
            machine.add("Simulated", 15109, mig=number == 1)
        yield machine.cards


@pytest.fixture
def find(gpus):
    with ExitStack() as stack:
        yield lambda reserve=0, excluded=(): stack.enter_context(closing(Cards(reserve, excluded)))


def test_mig_excluded_and_lost_cards_are_left_out_and_memory_is_rounded_down(gpus, find):
    gpus[4].fail()
    found = find(500, ["2", gpus[3].uuid, "GPU-elsewhere"]).check()
    assert [(one.uuid, one.index, one.memory_mib, one.fault) for one in found] == [
        (gpus[0].uuid, 0, 14592, None)
    ]


def test_what_the_driver_reserves_is_not_offered(find, monkeypatch):
    memory = SimpleNamespace(total=81559 << 20, reserved=552 << 20)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda *_: memory)
    assert find().check()[0].memory_mib == 80896


def test_a_reserve_of_everything_and_a_missing_driver_are_explained(find, monkeypatch):
    with pytest.raises(BadInput, match="--reserve-mib: 15000 leaves nothing of GPU 0"):
        find(15000)
    monkeypatch.delenv(simulated.VARIABLE)
    with pytest.raises(Unavailable, match="NVML does not start"):
        find()


def test_a_fault_of_the_card_counts_and_a_fault_of_a_program_does_not(gpus, find):
    cards = find()
    gpus[0].fail(xid=31, lost=False)
    gpus[2].fail(xid=48, lost=False)
    gpus[3].fail(xid=0)
    memory = "Xid 48, an uncorrectable memory error"
    assert [one.fault for one in cards.check()] == [None, memory, "NVML says: GPU is lost", None]
    gpus[3].recover()
    assert [one.fault for one in cards.check()] == [None, memory, None, None]


def test_an_idle_card_is_known_to_be_and_a_lost_or_foreign_one_is_not(gpus, find):
    cards = find()
    gpus[2].fail()
    found = [cards.activity(uuid, 0) for uuid in (gpus[0].uuid, gpus[2].uuid, "GPU-elsewhere")]
    assert found == [Activity({}, set()), None, None]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([(7, 20), (7, 40), (8, 0), (0, 0)], Activity({7: 0.3}, set())),
        ([(7, 20), (8, 4_000_000)], None),
        ([], None),
    ],
    ids=["several", "rubbish", "none while busy"],
)
def test_samples_as_drivers_give_them(gpus, find, monkeypatch, samples, expected):
    given = [SimpleNamespace(pid=pid, smUtil=percent) for pid, percent in samples]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", lambda *_: given)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=90))
    assert find().activity(gpus[0].uuid, 0) == expected
