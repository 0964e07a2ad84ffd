"""What the real kubelet cannot be made to do, and mistakes in the flags."""

import fcntl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.vgpu import MEMORY
from gpuhour.vgpu.node import plugin, protocol, running
from gpuhour.vgpu.node.holdings import list_holdings
from tests.lab.process import wait_for


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # pytest's are too long for a socket's address
        yield Path(name)


def test_it_waits_for_a_kubelet_and_registers_again_when_one_stops_listening(folder, monkeypatch):
    with closing(plugin.Plugin(MEMORY, folder / "ours.sock", list, list)) as ours:
        with pytest.raises(Unavailable, match="Start the kubelet"):
            ours.keep_registered()
        with pytest.raises(Unavailable, match="does not answer"):
            list_holdings(folder)
        methods = {"Register": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", methods)
        kubelet = grpc.server(ThreadPoolExecutor(1), [handler])
        kubelet.add_insecure_port(f"unix:{folder}/kubelet.sock")
        kubelet.start()
        ours.offer({"m0": True})
        assert ours.keep_registered()
        monkeypatch.setattr(plugin, "_CONNECT_SECONDS", 0)
        with grpc.insecure_channel(f"unix:{folder}/ours.sock") as channel:
            lists = channel.unary_stream(f"/{protocol.PLUGIN}/ListAndWatch")(b"")
            assert next(lists) == b"\n\r\n\x02m0\x12\x07Healthy"
            ours.offer({"m0": False})
            assert next(lists) == b"\n\x0f\n\x02m0\x12\tUnhealthy"
            assert not ours.keep_registered()
        wait_for(ours.keep_registered, "it to notice")
        kubelet.stop(None).wait()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"library": "missing"}, "--library: .* No such file"),
        ({"library": "text"}, "--library: .* not a shared library"),
        ({"kubelet": "missing"}, "--kubelet: .* no device-plugins"),
        ({"install_dir": "text"}, "must be a writable folder"),
        ({"state": "device-plugins"}, "Another `gpuhour vgpu node`"),
    ],
)
def test_a_wrong_path_is_named(folder, change, said):
    (folder / "device-plugins").mkdir()
    (folder / "text").write_text("text")
    (folder / "library").write_bytes(b"\x7fELF")
    settings = running.Settings("gpu-1", folder / "state", folder, folder / "library", folder / "lib", 1)
    settings = replace(settings, **{name: folder / path for name, path in change.items()})
    with (folder / "device-plugins" / "node.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises((BadInput, Unavailable), match=said):
            running.run(settings, None, threading.Event())
