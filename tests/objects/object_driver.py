"""An ObjectStore in a process of its own."""

import itertools
import json
import os
import subprocess
from pathlib import Path

DRIVER = Path(os.environ.get("TENSORSTASH_BUILD", Path(__file__).parents[2] / "build")) / "bin/objects_driver"
_numbers = itertools.count()


class Failure(Exception):
    """Reads "Code: message"."""


def _value(outcome):
    if "code" in outcome:
        raise Failure(f"{outcome['code']}: {outcome['message']}")
    return outcome.get("value")


class Store:
    def __init__(self, url, environment, scratch, user=None):
        assert DRIVER.exists(), "build the target objects_driver, and name the build folder in TENSORSTASH_BUILD"
        self.url, self.scratch = url, scratch
        self.patience = 30
        self.progress = []
        # Run by descriptor, since another user may not reach the build folder.
        with DRIVER.open("rb") as program:
            self.process = subprocess.Popen(
                [f"/proc/self/fd/{program.fileno()}", url],
                pass_fds=[program.fileno()],
                env={"PATH": os.defpath, "HOME": str(scratch), **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                **(user or {}),
            )

    def __enter__(self):
        try:
            _value(json.loads(self.process.stdout.readline()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def call(self, method, key, data=None, **more):
        """Describes a call for `send` or `together`."""
        file = self.scratch / f"bytes-{next(_numbers)}"
        if data is not None:
            file.write_bytes(data)
            file.chmod(0o644)
        return {"method": method, "key": key, "file": str(file), "patience": int(self.patience * 1000), **more}

    def send(self, *calls):
        self.process.stdin.write(json.dumps(calls).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        outcomes = json.loads(self.process.stdout.readline())
        self.progress = outcomes[0]["progress"]
        return [_value(outcome) for outcome in outcomes]

    def together(self, *calls):
        self.send(*calls)
        return self.receive()

    def run(self, method, key, data=None, **more):
        return self.together(self.call(method, key, data, **more))[0]

    def get_tagged(self, key, **more):
        call = self.call("get", key, **more)
        (tag,) = self.together(call)
        return (None, None) if tag is None else (Path(call["file"]).read_bytes(), tag)

    def get(self, key, **more):
        return self.get_tagged(key, **more)[0]

    def tag_of(self, key):
        return self.run("tag_of", key)

    def read(self, key, offset, size, **more):
        call = self.call("read", key, offset=offset, size=size, **more)
        self.together(call)
        return Path(call["file"]).read_bytes()

    def put(self, key, data, **more):
        self.run("put", key, data, **more)

    def put_if(self, key, data, tag):
        return self.run("put_if", key, data, tag=tag)

    def remove(self, key):
        self.run("remove", key)

    def keys(self, folder=""):
        return sorted(key for key, _, _ in self.run("list", folder))

    def folders(self, folder=""):
        return sorted(self.run("folders", folder))


# Every kind of call, on the key "a/b".
CALLS = {
    "get": lambda store: store.get("a/b"),
    "tag_of": lambda store: store.tag_of("a/b"),
    "read": lambda store: store.read("a/b", 0, 1),
    "list": lambda store: store.keys("a/"),
    "folders": lambda store: store.folders(),
    "remove": lambda store: store.remove("a/b"),
    "put": lambda store: store.put("a/b", b"new"),
    "put_if": lambda store: store.put_if("a/c", b"new", ""),
}
