"""Boots systemd in a root, with no network but its own loopback, and runs commands there."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

PATIENCE_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Container:
    def __init__(self, root, init):
        self.root = root
        self.init = init

    def start(self, script, user="root", python=False, **streams):
        """Python is that of the user's ~/venv. Anything else is bash."""
        login = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        program = '~/venv/bin/python -uc "$0"' if python else 'bash -euo pipefail -c "$0"'
        shell = f"cd; export XDG_RUNTIME_DIR=/run/user/$UID DEBIAN_FRONTEND=noninteractive; exec {program}"
        command = ["nsenter", f"--target={self.init}", "--all", *login, "bash", "-c", shell, script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | streams
        return subprocess.Popen(command, text=True, umask=0o022, **streams)

    def attempt(self, script, user="root", python=False):
        process = self.start(script, user, python)
        output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        return process.returncode, output.strip()

    def run(self, script, user="root", python=False, fails=False):
        """Returns both streams together."""
        status, output = self.attempt(script, user, python)
        if (status != 0) != fails:
            journal = self.attempt("journalctl --lines 25")[1]
            raise AssertionError(f"as {user}:\n{script}\n\nended with {status}:\n{output}\n\n{journal}")
        return output

    def python(self, code, user, fails=False):
        return self.run(f"import numpy as np, tensorstash as ts\n{code}", user, python=True, fails=fails)

    def show(self, name, unit="tensorstashd.service"):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def in_network(self, *command):
        """A command line that runs one of the host's programs on the container's network."""
        return ["nsenter", f"--target={self.init}", "--net", *command]


def init_of(nspawn):
    assert nspawn.poll() is None, nspawn.stdout.read()
    with contextlib.suppress(psutil.NoSuchProcess):
        return next((child.pid for child in psutil.Process(nspawn.pid).children() if child.name() == "systemd"), None)


@contextlib.contextmanager
def boot(root):
    # The host may have no systemd to make a control group for the container, and either layout of them.
    hierarchies = [Path("/sys/fs/cgroup", name) for name in ("", "systemd", "unified")]
    groups = [path / f"tensorstash-test-{os.getpid()}" for path in hierarchies if (path / "cgroup.procs").exists()]
    for group in groups:
        group.mkdir()
    script = f"""
        for group; do echo $$ >"$group/cgroup.procs"; done
        mount -t tmpfs tmpfs /run
        SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --boot --directory "$0" --machine stash-{os.getpid()} \
            --private-network --register=no --keep-unit --link-journal=no --console=passive
    """
    command = ["setpriv", "--pdeathsig=TERM", "unshare", "--mount", "sh", "-ec", script, root, *groups]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    nspawn = subprocess.Popen(command, text=True, **streams)
    init = None
    try:
        init = wait_until(lambda: init_of(nspawn))
        container = Container(root, init)
        wait_until(lambda: container.attempt("systemctl is-system-running --wait")[1] in ("running", "degraded"))
        yield container
    finally:
        # The kernel ends a container's processes with its first.
        if init is not None and nspawn.poll() is None:
            os.kill(init, signal.SIGKILL)
        else:
            nspawn.terminate()
        nspawn.communicate()
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
