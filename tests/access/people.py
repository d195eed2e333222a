"""Processes of other users, and a daemon that they share. Users and groups are numbers that have no names."""

import contextlib
import ctypes
import importlib
import json
import os
import shutil
import subprocess
import tempfile
import traceback
from pathlib import Path

import pytest
from rig import FORK, Daemon

import tensorstash as ts
from daemons import PROGRAM, reserve_port
from waiting import PATIENCE_SECONDS

ROOT, DAEMON, ALICE, BOB, CAROL = 0, 61_000, 61_001, 61_002, 61_003
TEAM = 62_000
"""Bob's second group."""

_SET_DUMPABLE = 4
# Python itself may be installed where other users cannot read it.
_NEEDED_LATER = ["tensorstash._build", "tensorstash._cache_opening", "tensorstash._fingerprint", "numpy.random"]

held = {}
"""What a person's process keeps open from one call to the next."""


def _obey(pipe, user):
    os.chdir("/")
    # Or these processes, which have one parent, would pass for the ranks of one job.
    os.environ["SLURM_STEP_ID"] = str(user)
    os.setgroups([TEAM] if user == BOB else [])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, 1)
    while True:
        action, arguments, options = pipe.recv()
        try:
            pipe.send((action(*arguments, **options), None))
        except Exception as error:  # noqa: BLE001
            pipe.send((traceback.format_exc(), error))


class People(contextlib.ExitStack):
    """`people[ALICE](action, ...)` calls a module's function in a lasting process of that user."""

    def __init__(self):
        super().__init__()
        if os.geteuid() != 0:
            pytest.skip("acting as other users needs root")
        for module in _NEEDED_LATER:
            importlib.import_module(module)
        self._pipes = {}
        for user in (ROOT, DAEMON, ALICE, BOB, CAROL):
            self._pipes[user], theirs = FORK.Pipe()
            process = FORK.Process(target=_obey, args=(theirs, user), daemon=True)
            process.start()
            theirs.close()
            self.callback(process.join)
            self.callback(process.kill)

    def __getitem__(self, user):
        def call(action, *arguments, **options):
            pipe = self._pipes[user]
            pipe.send((action, arguments, options))
            assert pipe.poll(PATIENCE_SECONDS), f"user {user} is stuck in {action.__name__}"
            result, error = pipe.recv()
            if error is not None:
                raise error from RuntimeError(result)
            return result

        return call


def call(address, method, *arguments, **options):
    """For `people[user](call, address, "delete", name)`."""
    with ts.connect(address) as stash:
        return getattr(stash, method)(*arguments, **options)


def store(address, name, elements, mode="create", token=None, **options):
    with ts.connect(address, token=token) as stash, stash.writer(name, mode, **options) as writer:
        for element in elements:
            writer.append(element)


def load(address, name, token=None, **options):
    with ts.connect(address, token=token) as stash:
        return list(stash.dataset(name, **options))


def release():
    held.clear()


class Host(Daemon):
    """A daemon that runs as DAEMON, on a Unix socket that all can reach and on loopback."""

    def __init__(self, settings=""):
        self._home = tempfile.TemporaryDirectory(dir="/dev/shm")
        self.data = Path(self._home.name, "data")
        self.log = Path(self._home.name, "log")
        super().__init__(self.data, settings=settings)
        self._programs = self.socket.parent
        for folder in (self._home.name, self._programs):
            os.chown(folder, DAEMON, DAEMON)
            os.chmod(folder, 0o755)
        shutil.copy(PROGRAM, self._programs)
        shutil.copy(shutil.which("tensorstash"), self._programs)
        self.tcp = f"tcp://127.0.0.1:{reserve_port()}"

    def __exit__(self, *exception):
        with self._home:
            super().__exit__(*exception)

    def spawn(self):
        command = [self._programs / "tensorstashd", *self.options(), "--listen", self.tcp, "--verbose"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stderr=log, cwd="/", user=DAEMON, group=DAEMON, extra_groups=[])

    def command(self, user, *arguments, token=None):
        """What `tensorstash --json` prints for that user, over TCP if there is a token. Raises what it reports."""
        address = self.address if token is None else self.tcp
        done = subprocess.run(
            [self._programs / "tensorstash", "--address", address, "--json", *map(str, arguments)],
            capture_output=True,
            env={"TENSORSTASH_TOKEN": token or ""},
            cwd="/",
            user=user,
            group=user,
            extra_groups=[],
            timeout=PATIENCE_SECONDS,
        )
        if done.returncode != 0:
            report = json.loads(done.stderr)
            raise getattr(ts, report["error"])(report["message"])
        return json.loads(done.stdout)

    def token(self, user, name, write=False):
        return self.command(user, "token", "create", name, *["--write"] * write)["token"]
