"""OpenCost's aggregates and filters, in terms of the ledger's dimensions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.report import LABEL_PREFIX, NONE

UNALLOCATED = "__unallocated__"

_KINDS = ("deployment", "statefulset", "daemonset", "job")
_DIMENSIONS = {
    **{name: name for name in ("cluster", "node", "namespace", "pod", "team")},
    **dict.fromkeys(("controller", "controllerKind", *_KINDS), "workload"),
    "container": "namespace",  # GPUs are counted by pod, so no container is ever named
    "department": "label:department",
    "environment": "label:env",
    "owner": "label:owner",
    "product": "label:app",
}
_DEFAULT = ("cluster", "node", "namespace", "pod", "container")
_VALUE = r'"[^"]+"'
_TERM = re.compile(
    rf"\s*(?:(cluster|node|namespace)|label\[([^\]]+)\]):({_VALUE}(?:\s*,\s*{_VALUE})*)\s*(?:\+|$|(?<=\s))"
)


def parse(texts: Iterable[str]) -> list[str]:
    """OpenCost drops a name that it does not know. That would give a wrong sum here, so it is refused."""
    names = [part.strip() for text in texts for part in text.split(",") if part.strip()]
    if names == ["all"]:
        return []
    for name in names:
        if name not in _DIMENSIONS and not (re.fullmatch(f"{LABEL_PREFIX}.+", name) and name.isprintable()):
            raise BadInput(f"aggregate: {excerpt(name)} is not one of {', '.join(_DIMENSIONS)}, label:NAME.")
    return list(dict.fromkeys(names or _DEFAULT))


def parse_filter(text: str) -> tuple[tuple[str, str], ...]:
    found, rest = dict[str, list[str]](), text.strip()
    while rest:
        term = _TERM.match(rest)
        dimension = term and (term[1] or _dimension(LABEL_PREFIX + term[2]))
        if not (term and dimension and rest.isprintable()) or dimension in found:
            raise BadInput(
                f'filter: {excerpt(rest)} is not like namespace:"a","b"+label[app]:"c". It takes cluster, '
                "node, namespace and label[NAME], each once."
            )
        found[dimension] = [quoted[1:-1] for quoted in re.findall(_VALUE, term[3])]
        rest = rest[term.end() :]
    return tuple((dimension, value) for dimension, values in found.items() for value in values)


def dimensions(grouping: Sequence[str]) -> list[str]:
    return [*map(_dimension, grouping), *(["workload", "node"] if "pod" in grouping else [])]


@lru_cache(maxsize=256)
def _dimension(name: str) -> str:
    """OpenCost's underscores hide a label's spelling. That of Kubernetes' own labels is known."""
    if known := re.fullmatch(f"{LABEL_PREFIX}app_kubernetes_io_(.+)", name):
        return f"{LABEL_PREFIX}app.kubernetes.io/{known[1].replace('_', '-')}"
    return _DIMENSIONS.get(name, name)


def properties(key: Mapping[str, str]) -> dict[str, str]:
    """What a row of the ledger shows of them. Labels are under their dimensions' names."""
    found = {name: value for name, value in key.items() if name not in ("workload", "hour") and value != NONE}
    if "pod" in key:
        found["pod"] = key["pod"].rpartition("/")[2]
    parts = key.get("workload", "").split("/", 2)
    if len(parts) == 3 and parts[1] != "Pod":
        found |= {"controllerKind": parts[1].lower(), "controller": parts[2]}
    return found


def name_of(known: Mapping[str, str], grouping: Sequence[str]) -> str:
    def part(name: str) -> str | None:
        kind = known.get("controllerKind")
        if name == "controller":
            return kind and f"{kind}:{known['controller']}"
        if name in _KINDS:
            return known["controller"] if kind == name else None
        return known.get(name if name in ("controllerKind", "container") else _dimension(name))

    return "/".join(part(name) or UNALLOCATED for name in grouping)
