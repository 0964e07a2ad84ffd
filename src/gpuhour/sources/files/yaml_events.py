"""YAML, built straight from parser events.

PyYAML's own composer recurses in C, so deep nesting kills the process; it also lets a repeated key win
silently, and cannot count what aliases expand to.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from gpuhour.model.errors import BadInput, excerpt

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE = "tag:yaml.org,2002:"
_TYPED = {_CORE + kind for kind in ("bool", "int", "float")}
_LONGEST_NUMBER = 64
_TEXT_PER_VALUE = 64  # a long text counts as many values, since each alias of it is written out in the end
_PASTED_INDENT = re.compile(r"^[ \xa0]+", re.MULTILINE)


@dataclass(slots=True)
class _Node:
    value: Any
    anchor: str | None = None
    size: int = 1
    height: int = 0
    key: str | None = None  # of a mapping, while it waits for the value


class _Refused(Exception):
    """Well-formed YAML that we will not read."""


def too_deep(where: str) -> BadInput:
    return BadInput(f"{where}: nested deeper than {MAX_DEPTH} levels. Check that this is the right file.")


def read_yaml(text: str, name: str, scalars_as_text: bool) -> list[object]:
    """Keys are always text, as in JSON. Only a syntax error's BadInput has a `__cause__`."""
    if "\xa0" in text:
        text = _PASTED_INDENT.sub(lambda indent: " " * len(indent[0]), text).replace(":\xa0", ": ")
        text = text.replace("-\xa0", "- ")
    try:
        return _Builder(text, name, scalars_as_text).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):
            raise too_deep(f"{name}, line {line}") from None
        cure = "Correct the indentation (spaces, not tabs) or the quotes there."
        if "end of stream" in str(error.problem):
            cure = "A quote is left open, or the file is cut short: close it, or copy the file again."
        raise BadInput(f"{name}, line {line}: not valid YAML ({error.problem}). {cure}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{name}: holds characters that YAML forbids. Save it again as plain text.") from error


class _Builder:
    def __init__(self, text: str, name: str, scalars_as_text: bool) -> None:
        self._loader: Any = _Loader(text)
        self._name = name
        self._as_text = scalars_as_text
        self._open = [_Node([])]
        self._anchors: dict[str, _Node] = {}
        self._aliased = 0

    def documents(self) -> list[object]:
        while (event := self._loader.get_event()) is not None:
            try:
                self._take(event)
            except _Refused as refusal:
                raise BadInput(f"{self._where(event)}: {refusal}") from None
        return [document for document in self._open[0].value if document is not None]

    def _where(self, event: Any) -> str:
        return f"{self._name}, line {event.start_mark.line + 1}"

    def _take(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            parent = self._open[-1]
            is_key = parent.key is None and isinstance(parent.value, dict)
            size = 1 + len(event.value) // _TEXT_PER_VALUE
            self._add(_Node(event.value if is_key else self._scalar(event), event.anchor, size))
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) > MAX_DEPTH:
                raise too_deep(self._where(event))
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Node(empty, event.anchor, height=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._add(_merged(self._open.pop()))
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._alias(event))

    def _scalar(self, event: Any) -> object:
        if len(event.value) > _LONGEST_NUMBER:
            return event.value
        tag = event.tag or self._loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag == _CORE + "null":
            return None
        if tag in _TYPED and not self._as_text:
            with suppress(ValueError, LookupError):
                return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))
        return event.value

    def _alias(self, event: Any) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            raise _Refused(f"the alias {excerpt(event.anchor)} has no finished anchor above it. Add one.")
        self._aliased += node.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _Refused(f"aliases expand to over {MAX_ALIASED_VALUES:,} values. Use fewer aliases.")
        if len(self._open) - 1 + node.height > MAX_DEPTH:
            raise too_deep(self._where(event))
        return node

    def _add(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        parent = self._open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is not None:
            parent.value[parent.key], parent.key = node.value, None
        elif not isinstance(node.value, str):
            raise _Refused("a key must be text. If this is a template, render it first.")
        elif node.value in parent.value:
            raise _Refused(
                f"the key {excerpt(node.value)} is repeated. Remove one, start a new list item with '- ', "
                "or put a '---' line between documents."
            )
        else:
            parent.key = node.value


def _merged(node: _Node) -> _Node:
    if isinstance(node.value, dict) and "<<" in node.value:
        bases = node.value.pop("<<")
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise _Refused("'<<' merges only mappings. Point it at the anchor of one.")
            node.value = base | node.value
    return node
