"""Starting and stopping real daemons, and running Python in other processes."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

import tensorstash as ts
from waiting import PATIENCE_SECONDS, wait_until

PROGRAM = Path(ts._core.__file__).with_name("tensorstashd")
_held_ports = []


def reserve_port():
    """A loopback port for a daemon to listen on. It stays bound, so that the system gives it to nobody else."""
    held = socket.socket()
    # With this, and no listen(), it does not keep out a server that asks for it by number.
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    _held_ports.append(held)
    return held.getsockname()[1]


def stop(pid, how=signal.SIGTERM):
    """Signals a process that need not be our child, and waits for it to end."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb") as process:
        signal.pidfd_send_signal(process.fileno(), how)
        signal.pidfd_send_signal(process.fileno(), signal.SIGCONT)
        assert select.select([process], [], [], PATIENCE_SECONDS)[0], "the daemon did not stop"


@contextlib.contextmanager
def paused(stash):
    """Freezes the daemon, so that whatever needs it has to wait."""
    pid = stash.status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, **variables):
    """The output of a script, which must succeed and print no error."""
    command, environment = python_command(code, *arguments), os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


class Daemons(contextlib.ExitStack):
    """Stops, on exit, each daemon that it started."""

    def serve(self, folder, **options):
        stash = ts.serve(folder, **options)
        # A client may start another daemon for the folder, so ask for the pid only at the end.
        self.callback(lambda: stop(stash.status()["pid"]))
        return stash

    def launch(self, folder, address, *arguments, token=None, **variables):
        """Runs tensorstashd as a child, and returns it once it answers at `address`."""
        process = subprocess.Popen(
            [PROGRAM, "--data", folder, "--listen", address, *arguments], env=os.environ | variables
        )
        self.callback(process.wait, PATIENCE_SECONDS)
        self.callback(process.terminate)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                assert ts.connect(address, token=token).status()["pid"] == process.pid
                return process
            except ts.Unavailable:
                assert process.poll() is None and time.monotonic() < deadline, "the daemon did not start"
                time.sleep(0.01)
