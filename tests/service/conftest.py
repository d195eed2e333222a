import os
import tempfile
from pathlib import Path

import pytest
from manager import Service

import tensorstash as ts
from daemons import Daemons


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


@pytest.fixture
def tls(service):
    """A daemon that is its own authority, on a port that the service manager holds."""
    service.port = service.hold_tcp_socket()
    service.start()
    service.secret, service.ca = service.token("trainer", "--write"), service.save_certificate()

    def connect(host="127.0.0.1", **options):
        return ts.connect(f"tls://{host}:{service.port}", **{"token": service.secret, "ca": service.ca} | options)

    service.connect_with_tls = connect
    return service


@pytest.fixture
def daemons(folder):
    with Daemons() as started:
        yield started
