"""What several folders share. tests/system runs without the package, so nothing here may import it."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# So that a failed assertion in a helper module shows its values, as one in a test does.
pytest.register_assert_rewrite(*{path.stem for path in TESTS.glob("*/*.py")} - {"conftest"})
sys.path.append(str(TESTS / "objects"))

from faulty_proxy import FaultyProxy  # noqa: E402

from benchmark import seaweed  # noqa: E402
from clocks import Clock, build_library  # noqa: E402
from mounts import Namespace  # noqa: E402
from slow_disks import SlowDisk  # noqa: E402

# How the variables start that steer the product: its own, a launcher's, AWS's, systemd's and a terminal's.
_STEERING = (
    *("TENSORSTASH_ADDRESS", "TENSORSTASH_CA", "TENSORSTASH_REMOTE", "TENSORSTASH_RUN", "TENSORSTASH_TOKEN"),
    *("GROUP_", "LOCAL_", "MASTER_", "RANK", "SLURM_", "TORCHELASTIC_", "WORLD_SIZE"),
    "AWS_",
    *("CREDENTIALS_DIRECTORY", "JOURNAL_STREAM", "LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_"),
    "COLUMNS",
)


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """For the whole session, so that it covers the daemons that tests share."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in [name for name in os.environ if name.startswith(_STEERING)]:
            patch.delenv(variable)
        yield


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=["mapped", "client", "daemon"])
def decode(request):
    return request.param


@pytest.fixture
def namespace():
    with Namespace() as made:
        yield made


@pytest.fixture(scope="session")
def clock_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("clock"))


@pytest.fixture
def clock(clock_library, tmp_path_factory):
    return Clock(clock_library, tmp_path_factory.mktemp("clock") / "setting")


@pytest.fixture
def slow_disk(tmp_path_factory):
    return SlowDisk(tmp_path_factory.mktemp("slow_disk"))


@pytest.fixture(scope="session")
def server():
    """One real S3 server for the whole session, since it is slow to start."""
    if not seaweed.is_available():
        pytest.skip(seaweed.NEEDS)
    with seaweed.serve() as started:
        yield started


@pytest.fixture
def proxy(server):
    with FaultyProxy(server.endpoint) as started:
        yield started
