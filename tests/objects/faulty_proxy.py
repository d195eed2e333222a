"""An HTTP proxy in front of an S3 server, which counts what passes and injects faults.

    with FaultyProxy(server.endpoint) as proxy:
        environment = server.environment | proxy.environment
        proxy.inject(error(503, "SlowDown"), times=2, method="PUT", path="manifest")

A fault is a function that takes a Request and answers it, or does not.
"""

import contextlib
import dataclasses
import http.client
import http.server
import math
import re
import socket
import struct
import threading
import urllib.parse

ALWAYS = math.inf


@dataclasses.dataclass
class Answer:
    status: int
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""


class Request(http.server.BaseHTTPRequestHandler):
    """Has `command`, `path`, `headers` and `body`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self, without=()):
        """The real server's answer. The Host header stays, since it is signed."""
        headers = {name: value for name, value in self.headers.items() if name.lower() not in ("expect", *without)}
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream, timeout=60)) as connection:
            connection.request(self.command, self.path, self.body or None, headers)
            response = connection.getresponse()
            kept = {name.lower(): value for name, value in response.getheaders()}
            for name in ("connection", "content-length", "transfer-encoding"):
                if self.command != "HEAD" or name != "content-length":
                    kept.pop(name, None)
            return Answer(response.status, kept, response.read())

    def answer(self, answer, cut=None):
        """Sends the answer, or only `cut` bytes of the body that it announces."""
        body = answer.body[:cut]
        with self.server.lock:
            self.server.bytes_down += len(body)
        self.send_response_only(answer.status)
        for name, value in ({"content-length": len(answer.body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection |= cut is not None

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True

    def hang(self):
        """Until the client gives up."""
        self.rfile.read()
        self.close_connection = True

    def serve(self):
        size = int(self.headers.get("content-length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) == size:
            self.server.fault_for(self)(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@dataclasses.dataclass
class Seen:
    method: str
    path: str
    headers: http.client.HTTPMessage


@dataclasses.dataclass
class Rule:
    fault: object
    times: float
    method: str | None
    path: str
    skip: int
    hits: int = 0


class FaultyProxy(http.server.ThreadingHTTPServer):
    """Counts `requests` (a list of Seen), `connections`, and the bodies' `bytes_up` and `bytes_down`."""

    request_queue_size = 256

    def __init__(self, upstream, ip="127.0.0.1", tls=None):
        super().__init__((ip, 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.upstream = urllib.parse.urlsplit(upstream).netloc
        self.endpoint = f"{'https' if tls else 'http'}://{ip}:{self.server_port}"
        self.environment = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ENDPOINT_URL_S3": self.endpoint}
        self.lock = threading.Lock()
        self.clear()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def clear(self):
        """Forgets the faults and the counts."""
        with self.lock:
            self.rules, self.requests = [], []
            self.connections = self.bytes_up = self.bytes_down = 0

    def inject(self, fault, times=1, *, method=None, path="", skip=0):
        """Applies to requests in whose path and query the pattern is found, after `skip` of them. Earlier rules win."""
        rule = Rule(fault, times, method, path, skip)
        with self.lock:
            self.rules.append(rule)
        return rule

    def fault_for(self, request):
        with self.lock:
            self.requests.append(Seen(request.command, request.path, request.headers))
            self.bytes_up += len(request.body)
            for rule in self.rules:
                if rule.hits < rule.times and rule.method in (None, request.command):
                    if not re.search(rule.path, request.path):
                        continue
                    rule.skip -= 1
                    if rule.skip < 0:
                        rule.hits += 1
                        return rule.fault
        return pass_on

    def process_request(self, *arguments):
        with self.lock:
            self.connections += 1
        super().process_request(*arguments)


def pass_on(request):
    request.answer(request.forward())


def respond(status, body=b"", headers=None):
    return lambda request: request.answer(Answer(status, headers or {}, body))


def error(status, code, message="", headers=None):
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>'
    return respond(status, body.encode(), headers)


def reset(request):
    request.reset()


def stall(request):
    request.hang()


def short_body(count):
    return lambda request: request.answer(request.forward(), cut=count)


def lose_answer(request):
    """The server acts, and the client does not hear of it."""
    request.forward()
    request.reset()


def ignore_range(request):
    request.answer(request.forward(without=["range"]))


def _flipped(body):
    middle = len(body) // 2
    return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def damage_upload(request):
    request.body = _flipped(request.body)
    pass_on(request)


def damage_download(request):
    answer = request.forward()
    request.answer(dataclasses.replace(answer, body=_flipped(answer.body)))
