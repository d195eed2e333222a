import contextlib
import itertools

import pytest
from object_driver import Store

_numbers = itertools.count()


@pytest.fixture
def prefix():
    return f"test {next(_numbers)}"


@pytest.fixture
def open_store(tmp_path):
    """The store sees no variables but those given."""
    with contextlib.ExitStack() as stack:
        yield lambda url, environment=None: stack.enter_context(Store(url, environment or {}, tmp_path))


@pytest.fixture
def bucket(server, proxy, prefix, open_store):
    """A store on the server, behind the proxy."""
    return open_store(server.url(prefix), server.environment | proxy.environment)
