"""The manual names only what exists, and its examples work."""

import dataclasses
import re
import shlex

import pytest
import yaml
from typer.main import get_command

from gpuhour.burst import config as burst_config
from gpuhour.cli.commands import app
from gpuhour.hub import config_file
from gpuhour.ledger.notes import MESSAGES
from gpuhour.model.settings import Settings
from gpuhour.services.context import open_context
from gpuhour.vgpu.control.requests import read_request
from tests.builders import node, pod
from tests.lab.programs import REPO
from tests.manual import example

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def command_lines(page):
    """The words of each line in a block that runs gpuhour, but for synopses."""
    for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        for line in re.findall(r"(?:^|^\$ |^kubectl | -- )gpuhour ([^|<>#\n]*)", block, re.MULTILINE):
            if "[" not in line:
                yield shlex.split(line)


@pytest.fixture(scope="module")
def program():
    return get_command(app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_flags_exist(page, program):
    text, commands = page.read_text(), program.commands
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text):
        assert anchor in anchors(page.parent / (link or page.name))
    assert set(re.findall(r"`gpuhour ([a-z]+)", text)) <= commands.keys()
    for name, rest in re.findall(r"(?:^|`|bin/)gpuhour ([a-z]+)([^`#\n]*)", text, re.MULTILINE):
        if flags := set(re.findall(r"--[a-z-]+", rest)):
            command = commands[name]
            for word in rest.split():
                command = getattr(command, "commands", {}).get(word, command)
            assert flags <= {flag for option in command.params for flag in option.opts}


def test_the_example_commands_parse(program):
    lines = [words for page in PAGES for words in command_lines(page)]
    assert len(lines) > 50
    for words in lines:
        command = program
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert command is not program, words
        command.make_context(command.name, words)  # checks flags and their values, and runs nothing


def test_every_setting_and_ledger_warning_is_documented():
    settings, reports = ((REPO / "docs" / name).read_text() for name in ("settings.md", "reports.md"))
    assert [field.name for field in dataclasses.fields(Settings) if f"`{field.name}`" not in settings] == []
    assert [code for code in MESSAGES if f"`{code}`" not in reports] == []


def test_the_example_rate_card_and_settings(books):
    machine = node(labels={"gpuhour.io/pool": "training"})
    books.dump(machine, pod(namespace="search-eu"), since=-24, until=720)
    books.load(books.file(example("prices.md", "yaml")))
    assert float(books.total().cost) == pytest.approx(6525 + 744 * 1.326)
    assert "search" in books.rows("team", config=books.file(example("settings.md", "yaml")), end=1)


@pytest.mark.parametrize("page", ["chargeback.md", "off-hours.md"])
def test_the_settings_of_other_pages_are_read(books, page):
    config = books.file(example(page, "yaml"), ".yaml")
    assert open_context(str(books.data), str(config)).settings != Settings()


def test_the_example_of_single_sign_on_is_read(books):
    config = config_file.read_config(str(books.file(example("hub-access.md", "yaml"), ".yaml")), {})
    assert config.oidc.groups["search-leads"].teams == ("search",)


def test_the_example_network_is_read(books):
    config = burst_config.read_config(str(books.file(example("burst-joining.md", "yaml"), ".yaml")))
    assert config.network.pod_range == "10.244.0.0/16"


def test_the_example_request_for_a_virtual_gpu_is_read():
    assert read_request(yaml.safe_load(example("vgpu.md", "yaml"))) == (40, 20, True)


def test_the_python_example(books, monkeypatch, capsys):
    monkeypatch.chdir(books.folder)
    books.file({"kind": "List", "items": [node(), pod()]}).rename("objects.json")
    books.file("gpu_model,price_per_gpu_hour\nA100,2\n").rename("rates.csv")
    exec(example("reports.md", "python"))
    assert capsys.readouterr().out.splitlines()[0] == "ml 168.0 None 336"
