"""Valkey (or Redis) over a Unix socket: pipelined MSET, then a synced snapshot or log; MGET for each batch."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import hiredis

from ..samples import Sample
from .base import Options
from .compressors import WithBlosc, WithSnappy
from .record_store import Fetch, RecordStore

BUFFER_BYTES = 2**20
# The records are compressed already. Like the other peers, Valkey is spared checksums.
CONFIGURATION = ["--port", "0", "--save", "", "--rdbcompression", "no", "--rdbchecksum", "no", "--loglevel", "warning"]
# While it loads, the server then answers no one until it has finished, so nobody has to poll it.
CONFIGURATION += ["--loading-process-events-interval-bytes", str(2**30), "--unixsocket", "socket"]
LOG_CONFIGURATION = ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"]


def server_program() -> str:
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        raise FileNotFoundError("neither valkey-server nor redis-server is on PATH")
    return program


class _Connection:
    """hiredis on a bare socket: a client library would add its own cost to each command."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        self._socket.connect(path)
        self._reader = hiredis.Reader()
        self._reader.setmaxbuf(0)
        self._buffer = bytearray(BUFFER_BYTES)

    def send(self, *command: bytes) -> None:
        self._socket.sendall(hiredis.pack_command(command))

    def receive(self) -> Any:
        while (reply := self._reader.gets()) is False:
            count = self._socket.recv_into(self._buffer)
            if count == 0:
                raise ConnectionError("the server closed the connection")
            self._reader.feed(self._buffer, 0, count)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def call(self, *command: bytes) -> Any:
        self.send(*command)
        return self.receive()


class Valkey(RecordStore):
    @classmethod
    def options(cls, sample: Sample, figure: str) -> Options:
        return super().options(sample, figure) | ({"log": (False, True)} if figure == "write" else {})

    def prepare_write(self) -> None:
        self._prepare()
        super().prepare_write()
        self.open()

    def prepare_read(self) -> None:
        self._prepare()
        super().prepare_read()

    def _prepare(self) -> None:
        self._keys = [b"%d" % index for index in range(len(self.sample))]
        self._server_cleanup = self.cleanup.enter_context(contextlib.ExitStack())  # runs after the workers have ended
        folder = os.open(self.folder, os.O_PATH)
        self.cleanup.callback(os.close, folder)
        self._address = f"/proc/self/fd/{folder}/socket"  # a socket's path stops at 108 bytes

    def open(self) -> None:
        """Starts the server, which loads its snapshot."""
        command = [server_program(), *CONFIGURATION, *(LOG_CONFIGURATION if self.setting.get("log") else [])]
        server = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        self._server_cleanup.callback(server.wait)
        self._server_cleanup.callback(server.kill)
        while server.poll() is None:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError, hiredis.ReplyError):
                _Connection(self._address).call(b"DBSIZE")  # refused with LOADING until the data is in
                return
            time.sleep(0.001)
        raise RuntimeError(f"the server exited with status {server.returncode}")

    def put(self, groups: Iterator[tuple[int, list[bytes]]]) -> None:
        connection, sent = _Connection(self._address), 0
        for start, records in groups:
            pairs = zip(self._keys[start : start + len(records)], records, strict=True)
            connection.send(b"MSET", *(part for pair in pairs for part in pair))
            sent += 1
        for _ in range(sent):
            connection.receive()
        if self.setting.get("log"):  # the reply to this last write waits until the whole log is synced
            connection.call(b"CONFIG", b"SET", b"appendfsync", b"always")
            connection.call(b"SET", b"done", b"1")
        else:
            connection.call(b"SAVE")

    def connect(self) -> Fetch:
        call, keys = _Connection(self._address).call, self._keys
        return lambda indices: call(b"MGET", *[keys[i] for i in indices])


class ValkeySnappy(WithSnappy, Valkey):
    pass


class ValkeyBlosc(WithBlosc, Valkey):
    pass
