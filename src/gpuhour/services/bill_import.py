"""The bills among the files of one `import`, read into parts that wait on disk for the commit."""

import os
import re
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuhour.model.bills import BillPart
from gpuhour.model.errors import BadInput
from gpuhour.model.report import Notice
from gpuhour.sources.bills.exports import Export, find_exports, is_manifest, shards
from gpuhour.sources.bills.folders import Folder, local_folder, zip_folder
from gpuhour.sources.bills.layout import Layout, find_layouts
from gpuhour.sources.bills.remote import export_root, remote_folder
from gpuhour.sources.files.content import Content, read_content
from gpuhour.sources.files.streams import unpack, zip_members
from gpuhour.store.bills import BillChange, addressed, parquet_bytes

if TYPE_CHECKING:
    from gpuhour.services.bill_files import Scanned
    from gpuhour.sources.bills.scan import Database
    from gpuhour.store.scheduler import Scheduler

_Locate = Callable[[str], tuple[str, str, str | None]]  # its name, its file or address, and any zip member
_Fetch = Callable[[str, Path], tuple[Path, str]]  # a local file for a path, and its name in messages


class BillImport:
    def __init__(self, replace: bool = False, scheduler: "Scheduler | None" = None) -> None:
        self._scheduler = scheduler
        self._temporary = tempfile.TemporaryDirectory(prefix="gpuhour-")
        self._scratch = Path(self._temporary.name)
        self._parts: list[tuple[BillPart, Path]] = []
        self._notices: list[Notice] = []
        self.change = BillChange(self._parts, replace)

    def close(self) -> None:
        self._temporary.cleanup()

    @property
    def parts(self) -> list[BillPart]:
        return list({(part.path, *part.pieces): part for part, _ in self._parts}.values())

    @property
    def notices(self) -> list[Notice]:
        return [*self._notices, *self.change.notices, *(one for part in self.parts for one in part.notices)]

    def read(self, paths: Sequence[str]) -> Iterator[Content]:
        """Take the bills, and yield the content of every other file."""
        loose: dict[str, Path] = {}
        for path in dict.fromkeys(paths):
            file = Path(path)
            if "://" in path:
                self._read_folder(*remote_folder(path))
            elif path == "-" or not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113
                # A pipe can be read only once.
                content = read_content(path)
                (copy := self._scratch / f"piped-{len(loose)}").write_bytes(content.data)
                if find_layouts(copy, content.name, self._scratch):
                    loose[content.name] = copy
                else:
                    yield content
            elif file.is_dir():
                self._read_folder(local_folder(file))
            elif is_manifest(path) and re.search(rb'"(blobs|reportKeys|dataFiles)"', read_content(path).data):
                root = Path(export_root(file.absolute().as_posix()))
                self._read_folder(local_folder(root), file.absolute().relative_to(root).as_posix())
            elif len(members := zip_members(file)) > 1:
                self._read_folder(zip_folder(file, path, members))
            elif find_layouts(file, path, self._scratch):
                loose[path] = file
            else:
                yield read_content(path)
        if exports := [Export(source=names[0], paths=names) for names in shards(loose)]:
            piped = any(file.parent == self._scratch for file in loose.values())
            locate: _Locate | None = None if piped else lambda name: (name, name, None)
            self._read_exports(exports, lambda name, _: (loose[name], name), locate)
        if self.change.replace and not self._parts:
            raise BadInput("--replace-bills needs a bill among the files.")

    def _read_folder(self, folder: Folder, only: str | None = None) -> None:
        from gpuhour.services.bill_files import no_bill

        exports, notices = find_exports(folder, self._scratch, only)
        if not exports:
            raise no_bill(folder.root)
        self._notices += notices
        zipped = os.path.isfile(folder.root)  # noqa: PTH113

        def locate(path: str) -> tuple[str, str, str | None]:
            name = folder.name(path)
            return (name, folder.root, path) if zipped else (name, name, None)

        self._read_exports(exports, lambda path, copy: (folder.fetch(path, copy), folder.name(path)), locate)

    def _unpacked(self, paths: Sequence[str], fetch: _Fetch) -> Generator[tuple[Path, str], None, None]:
        """The next file is fetched and unpacked, which takes one core, while this one is scanned."""

        def prepare(number: int) -> tuple[Path, str]:
            file, name = fetch(paths[number], self._scratch / f"fetched-{number % 2}")
            return unpack(file, name, self._scratch / f"plain-{number % 2}"), name

        if not paths:
            return
        with ThreadPoolExecutor(1) as ahead:
            ready = prepare(0)
            for number in range(1, len(paths)):
                coming = ahead.submit(prepare, number)
                yield ready
                ready = coming.result()
            yield ready

    def _read_exports(self, exports: Sequence[Export], fetch: _Fetch, locate: _Locate | None) -> None:
        """Without `locate`, no other machine could find the files."""
        from gpuhour.services.bill_files import place_of, scan_apart

        if not (self._scheduler and locate):
            for export in exports:
                self._read_export(export, partial(self._scan_here, export, fetch))
            return
        places = (place_of(*locate(path), _has_empty_shards(one)) for one in exports for path in one.paths)
        with closing(self._scheduler.map(scan_apart, places)) as results:
            for export in exports:
                self._read_export(export, partial(self._take, islice(results, len(export.paths))))

    def _scan_here(self, export: Export, fetch: _Fetch, database: "Database", layouts: list[Layout]) -> int:
        from gpuhour.services.bill_files import scan_file

        rows, may_be_empty = 0, _has_empty_shards(export)
        with closing(self._unpacked(export.paths, fetch)) as files:
            for file, name in files:
                scanned = scan_file(database, file, name, may_be_empty, self._scratch, len(layouts))
                layouts += scanned.layouts
                rows += scanned.rows
        return rows

    def _take(self, results: Iterable["Scanned"], database: "Database", layouts: list[Layout]) -> int:
        from gpuhour.services.bill_files import take_lines

        rows = 0
        for scanned in results:
            take_lines(database, scanned, self._scratch, len(layouts))
            layouts += scanned.layouts
            rows += scanned.rows
        return rows

    def _read_export(self, export: Export, fill: Callable[["Database", list[Layout]], int]) -> None:
        """`fill` adds every file's lines and layouts, and counts their rows."""
        from gpuhour.sources.bills.parts import read_parts
        from gpuhour.sources.bills.scan import open_database

        with open_database(self._scratch) as database:
            layouts: list[Layout] = []
            rows = fill(database, layouts)
            if export.rows not in (None, rows):
                raise BadInput(
                    f"{export.source} counts {export.rows:,} rows, and its files hold {rows:,}. "
                    "Copy the export again."
                )
            if not rows:
                self._notices.append(Notice("nothing-to-import", f"{export.source}: the bill has no rows."))
                return
            for part, result in read_parts(database, layouts, export.source):
                content = parquet_bytes(result)
                (file := self._scratch / f"part-{len(self._parts)}").write_bytes(content)
                part = replace(
                    part, export=f"{export.name} {export.period}".strip(), delivered=export.delivered
                )
                self._parts.append((addressed(part, content), file))


def _has_empty_shards(export: Export) -> bool:
    """BigQuery writes some."""
    return len(export.paths) > 1 and not export.name
