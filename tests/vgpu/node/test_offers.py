import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuhour.model.errors import BadInput
from gpuhour.model.vgpu import CORES, MEMORY
from gpuhour.vgpu.node import installing, offers, protocol
from tests.vgpu.node.builders import FIRST, SECOND, share


def test_sixteen_of_the_largest_cards_fit_the_kubelets_message():
    ids = offers.devices(MEMORY, [replace(FIRST, memory_mib=288 * 1024)] * 16, [], ())
    listed = protocol.encode("Devices", devices=[{"id": one, "health": "Unhealthy"} for one in ids])
    assert (len(ids), len(listed) < 1 << 20) == (36864, True)


@pytest.mark.parametrize(("resource", "held", "left"), [(MEMORY, 40, 120), (CORES, 20, 120)])
def test_a_faulty_card_withdraws_its_free_part_and_no_id_that_is_taken(tmp_path, resource, held, left):
    every = list(offers.devices(resource, [FIRST, SECOND], [], ()))
    cards, taken = [FIRST, replace(SECOND, fault="lost")], every[-held:]
    offered = offers.devices(resource, cards, [share(tmp_path, "one", card="GPU-b")], taken)
    assert (list(offered), sum(offered.values())) == (every, left)
    assert all(offered[one] for one in taken)


def test_an_upgrade_leaves_the_old_library_whole_for_those_who_have_it(tmp_path):
    (tmp_path / "libxgpu.so").mkdir()
    installing.install(b"old", tmp_path)
    library, preload, *_ = installing.mounts(tmp_path, tmp_path / "share")
    assert (tmp_path / "ld.so.preload").read_text() == f"{library.container_path}\n"
    assert preload.container_path == "/etc/ld.so.preload"
    with (tmp_path / "libxgpu.so").open("rb") as held:
        installing.install(b"new", tmp_path)
        assert (held.read(), (tmp_path / "libxgpu.so").read_bytes()) == (b"old", b"new")


def test_a_folder_that_cannot_run_the_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    with pytest.raises(BadInput, match="noexec"):
        installing.install(b"new", tmp_path)
