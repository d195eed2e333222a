import itertools
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "reliability"))

from people import Host, People

_numbers = itertools.count()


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
