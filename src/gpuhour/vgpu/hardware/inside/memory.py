"""The commands that take memory and give it back. None of it is managed memory."""

import gc
from typing import Any

import torch

from gpuhour.vgpu.hardware.inside import loads

MIB = 1 << 20
_held: list[Any] = []


def _piece(mib: int) -> Any:
    return torch.ones(mib * MIB // 4, device=loads.DEVICE)


def _described(error: Exception) -> dict[str, str]:
    return {"error": type(error).__name__, "message": str(error)[:300]}


def fill(most_mib: int, piece_mib: int) -> dict[str, Any]:
    """Take up to this much more, write to it and keep it."""
    taken, refusal = 0, {}
    try:
        while taken < most_mib:
            _held.append(_piece(piece_mib))
            taken += piece_mib
    except RuntimeError as error:
        refusal = _described(error)
    torch.cuda.synchronize()
    return {"mib": taken, **refusal}


def release() -> None:
    _held.clear()
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.synchronize()


def fill_in_graph(mib: int, piece_mib: int) -> dict[str, Any]:
    """Replay a graph that needs this much at once. `mib` is how much of it was then read back."""
    total, graph = torch.zeros(1, device=loads.DEVICE), torch.cuda.CUDAGraph()
    total.add_(_piece(1)[-1:], alpha=0)  # loads the kernels before the capture
    pieces, refusal = [], {}
    try:
        with torch.cuda.graph(graph):
            try:
                for _ in range(mib // piece_mib):
                    pieces.append(_piece(piece_mib))
                    total.add_(pieces[-1][-1:], alpha=piece_mib)
            except RuntimeError as error:  # caught here so that the capture ends cleanly
                refusal = _described(error)
            pieces.clear()
        if not refusal:
            graph.replay()
            torch.cuda.synchronize()
    except RuntimeError as error:
        refusal = refusal or _described(error)
    _held.append(graph)
    return {"mib": int(total.item()), **refusal}


def allocator() -> str:
    backend = str(torch.cuda.get_allocator_backend())
    if backend == "native" and any(part.get("is_expandable") for part in torch.cuda.memory_snapshot()):
        return "expandable"
    return backend


def reported(card: str) -> dict[str, int]:
    """What a program in the container is told, in MiB."""
    import pynvml

    free, total = torch.cuda.mem_get_info()
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(card)
    first = pynvml.nvmlDeviceGetMemoryInfo(handle)
    second = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    told = {
        "mem_get_info_total": total,
        "mem_get_info_free": free,
        "properties_total": torch.cuda.get_device_properties(0).total_memory,
        "nvml_total": first.total,
        "nvml_free": first.free,
        "nvml_v2_total": second.total,
        "nvml_v2_free": second.free,
    }
    return {name: size // MIB for name, size in told.items()}


COMMANDS = (fill, release, fill_in_graph, allocator, reported)
