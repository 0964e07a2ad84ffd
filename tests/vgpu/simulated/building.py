"""Compiles the simulated driver, once for each state of its sources."""

import fcntl
import hashlib
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path

from tests.vgpu.simulated import entries

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / ".lab" / "vgpu"
INCLUDE = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "include"
DRIVER = ("process", "streams", "work", "memory", "pools", "graphs", "resolver")
CC = ("cc", "-O1", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread", f"-I{HERE}", f"-isystem{INCLUDE}")


def cached(name: str, sources: Iterable[Path], make: Callable[[Path], object]) -> Path:
    """A folder that `make` filled from these sources. Of several workers, one makes it and the rest wait."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:16]
    folder, draft = CACHE / f"{name}-{digest}", CACHE / f"{name}.draft"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            make(draft)
            draft.rename(folder)
    return folder


def build(folder: Path | None = None) -> Path:
    """A folder of libcuda.so.1 and libnvidia-ml.so.1 for LD_LIBRARY_PATH: the cache, or a copy."""
    sources = [*HERE.glob("*.[ch]"), HERE / "entries.py", Path(__file__), INCLUDE / "cudaTypedefs.h"]
    built = cached("driver", sources, _compile)
    return Path(shutil.copytree(built, folder, symlinks=True, dirs_exist_ok=True)) if folder else built


def _compile(folder: Path) -> None:
    driver = [HERE / f"{name}.c" for name in DRIVER]
    generated = entries.write(folder, INCLUDE, "".join(path.read_text() for path in driver))
    _link(folder, "libcuda.so.1", "cu[A-Z]*", [*driver, *generated])
    _link(folder, "libnvidia-ml.so.1", "nvml*", [HERE / "nvml.c"])
    _link(folder, "libbooks.so", "books_*", [HERE / "books.c"])
    (folder / "libcuda.so").symlink_to("libcuda.so.1")


def _link(folder: Path, name: str, exported: str, sources: list[Path]) -> None:
    script = folder / f"{name}.map"
    script.write_text(f"{{ global: {exported}; local: *; }};\n")
    # -Bsymbolic keeps a preloaded library from capturing the driver's calls to itself.
    linker = f"-Wl,-Bsymbolic,-z,defs,-z,nodelete,-soname,{name},--version-script,{script}"
    command = [*CC, f"-I{folder}", "-shared", "-fPIC", linker, "-o", folder / name, HERE / "machine.c"]
    subprocess.run([*command, *sources], check=True)
