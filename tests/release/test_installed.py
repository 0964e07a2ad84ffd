"""What comes with an install: the wheel's files, completion, the kubectl plugin and the cure for an extra."""

import os
import shlex
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from gpuhour.cli import completion
from gpuhour.cli.commands import app
from gpuhour.cli.plugin import cluster_flags_last
from gpuhour.model import errors
from tests.builders import refusal
from tests.lab.programs import REPO, require

ARN = "arn:aws:eks:eu-west-1:1:cluster/prod"


def test_the_wheel_holds_every_file_of_the_source(tmp_path):
    source = REPO / "src"
    files = (
        one for one in (source / "gpuhour").rglob("*") if one.is_file() and "__pycache__" not in one.parts
    )
    needed = {one.relative_to(source).as_posix() for one in files}
    (wheel,) = WheelBuilder(str(REPO)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as held:
        assert needed - set(held.namelist()) == set()
    assert {".c", ".S", ".sh", ".html", ".jinja", ".css", ".bash"} <= {Path(name).suffix for name in needed}


@pytest.fixture
def kubeconfig():
    Path(os.environ["KUBECONFIG"]).write_text(f"contexts: [{{name: '{ARN}'}}, {{name: lab}}]")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("repo", ["report"]),
        ("--data report hub token cr", ["create"]),
        ("report --reconcile --fo", ["--format"]),
        ("report --format ", ["table", "json", "csv", "markdown", "html"]),
        ("report --format=j", ["json"]),
        ("report --by pod,p", ["pod,pool"]),
        ("scan --context ", [ARN, "lab"]),
        ("scan --kubeconfig=/ --context ", []),
        ("completion z", ["zsh"]),
        ("report --window ", []),
        ("report --nothing=", []),
        ("import ", None),
        ("report --config ", None),
        ("vgpu build --out ", None),
    ],
)
def test_tab_offers_words_or_else_files(kubeconfig, line, offered):
    *lines, directive = completion.answer(app, line.split(" ")).splitlines()
    assert (directive, [one.partition("\t")[0] for one in lines]) == (
        ":0" if offered is None else ":4",
        offered or [],
    )


@pytest.mark.parametrize(
    "text", ["", "[", "contexts: 3", "contexts: [1]", "contexts: [{name: []}]", "\xff\0"]
)
def test_tab_is_quiet_about_a_broken_kubeconfig(text):
    Path(os.environ["KUBECONFIG"]).write_text(text)
    assert completion.answer(app, ["scan", "--context", ""]) == ":4\n"


@pytest.fixture
def shell(tmp_path):
    """With the programs that an installer would make of pyproject's scripts."""
    for name, target in tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["scripts"].items():
        module, function = target.split(":")
        code = shlex.quote(f"from {module} import {function}; {function}()")
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -c {code} "$@"\n')
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{require('kubectl').parent}:{os.defpath}"}
    return lambda text: subprocess.run([require("bash"), "-c", text], env=env, capture_output=True, text=True)


def test_bash_completes_after_a_colon(kubeconfig, shell):
    script = Path(completion.__file__).parent / "shells/gpuhour.bash"
    typed = "COMP_LINE='gpuhour scan --context=arn:aws:e'; COMP_POINT=${#COMP_LINE}"
    done = shell(f'source {shlex.quote(str(script))}; {typed}; _gpuhour gpuhour e; echo "${{COMPREPLY[@]}}"')
    assert (done.stdout, done.stderr) == (ARN.removeprefix("arn:aws:") + "\n", "")


def test_kubectl_runs_and_completes_the_plugin(shell):
    assert shell("kubectl __complete gpuhour report --format j").stdout == "json\n:4\n"
    assert "`kubectl gpuhour export` cannot" in refusal(
        shell("kubectl gpuhour --hub https://hub.invalid export")
    )


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("--context a --kubeconfig=b scan --window 1d", "scan --window 1d --context a --kubeconfig=b"),
        ("--context a explain --live -- pod", "explain --live --context a -- pod"),
        ("scan --context a", "scan --context a"),
        ("--context", "--context"),
    ],
)
def test_the_plugin_takes_the_clusters_flags_before_the_command(typed, run):
    assert cluster_flags_last(typed.split()) == run.split()


@pytest.mark.parametrize(
    ("has_pip", "cure"),
    [(True, "'/my env/python' -m pip install"), (False, "uv pip install --python '/my env/python'")],
)
def test_the_cure_for_a_missing_extra_installs_into_this_python(monkeypatch, has_pip, cure):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(errors, "find_spec", lambda _: has_pip)
    assert str(errors.MissingExtra.of("It", "hub")) == f"It needs the hub extra. Run `{cure} 'gpuhour[hub]'`."
