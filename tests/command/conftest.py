import json
import shutil
import subprocess

import pytest

import tensorstash as ts
from daemons import stop
from waiting import PATIENCE_SECONDS


class Command:
    """Runs the tensorstash command on one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.program = shutil.which("tensorstash")
        assert self.program, "the tensorstash command is not on $PATH"

    def run(self, *arguments, status=0, **options):
        """With exactly these arguments."""
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "timeout": PATIENCE_SECONDS,
        } | options
        result = subprocess.run([self.program, *map(str, arguments)], check=False, **options)
        assert result.returncode == status, result
        return result

    def text(self, *arguments, status=0):
        return self.run("--address", self.folder, *arguments, status=status).stdout

    def json(self, *arguments, status=0):
        return json.loads(self.text("--json", *arguments, status=status), parse_constant=pytest.fail)

    def error(self, *arguments, status=1):
        result = self.run("--address", self.folder, "--json", *arguments, status=status)
        assert result.stdout == ""
        return json.loads(result.stderr)

    def stop_daemon(self):
        stop(self.json("status")["pid"])


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSTASH_ADDRESS", f"unix:{tmp_path}/nobody-listens")
    return Command(tmp_path / "stash")


@pytest.fixture
def stash(command):
    with ts.serve(command.folder) as stash:
        yield stash
    command.stop_daemon()


@pytest.fixture
def store(stash):
    def store(name, elements, **options):
        with stash.writer(name, **options) as writer:
            for element in elements:
                writer.append(element)

    return store
