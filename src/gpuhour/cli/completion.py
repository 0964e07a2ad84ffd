"""`completion`, and the answers to a press of Tab.

kubectl asks its plugins in Cobra's protocol, which Typer does not speak, so our three shells use it too:
a line for each candidate, with its help after a tab, and then a line that says whether to offer files.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuhour.cli import console
from gpuhour.model.report import OWNER_DIMENSIONS, PLACE_DIMENSIONS, TIME_DIMENSIONS

_FILES, _NO_FILES = ":0", ":4"


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


def completion(shell: Annotated[Shell, typer.Argument(help="The shell to write it for.")]) -> None:
    """Print the script that completes commands and flags.

    In ~/.bashrc, for example: eval "$(gpuhour completion bash)"
    """
    console.out((Path(__file__).parent / "shells" / f"gpuhour.{shell}").read_text())


def answer(app: typer.Typer, words: Sequence[str]) -> str:
    """The last of the words, which may be empty, is the one being typed."""
    *before, typed = words or [""]
    command: Any = typer.main.get_command(app)
    given: dict[str, str] = {}
    waiting = None
    for word in before:
        name, equals, value = word.partition("=")
        if waiting:
            given[waiting.name], waiting = word, None
        elif (option := _options(command).get(name)) and equals:
            given[option.name] = value
        elif option:
            waiting = None if option.is_flag else option
        else:
            command = getattr(command, "commands", {}).get(word, command)
    if not waiting and typed.startswith("--") and "=" in typed:
        name, _, typed = typed.partition("=")
        if not (waiting := _options(command).get(name)):
            return f"{_NO_FILES}\n"
    found = _values(waiting, typed, given) if waiting else _words(command, typed, given)
    lines = [
        f"{word}\t{' '.join(help.split())}".rstrip()
        for word, help in (found or {}).items()
        if word.startswith(typed) and word.isprintable()
    ]
    return "\n".join([*lines, _FILES if found is None else _NO_FILES, ""])


def _options(command: Any) -> dict[str, Any]:
    return {
        name: option
        for option in command.params
        if option.param_type_name == "option" and not option.hidden
        for name in (*option.opts, *option.secondary_opts)
    }


def _words(command: Any, typed: str, given: Mapping[str, str]) -> dict[str, str] | None:
    if not typed.startswith("-"):
        if commands := getattr(command, "commands", None):
            return {name: one.get_short_help_str(80) for name, one in commands.items() if not one.hidden}
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                return _values(parameter, typed, given)
    flags = {name: option.help or "" for name, option in _options(command).items()}
    return {**flags, "--help": "Show the help."}


def _values(parameter: Any, typed: str, given: Mapping[str, str]) -> dict[str, str] | None:
    """None stands for the names of files."""
    if "--context" in parameter.opts:
        return dict.fromkeys(_contexts(given.get("kubeconfig")), "")
    if "--by" in parameter.opts:
        done = typed[: typed.rfind(",") + 1]
        known = (*PLACE_DIMENSIONS, *OWNER_DIMENSIONS, *TIME_DIMENSIONS)
        return {done + name: "" for name in known if name not in done.split(",")}
    if choices := [one.value for one in parameter.shell_complete(None, "") if one.type == "plain"]:
        return dict.fromkeys(choices, "")
    kind = parameter.metavar or "PATH"
    return None if any(word in kind for word in ("FILE", "DIR", "PATH", "CSV")) else {}


def _contexts(kubeconfig: str | None) -> list[str]:
    """Read here, since the cluster's client takes longer to load than a key press may."""
    import yaml

    names: list[str] = []
    for path in (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep):
        # Whatever is wrong with the file, the command itself will say so.
        with suppress(OSError, ValueError, TypeError, LookupError, RuntimeError, yaml.YAMLError):
            if (file := Path(path).expanduser()).is_file():
                listed = yaml.safe_load(file.read_bytes())["contexts"]
                names += [one["name"] for one in listed if isinstance(one["name"], str)]
    return names
