import collections

import pytest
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
def daemon(tmp_path):
    with Daemon(tmp_path / "data") as started:
        yield started
