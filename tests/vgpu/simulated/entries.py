"""Writes the simulated driver's exported functions and its resolver's table from NVIDIA's headers.

It shares nothing with the library's own generator, so that a mistake in one shows against the other.
"""

import re
from pathlib import Path
from typing import NamedTuple

TYPEDEF = re.compile(r"\(CUDAAPI ?\* ?PFN_(cu\w+?)_v(\d+)(_ptds|_ptsz)?\)\s*\((.*?)\);", re.DOTALL)
BEFORE_INIT = ("cuInit", "cuGetProcAddress", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString")


class Variant(NamedTuple):
    version: int
    suffix: str  # empty, _ptds or _ptsz
    name: str
    plain_symbol: str
    parameters: str

    @property
    def symbol(self):
        return self.plain_symbol + self.suffix


def variants(include: Path) -> list[Variant]:
    """The driver exports a name's second version as NAME_v2, and so on."""
    text = "".join(path.read_text() for path in sorted(include.glob("cuda*Typedefs.h")))
    found = {(name, int(version), suffix): rest for name, version, suffix, rest in TYPEDEF.findall(text)}
    versions = {}
    for name, version, suffix in found:
        versions.setdefault(name, []).extend([] if suffix else [version])
    listed = []
    for (name, version, suffix), parameters in found.items():
        rank = sum(other <= version for other in versions[name])
        listed.append(Variant(version, suffix, name, f"{name}_v{rank}" if rank > 1 else name, parameters))
    return sorted(listed)


def write(folder: Path, include: Path, sources: str) -> list[Path]:
    implemented = set(re.findall(r"^CUresult sim_(\w+)\(", sources, re.MULTILINE))
    header, entries, table, rows = [], ['#include "driver.h"'], [], []
    for variant in variants(include):
        symbol, per_thread = variant.symbol, int(bool(variant.suffix))
        rows.append(f'{{"{variant.name}", {variant.version}, {per_thread}, {symbol}}},')
        if variant.plain_symbol not in implemented:
            table.append(f"int {symbol}(void) {{ return 801; }}")  # CUDA_ERROR_NOT_SUPPORTED
            continue
        names = re.findall(r"(\w+)\s*(?:,|$)", variant.parameters.removeprefix("void"))
        table.append(f"int {symbol}(void);")
        header.append(f"CUresult sim_{variant.plain_symbol}({variant.parameters});")
        entries.append(
            f"CUresult {symbol}({variant.parameters}) {{"
            f" return enter({per_thread}, {int(variant.name not in BEFORE_INIT)})"
            f" ?: leave(sim_{variant.plain_symbol}({', '.join(names)})); }}"
        )
    table += ["const struct { const char *name; int version, per_thread; void *function; } variants[] = {"]
    files = {"implemented.h": header, "entries.c": entries, "table.c": [*table, *rows, "{0}};"]}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return [folder / "entries.c", folder / "table.c"]
