"""The man pages, docs/command.md and the shells' completion, against the programs themselves."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from waiting import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
NAMES = ["a b'c", 'b"$(touch run)`touch run`\\!', "c:d=*;&写真", "d\\", "e'", "f!"]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def options_of(help_text):
    return options_in(" ".join(re.findall(r"^  (-\S+)", help_text, re.M)))


def helps(command, *words):
    """Each command's words, with its help."""
    text = command.run(*words, "--help").stdout
    found = {words: text}
    for word in re.findall(r"^  (\S+)", text.partition("Commands:\n")[2].split("\n\n")[0], re.M):
        found |= helps(command, *words, word)
    return found


def rendered(page):
    run = ["groff", "-man", "-Tascii", "-P-cbou", "-rLL=1000n", "-ww", ROOT / "man" / page]
    done = subprocess.run(run, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def headings(page, section):
    """The tags of a section's entries, as they are written."""
    text = (ROOT / "man" / page).read_text().split(f".SH {section}\n")[1].split("\n.SH ")[0]
    return [re.sub(r"\\f[BIR]|\\", "", tag) for tag in re.findall(r"^\.TP\n(.*)", text, re.M)]


def test_the_commands_page_and_docs_have_each_command_and_its_options(command):
    found = helps(command)
    shared = options_of(found.pop(()))
    del found["token",]
    assert options_in(" ".join(headings("tensorstash.1", "OPTIONS"))) == shared
    documented = {
        tuple(re.match(r"[a-z -]*[a-z]", tag.split(" [")[0])[0].split()): options_in(tag)
        for tag in headings("tensorstash.1", "COMMANDS")
    }
    assert documented == {words: options_of(text) - shared for words, text in found.items()}
    assert "salvage NAME NEW" in rendered("tensorstash.1")
    docs = (ROOT / "docs/command.md").read_text()
    assert all(f"| `{' '.join(words)}" in docs for words in found)
    assert options_in(docs) == shared.union(*documented.values())


def test_the_daemons_page_has_its_options(command):
    text = subprocess.check_output([Path(command.program).with_name("tensorstashd"), "--help"], text=True)
    assert options_in(" ".join(headings("tensorstashd.8", "OPTIONS"))) == options_of(text)
    assert "--data DIR" in rendered("tensorstashd.8")


def test_the_settings_page_has_the_samples_keys():
    keys, table = set(), ""
    for line in (ROOT / "config/tensorstash.toml").read_text().splitlines():
        if line.startswith("["):
            table = line.strip("[]") + "."
        elif found := re.match(r"#?(\w+) = ", line):
            keys.add(table + ("USER" if table == "space.users." else found[1]))
    assert {tag.split()[0] for tag in headings("tensorstash.toml.5", "KEYS")} == keys
    assert "space.total" in rendered("tensorstash.toml.5")


def test_completion_follows_the_syntax(command, store):
    def complete(*words):
        return [line.split("\t")[0] for line in command.run("--complete", *words).stdout.splitlines()]

    for words, text in helps(command).items():
        assert set(complete(*words, "-")) == {"words", *options_of(text)}
    for name in ("train", "-x", "t\u202e"):
        store(name, [1])
    store("theirs", [1], owner=4242)
    command.text("token", "create", "trainer")
    at = ["-a", command.folder]
    assert complete("--json", "s") == ["words", "salvage", "share", "status", "swap-bytes"]
    assert complete("token", "") == ["words", "create", "ls", "revoke"]
    assert complete("import", "a", "--codec", "") == ["words", "none", "snappy", "zstd"]
    assert complete("import", "--mode=r") == ["words", "--mode=replace"]
    assert "root" in complete("share", "a", "--user", "")
    assert complete("import", "a", "b", "") == complete("-a", "") == ["files"]
    assert complete(*at, "info", "") == ["words", "train"]
    assert complete(*at, "info", "--", "") == ["words", "-x", "train"]
    assert complete("rm", f"--address={command.folder}", "--owner", "4242", "t") == ["words", "theirs"]
    assert complete(*at, "token", "revoke", "") == ["words", "trainer"]
    assert complete(*at, "get", "train", "") == complete("info", "") == ["words"]


SHELLS = {
    "bash": (["--norc", "-i"], "source {0}/tensorstash.bash"),
    "zsh": (["-f", "-i"], "cp {0}/tensorstash.zsh _tensorstash; fpath+=(~); autoload compinit; compinit -D -u"),
    "fish": (["--no-config", "-i"], "source {0}/tensorstash.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_types_an_awkward_name_exactly(command, store, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    for name in NAMES:
        store(name, [1])
    (tmp_path / "only file.npy").touch()
    options, setup = SHELLS[shell]
    lines = [setup.format(shlex.quote(str(ROOT / "completions")))]
    lines += [f"tensorstash -a ~/sta\t veri\t {quote}{name[0]}\t >>out" for name in NAMES for quote in ("", "'", '"')]
    lines += [
        "tensorstash -a stash verify c:d=\t >>out",
        "tensorstash --address=stash import --form\tnp\ty g on\t 2>>out",
    ]
    controller, terminal = pty.openpty()
    environment = os.environ | {"HOME": str(tmp_path), "TERM": "vt100", "LC_ALL": "C.UTF-8"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with open(controller, "r+b", 0) as keyboard, open(terminal):
        process = subprocess.Popen(["setsid", "--ctty", shell, *options], cwd=tmp_path, env=environment, **streams)
        try:
            for line in lines:
                keyboard.write(f"{line}; printf 'do%s' ne\n".encode())
                shown = b""
                while b"done" not in shown:
                    assert select.select([keyboard], [], [], PATIENCE_SECONDS)[0], shown
                    shown += keyboard.read(4096)
        finally:
            process.kill()
            process.wait()
    *verified, imported = (tmp_path / "out").read_text().splitlines()
    assert verified == [f"{name}: ok, 1 element" for name in [*sorted(NAMES * 3), NAMES[2]]]
    assert "only file.npy" in imported
    assert not (tmp_path / "run").exists()
