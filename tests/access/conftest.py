import itertools
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "reliability"))

from mounts import Namespace
from people import Host, People

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for variable in ("RANK", "WORLD_SIZE", "TENSORSTASH_TOKEN", "TENSORSTASH_REMOTE"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="module")
def people():
    with People() as made:
        yield made


@pytest.fixture(scope="module")
def host(people):
    """One daemon that a module's tests share, each under names of its own."""
    with Host() as started:
        yield started


@pytest.fixture
def name():
    return f"secret {next(_numbers)}"


@pytest.fixture
def namespace():
    with Namespace() as made:
        yield made


@pytest.fixture(params=["mapped", "client", "daemon"])
def decode(request):
    return request.param
