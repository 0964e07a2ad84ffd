import pytest

from tests.vgpu.rig import Rig


@pytest.fixture(scope="module")
def module_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def rig(module_rig):
    """A daemon that runs, and no containers."""
    if not module_rig.daemon:
        module_rig.start_daemon()
    yield module_rig
    module_rig.clear()


@pytest.fixture
def card(module_rig):
    """A simulated card that nothing has used. A context takes 300 MiB of it."""
    return module_rig.machine.add()
