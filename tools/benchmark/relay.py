"""A TCP relay that adds a round-trip delay to an HTTP server's downloads, and counts their bytes.

A request is held for the whole round trip, and its answer is spliced through without a copy, which to the client is the
same as half the delay each way. A new connection costs one round trip more. There is no limit on bandwidth, and no slow
start.
"""

import contextlib
import fcntl
import os
import socket
import threading
import time
import urllib.parse
from collections.abc import Iterator

from .harness import FORK

PIPE_BYTES = 2**20


class Relay:
    def __init__(self, upstream: str, round_trip_seconds: float) -> None:
        address = urllib.parse.urlsplit(upstream)
        self._upstream = (address.hostname, address.port)
        self._delay = round_trip_seconds
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._bytes = FORK.Value("q", 0)
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    @property
    def bytes_down(self) -> int:
        """With the answers' headers."""
        return int(self._bytes.value)

    @contextlib.contextmanager
    def running(self) -> Iterator["Relay"]:
        process = FORK.Process(target=self._accept, daemon=True)
        process.start()
        self._listener.close()
        try:
            yield self
        finally:
            process.kill()
            process.join()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=(client, time.monotonic() + self._delay)).start()

    def _serve(self, client: socket.socket, connected_at: float) -> None:
        with client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._pass_answers, args=(server, client))
            answers.start()
            with contextlib.suppress(OSError):
                while request := client.recv(2**16):
                    time.sleep(max(connected_at - time.monotonic(), 0) + self._delay)
                    server.sendall(request)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _pass_answers(self, server: socket.socket, client: socket.socket) -> None:
        out_of, into = os.pipe()
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        with contextlib.suppress(OSError):
            while count := os.splice(server.fileno(), into, PIPE_BYTES):
                with self._bytes.get_lock():
                    self._bytes.value += count
                while count:
                    count -= os.splice(out_of, client.fileno(), count)
            client.shutdown(socket.SHUT_WR)
        os.close(out_of)
        os.close(into)
