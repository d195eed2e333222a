import pytest
from monitored import Monitored


@pytest.fixture
def daemon(tmp_path):
    with Monitored(tmp_path) as made:
        yield made


@pytest.fixture
def clocked_daemon(tmp_path, clock, cleanup):
    """One whose clock stands still from its start, but for `clock.advance`."""
    with clock.stopped():
        yield cleanup.enter_context(Monitored(tmp_path, **clock.environment))
