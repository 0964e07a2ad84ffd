import shutil

import pytest

from tests.builders import Books
from tests.faults.support import collect, command, small_disk


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """With a warm cache, a frozen month, a token and a backup."""
    books = collect(Books(tmp_path_factory.mktemp("original")))
    books.expected, books.zip = books.report("team,day"), books.folder / "backup.zip"
    for step in (
        ("export", "--month", "2026-03", "--freeze", "--override"),
        ("hub", "token", "create", "kept", "--role", "viewer"),
        ("hub", "backup", books.zip),
    ):
        assert (done := command(*step, "--data", books.data)).code == 0, done
    return books


@pytest.fixture
def copy(original, books):
    shutil.copytree(original.data, books.data)
    return books


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as found:
        yield found
