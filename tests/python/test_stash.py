"""Reaching a daemon, and its names."""

import concurrent.futures
import multiprocessing
import os
import pickle
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import tensorstash as ts
from daemons import PROGRAM, reserve_port, run_python, stop
from waiting import PATIENCE_SECONDS

NOBODY = 65534


@pytest.fixture
def public_folder():
    """With a short path, for sockets, and open to other users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def write(stash, name, elements):
    with stash.writer(name) as writer:
        writer.append_batch(elements)


def test_serve_joins_the_daemon_that_is_there(daemons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    folder = Path("longer than a socket's path " * 5, "stash")
    with daemons.serve(folder) as stash:
        write(stash, "a", [1])
        pid = stash.status()["pid"]
    monkeypatch.chdir("/")
    monkeypatch.setenv("TENSORSTASH_ADDRESS", stash.address)
    for other in (stash, ts.serve(tmp_path / folder), ts.connect(), pickle.loads(pickle.dumps(stash))):
        assert (other.status()["pid"], other.list()) == (pid, ["a"])
    assert stash.address in repr(stash)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_reader_outlives_its_daemon_and_a_writer_resumes(daemons, tmp_path, decode, how):
    stash = daemons.serve(tmp_path, decode=decode)
    write(stash, "sealed", [1, 2])
    dataset = stash.dataset("sealed")
    writer = stash.writer("filling")
    writer.append("flushed")
    writer.flush()
    stop(stash.status()["pid"], how)
    assert list(dataset) == [1, 2]
    with pytest.raises(ts.Unavailable):
        writer.append("lost")
        writer.close()
    with stash.writer("filling", mode="resume") as writer:
        assert len(writer) == 1
    assert list(stash.dataset("filling")) == ["flushed"]


def test_any_name_stays_inside_the_folder(daemons, tmp_path):
    names = [
        "a",
        "A",
        "a/b",
        "a/",
        "/",
        ".",
        "..",
        "../../out",
        " ",
        "-x",
        "数据 🙂",
        "é",
        "e\u0301",
        "%2F",
        "n" * 1024,
    ]
    stash = daemons.serve(tmp_path / "in" / "stash")
    for name in names:
        write(stash, name, [name])
    assert stash.list() == sorted(names)
    assert [stash.dataset(name)[0] for name in names] == names
    assert os.listdir(tmp_path) == ["in"] and os.listdir(tmp_path / "in") == ["stash"]
    for name, error in [
        *((name, ts.InvalidArgument) for name in ("", "a\0b", "a\nb", "\udc80")),
        ("n" * 1025, ts.OutOfRange),
        (b"a", TypeError),
        (None, TypeError),
    ]:
        with pytest.raises(error, match="name"):
            stash.writer(name)


def test_delete(daemons, tmp_path, decode):
    stash = daemons.serve(tmp_path, decode=decode)
    write(stash, "gone", [1, 2])
    reader = stash.dataset("gone")
    pickled = pickle.dumps(reader)
    stash.delete("gone")
    assert ("gone" in stash, stash.list(), list(reader)) == (False, [], [1, 2])
    for use in (stash.dataset, stash.info, stash.delete):
        with pytest.raises(ts.NotFound, match="gone"):
            use("gone")
    del reader
    write(stash, "gone", ["newer"])
    stop(stash.status()["pid"])
    with pytest.raises(ts.NotFound):
        pickle.loads(pickled)[0]


def test_no_daemon_and_bad_addresses(public_folder):
    with pytest.raises(ts.Unavailable, match="absent"):
        ts.connect(f"unix:{public_folder}/absent")
    with pytest.raises(ts.InvalidArgument, match="unix:"):
        ts.connect("nonsense")
    with pytest.raises(ts.InvalidArgument, match="mapped"):
        ts.connect(f"unix:{public_folder}/absent", decode="gpu")
    (public_folder / "file").touch()
    with pytest.raises(ts.Error, match="file"):
        ts.serve(public_folder / "file")


def test_errors_share_a_base_and_can_be_pickled(stash):
    with pytest.raises(ts.Error) as caught:
        stash.dataset("absent")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args) == (ts.NotFound, caught.value.args)


def test_tcp_needs_a_token(public_folder, daemons, decode):
    address = f"tcp://127.0.0.1:{reserve_port()}"
    daemons.launch(public_folder / "data", f"unix:{public_folder}/socket", "--listen", address)
    command = ["tensorstash", "--address", f"unix:{public_folder}/socket", "token", "create", "trainer", "--write"]
    token = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for wrong in (None, token.strip()[:-1]):
        with pytest.raises(ts.PermissionDenied, match="token"):
            ts.connect(address, token=wrong)
    stash = ts.connect(address, token=token, decode=decode)
    write(stash, "remote", [b"x" * 5_000_000, b"y"])
    dataset = stash.dataset("remote")
    saved = pickle.dumps(dataset)
    assert list(pickle.loads(saved)) == [b"x" * 5_000_000, b"y"]
    assert token.strip() not in repr(stash) and token.strip().encode() not in saved
    if decode != "mapped":
        return
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.raises(ts.PermissionDenied, match=r"no token.*TENSORSTASH_TOKEN"):
            pool.submit(pickle.loads, saved).result()
        assert pool.submit(dataset.__getitem__, 1).result() == b"y"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_reach_an_embedded_daemon(public_folder, daemons):
    embedded = daemons.serve(public_folder / "embedded")
    script = f"""
        import os, sys, tensorstash as ts
        os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
        try:
            ts.connect(sys.argv[1]).list()
        except ts.Error as error:
            print(type(error).__name__)
    """
    assert run_python(script, embedded.address) == "PermissionDenied"


def test_a_second_daemon_is_refused_and_sigterm_stops_the_first_cleanly(public_folder, daemons):
    first = daemons.launch(public_folder / "data", f"unix:{public_folder}/first")
    command = [PROGRAM, "--data", public_folder / "data", "--listen", f"unix:{public_folder}/second"]
    second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert second.returncode != 0 and "another daemon" in second.stderr
    stash = ts.connect(f"unix:{public_folder}/first")
    write(stash, "kept", [1])
    open_writer = stash.writer("open")
    open_writer.append(1)
    first.terminate()
    assert first.wait(PATIENCE_SECONDS) == 0
    with pytest.raises(ts.Unavailable):
        stash.list()
    daemons.launch(public_folder / "data", f"unix:{public_folder}/first")
    assert list(stash.dataset("kept")) == [1]
