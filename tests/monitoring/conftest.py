import pytest
from monitored import Monitored


@pytest.fixture
def daemon(tmp_path):
    with Monitored(tmp_path) as made:
        yield made
