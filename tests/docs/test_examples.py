"""Runs the examples in the README and the docs.

A page's examples run in order, as one program, in an empty folder: every ```python block, and every ```sh block that
starts with the tensorstash command. To leave one out, add a word to its fence, as in ```python fragment.
operations.md needs a host of its own, so tests/system runs that.
"""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def program_of(page):
    """Each block keeps its line numbers, so a traceback points into the page."""
    program = ""
    for block in BLOCK.finditer(page):
        language, code = block[2], textwrap.dedent(block[3])
        if language == "sh" and code.startswith("tensorstash "):
            code = f"__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)\n"
        elif language != "python":
            continue
        program += "\n" * (page.count("\n", 0, block.start(3)) - program.count("\n")) + code
    return program


PROGRAMS = {
    str(path.relative_to(ROOT)): program_of(path.read_text())
    for path in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
    if path.name != "operations.md"
}


@pytest.fixture
def run(tmp_path):
    def run(script):
        # The default address must never be a real daemon's.
        environment = os.environ | {"TENSORSTASH_ADDRESS": f"folder:{tmp_path / 'stash'}", "TMPDIR": str(tmp_path)}
        command = [sys.executable, script]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    yield run
    for folder in filter(Path.is_dir, tmp_path.iterdir()):
        status = subprocess.run(["tensorstash", "--address", folder, "status", "--json"], capture_output=True)
        if status.returncode == 0:
            os.kill(json.loads(status.stdout)["pid"], signal.SIGTERM)


@pytest.mark.parametrize("page", [page for page, program in PROGRAMS.items() if program])
def test_page(page, run, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(PROGRAMS[page])
    result = run(script)
    assert result.returncode == 0, result.stderr


def test_the_readme_has_examples():
    assert "ts.serve(" in PROGRAMS["README.md"]


def test_a_failing_command_fails_its_page(run, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(program_of("Text.\n\n```sh\ntensorstash nonsense\ntensorstash --help\n```\n"))
    result = run(script)
    assert result.returncode == 1
    assert 'page.py", line 4' in result.stderr


def test_quickstart(run):
    result = run(ROOT / "examples/quickstart.py")
    assert result.returncode == 0, result.stderr
    assert "all 189,120,000 bytes match" in result.stdout
