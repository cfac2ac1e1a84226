"""Fixtures for every test. ``tests.support`` holds what they are made of."""

import configparser
import functools
import gc
import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support")

from gpupip.machine import environments  # noqa: E402
from tests.support import SHARED, cli, fatbins, indexes, isolation, servers, venvs  # noqa: E402
from tests.support.wheels import HOST  # noqa: E402
from tests.support.world import World  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # As if the environment were active, so that its uv and gpupip are found.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The children of a background job would inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if item.get_closest_marker("network"):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # As gpupip's own process does. Searching all of pytest's objects for cycles is slow.
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_unconfigure():
    isolation.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Isolate here rather than in a fixture, so that fixtures of every scope are covered."""
    network = item.get_closest_marker("network") is not None
    with (
        tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=True) as home,
        isolation.isolated(Path(home), network=network),
    ):
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not isolation.index_is_reachable():
        pytest.skip("PyPI is out of reach")


@pytest.fixture(autouse=True)
def refused_hosts(tmp_path, monkeypatch):
    """Moves into ``tmp_path``, and fails a test that tried to leave this machine."""
    monkeypatch.chdir(tmp_path)
    yield isolation.take_refused_hosts
    if hosts := isolation.take_refused_hosts():
        pytest.fail(f"the test tried to reach {', '.join(hosts)}", pytrace=False)


@pytest.fixture(scope="session")
def empty_venv(make_venv):
    return make_venv()


@pytest.fixture
def gpupip(capfd, monkeypatch, empty_venv):
    """Where a test names no environment, an empty one stands in for the one that runs pytest.

    No answer then depends on what a developer has installed, and none spends time reading it.
    """
    active = environments._shell_environment
    monkeypatch.setattr(
        environments, "_shell_environment", lambda own: active(own) or empty_venv.python
    )
    return functools.partial(cli.run_in_process, capfd)


@pytest.fixture
def server():
    with servers.Server() as running:
        yield running


@pytest.fixture
def index(monkeypatch):
    """An empty index in PyPI's place, for pip, uv and gpupip."""
    with indexes.Index() as running:
        monkeypatch.setenv("PIP_INDEX_URL", running.url)
        monkeypatch.setenv("UV_DEFAULT_INDEX", running.url)
        yield running


@pytest.fixture
def torch_index(monkeypatch):
    """An empty stand-in in the PyTorch index's place."""
    with indexes.TorchIndex() as running:
        monkeypatch.setenv("GPUPIP_TORCH_INDEX_URL", running.url)
        yield running


@pytest.fixture
def world(index, torch_index):
    if HOST != "linux_x86_64":
        pytest.skip("the miniature indexes hold wheels for x86-64 Linux")
    return World(index, torch_index).fill()


@pytest.fixture(scope="session")
def make_venv(tmp_path_factory, pytestconfig):
    folder, numbers = tmp_path_factory.mktemp("venvs"), itertools.count()
    cache = pytestconfig.cache.mkdir("pip") if hasattr(pytestconfig, "cache") else folder

    def make(pip=venvs.NEWEST, *, root=None, python=None):
        pip_from = venvs.pip_folder(pip, cache) if pip else None
        return venvs.Venv(root or folder / str(next(numbers)), pip_from, python)

    return make


@pytest.fixture
def venv(make_venv):
    return make_venv()


@pytest.fixture
def pip_conf(monkeypatch):
    """Lets pip read its files, a venv's included. Returns the path of the user's, not yet made."""
    system = configparser.RawConfigParser()
    system.read("/etc/pip.conf")
    if any(key != "cert" for section in system.values() for key in section):
        pytest.skip("pip cannot be kept from reading the settings in /etc/pip.conf")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    folder = Path.home() / ".config" / "pip"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "pip.conf"


@pytest.fixture(scope="session")
def shared():
    """The folder of samples and cases that lies beside some checkouts."""
    if not (SHARED / "cases").is_dir():
        pytest.skip("there is no folder of samples beside the checkout")
    return SHARED


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def nvcc():
    _program("gcc")
    return (
        _program("nvcc") if fatbins.nvcc_architectures() else pytest.skip("nvcc is not installed")
    )


@pytest.fixture(scope="session")
def cuobjdump():
    return _program("cuobjdump")


@pytest.fixture(scope="session")
def gcc():
    return _program("gcc")


@pytest.fixture(scope="session")
def git():
    return _program("git")


@pytest.fixture(scope="session")
def uv():
    return _program("uv")
