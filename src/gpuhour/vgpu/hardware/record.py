"""The results as lines for a terminal and as JSON. Neither names the machine, so both can be published."""

import json
import re
import socket
import textwrap
from typing import Any

from gpuhour.render.words import printable

SCHEMA = "gpuhour.vgpu-check/v1"
_FOLDERS = re.compile(r"(?<![\w.?)\]])(?:[.~]{0,2}/[^\s/\"':]+)+/")
_UUID = re.compile(r"GPU-[0-9a-f]{8}[-0-9a-f]*")


def public(value: Any) -> Any:
    """Paths keep only their last part."""
    if isinstance(value, str):
        host = rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])"
        return re.sub(host, "HOST", _UUID.sub("GPU", _FOLDERS.sub("", value)))
    if isinstance(value, float):
        return round(value, 3)
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    return value


def as_json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"


def row(case: dict[str, Any]) -> str:
    opening = f"{case['status']:<6}{case['name']:<20}"
    lines = textwrap.wrap(
        printable(case["summary"]), 110, initial_indent=opening, subsequent_indent=" " * len(opening)
    )
    return "\n".join(lines) + "\n"


def closing(document: dict[str, Any]) -> str:
    statuses = [case["status"] for case in document["cases"]]
    words = {"pass": "passed", "fail": "failed", "noted": "noted", "skip": "skipped"}
    counts = ", ".join(f"{statuses.count(key)} {word}" for key, word in words.items() if key in statuses)
    return f"\n{counts}, in {document['seconds']:.0f} s.\n"
