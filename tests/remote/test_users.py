"""Shared daemons with one remote, and the credentials for it. Users are numbers that have no names."""

import json
import os
import pickle
import subprocess

import pytest
from cluster import keys_in, make_newer, refusal, write
from faulty_proxy import ALWAYS, error

import tensorstash as ts
from sources import FORK
from waiting import PATIENCE_SECONDS

ALICE, BOB, CAROL = 61_001, 61_002, 61_003


def as_user(user, action):
    """What `action` returns or raises in a process of that user."""

    def run():
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        try:
            theirs.send((action(), None))
        except Exception as failure:  # noqa: BLE001
            theirs.send((None, failure))

    ours, theirs = FORK.Pipe()
    process = FORK.Process(target=run)
    process.start()
    assert ours.poll(PATIENCE_SECONDS)
    result, failure = ours.recv()
    process.join()
    if failure:
        raise failure
    return result


@pytest.fixture
def shared(timeless_host, scratch):
    """Two hosts' daemons. Alice has pushed "d" from the first."""
    if os.geteuid() != 0:
        pytest.skip("acting as other users needs root")
    scratch.chmod(0o755)
    a, b = timeless_host("a"), timeless_host("b")
    for name in "ab":
        (scratch / f"{name}.socket").chmod(0o666)
    as_user(ALICE, lambda: (write(a, [1]), a.push("d")))
    return a, b


def alices(stash, user):
    return as_user(user, lambda: keys_in(stash.dataset("d", owner=ALICE)))


def test_each_user_has_their_own_names(either_remote, shared):
    a, b = shared
    assert as_user(BOB, lambda: ("d" in b, b.list(remote=True), b.list(remote=True, owner=ALICE))) == (False, [], [])
    as_user(BOB, lambda: (write(b, [2]), b.push("d", force=True)))
    assert (alices(b, ALICE), as_user(BOB, lambda: keys_in(a.dataset("d")))) == ([1], [2])
    as_user(BOB, lambda: (b.delete("d", remote=True), b.clean_remote(older_than=0)))
    assert (as_user(ALICE, lambda: b.list(remote=True)), b.list(remote=True)) == (["d"], [])


@pytest.mark.parametrize("state", ["up", "down", "damaged", "newer"])
def test_nothing_tells_a_stranger_what_exists(bucket, shared, proxy, objects, state):
    a, b = shared
    calls = [
        lambda stash, name: stash.dataset(name, owner=ALICE),
        lambda stash, name: stash.dataset(name, follow=True, owner=ALICE),
        lambda stash, name: stash.info(name, owner=ALICE),
        lambda stash, name: stash.push(name, force=True, owner=ALICE),
        lambda stash, name: stash.pull(name, force=True, owner=ALICE),
        lambda stash, name: stash.delete(name, remote=True, owner=ALICE),
        lambda stash, name: stash.share(name, user=BOB, owner=ALICE),
        lambda stash, name: stash.clean_remote(older_than=0, owner=ALICE),
        *(
            lambda stash, name, mode=mode: stash.writer(name, mode, owner=ALICE)
            for mode in ("create", "replace", "extend")
        ),
        lambda stash, name: stash.writer(name, "resume", length=1, owner=ALICE),
    ]

    def refusals(stash, name):
        return [str(refusal(call, stash, name)).replace(name, "NAME") for call in calls]

    as_user(ALICE, lambda: [(write(a, [1], name=name), a.push(name)) for name in ("copied", "pushed")])
    as_user(ALICE, lambda: len(b.dataset("copied")))
    if state == "down":
        proxy.inject(error(403, "AccessDenied"), ALWAYS)
    if state == "damaged":
        objects.put(f"users/{ALICE}/datasets/pushed/manifest", b"damaged")
    if state == "newer":
        make_newer(objects, f"users/{ALICE}/datasets/pushed/manifest")
    for stash in shared:
        absent, *others = as_user(BOB, lambda stash=stash: [refusals(stash, n) for n in ("absent", "copied", "pushed")])
        assert others == [absent, absent]
    assert as_user(BOB, lambda: b.list(owner=ALICE)) == []


def test_sharing_travels_with_a_push(either_remote, shared):
    a, b = shared
    as_user(ALICE, lambda: (write(a, [2], name="e"), a.share("e", user=BOB), a.push("e")))
    assert as_user(BOB, lambda: (b.list(remote=True, owner=ALICE), keys_in(b.dataset("e", owner=ALICE)))) == (
        ["e"],
        [2],
    )
    with pytest.raises(ts.PermissionDenied):
        as_user(CAROL, lambda: b.dataset("e", owner=ALICE))
    with pytest.raises(ts.PermissionDenied, match="only its owner"):
        as_user(BOB, lambda: b.delete("e", remote=True, owner=ALICE))


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("way", ["name", "handle"])
def test_unsharing_reaches_other_hosts_copies(shared, way, replaced):
    a, b = shared
    as_user(ALICE, lambda: a.share("d", user=BOB))
    assert alices(b, BOB) == [1]
    handle = as_user(BOB, lambda: pickle.dumps(b.dataset("d", owner=ALICE)))
    keeps_it_here = b.dataset("d", owner=ALICE)
    if replaced:
        as_user(ALICE, lambda: (write(a, [2], "replace"), a.push("d")))
        assert alices(b, BOB) == [2]
    as_user(ALICE, lambda: a.share("d", user=BOB, access="none"))
    with pytest.raises(ts.PermissionDenied):
        alices(b, BOB) if way == "name" else as_user(BOB, lambda: keys_in(pickle.loads(handle)))
    assert keys_in(keeps_it_here) == [1]


@pytest.mark.parametrize("then", ["push", "share", "pull"])
def test_a_host_that_has_not_heard_does_not_bring_sharing_back(shared, then):
    a, b = shared
    as_user(ALICE, lambda: (a.share("d", user=BOB), b.share("d", user=BOB, access="none")))
    if then == "push":
        as_user(ALICE, lambda: (write(a, [2], "extend"), a.push("d")))
    elif then == "share":
        as_user(ALICE, lambda: a.share("d", user=CAROL))
        assert alices(b, CAROL) == [1]
    else:
        as_user(ALICE, lambda: a.pull("d"))
    with pytest.raises(ts.PermissionDenied):
        alices(a if then == "pull" else b, BOB)


def test_credentials_that_are_set_later_are_picked_up(bucket, host, monkeypatch):
    a = host("a")
    write(a, range(10))
    a.push("d")
    with monkeypatch.context() as patch:
        for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.delenv(variable)
        lister, reader = host("b"), host("c")
        for stash in (lister, reader):
            with pytest.raises(ts.PermissionDenied):
                stash.dataset("d")
    assert lister.list(remote=True) == ["d"]
    copy = reader.dataset("d")
    with monkeypatch.context() as patch:
        # A look from a shell that has none takes nothing from the job.
        for variable in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(variable)
        assert host("c").list() == ["d"]
    assert keys_in(copy) == list(range(10))


def test_no_credential_is_shown(bucket, host, daemons, proxy, monkeypatch, scratch, capfd):
    secrets = [os.environ["AWS_SECRET_ACCESS_KEY"], "a-wrong-secret", "a-session-token"]
    shown = []
    for number, variables in enumerate([{}, {"AWS_SECRET_ACCESS_KEY": secrets[1], "AWS_SESSION_TOKEN": secrets[2]}]):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        address = f"unix:{scratch}/{number}.socket"
        daemons.launch(scratch / f"system {number}", address, "--remote", bucket, "--verbose")
        for stash in (host(f"own {number}"), ts.connect(address)):
            write(stash, [1])
            if variables:
                shown += [refusal(call, "d") for call in (stash.push, stash.pull)]
            else:
                stash.push("d", force=True)
            shown += [json.dumps(stash.status()), stash.info("d"), pickle.dumps(stash), repr(stash)]
            shown.append(subprocess.check_output(["tensorstash", "--address", stash.address, "status"]))
    logs = [path.read_text() for path in scratch.glob("*/daemon.log")] + [capfd.readouterr().err]
    assert sum("pushed" in log for log in logs) == 2
    assert not [secret for secret in secrets if secret in repr([shown, logs])]
