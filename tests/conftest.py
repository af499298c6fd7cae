import os
import tempfile
from functools import partial

import driving
import pytest
from lab import Lab, Mirror, obstacle
from lab.cache import HOME
from local import InstalledPrefixes, Prefix
from stage import Stage

# Not the catalog of whoever runs the tests. Some test modules read it on import.
os.environ["CUDAUP_CATALOG"] = "/nonexistent"
# Nor their folder of logs.
_STATE_HOME = tempfile.TemporaryDirectory(prefix="state-")
os.environ["XDG_STATE_HOME"] = _STATE_HOME.name
# Nor their cache, which the tests keep beside the lab's.
os.environ["CUDAUP_CACHE"] = str(HOME / f"controller-{os.environ.get('PYTEST_XDIST_WORKER', '')}")

driving.may_fork = True


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a host or a time limit."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.hookimpl(tryfirst=True)  # Before -m picks tests by their marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "module_lab"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.lab)
        if item.get_closest_marker("thorough"):
            item.add_marker(pytest.mark.slow)


def _need(reason):
    if reason and os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason}, and CI may not skip it", pytrace=False)
    if reason:
        pytest.skip(reason)


@pytest.fixture
def lab():
    """Starts hosts that end with the test."""
    _need(obstacle())
    with Lab() as hosts:
        yield hosts


@pytest.fixture(scope="module")
def module_lab():
    """Starts hosts that a module's tests share."""
    _need(obstacle())
    with Lab() as hosts:
        yield hosts


@pytest.fixture
def stage(lab, mirror, tmp_path):
    """Starts a host whose GPU answers, with the stand-in mirror and wheels."""
    return partial(Stage.of, lab, mirror, tmp_path)


@pytest.fixture
def prefix(tmp_path):
    """A prefix on this machine, with stand-in wheels."""
    return Prefix(tmp_path)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Gives a prefix like that, with torch in it already: `installed("2.7.1")`."""
    return InstalledPrefixes(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def mirror():
    """A stand-in for NVIDIA's download server. Its repositories need the lab's tools."""
    with Mirror() as server:
        yield server
