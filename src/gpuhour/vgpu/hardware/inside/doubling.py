"""A Triton kernel. It has a file of its own because Triton reads its source, and may not be installed."""

from typing import Any

import triton
import triton.language as tl

BLOCK = 1024


def _double(source, target, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at) * 2 + 1)


double: Any = triton.jit(_double)
