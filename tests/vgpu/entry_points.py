"""Writes the library's table of entry points from NVIDIA's headers: `python -m tests.vgpu.entry_points`."""

import re
import sysconfig
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpuhour.vgpu.library import SOURCES

NVIDIA = Path(sysconfig.get_paths()["purelib"]) / "nvidia"
HEADERS = NVIDIA / "cu13" / "include"
TABLE = SOURCES / "entry_points.h"

# Whatever may run on the card or take its memory. Each such name must be gated, hooked or exempt.
SUSPECT = re.compile(r"Launch|Memcpy|Memset|Alloc|Array\w*Create|MemCreate|PoolCreate|Instantiate|Decompress")
GATED = re.compile(r"cuLaunch(?!HostFunc)\w*|cuMemset\w+|cuMemcpy(?!Hto|[AD]toH)\w*")
HOOKED = re.compile(
    r"cu(Init|GetProcAddress|Ctx(Create|Destroy)|DevicePrimaryCtx(Retain|Release|Reset)|DeviceTotalMem"
    r"|GreenCtxDestroy|(Mipmapped)?Array(3D)?(Create|Destroy)|Graph(Instantiate\w*|ExecDestroy|Launch|Upload)"
    r"|Mem(Alloc(Pitch|Managed|Async|FromPoolAsync)?|Free(Async)?|Create|Release|Map|Unmap|GetInfo"
    r"|RetainAllocationHandle|Pool(Create|Destroy|TrimTo)|Get(Default)?MemPool))"
)
EXEMPT = {
    r"cuMemcpy(Hto|[AD]toH)\w*|cuMemBatchDecompressAsync": "run on the copy and decompression engines",
    r"cuLaunchHostFunc|cuMemAllocHost|cuMemHostAlloc": "use the host alone",
    r"cuGraph\w*Mem(cpy|set|Alloc)Node\w*": "describe a graph, whose launch is covered",
    r"cuMemGetAllocation\w+|cuTensorMapSetAllocationClass": "take nothing",
}
WIDE = 3020  # an earlier variant of a name that has this one takes 32-bit addresses


class Variant(NamedTuple):
    name: str
    version: int
    suffix: str  # of the per-thread forms
    parameters: tuple[str, ...]


def variants():
    found = defaultdict(set)
    typedef = r"PFN_(cu\w+?)_v(\d+)(_pt[sd][sz])?\)\((.*?)\);"
    for name, version, suffix, listed in re.findall(typedef, (HEADERS / "cudaTypedefs.h").read_text()):
        found[name].add(Variant(name, int(version), suffix, tuple(listed.split(","))))
    return {name: sorted(found[name]) for name in sorted(found)}


def covered():
    """Each variant that the library wraps, by the symbol that the driver exports it as."""
    chosen = {}
    for name, known in variants().items():
        if GATED.fullmatch(name) or HOOKED.fullmatch(name):
            versions = [variant.version for variant in known if not variant.suffix]
            for variant in known:
                if WIDE not in versions or variant.version >= WIDE:
                    number = sum(version <= variant.version for version in versions)
                    chosen[name + (f"_v{number}" if number > 1 else "") + variant.suffix] = variant
    return chosen


def _stream(variant):
    for place, parameter in enumerate(variant.parameters):
        if re.search(r"\bCUstream\b", parameter):
            return f"a{place}"
    first = variant.parameters[0]
    return "IN_CONFIG" if "CUlaunchConfig" in first else "IN_LIST" if "LAUNCH_PARAMS" in first else "0"


def table():
    lines = [
        "/* Written by `python -m tests.vgpu.entry_points`. Do not edit.",
        " * Columns: symbol, name, CUDA version, per-thread; and if gated, its arguments and its stream. */",
    ]
    for symbol, variant in covered().items():
        row = f"{symbol}, {variant.name}, {variant.version}, {int(bool(variant.suffix))}"
        if GATED.fullmatch(variant.name):
            lines.append(f"GATED({row}, {len(variant.parameters)}, {_stream(variant)})")
        else:
            lines.append(f"HOOKED({row})")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table())
