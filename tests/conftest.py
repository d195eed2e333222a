import sys
from pathlib import Path

import pytest

from benchmark import seaweed

sys.path.append(str(Path(__file__).with_name("objects")))

from faulty_proxy import FaultyProxy


@pytest.fixture(scope="session")
def server():
    """One real S3 server for the whole session, since it is slow to start."""
    if not seaweed.is_available():
        pytest.skip(seaweed.NEEDS)
    with seaweed.serve() as started:
        yield started


@pytest.fixture
def proxy(server):
    with FaultyProxy(server.endpoint) as started:
        yield started
