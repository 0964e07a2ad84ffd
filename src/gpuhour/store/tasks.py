"""What runs on a Dask worker. A task is pickled by its client, so the scheduler sees only bytes."""

import hashlib
import pickle
import threading
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gpuhour.model.errors import BadInput, GpuhourError
from gpuhour.store.blobs import open_blobs
from gpuhour.store.manifest import content_digest
from gpuhour.store.pinned import Pinned

_THREAD = threading.local()


@cache
def edition() -> str:
    """Two checkouts can share a version number and differ in a figure, so the code counts too."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        code.update(path.read_bytes())
    return f"gpuhour {version('gpuhour')} ({code.hexdigest()[:8]})"


def sight(location: str, path: str, digest: str) -> str:
    """Why this worker does not see the client's file in the workspace. Empty if it does."""
    try:
        content = open_blobs(location).read(path)
    except GpuhourError as error:
        return str(error).rstrip(".")
    return "" if content is not None and content_digest(content) == digest else "it is not there"


def run(wanted: str, packed: bytes, commit: bytes | None) -> Any:
    # A worker may have joined after the client looked at the others.
    if edition() != wanted:
        raise BadInput(f"A Dask worker has {edition()}, and this is {wanted}. Install the same on both.")
    work, item = pickle.loads(packed)
    return work(item) if commit is None else work(_pinned(commit), item)


def _pinned(commit: bytes) -> Pinned:
    """Kept from task to task, with whatever they keep in it. Each thread has its own."""
    if getattr(_THREAD, "commit", None) != commit:
        location, manifest = pickle.loads(commit)
        _THREAD.pinned, _THREAD.commit = Pinned(location, 0, manifest), commit
    pinned: Pinned = _THREAD.pinned
    return pinned
