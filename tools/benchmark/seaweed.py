"""A real S3 server, SeaweedFS, for the tests and the benchmark."""

import contextlib
import fcntl
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 90
NEEDS = "this needs SeaweedFS: put its `weed` on the PATH, or install micromamba, which fetches it from conda-forge"


@dataclass(frozen=True)
class Seaweed:
    endpoint: str
    bucket: str
    # The AWS_* variables that lead a client here, and keep it from the user's own files.
    environment: dict[str, str]
    pid: int

    def url(self, prefix: str = "") -> str:
        return f"s3://{self.bucket}/{prefix}"


def _cached() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorstash" / "weed"


def is_available() -> bool:
    return bool(shutil.which("weed") or shutil.which("micromamba")) or _cached().exists()


def program() -> Path:
    """`weed` from the PATH, or else from conda-forge, installed once in the user's cache folder."""
    if not is_available():
        raise RuntimeError(NEEDS)
    if found := shutil.which("weed"):
        return Path(found)
    weed = _cached()
    cache = weed.parent
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "weed.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not weed.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                prefix = Path(scratch, "environment")
                command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "seaweedfs"]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                (prefix / "bin/weed").rename(weed)
    return weed


def _free_ports(count: int) -> list[int]:
    """From below the range that outgoing connections take theirs from."""
    ports: list[int] = []
    with contextlib.ExitStack() as stack:
        while len(ports) < count:
            port = 10000 + secrets.randbelow(20000)
            with contextlib.suppress(OSError):
                stack.enter_context(socket.socket()).bind(("", port))
                ports.append(port)
    return ports


def _status(host: str, port: int, method: str, path: str, body: bytes | None = None) -> int:
    """0 if there is no answer."""
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
        try:
            connection.request(method, path, body)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return 0


@contextlib.contextmanager
def serve(ip: str = _LOOPBACK, *, bucket: str = "stash", parent: Path | None = None) -> Iterator[Seaweed]:
    """Serves one empty bucket at `ip`, an IPv4 address of this host, from a temporary folder in `parent`."""
    weed = program()
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    key, secret = "TESTKEY", secrets.token_hex(20)
    with tempfile.TemporaryDirectory(prefix="weed-", dir=parent) as folder:
        # No administrator, whose writes would create missing buckets.
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Read", "Write", "List", "Tagging"],
        }
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            **ports,
            "dir": folder,
            "ip": _LOOPBACK,
            "ip.bind": _LOOPBACK,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 4096,
            "volume.max": 64,
            "volume.minFreeSpace": "0",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.ip.bind": ip,
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        log = Path(folder, "log")
        with log.open("w") as output:
            server = subprocess.Popen(
                [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=folder,
                env={"HOME": folder, "TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            # A first file makes the bucket. SeaweedFS 4.18 then holds up writes for 15 seconds, and a second waits.
            probe = f"/buckets/{bucket}/probe"
            deadline = time.monotonic() + _START_SECONDS
            while not (
                _status(ip, ports["s3.port"], "GET", "/status") == 200
                and all(_status(_LOOPBACK, ports["filer.port"], "PUT", probe, bytes(4096)) == 201 for _ in range(2))
                and _status(_LOOPBACK, ports["filer.port"], "DELETE", probe) == 204
            ):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.05)
            endpoint = f"http://{ip}:{ports['s3.port']}"
            environment = {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ENDPOINT_URL_S3": endpoint,
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_REGION": "us-east-1",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            yield Seaweed(endpoint, bucket, environment, server.pid)
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink(missing_ok=True)
