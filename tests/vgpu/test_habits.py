"""Ordinary habits of programs, and a crowded node, harm neither them nor the daemon."""

import os
import resource
import subprocess
import time
from pathlib import Path

import pytest

from gpuhour.model.vgpu import Holder, Limits, Policy
from gpuhour.vgpu import daemon, shares
from gpuhour.vgpu.link import Link
from tests.vgpu import simulated
from tests.vgpu.rig import MS, PATIENCE, built_library, until
from tests.vgpu.simulated.building import CC, cached


@pytest.fixture(scope="module")
def built():
    source = Path(__file__).with_name("clients") / "habits.c"

    def make(folder):
        for name, flags in (("habits", []), ("plugin.so", ["-DPLUGIN", "-shared", "-fPIC"])):
            command = [*CC, *flags, source, f"-L{simulated.build()}", "-lcuda", "-ldl", "-o", folder / name]
            subprocess.run(command, check=True)

    return cached("habits", [source], make)


@pytest.fixture
def habit(rig, card, built):
    """Runs one beside a busy neighbour, so that its launches wait and ring."""
    rig.add(card, wait=False).run()("work", "kernels", MS)
    inside = {"LD_PRELOAD": str(built_library()), shares.VARIABLE: str(rig.add(card).share.folder)}
    environment = os.environ | rig.machine.environment(card) | inside

    def run(*words):
        subprocess.run([built / "habits", *words], env=environment, timeout=PATIENCE, check=True)
        assert card.account().misuses == 0

    return run


def test_a_library_can_launch_kernels_while_it_is_loaded(habit, built):
    habit("plugin", built / "plugin.so")


def test_a_thread_is_not_cancelled_inside_a_launch(habit):
    habit("cancel")


def test_a_worker_that_closes_what_it_inherits_has_nothing_written_to_its_files(habit, tmp_path):
    (tmp_path / "results").touch()
    habit("close", tmp_path / "results")
    assert (tmp_path / "results").read_bytes() == b""


def test_events_are_not_used_after_their_green_context_has_ended(habit):
    habit("green")


def crowd(root, count):
    limits = Limits("GPU-0", Policy.BURST, 1, 2**30)
    return [shares.create(root / str(index), Holder("a", "b", "c"), limits) for index in range(count)]


def test_the_daemon_lifts_a_low_limit_on_open_files(module_rig):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, limits[1] - 1), limits[1]))
    try:
        module_rig.start_daemon()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert resource.prlimit(module_rig.daemon.pid, resource.RLIMIT_NOFILE)[0] == limits[1]


def test_a_bell_that_never_stops_is_muted_and_idle_neighbours_are_left_alone(tmp_path, monkeypatch):
    noisy, *idle = crowd(tmp_path, 4)
    turns, looks = daemon._Turns(tmp_path), []
    turns.chores(time.monotonic_ns())
    look = Link.look
    monkeypatch.setattr(Link, "look", lambda link, now: looks.append(link.share) or look(link, now))
    monkeypatch.setattr(Link, "hush", lambda link: looks.append("rung"))
    (noisy.folder / shares.BELL).write_bytes(b"ring")
    for _ in range(daemon._MOST_RINGS + 2):
        turns.wait_and_step()
    assert looks.count("rung") == daemon._MOST_RINGS
    assert min(map(looks.count, idle)) < daemon._MOST_RINGS / 2
    turns.chores(time.monotonic_ns())
    until(lambda: turns.wait_and_step() or looks.count("rung") > daemon._MOST_RINGS, "the bell to be heard")
    turns.close()
