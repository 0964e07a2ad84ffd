"""Compiling the library that is preloaded into containers. It takes a C compiler, and no CUDA toolkit."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuhour.model.errors import Unavailable

NAME = "libxgpu.so"
SOURCES = Path(__file__).with_name("native")

_FLAGS = (
    "-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-D_GNU_SOURCE",
    "-U_FORTIFY_SOURCE", "-fPIC", "-fvisibility=hidden", "-shared", "-nodefaultlibs",
    f"-Wl,-soname,{NAME},-Bsymbolic,-z,nodelete,--no-as-needed", f"-ffile-prefix-map={SOURCES}=.",
)  # fmt: skip
# Linked against empty files of these names, the library asks for no symbol versions. So one build loads in
# any image from glibc 2.17 on, whichever of the three keeps a function there.
_GLIBC = ("libc.so.6", "libdl.so.2", "libpthread.so.0")


def _compile(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        done = subprocess.run([*compiler, *arguments], capture_output=True, text=True, check=False)
    except OSError as error:
        raise Unavailable(
            f"The library needs a C compiler. Install gcc, or name one in CC. ({error})"
        ) from error
    if done.returncode:
        raise Unavailable(f"The library did not compile. It needs Linux and glibc's headers.\n{done.stderr}")


def build(folder: Path, defines: Sequence[str] = (), sources: Path = SOURCES) -> Path:
    """Replaces `folder/libxgpu.so` in one step, so that programs that have the old one loaded run on."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for stub in _GLIBC:
            _compile("-shared", "-nostdlib", f"-Wl,-soname,{stub}", "-xc", os.devnull, "-o", scratch / stub)
        _compile(
            *_FLAGS,
            *(f"-D{define}" for define in defines),
            *sorted(sources.glob("*.[cS]")),
            "-l:libc_nonshared.a",
            "-lgcc",
            *(scratch / stub for stub in _GLIBC),
            "-o",
            scratch / NAME,
        )
        return (scratch / NAME).replace(folder / NAME)
