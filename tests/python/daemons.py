"""Starting and stopping real daemons, and running Python in other processes."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import tensorstash as ts

PROGRAM = Path(ts._core.__file__).with_name("tensorstashd")
PATIENCE_SECONDS = 60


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
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments):
    """The output of a script, which must succeed and print no error."""
    done = subprocess.run(python_command(code, *arguments), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


class Daemons(contextlib.ExitStack):
    """Stops, on exit, each daemon that it started."""

    def serve(self, folder, **options):
        stash = ts.serve(folder, **options)
        # A client may start another daemon for the folder, so ask for the pid only at the end.
        self.callback(lambda: stop(stash.status()["pid"]))
        return stash

    def launch(self, folder, address, *arguments, token=None):
        """Runs tensorstashd as a child, and returns it once it answers at `address`."""
        process = subprocess.Popen([PROGRAM, "--data", folder, "--listen", address, *arguments])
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
