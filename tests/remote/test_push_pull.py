import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cluster import (
    ELEMENT_BYTES,
    Gate,
    element,
    flip,
    in_process,
    in_thread,
    keys_in,
    kill_daemon,
    segments_in,
    write,
    write_in_segments,
)
from faulty_proxy import ALWAYS, error, lose_answer, pass_on, reset

import tensorstash as ts
from daemons import python_command
from sources import finish
from terminals import drawn_by
from waiting import wait_until

SEGMENT, MANIFEST = r"\.segment$", "/manifest$"
REFUSE = error(403, "AccessDenied")


def local_segments(stash):
    return sorted(Path(stash.status()["data_folder"]).glob("versions/*/*.segment"))


def held_bytes(stash):
    """Of its segments, without those of which nothing has been fetched."""
    return sum(len(path.read_bytes().rstrip(b"\0")) for path in local_segments(stash))


def test_a_dataset_goes_there_and_back(either_remote, host, objects):
    a, b = host("a"), host("b")
    write(a, range(50))
    assert a.push("d") > 50 * ELEMENT_BYTES
    assert (b.list(), b.list(remote=True), "d" in b, b.list()) == ([], ["d"], True, [])
    assert b.pull("d") > 50 * ELEMENT_BYTES
    published = objects.get("datasets/d/manifest")
    assert (a.push("d"), b.pull("d"), b.push("d"), objects.get("datasets/d/manifest")) == (0, 0, 0, published)

    a.delete("d", remote=True)
    assert (objects.keys(), a.list(remote=True), a.list()) == ([], [], ["d"])
    pulled = b.dataset("d")
    assert (keys_in(pulled), pulled.version, bool(pulled.verify())) == (list(range(50)), a.dataset("d").version, True)
    for call in (b.pull, lambda name: b.delete(name, remote=True), host("c").push):
        with pytest.raises(ts.NotFound, match="no dataset"):
            call("d")


def test_a_push_replaces_only_what_this_host_last_pushed_or_pulled(either_remote, host):
    a, b = host("a"), host("b")
    write(a, [1])
    write(b, [2])
    a.push("d")
    for call in (b.push, b.pull):
        with pytest.raises(ts.AlreadyExists, match="force"):
            call("d")
    assert keys_in(b.dataset("d")) == [2]
    b.pull("d", force=True)
    write(b, [3], "extend")
    kill_daemon(b)
    b.push("d")
    with pytest.raises(ts.AlreadyExists, match="has not pushed or pulled"):
        a.push("d")
    assert keys_in(host("c").dataset("d")) == [1, 3]
    a.push("d", force=True)
    b.pull("d")
    assert keys_in(b.dataset("d")) == [1]


@pytest.mark.parametrize("replacing", [False, True])
def test_of_two_racing_pushes_one_is_told(bucket, host, proxy, replacing):
    hosts = [host("a"), host("b")]
    if replacing:
        write(hosts[0], [9])
        hosts[0].push("d")
        hosts[1].pull("d")
    with Gate() as gate:
        proxy.inject(gate, 2, method="PUT", path=MANIFEST)
        pushes = []
        for number, stash in enumerate(hosts):
            write(stash, [number], "replace")
            pushes.append(in_thread(stash.push, "d"))
            gate.await_request()
    outcomes = [type(push.exception()) for push in pushes]
    assert set(outcomes) == {type(None), ts.AlreadyExists}
    assert keys_in(host("c").dataset("d")) == [outcomes.index(type(None))]


def test_neither_a_lost_answer_nor_new_sharing_makes_a_push_fail(bucket, host, proxy):
    a = host("a")
    write(a, [1])
    proxy.inject(lose_answer, method="PUT", path=MANIFEST)
    a.push("d")
    write(a, [2], "replace")
    with Gate() as gate:
        proxy.inject(gate, method="PUT", path=SEGMENT)
        push = in_thread(a.push, "d")
        gate.await_request()
        a.share("d", everyone=True)
    push.result()
    copy = host("b").dataset("d")
    assert (keys_in(copy), copy.info()["shared"]) == ([2], [{"everyone": True, "access": "read"}])


def test_ranks_that_all_push_or_pull_do_it_once(either_remote, host):
    a, b = host("a"), host("b")
    for mode in ("create", "replace"):
        write(a, range(100), mode)
        for call in (a.push, b.pull):
            moved = [future.result() for future in [in_thread(call, "d") for _ in range(4)]]
            assert moved.count(0) == 3


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_a_killed_push_publishes_nothing_and_goes_on(bucket, host, proxy, objects, victim, force):
    a, b = host("a"), host("b")
    write_in_segments(a, 4)
    with Gate(reset) as gate:
        proxy.inject(gate, method="PUT", path=SEGMENT)
        client = in_process({}, a.push, "d", force=force)
        gate.await_request()
        wait_until(lambda: sum(key.endswith(".sums") for key in objects.keys("datasets/")) == 4)
        assert ("d" in b, b.list(remote=True)) == (False, [])
        proxy.clear()
        if victim == "client":
            client.kill()
            finish(client, status=-9)
            wait_until(lambda: not objects.keys("datasets/d/markers/"))
            assert "d" not in b
            a.push("d", force=force)
        else:
            kill_daemon(a)
            finish(client)
    assert proxy.bytes_up < 12 * ELEMENT_BYTES
    assert keys_in(b.dataset("d")) == list(range(40))


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_a_killed_pull_goes_on(bucket, host, proxy, victim, kept):
    a, b = host("a"), host("b")
    write_in_segments(a, 4)
    a.push("d")
    if kept:
        write(b, [99])
    with Gate(reset) as gate:
        proxy.inject(gate, method="GET", path=SEGMENT)
        client = in_process({}, b.pull, "d", force=True)
        gate.await_request()
        wait_until(lambda: held_bytes(b) > (30 + kept) * ELEMENT_BYTES)
        proxy.clear()
        if victim == "client":
            client.kill()
        else:
            kill_daemon(b)
        finish(client, status=-9 if victim == "client" else 0)
    if victim == "client":
        b.pull("d", force=True)
    assert proxy.bytes_down < 12 * ELEMENT_BYTES
    assert (b.info("d")["from_remote"], keys_in(b.dataset("d"))) == (False, list(range(40)))


def test_an_extension_moves_only_what_is_new(either_remote, host):
    a, b, c = host("a"), host("b"), host("c")
    write(a, range(100))
    a.push("d")
    b.pull("d")
    write(c, [100], "extend")
    assert ELEMENT_BYTES < c.push("d") < 2 * ELEMENT_BYTES
    assert ELEMENT_BYTES < b.pull("d") < 2 * ELEMENT_BYTES
    assert keys_in(b.dataset("d")) == list(range(101))


@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_terminal_is_shown_progress(bucket, host, proxy, scratch, call):
    a = host("a")
    write_in_segments(a, 2)
    if call == "pull":
        a.push("d")
        a.delete("d")
    script = f"import sys, tensorstash as ts; ts.serve(sys.argv[1], remote=sys.argv[2]).{call}('d')"
    proxy.inject(lambda request: time.sleep(1) or pass_on(request), path=SEGMENT)
    command = python_command(script, scratch / "a", bucket)
    assert b"%" in drawn_by(lambda terminal: subprocess.run(command, stderr=terminal, check=True))


def test_listing_and_cleaning_do_not_harm_a_push_in_progress(bucket, host, proxy):
    a, b = host("a"), host("b")
    write_in_segments(a, 3)
    with Gate() as gate:
        proxy.inject(gate, method="PUT", path=MANIFEST)
        push = in_thread(a.push, "d")
        gate.await_request()
        assert (b.list(remote=True), b.clean_remote(older_than=0)) == ([], 0)
        b.delete("d", remote=True)
    push.result()
    assert keys_in(b.dataset("d")) == list(range(30))


def test_a_push_does_not_undo_a_deletion_beside_it(bucket, host, proxy, objects):
    a, b = host("a"), host("b")
    write(a, [1])
    a.push("d")
    write(a, [2], "extend")
    with Gate() as gate:
        proxy.inject(gate, method="PUT", path=MANIFEST)
        push = in_thread(a.push, "d")
        gate.await_request()
        b.delete("d", remote=True)
    with pytest.raises(ts.AlreadyExists, match="deleted"):
        push.result()
    assert b.clean_remote(older_than=0) > 2 * ELEMENT_BYTES
    assert objects.keys() == []


def test_a_push_waits_for_a_cleaning_that_would_take_its_pieces(bucket, host, proxy):
    a, b = host("a"), host("b")
    write(a, range(10))
    proxy.inject(REFUSE, method="PUT", path=MANIFEST)
    with pytest.raises(ts.PermissionDenied):
        a.push("d")
    with Gate() as gate:
        proxy.inject(gate, ALWAYS, method="DELETE", path="/data/")
        cleaning = in_thread(b.clean_remote, older_than=0)
        gate.await_request()
        looks = proxy.inject(pass_on, ALWAYS, method="GET", path="prefix=.*markers")
        push = in_thread(a.push, "d")
        wait_until(lambda: looks.hits >= 2 or push.done())
    assert min(cleaning.result(), push.result()) > 10 * ELEMENT_BYTES
    assert keys_in(b.dataset("d")) == list(range(10))


def test_cleaning_spares_a_replaced_version_for_a_while(either_remote, host, objects):
    a, b = host("a"), host("b")
    write_in_segments(a, 2)
    a.push("d")
    old = b.dataset("d")
    write(a, [7], "replace")
    a.push("d")
    assert a.clean_remote() == 0
    assert old[0]["key"] == 0
    assert a.clean_remote(older_than=0) > 20 * ELEMENT_BYTES
    with pytest.raises(ts.NotFound, match="deleted or replaced"):
        old[15]
    assert (len(segments_in(objects)), keys_in(b.dataset("d"))) == (1, [7])


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_dataset_is_not_pushed(host, damage):
    a = host("a")
    write(a, range(20))
    (path,) = local_segments(a)
    data = path.read_bytes()
    path.write_bytes(flip(data, len(data) // 2) if damage == "flip" else data[: len(data) // 2])
    if damage == "remove":
        path.unlink()
    with pytest.raises(ts.DataLoss, match="damaged here"):
        a.push("d")
    assert a.list(remote=True) == []


@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_damage_in_the_middle_of_a_push_is_not_published(host, bucket, proxy, damage):
    a = host("a")
    write(a, range(20))
    (path,) = local_segments(a)
    sound = path.read_bytes()

    def store_then_damage(request):
        answer = request.forward()
        with path.open("r+b") as file:
            file.write(flip(sound, len(sound) // 2)) if damage == "flip" else file.truncate(len(sound) // 2)
        request.answer(answer)

    proxy.inject(store_then_damage, method="PUT", path=path.stem)
    with pytest.raises(ts.DataLoss, match="damaged here"):
        a.push("d")
    assert a.list(remote=True) == []
    path.write_bytes(sound)
    a.push("d")
    assert keys_in(host("b").dataset("d")) == list(range(20))


def test_an_extension_of_a_damaged_dataset_does_not_spoil_the_remotes(host):
    a = host("a")
    write(a, range(20))
    a.push("d")
    local_segments(a)[0].unlink()
    write(a, [20], "extend")
    with pytest.raises(ts.DataLoss, match="damaged here"):
        a.push("d")
    assert keys_in(host("b").dataset("d")) == list(range(20))


def test_force_mends_either_side(host, objects):
    a, b = host("a"), host("b")
    write(a, range(20))
    a.push("d")
    (key,) = segments_in(objects)
    objects.put(key, flip(objects.get(key), 100_000))
    with pytest.raises(ts.DataLoss, match="force"):
        b.pull("d")
    a.push("d", force=True)
    b.pull("d")
    objects.put("datasets/d/manifest", b"damaged")
    with pytest.raises(ts.DataLoss, match="force"):
        a.push("d")
    assert a.clean_remote(older_than=0) == 0
    a.push("d", force=True)

    (path,) = local_segments(a)
    path.write_bytes(flip(path.read_bytes(), 100_000))
    a.pull("d", force=True)
    assert keys_in(a.dataset("d")) == keys_in(b.dataset("d")) == list(range(20))


@pytest.mark.parametrize("same_version", [False, True])
def test_a_failed_pull_hides_nothing_and_leaves_nothing(bucket, host, proxy, decode, same_version):
    a, b = host("a"), host("b", decode=decode)
    write(a, range(10))
    a.push("d")
    b.pull("d")
    if not same_version:
        write(a, range(10, 20), "replace")
        a.push("d")
    for path in local_segments(b)[0].parent.glob("*.sums"):
        path.unlink()
    proxy.inject(REFUSE, ALWAYS, method="GET", path="/data/")
    with pytest.raises(ts.PermissionDenied):
        b.pull("d", force=True)
    assert (b.list(), keys_in(b.dataset("d"))) == (["d"], list(range(10)))
    b.delete("d")
    assert b.list(filling=True) == []
    wait_until(lambda: not local_segments(b))


def test_awkward_names_stay_apart(either_remote, host):
    a, b = host("a"), host("b")
    names = ["a/b", "a", "..", ".a", "a.", "a b+%2F?#&", "é\\名", "!2e.", "a/manifest", "é" * 512, "x" * 1023 + "y"]
    names += ["x" * 1024]
    for number, name in enumerate(names):
        write(a, [number], name=name)
        a.push(name)
    a.delete(names.pop(1), remote=True)
    assert (b.list(remote=True), b.clean_remote(older_than=0)) == (sorted(names), 0)
    assert [keys_in(b.dataset(name)) for name in names] == [[0], *([number] for number in range(2, 12))]


def test_an_empty_dataset(either_remote, host):
    a, b = host("a"), host("b")
    write(a, [])
    a.push("d")
    assert list(b.dataset("d")) == []
    b.pull("d")
    assert (b.info("d")["from_remote"], list(b.dataset("d"))) == (False, [])


def test_a_segment_that_a_crash_left_unclosed(host, decode):
    a, b = host("a"), host("b", decode=decode)
    writer = a.writer("d")
    for key in range(10):
        writer.append(element(key))
    writer.flush()
    with pytest.raises(ts.Incomplete, match="sealed"):
        a.push("d")
    kill_daemon(a)
    with a.writer("d", "resume") as writer:
        writer.append(element(len(writer)))
    a.push("d")
    assert keys_in(b.dataset("d")) == list(range(11))
    b.pull("d")
    assert b.dataset("d").verify()


def test_a_huge_element(host):
    a, b = host("a"), host("b")
    huge = np.arange(200 << 17)
    with a.writer("d", codec="none", filters=False) as writer:
        for value in (1, huge, 2):
            writer.append(value)
    assert a.push("d") > 200 << 20
    copy = b.dataset("d")
    assert (copy[2], np.array_equal(copy[1], huge), copy[0]) == (2, True, 1)


def test_a_slow_file_server_does_not_pass_for_a_dead_one(remote, host, daemons, scratch, clock, slow_disk):
    address = f"unix:{scratch}/socket"
    environment = clock.environment | slow_disk.environment(clock.environment)
    daemons.launch(scratch / "here", address, "--remote", remote, **environment)
    here = ts.connect(address)
    write(here, range(1000))
    slow_disk.crawl()
    with clock.stopped():
        assert here.push("d") > 16 << 20
    assert keys_in(host("there").dataset("d")) == list(range(1000))
