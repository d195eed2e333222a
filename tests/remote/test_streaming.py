"""What a read-through copy fetches, keeps and evicts."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faulty_proxy import ALWAYS, damage_download, pass_on

import tensorstash as ts
from daemons import stop
from waiting import PATIENCE_SECONDS, wait_until

KiB, MiB = 2**10, 2**20
BLOCK = 64 * KiB
ELEMENT = 16 * KiB
PER_MiB = MiB // ELEMENT
NOISE = np.random.default_rng(0).integers(0, 256, MiB, np.uint8)


def payload(i):
    return NOISE[i * 31 :][:ELEMENT]


def write(stash, name, mebibytes, *, segments=1, first=0):
    """Elements that do not compress."""
    for part in np.array_split(np.arange(first, first + mebibytes * PER_MiB), segments):
        with stash.writer(name, mode="extend" if part[0] else "create") as writer:
            writer.append_batch({"i": part, "x": np.stack([payload(i) for i in part])})


def publish(host, mebibytes, *, name="data", segments=1):
    """Returns how many bytes it takes."""
    source = host("source")
    write(source, name, mebibytes, segments=segments)
    source.push(name)
    return source.info(name)["disk_bytes"]


def checked(batch):
    assert all(np.array_equal(x, payload(i)) for i, x in zip(batch["i"], batch["x"], strict=True))
    return batch["i"].tolist()


def read_epoch(dataset, after_batch=lambda: None, batch_size=32, shuffle=False, **options):
    seen = []
    for batch in dataset.loader(batch_size, shuffle=shuffle, **options):
        seen += checked(batch)
        after_batch()
    assert sorted(seen) == list(range(len(dataset)))


def du(folder):
    files = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files[status.st_ino] = status.st_blocks * 512
    return sum(files.values())


def segment_in(folder):
    (path,) = folder.rglob("*.segment")
    return path


def flip(path, offset):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


def is_mapped(folder):
    with open("/proc/self/maps") as maps:
        return any(str(folder) in line and ".segment" in line for line in maps)


@pytest.fixture
def received(bucket, proxy):
    """Makes the remote a bucket. Calling it gives the bytes that have come from there."""
    return lambda: proxy.bytes_down


@pytest.fixture
def small_host(daemons, remote, scratch):
    """A Stash in `scratch / "small"`, with a limit on its space."""

    def launch(mebibytes):
        (scratch / "small.toml").write_text(f'[space]\ntotal = "{mebibytes}MiB"\n')
        address = f"unix:{scratch}/small.sock"
        daemons.launch(scratch / "small", address, "--config", scratch / "small.toml", "--remote", remote)
        return ts.connect(address)

    return launch


def test_the_first_batch_needs_only_a_small_part(host, bucket, proxy):
    size = publish(host, 48)
    released = threading.Event()

    def hold_large_ranges(request):
        first, _, last = request.headers.get("range", "bytes=0-0")[6:].partition("-")
        if int(last) - int(first) > MiB:
            released.wait()
        pass_on(request)

    proxy.clear()
    proxy.inject(hold_large_ranges, ALWAYS)
    batches = iter(host("a").dataset("data").loader(8, shuffle=True))
    try:
        assert len(checked(next(batches))) == 8
        assert proxy.bytes_down < size / 8
    finally:
        released.set()
    # To the end, or a batch that is being read ahead would start the daemon again once it has been stopped.
    assert sum(len(checked(batch)) for batch in batches) == 48 * PER_MiB - 8


def test_a_peek_does_not_download_everything(host, received):
    size = publish(host, 64)
    dataset = host("a").dataset("data")
    assert [dataset[i]["i"] for i in (0, 2000, 4095)] == [0, 2000, 4095]
    assert received() < 10 * BLOCK

    # This many set off the filling, which goes only so far.
    checked(dataset.batch(range(50, 4096, 128)))
    wait_until(lambda: received() > 32 * MiB)
    time.sleep(0.2)
    assert received() < 0.7 * size


def test_each_byte_is_fetched_once_however_many_ask(host, bucket, proxy):
    size = publish(host, 12, segments=3)
    address = host("a").address
    proxy.clear()

    def work(number):
        dataset = ts.connect(address, decode=("mapped", "client", "daemon")[number % 3]).dataset("data")
        read_epoch(dataset, batch_size=4, shuffle=(True, False, "blocks", True)[number % 4], seed=number)

    with ThreadPoolExecutor(6) as workers:
        list(workers.map(work, range(6)))
    assert 0.98 * size < proxy.bytes_down < 1.01 * size


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_fetches_nothing_again(host, received, how):
    size = publish(host, 12, segments=2)
    stash = host("a")
    dataset = stash.dataset("data")
    for i in range(0, len(dataset), 40):
        assert dataset[i]["i"] == i
    before = received()
    assert MiB < before < size / 2
    stop(stash.status()["pid"], how)
    read_epoch(dataset, shuffle=True)
    assert 0.98 * size < received() < 1.01 * size


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_a_copy_that_has_been_read_becomes_whole_and_is_mapped(host, scratch, shuffle):
    source = host("source")
    # The table of contents, which no reader needs, has blocks to itself.
    with source.writer("data") as writer:
        writer.append_batch(np.arange(200_000))
    source.push("data")
    dataset = host("a").dataset("data")
    assert sum(map(len, dataset.loader(1000, shuffle=shuffle))) == 200_000
    wait_until(lambda: dataset[7] == 7 and is_mapped(scratch / "a"))


def test_ranks_of_a_block_shuffle_fetch_little_more_than_their_share(host, received):
    size = publish(host, 32)
    dataset = host("a").dataset("data")
    for batch in dataset.loader(32, shuffle="blocks", window=4 * MiB, rank=1, world_size=4):
        checked(batch)
    assert received() < 1.25 * size / 4


@pytest.mark.parametrize("how", ["select", "slice of a select", "select of a select"])
def test_a_random_split_costs_a_rank_little_more_than_its_share(host, how):
    size = publish(host, 32)
    order = np.random.default_rng(0).permutation(32 * PER_MiB)
    kept = len(order) * 19 // 20
    seen = []
    for rank in range(2):
        stash = host(f"rank {rank}")
        dataset = stash.dataset("data")
        split = {
            "select": dataset.select(order[:kept]),
            "slice of a select": dataset.select(order)[:kept],
            "select of a select": dataset.select(order).select(np.arange(kept)),
        }[how]
        seen += [i for batch in split.loader(32, shuffle="blocks", rank=rank, world_size=2) for i in checked(batch)]
        assert stash.status()["counters"]["remote_received_bytes"] < 1.25 * (size * 19 / 20) / 2
    assert sorted(seen) == sorted(order[:kept])


@pytest.mark.parametrize("weights", [None, [3, 1]], ids=["whole", "partly"])
def test_a_mix_costs_a_rank_little_more_than_its_share(host, weights):
    size = publish(host, 48) + publish(host, 16, name="other")
    stash = host("a")
    length = None if weights is None else 32 * PER_MiB
    mixed = ts.mix([stash.dataset("data"), stash.dataset("other")], weights, length)
    seen = [i for batch in mixed.loader(32, shuffle="blocks", rank=1, world_size=2) for i in checked(batch)]
    assert len(seen) == len(mixed) // 2
    assert stash.status()["counters"]["remote_received_bytes"] < 1.25 * size * len(seen) / (64 * PER_MiB)


@pytest.mark.parametrize("loss", ["a changed byte", "a file that is back before the end", "one that is back after it"])
def test_an_element_that_is_put_again_after_damage_counts_once(host, scratch, loss):
    stash = host("a")
    writer = stash.writer("data", length=20)
    for i in range(10):
        writer.put(i, {"i": i, "x": payload(i)[:1000]})
    writer.flush()
    stop(stash.status()["pid"], signal.SIGKILL)
    segment = segment_in(scratch / "a")
    flip(segment, 5500) if loss == "a changed byte" else segment.rename(scratch / "away")

    stash = host("a")
    with stash.writer("data", length=20, mode="resume") as again:
        missing = list(again.missing())
        assert len(missing) == (11 if loss == "a changed byte" else 20)
        for i in missing[:-1]:
            again.put(i, {"i": i, "x": payload(i)[:1000]})
    stop(stash.status()["pid"])
    if loss == "a file that is back before the end":
        (scratch / "away").rename(segment)

    stash = host("a")
    with stash.writer("data", length=20, mode="resume") as last:
        last.put(19, {"i": 19, "x": payload(19)[:1000]})
    if not segment.exists():
        (scratch / "away").rename(segment)
    stash.push("data")
    for reader in (stash, host("b")):
        batches = reader.dataset("data").loader(4, shuffle="blocks")
        assert sorted(i for batch in batches for i in batch["i"]) == list(range(20))


def test_a_lone_rank_of_a_block_shuffle_fetches_many_windows_ahead(host):
    size = publish(host, 64)
    stash = host("a")
    batches = iter(stash.dataset("data").map(dict).loader(32, shuffle="blocks"))
    seen = checked(next(batches))
    wait_until(lambda: stash.status()["counters"]["remote_received_bytes"] > 0.98 * size)
    assert sorted(seen + [i for batch in batches for i in checked(batch)]) == list(range(64 * PER_MiB))


def test_the_stored_order_of_a_window_takes_one_round_trip(host, bucket, proxy):
    segments, length = 6, 300_000  # More than one reply holds.
    source = host("source")
    parts = np.array_split(np.random.default_rng(0).permutation(length), segments)
    with contextlib.ExitStack() as stack:
        for writer, part in [(stack.enter_context(source.writer("data", length=length)), part) for part in parts]:
            writer.put_batch(part, part)
    source.push("data")

    # No table of contents is given until most have been asked for.
    together = threading.Barrier(segments - 1, timeout=PATIENCE_SECONDS)

    def wait_for_the_others(request):
        together.wait()
        pass_on(request)

    proxy.inject(wait_for_the_others, together.parties, path=r"\.segment$")
    seen = np.concatenate(list(host("a").dataset("data").loader(10_000, shuffle="blocks", window=64 * MiB)))
    assert not together.broken
    assert np.array_equal(np.sort(seen), np.arange(length))


@pytest.mark.parametrize("options", [{"shuffle": False}, {"shuffle": "blocks", "window": 4 * MiB}], ids=str)
def test_a_dataset_larger_than_the_room_is_read_within_it(host, received, small_host, scratch, options):
    size = publish(host, 48, segments=4)
    stash = small_host(12)
    dataset = stash.dataset("data")

    def check_limit():
        # Twice, since a sum that is made while blocks come and go can count both.
        assert min(du(scratch / "small") for _ in range(2)) <= 12 * MiB + BLOCK

    read_epoch(dataset, check_limit, **options)
    assert received() < 1.25 * size
    assert abs(stash.info("data")["local_bytes"] - du(scratch / "small")) < BLOCK


def test_readers_take_turns_with_very_little_room(host, small_host):
    publish(host, 8)
    dataset = small_host(1).dataset("data")
    with ThreadPoolExecutor(4) as workers:
        batches = np.random.default_rng(0).permutation(len(dataset)).reshape(4, -1)
        assert list(workers.map(lambda batch: checked(dataset.batch(batch)), batches)) == batches.tolist()


def test_an_element_that_cannot_fit_is_refused(host, small_host):
    source = host("source")
    with source.writer("data") as writer:
        writer.append(np.random.default_rng(0).bytes(3 * MiB))
    source.push("data")
    with pytest.raises(ts.ResourceExhausted, match="limit"):
        small_host(2).dataset("data")[0]


def test_copies_are_evicted_piecewise_and_kept_datasets_stay(host, received, small_host, scratch):
    publish(host, 4, name="pulled")
    size = publish(host, 10, segments=5)
    stash = small_host(20)
    stash.pull("pulled")
    write(stash, "written", 2)
    read_epoch(ts.connect(stash.address, decode="client").dataset("data"))

    write(stash, "later", 6)
    assert size / 10 < stash.info("data")["local_bytes"] < 8 * MiB
    assert du(scratch / "small") <= 20 * MiB
    before = received()
    for name in ("pulled", "written", "later"):
        read_epoch(stash.dataset(name))
    assert received() == before
    read_epoch(stash.dataset("data"))


def test_a_copy_that_was_whole_is_not_taken_as_whole_after_an_eviction_and_a_kill(host, small_host, scratch):
    publish(host, 8, segments=4)
    stash = small_host(12)
    read_epoch(ts.connect(stash.address, decode="client").dataset("data"), shuffle=True)
    write(stash, "later", 6)
    stop(stash.status()["pid"], signal.SIGKILL)
    dataset = host("small").dataset("data")
    assert dataset[0]["i"] == 0
    assert not is_mapped(scratch / "small")
    read_epoch(dataset)


def test_an_extended_dataset_shares_whole_segments_with_its_old_copy(host, received):
    publish(host, 8)
    stash = host("a")
    old = stash.dataset("data")
    read_epoch(old, shuffle=True)
    before = received()
    write(host("source"), "data", 1, first=len(old))
    host("source").push("data")
    read_epoch(stash.dataset("data"), shuffle=True)
    assert received() - before < 1.2 * MiB


def test_an_old_and_a_new_copy_are_both_read_with_little_room(host, small_host, scratch):
    publish(host, 24, segments=2)
    stash = small_host(16)
    old = stash.dataset("data")
    checked(old.batch(range(5 * PER_MiB)))
    write(host("source"), "data", 1, first=len(old))
    host("source").push("data")
    new = stash.dataset("data")
    for dataset in (new, old, new):
        read_epoch(dataset)
        assert du(scratch / "small") <= 16 * MiB + BLOCK


@pytest.mark.parametrize("restarts", [False, True])
def test_a_damaged_local_block_heals(host, received, scratch, decode, restarts):
    publish(host, 4)
    stash = host("a", decode=decode)
    dataset = stash.dataset("data")
    read_epoch(dataset, shuffle=True)
    if restarts:
        stop(stash.status()["pid"])
    before = received()
    flip(segment_in(scratch / "a"), 2 * MiB + 100)
    read_epoch(dataset)
    assert received() - before == BLOCK
    assert segment_in(scratch / "a").read_bytes() == segment_in(scratch / "source").read_bytes()


def test_a_pull_verifies_a_whole_copy_before_it_keeps_it(host, scratch):
    publish(host, 4)
    stash = host("a")
    read_epoch(stash.dataset("data"), shuffle=True)
    stop(stash.status()["pid"])
    flip(segment_in(scratch / "a"), MiB)
    stash.pull("data")
    assert segment_in(scratch / "a").read_bytes() == segment_in(scratch / "remote").read_bytes()


def test_a_block_that_is_damaged_on_the_way_is_fetched_again(host, bucket, proxy):
    publish(host, 1)
    rules = [proxy.inject(damage_download, path=path) for path in (r"\.segment$", r"\.segment\.sums$")]
    assert host("a").dataset("data")[9]["i"] == 9
    assert [rule.hits for rule in rules] == [1, 1]


@pytest.mark.parametrize("order", ["forwards", "shuffled"])
def test_a_damaged_remote_block_costs_only_its_elements_and_is_never_kept(host, scratch, order):
    publish(host, 6)
    damaged, offset = segment_in(scratch / "remote"), 3 * MiB + BLOCK
    flip(damaged, offset + 100)
    stash = host("a")
    dataset = stash.dataset("data")
    lost = []
    for i in range(len(dataset)) if order == "forwards" else np.random.default_rng(0).permutation(len(dataset)):
        try:
            checked(dataset.batch([i]))
        except ts.DataLoss as error:
            assert "push the dataset again" in str(error)
            lost.append(i)
    # A block has parts of five, and the index tells only roughly where the next one begins.
    assert 5 <= len(lost) == max(lost) - min(lost) + 1 <= 6
    assert segment_in(scratch / "a").read_bytes()[offset : offset + BLOCK] == bytes(BLOCK)
    with pytest.raises(ts.DataLoss):
        stash.pull("data")

    flip(damaged, offset + 100)
    read_epoch(dataset)


def test_a_block_that_is_damaged_in_both_places_costs_only_its_elements(host, scratch):
    publish(host, 4)
    dataset = host("a").dataset("data")
    read_epoch(dataset, shuffle=True)
    for place in ("a", "remote"):
        flip(segment_in(scratch / place), 100 * ELEMENT + ELEMENT // 2)
    with pytest.raises(ts.DataLoss):
        dataset[100]
    checked(dataset.batch([*range(90), *range(110, len(dataset))]))
