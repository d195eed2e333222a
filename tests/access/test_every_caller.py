"""Every operation on Alice's data, against every kind of caller."""

import contextlib
from typing import NamedTuple

import pytest
import wire
from operations import OPERATIONS, May, nothing, sealed
from people import ALICE, BOB, CAROL, DAEMON, ROOT, TEAM

import tensorstash as ts


class Caller(NamedTuple):
    may: May
    user: int
    shares: tuple = ()
    """What Alice does with the name, after letting Carol write."""
    token: str | None = None


def to(access, **whom):
    return {"access": access, **whom}


BOB_READS, BOB_WRITES = to("read", user=BOB), to("write", user=BOB)
ALL_WRITE = to("write", everyone=True)

# The process that brings a token is root's, which must count for nothing.
CALLERS = {
    "owner": Caller(May.MANAGE, ALICE),
    "root": Caller(May.MANAGE, ROOT),
    "the daemon's user": Caller(May.MANAGE, DAEMON),
    "stranger": Caller(May.NOTHING, BOB),
    "user who reads": Caller(May.READ, BOB, (BOB_READS,)),
    "user who writes": Caller(May.WRITE, BOB, (BOB_WRITES,)),
    "group that reads": Caller(May.READ, BOB, (to("read", group=TEAM),)),
    "group that writes": Caller(May.WRITE, BOB, (to("write", group=TEAM),)),
    "main group": Caller(May.READ, BOB, (to("read", group=BOB),)),
    "another group": Caller(May.NOTHING, BOB, (to("write", group=TEAM + 1), to("write", user=TEAM))),
    "everyone reads": Caller(May.READ, BOB, (to("read", everyone=True),)),
    "everyone writes": Caller(May.WRITE, BOB, (ALL_WRITE,)),
    "writer made a reader": Caller(May.READ, BOB, (BOB_WRITES, BOB_READS)),
    "unshared user": Caller(May.NOTHING, BOB, (BOB_WRITES, to("none", user=BOB))),
    "unshared group": Caller(May.NOTHING, BOB, (to("write", group=TEAM), to("none", group=TEAM))),
    "unshared everyone": Caller(May.NOTHING, BOB, (ALL_WRITE, to("none", everyone=True))),
    "owner's read-only token": Caller(May.READ, ROOT, (ALL_WRITE,), "alice reads"),
    "owner's read-write token": Caller(May.MANAGE, ROOT, (), "alice writes"),
    "stranger's token": Caller(May.NOTHING, ROOT, (), "bob writes"),
    "reader's read-write token": Caller(May.READ, ROOT, (BOB_READS,), "bob writes"),
    "writer's read-only token": Caller(May.READ, ROOT, (BOB_WRITES,), "bob reads"),
    "writer's read-write token": Caller(May.WRITE, ROOT, (BOB_WRITES,), "bob writes"),
    "root's token": Caller(May.NOTHING, ROOT, (), "root writes"),
    "the daemon's user's token": Caller(May.NOTHING, ROOT, (), "daemon writes"),
    "revoked token": Caller(May.NOT_CONNECT, ROOT, (ALL_WRITE,), "revoked"),
    "wrong token": Caller(May.NOT_CONNECT, ROOT, (ALL_WRITE,), "wrong"),
    "missing token": Caller(May.NOT_CONNECT, ROOT, (ALL_WRITE,), "missing"),
}


@pytest.fixture(scope="module")
def tokens(host):
    made = {"revoked": host.token(ALICE, "revoked", write=True), "missing": "", None: None}
    host.command(ALICE, "token", "revoke", "revoked")
    for who, user in [("alice", ALICE), ("bob", BOB), ("root", ROOT), ("daemon", DAEMON)]:
        made |= {f"{who} {verb}": host.token(user, verb, verb == "writes") for verb in ("reads", "writes")}
    return made | {"wrong": made["alice writes"][:-1] + "x"}


@pytest.fixture(params=CALLERS)
def caller(request):
    return CALLERS[request.param]


@pytest.fixture
def as_caller(host, people, tokens, caller):
    address = host.address if caller.token is None else host.tcp

    def run(action, *arguments, decode="mapped"):
        return people[caller.user](connected, address, tokens[caller.token], decode, action, *arguments)

    return run


@pytest.fixture
def as_alice(host, people):
    def run(action, *arguments):
        return people[ALICE](connected, host.address, None, "mapped", action, *arguments)

    yield run
    run(delete_all)


def connected(address, token, decode, action, *arguments):
    with ts.connect(address, token=token, decode=decode) as stash:
        return action(stash, *arguments)


def prepare(stash, name, before, shares):
    """Gives the version's id."""
    before(stash, name)
    if before is nothing:
        return "0" * 32
    for share in (to("write", user=CAROL), *shares):
        stash.share(name, **share)
    return stash.info(name)["version"]


def listing(stash):
    return [(v["name"], v["version"], v["sealed"], v["length"], v["shared"]) for v in stash._connection.list(False)]


def delete_all(stash):
    for name in stash.list(filling=True):
        stash.delete(name)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation(as_alice, as_caller, caller, name, operation):
    needs, before, run, decode = OPERATIONS[operation]
    version = as_alice(prepare, name, before, caller.shares)
    had = as_alice(listing)
    if caller.may >= needs:
        as_caller(run, name, version, decode=decode)
        assert (as_alice(listing) == had) == (needs == May.READ)
        return
    with pytest.raises(ts.PermissionDenied) as refusal:
        as_caller(run, name, version, decode=decode)
    assert as_alice(listing) == had
    if caller.may >= May.READ:
        return
    if "by version" in operation:
        assert name not in str(refusal.value)
        return
    with pytest.raises(ts.PermissionDenied) as for_no_such_name:
        as_caller(run, "absent", version, decode=decode)
    assert str(refusal.value) == str(for_no_such_name.value).replace("absent", name)


def survey(stash):
    return stash.list(owner=ALICE), listing(stash), stash.status()


def test_list_and_status(as_alice, as_caller, caller, name):
    as_alice(prepare, name, sealed, caller.shares)
    if caller.may == May.NOT_CONNECT:
        with pytest.raises(ts.PermissionDenied, match="token"):
            as_caller(survey)
        return
    names, everything, status = as_caller(survey)
    visible = [name] if caller.may >= May.READ else []
    assert (names, [entry[0] for entry in everything], status["datasets"]) == (visible, visible, len(visible))
    assert visible or name not in str(status)


def test_alices_tokens(host, tokens, caller, name):
    def run(*arguments):
        return host.command(caller.user, "--owner", ALICE, "token", *arguments, token=tokens[caller.token])

    if caller.may == May.MANAGE and caller.token is None:
        secret = run("create", name)["token"]
        assert {token["name"] for token in run("ls")} == {name, "reads", "writes"}
        ts.connect(host.tcp, token=secret).close()
        run("revoke", name)
        with pytest.raises(ts.PermissionDenied, match="revoked"):
            ts.connect(host.tcp, token=secret)
        return
    for arguments in [("create", name), ("ls",), ("revoke", "reads")]:
        with pytest.raises(ts.PermissionDenied):
            run(*arguments)
    ts.connect(host.tcp, token=tokens["alice reads"]).close()


def ask_by_version(socket, version):
    """Whether each request that names a version is answered, when it comes with no `open` before it."""
    named = wire.field(1, version.encode())
    requests = [
        wire.request(wire.OPEN_SEGMENT, named),
        wire.read_request(version, [0]),
        wire.request(wire.CHECK_FILES, version.encode()),
        wire.request(wire.PROGRESS, wire.field(2, version.encode())),
        wire.request(wire.PREFETCH, named),
        wire.request(wire.STORED_ORDER, named, wire.field(3, 1)),
    ]
    answered = []
    with wire.Peer(socket) as peer:
        for request in requests:
            with contextlib.suppress(ts.PermissionDenied):
                peer.call(request)
                answered.append(request)
    return [request in answered for request in requests]


@pytest.mark.parametrize("shares", [(), (BOB_READS,)])
def test_a_versions_id_opens_no_door(host, people, as_alice, name, shares):
    version = as_alice(prepare, name, sealed, shares)
    assert people[BOB](ask_by_version, host.socket, version) == [bool(shares)] * 6
