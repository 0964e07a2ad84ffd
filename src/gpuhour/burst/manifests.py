"""Files for `burst plan`: a cluster's dump, burst's own resources, and rate cards, in any mixture."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec.inspect as shapes

from gpuhour.burst.planning.eligibility import is_readable
from gpuhour.kube.client import Object
from gpuhour.model.burst.locations import Location
from gpuhour.model.burst.machines import Machine
from gpuhour.model.burst.meta import API_VERSION, GROUP, Custom
from gpuhour.model.burst.plans import Approval, Plan
from gpuhour.model.burst.policies import Policy
from gpuhour.model.cluster import State
from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.rates import Rate
from gpuhour.services.mirror import Mirror
from gpuhour.sources.files.content import Content, read_content
from gpuhour.sources.files.documents import read_documents
from gpuhour.sources.ratecard import read_rate_card

C = TypeVar("C", bound=Custom)
_KINDS: dict[str, type[Custom]] = {kind.KIND.lower(): kind for kind in (Policy, Location, Machine)}
_UNREAD = (Plan.KIND, Approval.KIND)
_PLACE = re.compile(r"(aws|gcp|azure|onprem)/[^/\s]+")
_LARGEST = 1e9


@dataclass
class Files:
    state: State | None = None  # if they hold a cluster's nodes
    resources: list[Custom] = field(default_factory=list)
    rates: list[Rate] = field(default_factory=list)

    def of_kind(self, kind: type[C]) -> list[C]:
        return [one for one in self.resources if isinstance(one, kind)]


def read_files(paths: Sequence[str], at: int) -> Files:
    files, mirror, kinds = Files(), Mirror(), set[str]()
    for content in map(read_content, paths):
        if (rates := read_rate_card(content)) is not None:
            files.rates += rates
            continue
        for item in _items(content):
            try:
                if kind := _KINDS.get(item["kind"].lower()):
                    _add(files, _checked(kind, item))
                elif str(item.get("apiVersion")).startswith(GROUP) and item["kind"] not in _UNREAD:
                    raise BadInput(
                        f"{GROUP} has no kind {excerpt(item['kind'])}. Use GpuPolicy or BurstLocation."
                    )
                else:
                    mirror.put(item, at)
                    kinds.add(item["kind"])
            except BadInput as error:
                raise BadInput(f"{content.name}: {error}") from None
    if "Node" in kinds:
        files.state = mirror.state(at)
    elif "Pod" in kinds:
        raise BadInput(
            "The files have pods and no nodes. Dump both: `kubectl get nodes,pods,namespaces -A -o json`."
        )
    return files


def _items(content: Content) -> Iterator[Object]:
    documents = [] if content.is_workbook else read_documents(content)
    for document in documents or [None]:
        items = document if isinstance(document, list) else [document]
        if isinstance(document, dict) and (kind := str(document.get("kind"))).endswith("List"):
            implied = {"kind": kind.removesuffix("List"), "apiVersion": document.get("apiVersion", "")}
            listed = document.get("items")
            items = (
                [implied | one if isinstance(one, dict) else one for one in listed]
                if isinstance(listed, list)
                else [None]
            )
        for item in items:
            if not (isinstance(item, dict) and item.get("kind") and isinstance(item["kind"], str)):
                raise BadInput(
                    f"{content.name} is not a whole manifest, `kubectl get -o json` output or rate card. "
                    "Each object needs a `kind`."
                )
            yield item


def _add(files: Files, one: Custom) -> None:
    for other in files.of_kind(type(one)):
        if identity(other) == identity(one):
            if other == one:
                return
            raise BadInput(f"{one.KIND} {excerpt(identity(one))} is given twice, differently. Remove one.")
    files.resources.append(one)


def identity(one: Custom) -> str:
    return one.id if isinstance(one, Location) else one.name


def _checked(kind: type[Custom], item: Object) -> Custom:
    """No API server has validated it, and a misspelt field would be dropped without a word."""
    if (item["kind"], item.get("apiVersion")) != (kind.KIND, API_VERSION):
        raise BadInput(f"a {kind.KIND} begins with `apiVersion: {API_VERSION}` and `kind: {kind.KIND}`.")
    found = kind.read(item)
    shape = shapes.type_info(kind)
    assert isinstance(shape, shapes.StructType)
    spec = next(one.type for one in shape.fields if one.name == "spec")
    problems = [
        *_problems(item["spec"], spec, "spec"),
        *(_of_policy(found) if isinstance(found, Policy) else ()),
    ]
    if problems:
        raise BadInput(f"{kind.KIND} {excerpt(found.name)}: {problems[0]}")
    return found


def _problems(value: Any, shape: shapes.Type, path: str) -> Iterator[str]:
    if isinstance(shape, shapes.UnionType):
        shape = shape.types[0]
    if isinstance(value, dict) and isinstance(shape, shapes.StructType):
        known = {one.encode_name: one.type for one in shape.fields}
        for name, part in value.items():
            if name in known:
                yield from _problems(part, known[name], f"{path}.{name}")
            else:
                hint = "".join(f" Did you mean {one}?" for one in get_close_matches(str(name), known, 1))
                yield f"{path} has no field {excerpt(name)}.{hint}"
    elif isinstance(value, list) and isinstance(shape, shapes.VarTupleType):
        for number, part in enumerate(value):
            yield from _problems(part, shape.item_type, f"{path}[{number}]")
    elif isinstance(value, int | float) and not (0 <= value <= _LARGEST and math.isfinite(value)):
        yield f"{path} must be a number from 0 to {_LARGEST:,.0f}."


def _of_policy(policy: Policy) -> Iterator[str]:
    if not policy.spec.locations:
        yield "spec.locations is empty. List one at least, such as aws/eu-central-1."
    for place in policy.spec.locations:
        if not _PLACE.fullmatch(place):
            yield f"{excerpt(place)} is not a location: aws, gcp, azure or onprem, a slash, and a region."
    if not is_readable(policy.spec.workloads.namespace_selector or {}):
        yield "spec.workloads.namespaceSelector is not a label selector, such as matchLabels: {a: b}."
