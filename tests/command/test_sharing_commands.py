import json
import os
import pwd
import re

import pytest

from daemons import Daemons, reserve_port

ME = pwd.getpwuid(os.geteuid()).pw_name


def rows(text):
    return [re.split(r" {2,}", line) for line in text.splitlines()]


def test_share_shows_grants_and_takes_them_back(command, stash, store):
    store("a", [1])
    assert command.json("share", "a") == {"name": "a", "owner": ME, "shared": []}
    command.text("share", "a", "--user", 4242, "--write")
    command.text("share", "a", "--group", 4343)
    assert rows(command.text("share", "a", "--everyone")) == [
        ["WHO", "ACCESS"],
        [f"user {ME}", "owner"],
        ["user 4242", "write"],
        ["group 4343", "read"],
        ["everyone", "read"],
    ]
    assert command.json("ls")[0]["shared"] == command.json("info", "a")["shared"] == stash.info("a")["shared"]
    assert rows(command.text("ls"))[1][-1] == "user 4242 (write), group 4343, everyone"
    command.text("share", "a", "--everyone", "--revoke")
    assert command.json("share", "a", "--user", 4242, "--revoke")["shared"] == [{"group": "4343", "access": "read"}]
    assert command.error("share", "absent")["error"] == "NotFound"
    assert "no-such-user" in command.error("share", "a", "--user", "no-such-user")["message"]


def test_owner_goes_before_or_after_the_command(command, store):
    store("a", [1])
    store("a", [2, 3], owner=4242)
    assert command.json("info", "a")["length"] == 1
    assert command.json("--owner", 4242, "info", "a")["length"] == 2
    assert command.json("info", "a", "--owner", 4242)["owner"] == "4242"
    assert {dataset["owner"] for dataset in command.json("ls")} == {ME, "4242"}
    assert [dataset["owner"] for dataset in command.json("ls", "--owner", 4242)] == ["4242"]
    command.text("rm", "a", "--owner", 4242)
    assert [dataset["owner"] for dataset in command.json("ls")] == [ME]


@pytest.fixture
def over_tcp(command):
    address = f"tcp://127.0.0.1:{reserve_port()}"

    def run(token, *arguments, status=0):
        environment = os.environ | {"TENSORSTASH_TOKEN": token}
        result = command.run("-a", address, "--json", *arguments, env=environment, status=status)
        return json.loads(result.stdout or result.stderr)

    with Daemons() as daemons:
        daemons.launch(command.folder, f"unix:{command.folder}.socket", "--listen", address)
        yield run


def test_the_certificate_is_what_ca_takes(command, tmp_path):
    address = f"tls://127.0.0.1:{reserve_port()}"
    with Daemons() as daemons:
        daemons.launch(command.folder, f"unix:{command.folder}.socket", "--listen", address)
        (tmp_path / "ca.pem").write_text(command.text("certificate"))
        assert command.json("certificate") == {"certificate": (tmp_path / "ca.pem").read_text()}
        environment = os.environ | {"TENSORSTASH_TOKEN": command.text("token", "create", "t")}
        assert "certificate" in command.run("-a", address, "ls", env=environment, status=1).stderr
        assert (
            "tls://127.0.0.1 "
            in command.run("-a", address, "status", "--ca", tmp_path / "ca.pem", env=environment).stdout
        )


def test_a_token_is_created_listed_and_revoked(command, over_tcp, store):
    store("a", [1], owner=4242)
    store("mine", [1])
    reader = command.text("token", "create", "reader", "--owner", 4242)
    assert re.fullmatch(r"\S+\n", reader)
    writer = command.json("token", "--owner", 4242, "create", "writer", "--write")["token"]
    listed = command.json("token", "ls")
    assert [(token["name"], token["user"], token["write"]) for token in listed] == [
        ("reader", "4242", False),
        ("writer", "4242", True),
    ]
    assert [row[:3] for row in rows(command.text("token", "ls"))[1:]] == [
        ["reader", "4242", "read"],
        ["writer", "4242", "write"],
    ]
    assert [dataset["name"] for dataset in over_tcp(reader, "verify")["datasets"]] == ["a"]
    assert over_tcp(reader, "rm", "a", status=1)["error"] == "PermissionDenied"
    assert over_tcp(writer, "rm", "a") == {"removed": "a"}
    assert command.json("token", "revoke", "reader", "--owner", 4242) == {"revoked": "reader"}
    assert over_tcp(reader, "ls", status=1)["error"] == "PermissionDenied"
