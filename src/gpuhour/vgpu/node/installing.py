"""The library on the host, and the mounts that bring it and a share into a container.

The kubelet remembers a container's mounts through restarts and reboots, so no path here may name a version.
A bind mount keeps the file that it was given, so replacing the library leaves running containers alone.
"""

import os
import shutil
from pathlib import Path

from gpuhour.model.errors import BadInput
from gpuhour.vgpu import shares
from gpuhour.vgpu.library import NAME
from gpuhour.vgpu.node.plugin import Mount

LIBRARY_INSIDE = "/usr/local/xgpu/libxgpu.so"
_PRELOAD = "ld.so.preload"


def read_library(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"--library: {path}: {error.strerror}. `gpuhour vgpu build` makes it.") from None
    if not content.startswith(b"\x7fELF"):
        raise BadInput(f"--library: {path} is not a shared library. `gpuhour vgpu build` makes it.")
    return content


def install(library: bytes, folder: Path) -> None:
    """Safe to repeat."""
    folder.mkdir(parents=True, exist_ok=True)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        # The loader would only print a warning, and the container would run with no limits.
        raise BadInput(
            f"--install-dir: {folder} is mounted noexec. Name a folder that programs may run from."
        )
    for name, content in ((NAME, library), (_PRELOAD, f"{LIBRARY_INSIDE}\n".encode())):
        path = folder / name
        if path.is_dir():
            shutil.rmtree(path)  # the runtime makes a folder of a missing mount
        if not path.exists() or path.read_bytes() != content:
            replace_file(path, content, durable=True)


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    draft = path.with_name(f".{path.name}")
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.chmod(0o644)
    draft.replace(path)


def mounts(installed: Path, share: Path) -> list[Mount]:
    return [
        Mount(LIBRARY_INSIDE, str(installed / NAME)),
        Mount(f"/etc/{_PRELOAD}", str(installed / _PRELOAD)),
        Mount(shares.INSIDE, str(share)),
        Mount(f"{shares.INSIDE}/{shares.SLOTS}", str(share / shares.SLOTS), read_only=False),
    ]
