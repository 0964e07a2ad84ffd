"""The command with the real library and daemon. NVML, the workers and the cases are stand-ins."""

import json
import os
import re
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from gpuhour.cli.commands import app
from gpuhour.model.errors import GpuhourError
from gpuhour.vgpu import shares
from gpuhour.vgpu.hardware import cases, check, processes
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.rig import Ask
from tests.lab.programs import REPO


class NvmlError(Exception):
    pass


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    nvml = Mock(NVMLError=NvmlError)
    nvml.nvmlDeviceGetCount.return_value = 1
    nvml.nvmlDeviceGetUUID.return_value = "GPU-0a1b2c3d"
    nvml.nvmlDeviceGetName.return_value = "Stand-in"
    nvml.nvmlSystemGetDriverVersion.return_value = b"580.1"
    nvml.nvmlDeviceGetMemoryInfo.return_value = SimpleNamespace(total=80 << 30, free=80 << 30)
    nvml.nvmlDeviceGetComputeRunningProcesses.return_value = [SimpleNamespace(pid=1, usedGpuMemory=None)]
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__spec__=ModuleSpec("torch", None)))
    monkeypatch.setattr(processes, "WORKER", (str(Path(__file__).with_name("stand_in.py")),))
    monkeypatch.chdir(tmp_path)
    return nvml


def invoke(*arguments):
    return CliRunner().invoke(app, ["vgpu", "check", *arguments])


def refusal(*arguments):
    error = invoke(*arguments).exception
    assert isinstance(error, GpuhourError)
    assert not Path("vgpu-check.json").exists()
    return str(error)


def test_each_lack_is_refused_with_its_cure(nvml, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "Install gcc" in refusal()
    nvml.nvmlDeviceGetMemoryInfo.return_value.free = 1 << 30
    assert "has 1024 free" in refusal()
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install torch" in refusal()
    nvml.nvmlInit.side_effect = NvmlError("Driver Not Loaded")
    assert "No NVIDIA card was found (Driver Not Loaded)" in refusal()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "pip install nvidia-ml-py" in refusal()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu", "1"], "There is no card 1"),
        (["--only", "quota", "qota"], "'qota' is no case"),
        (["quota"], "put --only before"),
        (["--library", "missing.so"], "No such file"),
        (["--library", __file__], "is not a library"),
        (["--out", "missing/results.json"], "--out missing/results.json"),
    ],
)
def test_bad_flags_are_refused(nvml, arguments, words):
    assert words in refusal(*arguments)


def test_cases_are_chosen_by_name_or_group_and_keep_their_order():
    assert cases.choose(["killed", "quota-graph"]) == ["quota-graph", "killed-daemon", "killed-client"]


def test_every_case_is_documented():
    page = (REPO / "docs" / "vgpu-hardware.md").read_text()
    assert [name for name in cases.CASES if f"`{name}`" not in page] == []


def test_a_broken_case_leaves_its_evidence_and_spoils_no_other(nvml, monkeypatch, tmp_path):
    pids, saved = [], []

    def worker(rig):
        [container] = rig.containers(Ask(20))
        assert shares.occupancy(container.share).pids == (container.worker.pid,)
        assert "libxgpu.so" in Path(f"/proc/{container.worker.pid}/maps").read_text()
        pids.extend([container.worker.pid, rig.daemon.pid])
        return container.worker

    def sound(rig):
        worker(rig)
        return Verdict("pass", "fine", {"percent": 79.99999})

    def hang(rig):
        saved.append(json.loads(Path("vgpu-check.json").read_text()))
        (hung := worker(rig)).send("hang")
        hung.receive(0.05)

    made = {"first": sound, "crash": lambda rig: worker(rig).call("crash"), "hang": hang, "last": sound}
    monkeypatch.setattr(cases, "CASES", made)
    monkeypatch.setattr(check, "CASES", made)
    result = invoke()

    assert result.exit_code == 1
    assert "warning: Other processes (1) are using card 0" in result.stderr
    assert re.findall(r"^(pass|fail) +(\w+)", result.stdout, re.MULTILINE) == list(
        zip(["pass", "fail", "fail", "pass"], made, strict=True)
    )
    assert (saved[0]["passed"], len(saved[0]["cases"])) == (None, 2)
    text = Path("vgpu-check.json").read_text()
    document = json.loads(text)
    first, crashed, hung, _ = document["cases"]
    assert (document["card"], document["driver"], document["passed"]) == ("Stand-in", "580.1", False)
    assert len(document["library"]["sources_sha256"]) == 64
    assert first["figures"] == {"percent": 80}
    assert "ended with status 1 in `crash`" in crashed["summary"]
    assert "trouble in stand_in.py" in str(crashed["stderr"])
    assert "did not finish `hang`" in hung["summary"]
    assert [share["percent"] for share in hung["shares"].values()] == [20]
    assert str(REPO) not in text and "GPU-0a1b2c3d" not in text
    assert pids[0] == pids[2] != pids[4]  # a worker is kept until a case breaks
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
