"""A test gets a remote in a folder, unless it names `bucket` or `either_remote` among its fixtures."""

import itertools
import tempfile
from pathlib import Path

import pytest
from object_driver import Store

import tensorstash as ts
from daemons import Daemons

_numbers = itertools.count()


@pytest.fixture
def scratch():
    """In memory, since each test syncs many small files."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def daemons(scratch):
    with Daemons() as started:
        yield started


@pytest.fixture
def bucket(server, proxy, monkeypatch):
    """The URL of a fresh prefix, which this process's AWS_* variables reach through `proxy`."""
    for variable, value in (server.environment | proxy.environment).items():
        monkeypatch.setenv(variable, value)
    return server.url(f"remote {next(_numbers)}")


@pytest.fixture(params=["file", "s3"])
def either_remote(request):
    """Runs the test with each kind."""
    return request.param


@pytest.fixture
def remote(request, scratch):
    """The remote's URL."""
    kind = request.getfixturevalue("either_remote") if "either_remote" in request.fixturenames else "file"
    if kind == "s3" or "bucket" in request.fixturenames:
        return request.getfixturevalue("bucket")
    (scratch / "remote").mkdir()
    return f"file://{scratch}/remote"


@pytest.fixture
def host(remote, daemons, scratch):
    """`host("a")` is a Stash on that host's own daemon, whose data is in `scratch / "a"`."""
    return lambda name, **options: daemons.serve(scratch / name, remote=remote, **options)


@pytest.fixture
def clocked_host(remote, daemons, scratch, clock):
    """As `host`, with a daemon that goes by `clock`."""

    def start(name, **options):
        address = f"unix:{scratch}/{name}.socket"
        daemons.launch(scratch / name, address, "--remote", remote, **clock.environment)
        return ts.connect(address, **options)

    return start


@pytest.fixture
def timeless_host(clocked_host, clock):
    """As `host`, with a daemon whose clock stands still, so that no delay makes it take the remote for down."""
    with clock.stopped():
        yield clocked_host


@pytest.fixture
def objects(request, remote, scratch):
    """The remote's objects, behind the daemons' backs and past the proxy."""
    environment = request.getfixturevalue("server").environment if remote.startswith("s3:") else {}
    with Store(remote, environment, scratch) as store:
        yield store
