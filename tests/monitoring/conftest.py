import contextlib
import os

import pytest
from monitored import Monitored


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("TENSORSTASH_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def daemon(tmp_path):
    with Monitored(tmp_path) as made:
        yield made
