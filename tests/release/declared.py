"""The public interface that can be read from declarations. Each function yields (path, value)."""

import ast
import dataclasses
import inspect
import json
import re
import tomllib
from enum import Enum
from typing import get_args, get_type_hints
from unittest.mock import MagicMock

import msgspec
import yaml
from pydantic import TypeAdapter
from typer.main import get_command

import gpuhour
from gpuhour.burst import config as burst_config
from gpuhour.burst.controller import metrics as burst_metrics
from gpuhour.cli.commands import app
from gpuhour.hub import config_file
from gpuhour.model import vgpu
from gpuhour.model.burst.overview import Overview
from gpuhour.model.settings import Settings
from gpuhour.model.tracking import Verification
from gpuhour.model.vgpu_status import Survey, Workload
from gpuhour.render.plain import json_fields
from gpuhour.sources.bundles.format import Document
from gpuhour.vgpu.control import metrics as control_metrics
from gpuhour.vgpu.node import metrics as node_metrics
from tests.lab.programs import REPO
from tests.release.snapshot import REQUIRED

SOURCE = REPO / "src/gpuhour"
_LIMITS = (
    "format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength",
    "maxLength", "minItems", "maxItems", "minProperties", "default",
)  # fmt: skip


def _words(*words):
    return ", ".join(filter(None, words))


def shape(path, schema, document, required="", given=True, within=()):
    """Of a JSON Schema. What is `given` to us may require a field; what we answer with promises it."""
    if (target := schema.get("$ref")) in within:
        yield path, required
        return
    if target:
        found = document
        for step in target.split("/")[1:]:
            found = found[step]
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        yield from shape(path, found | rest, document, required, given, (*within, target))
        return
    choices = schema.get("enum", [schema["const"]] if "const" in schema else [])
    kinds = schema.get("type", [])
    limits = [f"{key} {json.dumps(schema[key])}" for key in _LIMITS if key in schema]
    rules = [f"rule {one['rule']}" for one in schema.get("x-kubernetes-validations", ())]
    own = [
        required,
        *([kinds] if isinstance(kinds, str) else kinds),
        "one of" * bool(choices),
        *limits,
        *rules,
    ]
    inside = [((*path, json.dumps(choice)), "") for choice in choices]
    for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        (_, value), *more = shape(path, branch, document, "", given, within)
        own, inside = [*own, value], inside + more
    yield path, " ".join(_words(*own).split())
    yield from inside
    for name, one in schema.get("properties", {}).items():
        word = (REQUIRED if given else "always") * (name in schema.get("required", ()))
        yield from shape((*path, name), one, document, word, given, within)
    for key, name in (("items", "[]"), ("additionalProperties", "*")):
        if isinstance(schema.get(key), dict):
            yield from shape((*path, name), schema[key], document, "", given, within)


def commands(command=None, path=("gpuhour",)):
    command = command or get_command(app)
    yield path, ""
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        default = one.default.value if isinstance(one.default, Enum) else one.default
        choices = [item.value for item in one.shell_complete(None, "") if item.type == "plain"]
        value = _words(
            REQUIRED * one.required,
            "switch" * getattr(one, "is_flag", False),
            "repeatable" * (one.multiple or one.nargs == -1),
            "one of" * bool(choices),
            *(f"{word} {limit}" for word, limit in (("min", one.min), ("max", one.max)) if limit is not None),
            f"default {default!s}" * (default is not None and default is not False and default != ""),
        )
        for name in (
            [f"argument {arguments.index(one) + 1}"] if one in arguments else one.opts + one.secondary_opts
        ):
            yield (*path, name), value
            yield from (((*path, name, choice), "") for choice in choices)
    for name, one in getattr(command, "commands", {}).items():
        yield from commands(one, (*path, name))


def package():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    yield from ((("program", name), "") for name in project["scripts"])
    yield from ((("extra", name), "") for name in project["optional-dependencies"])
    # Only a whole string counts: a message or comment that names a variable does not read it.
    texts = "".join(file.read_text() for file in SOURCE.rglob("*.py"))
    for name in set(re.findall(r'"((?:GPUHOUR|XGPU)_[A-Z_]+)"', texts)):
        yield ("variable", name), ""
    for name in set(re.findall(r'"(gpuhour\.[a-z-]+/v\d+)"', texts)):
        yield ("schema", name), ""
    for name in {
        *re.findall(r'"((?:[a-z]+\.)?gpuhour\.io/[a-z-]+)"', texts),
        vgpu.MEMORY,
        vgpu.CORES,
        vgpu.BURST_LABEL,
    }:
        yield ("kubernetes name", name), ""


def python():
    for name in gpuhour.__all__:
        thing = getattr(gpuhour, name)
        if inspect.isfunction(thing):
            yield from _function((name,), thing)
        else:
            yield from _class((name,), thing)


def _type(kind):
    """Without the modules that types come from, which are internal, or choices, which may grow."""
    text = kind if isinstance(kind, str) else inspect.formatannotation(kind)
    return re.sub(r"Literal\[.*?\]", "str", re.sub(r"\b(?:[a-z_]+\.)+", "", text))


def _function(path, function):
    signature = inspect.signature(function)
    yield path, f"returns {_type(signature.return_annotation)}"
    for place, one in enumerate(signature.parameters.values(), 1):
        many = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        default = (
            "any number" if many else REQUIRED if one.default is one.empty else f"default {one.default!r}"
        )
        yield (
            (*path, one.name),
            _words(default, _type(one.annotation), f"place {place}" * (one.kind < one.KEYWORD_ONLY)),
        )


def _class(path, kind):
    yield path, "an exception" if issubclass(kind, Exception) else "a class"
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield (*path, field.name), _type(field.type)
    for name, member in inspect.getmembers(kind, lambda one: isinstance(one, property)):
        if not name.startswith("_"):
            yield (*path, name), _type(inspect.signature(member.fget).return_annotation)


def settings():
    for name, schema in {
        "gpuhour.yaml": TypeAdapter(Settings).json_schema(),
        "--hub-config": config_file._File.model_json_schema(),
        "--burst-config": msgspec.json.schema(burst_config.Config),
        "bundle": msgspec.json.schema(Document),
    }.items():
        yield from shape((name,), schema, schema)


def _yaml(file):
    return yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def crds():
    for file in REPO.glob("charts/*/crds/*.yaml"):
        spec = _yaml(file)["spec"]
        names = spec["names"]
        yield (names["kind"],), _words(f"{names['plural']}.{spec['group']}", spec["scope"])
        yield from (((names["kind"], f"short name {name}"), "") for name in names.get("shortNames", ()))
        for version in spec["versions"]:
            if version["served"]:
                yield from shape((names["kind"], version["name"]), version["schema"]["openAPIV3Schema"], {})


def helm():
    def defaults(path, value):
        if isinstance(value, dict):
            for key, one in value.items():
                yield from defaults((*path, key), one)
        else:
            yield (*path, "by default"), json.dumps(value)

    for file in REPO.glob("charts/*/values.yaml"):
        schema = json.loads(file.with_suffix(".schema.json").read_text())
        yield from shape((file.parent.name,), schema, schema)
        yield from defaults((file.parent.name,), _yaml(file))


def metrics():
    """Of the programs in a cluster. With nothing to count, each still declares its families."""
    for collector in (
        burst_metrics.Metrics(MagicMock(), dict),
        control_metrics.Metrics(MagicMock(), MagicMock(), lambda: True),
        node_metrics._Figures(MagicMock()),
    ):
        for family in collector.collect():
            yield (family.name,), family.type
            yield from (((family.name, label), "") for label in family._labelnames)


def _fields(path, kind):
    for key, name in json_fields(kind) if isinstance(kind, type) else ():
        yield (*path, key), ""
        yield from _fields((*path, key), get_type_hints(kind)[name])
    for part in get_args(kind):
        yield from _fields(path, part)


def cluster_answers():
    """The JSON that takes a cluster, a card or an applied change to bring out."""
    yield from _fields(("proposals verify", "verification"), Verification)
    yield from _fields(("burst status",), Overview)
    yield from _fields(("vgpu smi",), Survey)
    yield from _fields(("vgpu burst status", "workloads"), Workload)
    for command, file in (
        ("vgpu burst status", "render/vgpu_burst.py"),
        ("vgpu check", "vgpu/hardware/check.py"),
    ):
        for node in ast.walk(ast.parse((SOURCE / file).read_text())):
            keys = (
                [key.value for key in node.keys if isinstance(key, ast.Constant)]
                if isinstance(node, ast.Dict)
                else []
            )
            if "schema" in keys:
                yield from (((command, key), "") for key in keys)
