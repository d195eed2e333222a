"""A real daemon with an HTTP server, and users to look at it."""

import contextlib
import http.client
import json
import shutil
import subprocess

import tensorstash as ts
from daemons import Daemons, reserve_port
from waiting import PATIENCE_SECONDS

ALICE, BOB = 424201, 424202
AWKWARD_NAMES = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    'a"} 1 \\n b\\',
    "&lt;{}&#60;",
    "invoice\u202egpj.exe\u2066\u061c",
]


def legible(name):
    return name if name.isprintable() else json.dumps(name)


class Monitored(Daemons):
    def __init__(self, folder, **variables):
        super().__init__()
        self.variables = variables
        self.port, self.tcp = reserve_port(), f"tcp://127.0.0.1:{reserve_port()}"
        self.socket = folder / "socket"
        self.address = f"unix:{self.socket}"
        self.folder = folder / "data"
        self.settings = folder / "settings.toml"
        self.settings.write_text('[space]\ntotal = "2GB"\nper_user = "1GB"\nreserve = "1MB"\n')
        self.start()
        self.stash = ts.connect(self.address)

    def start(self):
        options = ["--listen", self.tcp, "--http", f"127.0.0.1:{self.port}", "--config", self.settings]
        self.process = self.launch(self.folder, self.address, *options, **self.variables)

    def write(self, name, elements=(1,), *, owner=None, public=False):
        with self.stash.writer(name, owner=owner) as writer:
            for element in elements:
                writer.append(element)
        if public:
            self.stash.share(name, everyone=True, owner=owner)

    def command(self, *arguments):
        run = [shutil.which("tensorstash"), "--address", self.address, *map(str, arguments)]
        return subprocess.run(run, capture_output=True, text=True, check=True).stdout

    def token(self, user):
        return self.command("token", "create", "test", "--write", "--owner", user).strip()

    def counter(self, name):
        return self.stash.status()["counters"][name]

    def get(self, path, token=None, method="GET", **headers):
        """The response, with its body as `text`."""
        if token:
            headers["Authorization"] = f"Bearer {token}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_SECONDS)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response
