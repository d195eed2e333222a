import itertools
import pathlib
import tempfile

import pytest

import tensorstash as ts
from daemons import Daemons

_numbers = itertools.count()


@pytest.fixture
def daemons():
    """Starts daemons for one test alone."""
    with Daemons() as started:
        yield started


@pytest.fixture(scope="session")
def stash(tmp_path_factory):
    """One daemon that most tests share, each under names of its own."""
    with Daemons() as started:
        yield started.serve(tmp_path_factory.mktemp("stash"))


@pytest.fixture
def memory_stash():
    """For hundreds of tiny datasets, each of which would wait for a disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Daemons() as started:
        yield started.serve(pathlib.Path(folder))


@pytest.fixture
def timeless_stash(clock):
    """Its daemon's clock stands still, so no delay changes what it syncs, or whom it takes for one run."""
    with tempfile.TemporaryDirectory() as folder, Daemons() as daemons, clock.stopped():
        daemons.launch(folder, f"unix:{folder}/socket", **clock.environment)
        yield ts.connect(f"unix:{folder}/socket")


@pytest.fixture
def name():
    return f"dataset {next(_numbers)}"


@pytest.fixture
def store(stash):
    """Writes elements to a new dataset, and opens it."""

    def write(elements, decode="mapped", **options):
        name = f"dataset {next(_numbers)}"
        with stash.writer(name, **options) as writer:
            for element in elements:
                writer.append(element)
        return ts.connect(stash.address, decode=decode).dataset(name)

    return write
