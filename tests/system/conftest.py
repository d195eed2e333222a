import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from container import boot
from debian import copy_root, output_of
from manual import Manual

from benchmark import seaweed

ROOT = Path(__file__).parents[2]

USERS = r"""
useradd --create-home --user-group alice
echo 'bob:x:2000:2000::/home/bob:/bin/bash' >/var/lib/extrausers/passwd
printf '%s\n' bob:x:2000: lab:x:3000:bob >/var/lib/extrausers/group
sed -Ei 's/^(passwd|group):.*/& extrausers/' /etc/nsswitch.conf
install -d -o bob -g bob -m 700 /home/bob
"""

SERVE_S3 = """
import json, sys
from benchmark import seaweed
with seaweed.serve() as server:
    print(json.dumps(server.environment), flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def folder_in_memory():
    """On some disks, deleting a whole system's files takes longer than the tests."""
    with tempfile.TemporaryDirectory(prefix="tensorstash-system-") as folder:
        output_of("mount", "--types", "tmpfs", "--options", "size=2G,mode=700", "tmpfs", folder)
        try:
            yield folder
        finally:
            output_of("umount", "--lazy", folder)


@pytest.fixture(scope="session")
def host():
    """A booted system that has never seen tensorstash, with the packages in /srv/packages."""
    packages = Path(os.environ.get("TENSORSTASH_PACKAGES", ROOT / "dist")).absolute()
    (deb,), (wheel,) = packages.glob("*.deb"), packages.glob("*.whl")
    with folder_in_memory() as folder:
        root = Path(folder, "root")
        copy_root(root, deb)
        shutil.copytree(packages, root / "srv/packages")
        output_of(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", root / "srv/wheels", wheel)
        # pip takes "no-compile = false" to mean --no-compile.
        (root / "etc/pip.conf").write_text("[install]\nno-index = true\nfind-links = /srv/wheels\nno-compile = false\n")
        (root / "etc/hostname").write_text("server\n")
        with boot(root) as container:
            container.run("chmod -R a+rX /srv /etc/pip.conf")
            container.run(USERS)
            output_of(*container.in_network("ip", "address", "add", "192.0.2.1/32", "dev", "lo"))
            yield container


@pytest.fixture(scope="session")
def manual(host):
    return Manual(host)


@pytest.fixture(scope="session", autouse=True)
def s3(host):
    """Waits for a server in the container, and gives its AWS variables. It is slow, so it starts with the rest."""
    if not seaweed.is_available():
        yield lambda: pytest.skip(seaweed.NEEDS)
        return
    seaweed.program()
    command = host.in_network(sys.executable, "-c", SERVE_S3)
    with subprocess.Popen(command, cwd=ROOT / "tools", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield lambda: json.loads(server.stdout.readline())


@pytest.fixture
def reading(host):
    """Keeps a training job of bob's reading alice's dataset, on each path, before, during and after a `with` block."""

    @contextlib.contextmanager
    def reading():
        code = Path(__file__).with_name("reading_job.py").read_text()
        with host.start(code, "bob", python=True, stdin=subprocess.PIPE) as job:
            assert (first := job.stdout.readline()) == "reading\n", first + job.communicate()[0]
            yield
            assert job.communicate(timeout=120)[0] == "done\n"
            assert job.returncode == 0

    return reading
