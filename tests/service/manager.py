"""The service manager's side of systemd's protocol, which shows each message that the daemon sends."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
import time

import numpy as np

import tensorstash as ts
from daemons import PROGRAM
from waiting import PATIENCE_SECONDS

_NOISE = np.random.default_rng(0).integers(0, 256, 4 << 20, dtype=np.uint8)


def element(key, size=3000):
    return {"key": key, "data": _NOISE[key * 7919 % (1 << 20) :][:size]}


def write(stash, name, keys, size=3000, **options):
    with stash.writer(name, **options) as writer:
        for key in keys:
            writer.append(element(key, size))


def keys_in(dataset):
    """Reads it all, and checks each element's bytes against its key."""
    found = list(dataset)
    assert all(np.array_equal(each["data"], element(each["key"], len(each["data"]))["data"]) for each in found)
    return [each["key"] for each in found]


def run_daemon(*arguments, **options):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)


def make_certificate(certificate, key, names, days=1, issuer=None):
    """`issuer` is the paths of an earlier one's certificate and key. Without it, this one signs itself."""
    request = ["openssl", "req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    request += ["-keyout", key, "-subj", f"/CN={certificate.stem}", "-addext", f"subjectAltName={names}"]
    request += [] if issuer else ["-addext", "basicConstraints=CA:TRUE"]
    sign = ["openssl", "x509", "-req", "-days", str(days), "-copy_extensions", "copy", "-out", certificate]
    sign += ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else ["-key", key]
    subprocess.run(
        sign, input=subprocess.run(request, capture_output=True, check=True).stdout, capture_output=True, check=True
    )
    return certificate, key


def command(*arguments):
    done = subprocess.run(["tensorstash", *arguments], capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout


def say_hello(peer, token=""):
    """Returns the reply. The numbers are those of codec/protocol.proto."""
    hello = b"\x08\x01\x12" + bytes([len(token)]) + token.encode()
    peer.sendall(struct.pack("<I4sBB", len(hello) + 2, b"TSTC", 0x0A, len(hello)) + hello)
    return peer.recv(4096)


def is_welcome(reply):
    return reply[4:8] == b"TSTC" and reply[8] != 0x0A


class Service(contextlib.ExitStack):
    """A daemon with a file of settings, whose standard error it takes for the journal."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.data, self.config = folder, folder / "data", folder / "tensorstash.toml"
        self.address = f"unix:{self.data}/socket"
        self.sockets, self.process = [], None
        self.notices = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.notices.bind(str(folder / "notify"))
        self._journal = self.enter_context((folder / "journal").open("ab"))
        self.callback(self._kill)
        self.configure("")

    def configure(self, text):
        self.config.write_text(f'data = "data"\n{text}')

    def hold_unix_socket(self, path):
        held = self.enter_context(socket.socket(socket.AF_UNIX))
        held.bind(str(path))
        held.listen(128)
        self.sockets.append(held)
        return f"unix:{path}"

    def hold_tcp_socket(self):
        self.sockets.append(self.enter_context(socket.create_server(("127.0.0.1", 0))))
        return self.sockets[-1].getsockname()[1]

    def spawn(self, *arguments, prefix=(), **variables):
        journal = os.fstat(self._journal.fileno())
        variables |= {
            "NOTIFY_SOCKET": str(self.folder / "notify"),
            "JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}",
        }
        # Out of the way of the numbers that they are to get.
        passed = [fcntl.fcntl(held, fcntl.F_DUPFD_CLOEXEC, 100) for held in self.sockets]
        moves = " ".join(f"{3 + place}<&{number}-" for place, number in enumerate(passed))
        script = f'{f"LISTEN_PID=$$ LISTEN_FDS={len(passed)}" if passed else ""} exec "$@" {moves}'
        command = [*prefix, "bash", "-c", script, "-", PROGRAM, "--config", self.config, *arguments]
        self.process = subprocess.Popen(command, env=os.environ | variables, pass_fds=passed, stderr=self._journal)
        for number in passed:
            os.close(number)

    def start(self, *arguments, **options):
        self.spawn(*arguments, **options)
        return self.expect("READY")

    def notice(self, seconds):
        """The next message, or None."""
        self.notices.settimeout(seconds)
        try:
            return dict(line.split("=", 1) for line in self.notices.recv(4096).decode().splitlines())
        except (TimeoutError, BlockingIOError):
            return None

    def expect(self, state):
        """Waits for a message, passing over the watchdog's alone."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            has_ended = self.process.poll() is not None
            notice = self.notice(0.05)
            assert notice or not has_ended, self.journal()
            if notice and (state == "WATCHDOG" or "WATCHDOG" not in notice):
                assert notice.get(state) == "1", notice
                return notice
        raise TimeoutError(state)

    def reload(self):
        """Returns the new status."""
        self.process.send_signal(signal.SIGHUP)
        self.expect("RELOADING")
        return self.expect("READY")["STATUS"]

    def stop(self):
        self.process.terminate()
        self.await_stop()

    def await_stop(self):
        self.expect("STOPPING")
        assert self.process.wait(PATIENCE_SECONDS) == 0

    def connect(self, **options):
        return ts.connect(self.address, **options)

    def token(self, name="trainer", *options):
        return command("--address", self.address, "token", "create", name, *options).strip()

    def save_certificate(self):
        path = self.folder / "trusted.pem"
        path.write_text(command("--address", self.address, "certificate"))
        return path

    def journal(self):
        return (self.folder / "journal").read_text()

    def _kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
