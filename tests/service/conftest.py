import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from manager import Service


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("TENSORSTASH_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def folder():
    """Short enough for sockets, and open to other users."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def service(folder):
    """Not yet started."""
    with Service(folder) as made:
        yield made


@pytest.fixture(params=["mapped", "client", "daemon"])
def decode(request):
    return request.param
