"""Runs the cases, and saves after each so that a run that is cut short still tells something."""

import hashlib
import importlib.util
import platform
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuhour.model.errors import BadInput, excerpt
from gpuhour.vgpu import library
from gpuhour.vgpu.hardware import record
from gpuhour.vgpu.hardware.card import open_card
from gpuhour.vgpu.hardware.cases import CASES, choose
from gpuhour.vgpu.hardware.judging import Verdict
from gpuhour.vgpu.hardware.processes import Broken
from gpuhour.vgpu.hardware.rig import Rig

NEEDED_MIB = 12 * 1024
_GIVE_UP_SECONDS = 420  # reached only when case after case waits out its time limit

Say = Callable[[str], object]


def _digest(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _library(folder: Path, given: Path | None) -> tuple[Path, dict[str, str | None]]:
    if given is None:
        built = library.build(folder)
        sources = _digest(sorted(library.SOURCES.glob("*.[chS]")))
        return built, {"sources_sha256": sources, "file_sha256": _digest([built])}
    try:
        with given.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                raise BadInput(f"--library {excerpt(given)} is not a library. Make one with `vgpu build`.")
        copy = Path(shutil.copy(given, folder / library.NAME))  # LD_PRELOAD cannot name every path
    except OSError as error:
        raise BadInput(f"--library {excerpt(given)}: {error.strerror}. Name a libxgpu.so.") from error
    return copy, {"sources_sha256": None, "file_sha256": _digest([copy])}


def _warm_up(rig: Rig, names: Sequence[str]) -> None:
    def wanted(*words: str) -> int:
        return sum(any(word in name for word in words) for name in names)

    rig.warm_up(
        ["baseline"] + ["profiled"] * bool(wanted("coverage")) + ["rival"] * wanted("no-library"),
        ["expandable"] * wanted("expandable") + ["cudaMallocAsync"] * wanted("async"),
    )
    try:
        rig.unconfined()
    except Broken as error:
        raise BadInput(
            f"PyTorch cannot use the card even without a share: {error}. Install a build for this driver."
        ) from error


def run_case(rig: Rig, name: str) -> dict[str, Any]:
    started, broken = time.monotonic(), True
    try:
        rig.begin_case()
        verdict = CASES[name](rig)
        if not (rig.daemon and rig.daemon.lives()):
            raise Broken(f"the daemon ended; {verdict.summary}")
        broken = False
    except Broken as error:
        verdict = Verdict("fail", str(error))
    except Exception as error:  # one case's surprise must not cost the others
        verdict = Verdict("fail", f"{type(error).__name__}: {error}", {"traceback": traceback.format_exc()})
    evidence = rig.evidence() if verdict.status == "fail" else {}
    if broken:
        rig.reset()
    return {"name": name, **asdict(verdict), "seconds": time.monotonic() - started, **evidence}


def check(
    only: Sequence[str],
    given: Path | None,
    gpu: int,
    *,
    save: Callable[[bytes], object],
    show: Say,
    warn: Say,
) -> bool:
    """True if no case failed."""
    names, started = choose(only), time.monotonic()
    with open_card(gpu) as card, tempfile.TemporaryDirectory(prefix="gpuhour-check-") as folder:
        if importlib.util.find_spec("torch") is None:
            raise BadInput("The check runs PyTorch workloads. Run `pip install torch`, in a build for CUDA.")
        if (free := card.free_mib()) < NEEDED_MIB:
            raise BadInput(f"The check needs {NEEDED_MIB} MiB, and card {gpu} has {free} free. Use --gpu.")
        built, digests = _library(Path(folder), given)
        if others := len(card.processes()):
            warn(f"Other processes ({others}) are using card {gpu}. They and the check will slow each other.")
        with closing(Rig(Path(folder), built, card)) as rig:
            _warm_up(rig, names)
            machine = card.describe() | rig.versions | {"python": platform.python_version()}
            document: dict[str, Any] = {
                "schema": record.SCHEMA,
                "date": datetime.now(UTC).isoformat(timespec="seconds"),
                **machine,
                "library": digests,
                "other_processes": others,
                "chosen": names,
                "passed": None,
                "seconds": 0,
                "cases": [],
            }
            show("{card}, driver {driver}, PyTorch {pytorch}\n\n".format(**machine))
            for name in names:
                if time.monotonic() - started < _GIVE_UP_SECONDS:
                    case = record.public(run_case(rig, name))
                else:
                    case = {"name": name, **asdict(Verdict("fail", "not run: earlier cases took too long"))}
                document["cases"].append(case)
                document["seconds"] = round(time.monotonic() - started, 1)
                if name == names[-1]:
                    document["passed"] = all(case["status"] != "fail" for case in document["cases"])
                save(record.as_json(document))
                show(record.row(case))
    show(record.closing(document))
    return bool(document["passed"])
