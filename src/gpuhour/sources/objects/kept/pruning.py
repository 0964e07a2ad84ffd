"""Cutting an object down to an allow-list, so that no environment value, argument or secret is stored."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuhour.kube.resource import Resource
from gpuhour.model.errors import excerpt
from gpuhour.model.facts import Object
from gpuhour.sources.objects.schema import Metadata, seconds, text, texts

Json = dict[str, Any]

CONDITIONS = " ".join(
    f"status.conditions.{name}" for name in ("type", "status", "reason", "message", "lastTransitionTime")
)
_QUANTITY = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?", re.ASCII)


def below(paths: str, *names: str) -> str:
    """Each name under each path. Any of the arguments may hold several, with spaces between them."""
    return " ".join(f"{path}.{name}" for path in paths.split() for name in " ".join(names).split())


@dataclass(frozen=True)
class Kept:
    resource: Resource
    without: str  # what is lost when it may not be listed
    # Dotted paths with spaces between them. A path passes through lists, and keeps all that is below it.
    fields: str
    annotations: tuple[str, ...] = ()
    wanted: Callable[[Json], bool] = lambda _: True
    # Raises ValueError for a kept body that its readers could not take, such as one with a bad quantity.
    check: Callable[[Json], object] = lambda _: None
    # Runs before the paths are applied, for what they cannot say. It must not change its argument.
    prepare: Callable[[Json], Json] = lambda item: item
    other_groups: tuple[str, ...] = ()  # that serve the same objects, and are read from dumps only
    by_default: bool = True  # of several kinds of one name, the one meant when there is no API version
    listed: bool = True  # False for a kind that a scan fetches only by name

    @cached_property
    def _tree(self) -> Json:
        tree: Json = {}
        for path in self.fields.split():
            branch = tree
            for name in path.split("."):
                branch = branch.setdefault(name, {})
        return tree

    def covers(self, item: Json) -> bool:
        """A hand-written object may leave out its API version."""
        if not (version := str(item.get("apiVersion") or "")):
            return self.by_default
        return version.rpartition("/")[0] in (self.resource.group, *self.other_groups)

    def fact(self, item: Json, metadata: Metadata) -> Object:
        body = _pruned(self.prepare(item), self._tree)
        self.check(body)
        return Object(
            kind=self.resource.kind,
            group=self.resource.group,
            namespace=metadata.namespace,
            name=metadata.name,
            uid=metadata.uid,
            created=seconds(metadata.creation_timestamp),
            labels=texts(metadata.labels),
            annotations={
                key: text(value) for key, value in metadata.annotations.items() if key in self.annotations
            },
            owners=[{"kind": owner.kind, "name": owner.name} for owner in metadata.owner_references],
            body=body,
        )


def found_at(value: Any, path: str) -> Iterator[Any]:
    """Everything at a dotted path, which passes through lists."""
    if isinstance(value, list):
        for item in value:
            yield from found_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        name, _, rest = path.partition(".")
        if value.get(name) is not None:
            yield from found_at(value[name], rest)


def quantities_at(paths: str) -> Callable[[Json], None]:
    """A check that each path holds a quantity, or a mapping of them, as the API server would accept it."""

    def check(body: Json) -> None:
        for path in paths.split():
            for found in found_at(body, path):
                for amount in found.values() if isinstance(found, dict) else [found]:
                    if not _QUANTITY.fullmatch(str(amount).strip()):
                        raise ValueError(f"{excerpt(amount)} in {path} is not a quantity such as 2 or 16Gi")

    return check


def _pruned(value: Any, tree: Json) -> Any:
    if isinstance(value, list):
        return [_pruned(item, tree) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    return {
        name: _pruned(item, tree.get(name, {}))
        for name, item in value.items()
        if item is not None and (not tree or name in tree)
    }
