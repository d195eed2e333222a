"""Names, descriptors, and what happens over time to those with whom something is shared."""

import contextlib
import errno
import fcntl
import mmap
import os
import pickle
import socket

import pytest
import wire
from people import ALICE, BOB, CAROL, DAEMON, ROOT, Host, call, held, load, release, store

import tensorstash as ts
from waiting import wait_until


@pytest.fixture
def alice(people):
    yield people[ALICE]
    people[ALICE](release)


@pytest.fixture
def bob(people):
    yield people[BOB]
    people[BOB](release)


@pytest.fixture
def share(host, alice, name):
    return lambda access: alice(call, host.address, "share", name, user=BOB, access=access)


def restart(host):
    host.kill()
    host.start()


def test_two_users_have_one_name(host, alice, bob, name):
    alice(store, host.address, name, [1])
    alice(call, host.address, "share", name, everyone=True, access="write")
    with pytest.raises(ts.NotFound):
        bob(load, host.address, name)
    assert name not in bob(call, host.address, "list") + bob(call, host.address, "list", owner=BOB)

    bob(store, host.address, name, [2])
    assert [user(load, host.address, name) for user in (alice, bob)] == [[1], [2]]
    assert bob(load, host.address, name, owner=ALICE) == [1]
    bob(call, host.address, "delete", name)
    assert alice(load, host.address, name) == [1]


@pytest.mark.parametrize("admin", [ROOT, DAEMON])
def test_an_admins_bare_name_is_its_own(host, people, alice, name, admin):
    alice(store, host.address, name, [1])
    with pytest.raises(ts.NotFound):
        people[admin](call, host.address, "delete", name)
    assert name not in people[admin](call, host.address, "list", owner=admin)


def through_cache(address, name, source, key="1", **options):
    return list(ts.connect(address).cache(name, source, version=key, deterministic=False, **options))


def test_one_name_and_key_are_two_caches(host, alice, bob, name):
    for _ in range(2):
        assert bob(through_cache, host.address, name, [6, 6]) == [6, 6]
        assert alice(through_cache, host.address, name, [1, 2]) == [1, 2]


def test_only_a_writer_chooses_which_cache_a_name_means(host, alice, bob, share, name):
    for key in "12345":
        alice(through_cache, host.address, name, [key], key)
    share("read")
    assert bob(through_cache, host.address, name, ["never computed"], "1", owner=ALICE) == ["1"]
    assert alice(load, host.address, name) == ["5"]
    restart(host)
    assert alice(load, host.address, name) == ["5"]


def test_sharing_lasts_until_the_name_is_deleted(host, alice, bob, share, name):
    alice(store, host.address, name, [1])
    share("write")
    alice(store, host.address, name, [2], "replace")
    restart(host)
    bob(store, host.address, name, [3], "extend", owner=ALICE)
    assert bob(load, host.address, name, owner=ALICE) == alice(load, host.address, name) == [2, 3]
    assert alice(call, host.address, "info", name)["owner"] == str(ALICE)

    alice(call, host.address, "delete", name)
    with pytest.raises(ts.PermissionDenied):
        bob(store, host.address, name, [4], owner=ALICE)
    alice(store, host.address, name, [5])
    with pytest.raises(ts.PermissionDenied):
        bob(load, host.address, name, owner=ALICE)


def open_dataset(address, name, decode="mapped", **options):
    held["dataset"] = ts.connect(address, decode=decode).dataset(name, **options)
    return held["dataset"][0]


def read_held():
    return list(held["dataset"])


def read_copy():
    return list(pickle.loads(pickle.dumps(held["dataset"])))


def test_unsharing_reaches_a_replaced_version_and_outlasts_a_restart(host, alice, bob, share, name, decode):
    alice(store, host.address, name, [1])
    share("read")
    alice(open_dataset, host.address, name)
    bob(open_dataset, host.address, name, decode, owner=ALICE)
    alice(store, host.address, name, [2], "replace")
    assert bob(read_copy) == [1]
    share("none")
    for _ in range(2):
        with pytest.raises(ts.PermissionDenied):
            bob(read_copy if decode == "mapped" else read_held)
        restart(host)


def open_writer(address, name, mode="create", token=None, **options):
    held["writer"] = ts.connect(address, token=token).writer(name, mode, **options)


def write_more(element):
    held["writer"].append(element)
    held["writer"].flush()


@pytest.mark.parametrize("end", ["read", "none", "revoke"])
def test_a_writer_that_loses_its_right_stops_and_frees_the_name(host, alice, bob, share, name, end):
    alice(store, host.address, name, [1])
    share("write")
    bob(open_writer, host.tcp, name, "extend", host.token(BOB, name, write=True), owner=ALICE)
    bob(write_more, 2)
    host.command(BOB, "token", "revoke", name) if end == "revoke" else share(end)
    with pytest.raises(ts.AlreadyExists, match="unfinished, with 2 elements"):
        alice(open_writer, host.address, name, "extend")
    with pytest.raises(ts.PermissionDenied):
        bob(write_more, 3)
    alice(store, host.address, name, [], "resume")
    assert alice(load, host.address, name) == [1, 2]


def open_cache(address, name, token=None, **options):
    stash = ts.connect(address, token=token)
    held["cache"] = stash.cache(name, [1, 2], version="1", deterministic=False, **options)


def claim_all():
    with held["cache"]._shelf.filler() as filler:
        return filler.claim([0, 1])[0]


@pytest.mark.parametrize("end", ["none", "revoke"])
def test_the_claims_of_such_a_writer_end_too(host, alice, bob, share, name, end):
    alice(open_cache, host.address, name)
    share("write")
    bob(open_cache, host.tcp, name, host.token(BOB, name, write=True), owner=ALICE)
    assert (bob(claim_all), alice(claim_all)) == ([0, 1], [])
    host.command(BOB, "token", "revoke", name) if end == "revoke" else share(end)
    wait_until(lambda: alice(claim_all) == [0, 1], "the owner still waits for the other's claims")


def pickled(address, name, decode):
    stash = ts.connect(address, decode=decode)
    cache = stash.cache(f"{name} cache", [0, 0], version="1", deterministic=False, owner=ALICE)
    return pickle.dumps((stash.dataset(name, owner=ALICE), cache))


def unpickled(handles):
    return [list(handle) for handle in pickle.loads(handles)]


def test_a_pickled_handle_keeps_its_owner_and_carries_no_rights(host, people, alice, bob, name, decode):
    for user, value in [(alice, 1), (bob, 2)]:
        user(store, host.address, name, [value])
        user(open_cache, host.address, f"{name} cache")
    for shared in (name, f"{name} cache"):
        alice(call, host.address, "share", shared, user=BOB, access="write")
    handles = bob(pickled, host.address, name, decode)
    with pytest.raises(ts.PermissionDenied):
        people[CAROL](unpickled, handles)
    assert bob(unpickled, handles) == [[1], [0, 0]]
    assert alice(load, host.address, f"{name} cache") == [0, 0]
    assert bob(call, host.address, "info", f"{name} cache")["length"] == 0


def take_descriptors(path, version):
    """Keeps the index and the first segment, as the daemon passes them."""
    requests = {
        "index": wire.request(wire.OPEN, wire.field(2, version.encode()), wire.field(3, 1)),
        "segment": wire.request(wire.OPEN_SEGMENT, wire.field(1, version.encode()), wire.field(3, 1)),
    }
    with wire.Peer(path) as peer:
        for kind, request in requests.items():
            peer.sendall(request)
            _, [descriptor], _, _ = socket.recv_fds(peer, 1 << 16, 1)
            held[kind] = open(descriptor, "rb", buffering=0)  # noqa: SIM115


def ways_in(kind):
    """Those of the ways to change the file, or to see beside it, that work."""
    descriptor = held[kind].fileno()
    link = f"/proc/self/fd/{descriptor}"
    ways = {
        "read": lambda: os.pread(descriptor, 1, 0),
        "write": lambda: os.pwrite(descriptor, b"x", 0),
        "cut": lambda: os.ftruncate(descriptor, 0),
        "map": lambda: mmap.mmap(descriptor, 1, mmap.MAP_SHARED, mmap.PROT_WRITE),
        "reopen": lambda: os.open(link, os.O_RDWR),
        "reopen by name": lambda: os.open(os.readlink(link), os.O_RDONLY),
        "change the mode": lambda: os.fchmod(descriptor, 0o666),
        "change the time": lambda: os.utime(descriptor),
        "list": lambda: os.listdir(os.path.dirname(os.readlink(link))),
    }
    working = []
    for way, attempt in ways.items():
        try:
            attempt()
            working.append(way)
        except OSError as error:
            assert error.errno in (errno.EACCES, errno.EPERM, errno.EBADF, errno.EINVAL)
    return working


@pytest.fixture
def passed(host, alice, bob, share, name):
    """Bob has the descriptors of Alice's dataset. Gives its version."""
    alice(store, host.address, name, [1])
    share("read")
    version = alice(call, host.address, "info", name)["version"]
    bob(take_descriptors, host.socket, version)
    return version


def test_a_passed_descriptor_only_reads(bob, passed):
    assert [bob(ways_in, kind) for kind in ("index", "segment")] == [["read"], ["read"]]


def lock_all():
    for file in held.values():
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with contextlib.suppress(OSError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_reader_that_locks_holds_nobody_up_and_costs_nobody_a_lease(host, alice, bob, name, passed):
    bob(lock_all)
    assert alice(open_dataset, host.address, name) == 1
    bob(release)
    alice(store, host.address, name, [2], "replace")
    assert alice(read_copy) == [1]
    alice(release)
    wait_until(lambda: not list(host.versions.glob(f"{passed}*")), "the replaced version stays")


def segment_content():
    return os.pread(held["segment"].fileno(), 1 << 20, 0)


def drop_index():
    del held["index"]


def test_a_segment_without_its_lease_holds_no_space(host, alice, bob, name, passed):
    bob(drop_index)
    assert bob(segment_content)
    alice(call, host.address, "delete", name)
    wait_until(lambda: not bob(segment_content), "a deleted segment takes space that nobody is charged for")


def test_what_is_written_after_unsharing_is_in_no_file_that_was_passed(host, alice, bob, share, name):
    alice(open_writer, host.address, name, codec="none", filters=False)
    alice(write_more, b"while shared")
    share("read")
    bob(take_descriptors, host.socket, alice(call, host.address, "info", name)["version"])
    share("none")
    alice(write_more, b"afterwards")
    content = bob(segment_content)
    assert (b"while shared" in content, b"afterwards" in content) == (True, False)


def test_tokens_are_kept_only_as_hashes_and_outlast_a_restart(host, alice, name):
    kept, revoked = host.token(ALICE, name, write=True), host.token(ALICE, f"{name} revoked")
    store(host.tcp, name, [1], token=kept)
    reader = ts.connect(host.tcp, token=revoked).dataset(name)
    assert reader[0] == 1
    host.command(ALICE, "token", "revoke", f"{name} revoked")
    for _ in range(2):
        with pytest.raises(ts.PermissionDenied, match="revoked") as refusal:
            reader[0]
        assert load(host.tcp, name, kept) == alice(load, host.address, name) == [1]
        restart(host)

    texts = [str(shown).encode() for shown in (refusal.value, host.command(ROOT, "token", "ls"), reader)]
    texts += [path.read_bytes() for path in [host.log, *host.data.rglob("*")] if path.is_file()]
    assert name.encode() in host.log.read_bytes() and name.encode() in (host.data / "tokens").read_bytes()
    for secret in (kept[-32:], revoked[-32:]):
        assert not any(form in text for text in texts for form in (secret.encode(), bytes.fromhex(secret)))


def test_two_users_have_one_name_for_their_tokens(host, name):
    secrets = [host.token(user, name) for user in (ALICE, CAROL)]
    assert [token["user"] for token in host.command(CAROL, "token", "ls")] == [str(CAROL)]
    assert {token["user"] for token in host.command(ROOT, "token", "ls") if token["name"] == name} == {
        str(ALICE),
        str(CAROL),
    }
    host.command(CAROL, "token", "revoke", name)
    ts.connect(host.tcp, token=secrets[0]).close()
    with pytest.raises(ts.AlreadyExists):
        host.token(ALICE, name)


@pytest.mark.parametrize("whom", [{"user": "no such user"}, {"group": "no such group"}, {"user": -1}, {"user": 2**32}])
def test_sharing_with_nobody_is_refused(host, alice, name, whom):
    alice(store, host.address, name, [1])
    with pytest.raises(ts.InvalidArgument, match="there is no"):
        alice(call, host.address, "share", name, **whom)


def test_another_users_daemon_is_not_given_the_credentials_for_a_remote(host, monkeypatch):
    """Root can reach the folder's socket, and is an admin there."""
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "root's own")
    with pytest.raises(ts.PermissionDenied, match="another user's"):
        ts.serve(host.data, remote=f"file://{host.data.parent}/remote")
    assert not ts.serve(host.data).status()["remote"]


def test_root_starts_no_daemon_in_another_users_store(alice):
    with Host() as host:
        alice(store, host.address, "data", [1])
        host.stop()
        before = sorted(host.data.rglob("*"))
        with pytest.raises(ts.PermissionDenied, match=f'belongs to user "{DAEMON}"'):
            ts.serve(host.data)
        assert sorted(host.data.rglob("*")) == before
