"""Reading a bundle that anyone may have written: first its size and depth, then its shape, then its sense."""

import re
import zlib
from typing import Any

import msgspec
import numpy as np

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.model.facts import Batch, Serving, Usage, Xids
from gpuhour.model.times import Span, merge
from gpuhour.sources.bundles import format as bundles
from gpuhour.sources.bundles.format import Bundle, Document
from gpuhour.sources.bundles.sense import check

HEAD = 1024
_GZIP = b"\x1f\x8b"
_MARK = re.compile(rb'\s*\{\s*"format"\s*:\s*"gpuhour-bundle"\s*,\s*"version"\s*:\s*(\d{1,9})\b')
_UNSTRUCTURED = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_AT_ONCE = 2**20
_PART = 2**23  # unpacked in one piece, a bomb would take twice the limit


class OverLimit(BadInput):
    """Send less at a time."""


class NewerFormat(BadInput):
    """Upgrade the reader; the bundle may be sound."""


def is_bundle(head: bytes) -> bool:
    try:
        return bool(
            _MARK.match(zlib.decompressobj(31).decompress(head, HEAD) if head.startswith(_GZIP) else head)
        )
    except zlib.error:
        return False


def decode(content: bytes, name: str) -> Bundle:
    text = _unpacked(content, name)
    if not (mark := _MARK.match(text)):
        raise BadInput(f"{name} is not a bundle from `gpuhour agent`.")
    if int(mark[1]) > bundles.VERSION:
        raise NewerFormat(
            f"{name} has version {int(mark[1])}, and this gpuhour reads up to {bundles.VERSION}. Upgrade it."
        )
    if bundles.count_values(text) > bundles.MOST_VALUES:
        raise OverLimit(f"{name} holds more than the limit of {bundles.MOST_VALUES:,} values.")
    if _depth(text) > bundles.DEEPEST:
        raise OverLimit(f"{name} nests deeper than the limit of {bundles.DEEPEST} levels.")
    try:
        document = msgspec.json.decode(text, type=Document)
        check(document)
    except ValueError as error:
        problem = excerpt(error, 200)[1:-1].rstrip(".")
        raise BadInput(f"{name} is not as an agent writes it: {problem}. Use the agent's own file.") from None
    return Bundle(cluster=document.cluster, covers=document.covers, batch=_batch(document))


def _unpacked(content: bytes, name: str) -> bytes:
    if len(content) > bundles.MOST_PACKED_BYTES:
        raise OverLimit(f"{name} is over the limit of {bundles.MOST_PACKED_BYTES // 2**20} MiB.")
    if not content.startswith(_GZIP):
        return content
    damaged = BadInput(f"{name} is cut short or damaged. Copy it again.")
    stream, parts, size = zlib.decompressobj(31), [], 0
    try:
        while size <= bundles.MOST_BYTES and not stream.eof and (part := stream.decompress(content, _PART)):
            parts.append(part)
            content, size = stream.unconsumed_tail, size + len(part)
    except zlib.error:
        raise damaged from None
    if size > bundles.MOST_BYTES:
        raise OverLimit(f"{name} unpacks to more than the limit of {bundles.MOST_BYTES // 2**20} MiB.")
    if not stream.eof:
        raise damaged
    if stream.unused_data:
        raise BadInput(f"{name} has more after its end. Give each bundle as a file of its own.")
    return b"".join(parts)


def _depth(text: bytes) -> int:
    """Of the brackets outside strings."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _UNSTRUCTURED).replace(b'""', b""), np.uint8)
    deepest = depth = quotes = 0
    for first in range(0, len(marks), _AT_ONCE):
        part = marks[first : first + _AT_ONCE]
        counted = quotes + np.cumsum(part == ord('"'))
        depths = depth + np.cumsum(_STEPS[part] * (counted % 2 == 0))
        deepest, depth, quotes = max(deepest, int(depths.max())), int(depths[-1]), int(counted[-1])
    return deepest


def _batch(document: Document) -> Batch:
    return Batch(
        source="watch" if document.covers == "watch" else "prometheus",
        observed_at=document.observed_at,
        span=Span(*document.span),
        complete=merge(Span(*span) for span in document.complete),
        cluster_uid=document.cluster_uid,
        nodes=document.nodes,
        pods=document.pods,
        namespaces=document.namespaces,
        objects=document.objects,
        usage=[Usage(**_with_arrays(one)) for one in document.usage],
        xids=[Xids(**_with_arrays(one)) for one in document.xids],
        serving=[Serving(**_with_arrays(one)) for one in document.serving],
    )


def _with_arrays(series: msgspec.Struct) -> dict[str, Any]:
    found = msgspec.structs.asdict(series)
    for name, value in found.items():
        if isinstance(value, list):
            found[name] = np.array(value, np.int64)
        elif isinstance(value, dict):
            found[name] = {reading: np.array(values, np.float64) for reading, values in value.items()}
    return found
