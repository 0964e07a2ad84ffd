"""Input past a limit is refused by name, in a process with little memory and processor time."""

import re
from contextlib import closing

import httpx2
import pytest

from gpuhour.services import credentials
from gpuhour.services.context import open_context
from tests.builders import refusal
from tests.faults import bombs
from tests.faults.bombs import BOMBS, MIB
from tests.faults.support import refusals, run_capped, start_capped
from tests.hub.support import Browser, eventually


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bombs")
    files = {name: folder / str(number) for number, name in enumerate(BOMBS)}
    for name, file in files.items():
        file.write_bytes(BOMBS[name][0]())
    (folder / "backup").write_bytes(bombs.zipped({"gpuhour-backup.json": b"{"}))
    commands = {name: ("import", file) for name, file in files.items()} | {
        "settings": ("report", "--config", files["yaml aliases"]),
        "kubeconfig": ("scan", "--kubeconfig", files["deep yaml blocks"]),
        "backup": ("hub", "restore", folder / "backup"),
    }
    found = refusals({name: (*words, "--data", folder / "data") for name, words in commands.items()})
    assert not (folder / "data").exists()
    return found


@pytest.mark.parametrize("name", [*BOMBS, "settings", "kubeconfig", "backup"])
def test_on_the_command_line(refused, name):
    others = {"settings": "aliases expand", "kubeconfig": "not a kubeconfig", "backup": bombs.GROWTH}
    assert (others.get(name) or BOMBS[name][1]) in refused[name]


def test_a_stream_that_never_ends(books):
    assert "limit of 1 GiB" in refusal(run_capped("import", "/dev/zero", "--data", books.data))


def test_through_the_hub(books):
    with closing(credentials.open_database(open_context(str(books.data)))) as database:
        tokens = {
            role: credentials.create_token(database, "test", name=role, role=role, **reach)[1]
            for role, reach in (("agent", {"cluster": "east"}), ("burst", {"cluster": "east"}), ("admin", {}))
        }
    (log := books.folder / "log").touch()
    hub = start_capped((log, log), "hub", "--port=0", "--data", books.data)
    try:
        link = eventually(lambda: re.search(r"(\S+)/sign-in\?ticket=(\S+)\n", log.read_text()))
        with Browser(base_url=link[1], timeout=120) as client:

            def send(role, path, content):
                headers = {"Authorization": f"Bearer {tokens[role]}", "Content-Type": "application/json"}
                return client.post(f"/api/v1/{path}", content=content, headers=headers)

            for name in ("bundle", "deep bundle"):
                reply = send("agent", "ingest", BOMBS[name][0]())
                assert (reply.status_code, BOMBS[name][1] in reply.text) == (413, True)
            assert send("agent", "ingest", (bytes(MIB) for _ in range(33))).status_code == 413
            deep = b'{"a":' * 100_000 + b"1" + b"}" * 100_000
            assert send("burst", "burst/sync", deep).status_code == 400
            assert send("admin", "webhooks", deep).status_code == 400
            client.submit("/sign-in", ticket=link[2])
            uploads = {
                "this is an archive": bombs.gzipped(b"", 100),
                "aliases expand": b"pool: a\nprice_per_gpu_hour: 1\n" + BOMBS["yaml aliases"][0](),
                "deeper than": b"rates: [{pool: a, price_per_gpu_hour: " + b"[" * 100_000,
                "2,000,000 cells": bombs.far_cell(),
            }
            for words, content in uploads.items():
                assert words in client.submit("/rates", files={"file": ("rates", content)}).text
        assert httpx2.get(f"{link[1]}/readyz").status_code == 200
        assert "Traceback" not in log.read_text()
    finally:
        hub.kill()
        hub.join()
