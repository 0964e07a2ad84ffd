"""Replies of the Prometheus HTTP API."""

from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import Raw, Struct

from gpuhour.sources.metrics.series import Floats, LabelSet, Samples

_NUMBERS = msgspec.json.Decoder(list[float])


class _Result(Struct):
    metric: LabelSet = {}
    value: Raw = Raw()
    values: Raw = Raw()


class _Data(Struct):
    result: list[_Result]


class _Reply(Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


@dataclass(frozen=True)
class Reply:
    samples: list[Samples]
    partial: str  # why some data may be missing from it, or the empty string


def _floats(numbers: bytes) -> Floats:
    try:
        return np.array(_NUMBERS.decode(b"[%b]" % numbers), np.float64)
    except msgspec.DecodeError:  # NaN and Inf are not JSON. This way takes three times as long
        return np.array(numbers.split(b","), np.float64)


def read_reply(content: bytes) -> Reply:
    """Raises ValueError for anything but a successful vector or matrix."""
    reply = msgspec.json.decode(content, type=_Reply)
    if reply.status != "success" or reply.data is None:
        raise ValueError(f"the query failed: {reply.error or reply.status}")
    samples = []
    for result in reply.data.result:
        if numbers := bytes(result.values or result.value).translate(None, b'[]" \t\r\n'):
            times, values = _floats(numbers).reshape(-1, 2).T
            labels = {name: value for name, value in result.metric.items() if value}
            samples.append(Samples(labels.pop("__name__", ""), labels, times, values))
    # Remarks on the query itself start with "PromQL"; Thanos and Mimir report a missing store as any other.
    doubts = [warning for warning in reply.warnings or () if not warning.startswith("PromQL")]
    return Reply(samples, "; ".join(doubts) or ("the store marks it partial" if reply.is_partial else ""))
