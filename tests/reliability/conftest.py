import collections
import contextlib
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

from mounts import Namespace
from rig import Daemon

_counts = collections.Counter()


@pytest.fixture
def tally():
    """What the tests have done, to be printed at the end."""
    return _counts


def pytest_terminal_summary(terminalreporter):
    if _counts:
        terminalreporter.section("reliability counts")
    for what, count in _counts.items():
        terminalreporter.line(f"{count:>15,}  {what}")


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path / "data") as started:
        yield started


@pytest.fixture
def namespace():
    with Namespace() as made:
        yield made


@pytest.fixture(params=["mapped", "client", "daemon"])
def decode(request):
    return request.param
