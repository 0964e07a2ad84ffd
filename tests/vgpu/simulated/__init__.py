"""Simulated GPUs: a driver and an NVML for real processes to load, and books that say what each was given.

    with Machine(tmp_path / "gpus") as machine:
        card = machine.add("NVIDIA H100 80GB HBM3", memory_mib=81920)
        subprocess.run(program, env=os.environ | machine.environment(card))
        card.account().peak_bytes, card.busy(start, end, pid)

A container needs the folder from `build()` on LD_LIBRARY_PATH, and the machine's file, writable, named by
SIMULATED_GPUS. Both libraries honour NVIDIA_VISIBLE_DEVICES. For pynvml in this process, call `load_nvml`.

A kernel takes a nanosecond for each block of its grid and computes nothing. The C files say what else is
modelled. Changing between processes costs nothing, and one process's streams never overlap.
"""

from tests.vgpu.simulated.building import build
from tests.vgpu.simulated.machine import VARIABLE, Account, Card, Machine

__all__ = ["VARIABLE", "Account", "Card", "Machine", "build"]
