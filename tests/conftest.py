import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.builders import Books
from tests.lab import network
from tests.lab.control_plane import ControlPlane
from tests.lab.programs import REPO, unavailable
from tests.lab.prometheus import Prometheus

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

PRIVATE = ("GPUHOUR_", "KUBERNETES_", "AWS_", "AZURE_", "GOOGLE_")
# These go first, so that no worker is left with one at the end.
LONGEST = (
    "tests/agent/test_kills.py",
    "tests/burst/joining/test_end_to_end.py",
    "tests/vgpu/node/test_end_to_end.py",
    "tests/placement/test_scheduler.py",
    "tests/scaling/test_dask.py",
    "tests/scaling/test_compaction.py",
    "tests/test_cli.py",
)


def pytest_configure() -> None:
    network.isolate()


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


@pytest.fixture(autouse=True)
def own_environment(monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keep the developer's workspace, clusters and cloud accounts out of every test."""
    for name in list(os.environ):
        if name.startswith(PRIVATE) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name, value in {
        "XDG_DATA_HOME": home / "data",
        "XDG_CACHE_HOME": home / "cache",
        "KUBECONFIG": home / "kubeconfig",
        "AWS_CONFIG_FILE": home / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": home / "aws-credentials",
        "CLOUDSDK_CONFIG": home / "gcloud",
        "AZURE_CONFIG_DIR": home / "azure",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
    }.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def books(tmp_path: Path) -> Books:
    return Books(tmp_path)


@pytest.fixture(scope="session")
def shared_data() -> Path:
    path = REPO.parent / "shared" / "data"
    if not path.is_dir():
        unavailable(f"the public data is not in {path}")
    return path


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane: ControlPlane) -> ControlPlane:
    control_plane.reset()
    return control_plane


@pytest.fixture
def prometheus(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Prometheus]]:
    def start(openmetrics_text: str, *, flags: Iterable[str] = (), exposed: bool = False) -> Prometheus:
        directory = tmp_path_factory.mktemp("prometheus")
        server = Prometheus(directory, openmetrics_text, flags=flags, exposed=exposed)
        stack.callback(server.stop)
        server.start()
        return server

    with ExitStack() as stack:
        yield start
