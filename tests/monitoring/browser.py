"""Drives chromium through its debugging pipe."""

import contextlib
import json
import os
import select
import subprocess

from waiting import PATIENCE_SECONDS


class Browser(contextlib.ExitStack):
    def __init__(self, profile):
        super().__init__()
        options = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
        ]
        options += [
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *options]
        self.process = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        )
        self.callback(self.process.terminate)
        self.events, self._unread, self._session = [], b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        return self._receive(lambda message: "id" in message)["result"]

    def _receive(self, is_wanted):
        while True:
            while b"\0" not in self._unread:
                assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], "chromium does not answer"
                piece = os.read(self.process.stdout.fileno(), 1 << 20)
                assert piece, "chromium has exited"
                self._unread += piece
            text, self._unread = self._unread.split(b"\0", 1)
            if is_wanted(message := json.loads(text)):
                return message
            self.events.append(message)

    def open(self, url, width):
        self.events.clear()
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)
        if not self.seen("Page.loadEventFired"):
            self._receive(lambda message: message.get("method") == "Page.loadEventFired")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(node => node.innerText)")
