import json
import os

import pytest

import tensorstash as ts
from daemons import Daemons

ACTIONS = ["ls", "info", "get", "rm", "verify", "salvage", "import", "export", "swap-bytes", "status"]
ACTIONS += ["share", "token", "certificate", "push", "pull", "clean-remote"]


def test_help_lists_every_command(command):
    listed = [
        line.split()[0] for line in command.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0].splitlines()
    ]
    assert listed == ACTIONS


@pytest.mark.parametrize("action", ACTIONS)
def test_each_command_has_help(command, action):
    text = command.run(action, "--help").stdout
    assert f"Usage: tensorstash {action}" in text
    assert "--json" in text


def test_version_is_the_packages(command):
    assert command.run("--version").stdout == f"tensorstash {ts.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a command is required"),
        (["list"], '"list" is not a command'),
        (["info"], "NAME"),
        (["get", "a"], "INDEX"),
        (["get", "a", "0x1"], '"0x1"'),
        (["get", "a", "9" * 20], "64 bits"),
        (["rm", "a", "surplus"], "surplus"),
        (["ls", "--wide"], "--wide"),
        (["salvage", "a"], "NEW"),
        (["--address", "", "rm", "a"], "--address"),
        (["rm", "a", "--owner", ""], "--owner is empty"),
        (["share", "a", "--user", ""], "--user is empty"),
        (["share", "a", "--write"], "with whom"),
        (["share", "a", "--user", "1", "--everyone"], "excludes"),
        (["share", "a", "--everyone", "--write", "--revoke"], "excludes"),
        (["token"], "command is required"),
        (["token", "create"], "NAME"),
        (["ls", "--token", "secret"], "--token"),
        (["clean-remote", "--older-than", "3"], '--older-than: "3" is not a time'),
    ],
)
def test_a_mistake_in_the_arguments_is_named(command, arguments, cause):
    result = command.run(*arguments, status=2)
    assert cause in result.stderr
    assert result.stdout == ""
    error = json.loads(command.run(*arguments, "--json", status=2).stderr)
    assert error["error"] == "Usage"
    assert cause in error["message"]


def test_a_mistake_is_not_echoed_raw(command):
    assert "\x1b" not in command.run("ls", "\x1b[2J", status=2).stderr


def test_every_way_to_name_a_folder(command, store):
    store("a", [1])
    folder = command.folder
    expected = command.text("ls")
    assert command.run("ls", "--address", f"folder:{folder}").stdout == expected
    assert command.run("-a", folder.name, "ls", cwd=folder.parent).stdout == expected
    assert command.run("ls", env=os.environ | {"TENSORSTASH_ADDRESS": str(folder)}).stdout == expected
    (folder.parent / "run:1").symlink_to(folder)
    assert command.run("-a", "run:1", "ls", cwd=folder.parent).stdout == expected


def test_it_starts_the_daemon_beside_it(command, store):
    store("a", [1])
    command.stop_daemon()
    status = json.loads(command.run("-a", command.folder, "status", "--json", env={"PATH": "/nowhere"}).stdout)
    assert status["datasets"] == 1


def test_a_daemon_on_a_socket(command, tmp_path):
    socket = tmp_path / "socket"
    with Daemons() as daemons:
        daemon = daemons.launch(command.folder, f"unix:{socket}")
        for address in (f"unix:{socket}", socket):
            assert json.loads(command.run("-a", address, "status", "--json").stdout)["pid"] == daemon.pid


def test_a_folder_with_no_store_is_left_alone(command):
    assert str(command.folder) in command.error("ls")["message"]
    assert not command.folder.exists()
    command.folder.mkdir()
    assert str(command.folder) in command.error("ls")["message"]
    assert list(command.folder.iterdir()) == []


def test_no_daemon(command):
    result = command.run("ls", status=1)
    assert result.stderr.startswith("tensorstash: Unavailable: ")
    assert "nobody-listens" in result.stderr


@pytest.mark.parametrize("arguments", [["ls"], ["get", "a", "0", "--json"]])
def test_output_that_cannot_be_written_is_a_failure(command, store, arguments):
    store("a", [list(range(10_000))])
    with open("/dev/full", "w") as full:
        assert "No space left" in command.run("-a", command.folder, *arguments, stdout=full, status=1).stderr
