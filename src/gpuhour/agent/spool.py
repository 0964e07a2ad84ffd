"""Bundles on disk until a hub confirms them, and a note of the time that has been accounted for."""

import fcntl
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from gpuhour.model.errors import BadInput, Unavailable
from gpuhour.model.times import DAY, Span, format_time, gaps, merge
from gpuhour.sources.bundles.format import COVERS, SUFFIX, Covers
from gpuhour.store.blobs import sync_folder

_NAME = re.compile(rf"(\d{{10}})-(\d{{10}})-({'|'.join(COVERS)}){re.escape(SUFFIX)}")
_STATE, _DRAFT, _LOCK, _ASIDE = ".state.json", ".draft", ".lock", "refused"
_REMEMBERED = 400 * DAY
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    path: Path
    span: Span
    covers: Covers
    size: int


class _State(msgspec.Struct):
    cluster_uid: str
    done: dict[Covers, list[Span]] = {}


class Spool:
    def __init__(self, folder: Path, cluster_uid: str, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._lock = threading.RLock()
        with self._errors():
            folder.mkdir(parents=True, exist_ok=True)
            self._claim = (folder / _LOCK).open("w")
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise BadInput(f"--spool {folder}: another agent is using it. Give each its own.") from None
            known = self._read_state()
            self._state = known or _State(cluster_uid)
            if self._state.cluster_uid != cluster_uid:
                self.close()
                raise BadInput(
                    f"--spool {folder} belongs to the cluster whose kube-system UID is "
                    f"{self._state.cluster_uid}, and this one's is {cluster_uid}. Give another folder."
                )
            if not known:  # on a full disk the agent must still start, since sending is what makes room
                self._write(_STATE, msgspec.json.encode(self._state))

    def close(self) -> None:
        self._claim.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise Unavailable(
                f"--spool {self.folder}: {error.strerror}. It takes a folder with room, that may be written."
            ) from error

    def _read_state(self) -> _State | None:
        """Without it, some history is fetched again, which the hub ignores."""
        try:
            return msgspec.json.decode((self.folder / _STATE).read_bytes(), type=_State)
        except (FileNotFoundError, ValueError):
            return None

    def _write(self, name: str, content: bytes) -> None:
        draft = self.folder / _DRAFT
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(self.folder)

    def done(self, covers: Covers) -> list[Span]:
        """The time that is in a bundle: here, at the hub or carried away."""
        return self._state.done.get(covers, [])

    def note(self, spans: Mapping[Covers, Sequence[Span]]) -> None:
        with self._errors():
            self._save({covers: merge([*self.done(covers), *spans.get(covers, ())]) for covers in COVERS})

    def _save(self, done: dict[Covers, list[Span]]) -> None:
        latest = max((spans[-1].end for spans in done.values() if spans), default=0)
        done = {key: [one for one in spans if one.end > latest - _REMEMBERED] for key, spans in done.items()}
        if done != self._state.done:
            self._state.done = done
            self._write(_STATE, msgspec.json.encode(self._state))

    def add(self, span: Span, covers: Covers, content: bytes) -> None:
        """The bundle is written first: a crash may then cost a second fetch, but never leaves a hole."""
        with self._errors():
            self._make_room(len(content))
            self._write(f"{span.start:010d}-{span.end:010d}-{covers}{SUFFIX}", content)
            self.note({covers: [span]})

    def _make_room(self, needed: int) -> None:
        """What Prometheus can give again goes before what only the watch saw."""
        waiting = sorted(self.waiting(), key=lambda entry: entry.covers == "watch")
        entries = [*self._entries(self.folder / _ASIDE), *waiting]
        over = sum(entry.size for entry in entries) + needed - self.limit
        while over > 0 and entries:
            entry = entries.pop(0)
            done = {covers: self.done(covers) for covers in COVERS}
            done[entry.covers] = [part for span in done[entry.covers] for part in gaps([entry.span], span)]
            self._save(done)
            entry.path.unlink(missing_ok=True)
            over -= entry.size
            _log.warning(
                "The spool is full, so the %s bundle from %s to %s is dropped. Raise --spool-limit.",
                entry.covers,
                *map(format_time, entry.span),
            )

    def _entries(self, folder: Path) -> list[Entry]:
        found = []
        with self._errors():
            for path in sorted(folder.glob(f"*{SUFFIX}")):
                if name := _NAME.fullmatch(path.name):
                    span, covers = Span(int(name[1]), int(name[2])), cast(Covers, name[3])
                    with suppress(FileNotFoundError):  # someone has just carried it away
                        found.append(Entry(path, span, covers, path.stat().st_size))
        return found

    def waiting(self) -> list[Entry]:
        """Oldest first."""
        return self._entries(self.folder)

    def is_half_full(self) -> bool:
        return sum(entry.size for entry in self.waiting()) > self.limit / 2

    def read(self, entry: Entry) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return entry.path.read_bytes()
        return None

    def remove(self, entry: Entry) -> None:
        with self._errors():
            entry.path.unlink(missing_ok=True)

    def set_aside(self, entry: Entry) -> None:
        with self._errors(), suppress(FileNotFoundError):
            (self.folder / _ASIDE).mkdir(exist_ok=True)
            entry.path.replace(self.folder / _ASIDE / entry.path.name)

    def take_back(self) -> None:
        """Give the refused another chance: a clock or a proxy's limit may have been put right."""
        with self._errors():
            for entry in self._entries(self.folder / _ASIDE):
                entry.path.replace(self.folder / entry.path.name)
