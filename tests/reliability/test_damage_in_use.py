import json
import os
import shutil
import subprocess

import pytest
import torch
from rig import KIB, element, is_element, keys_in, write

import tensorstash as ts
from waiting import PATIENCE_SECONDS

LENGTH = 60


def flip_a_byte_of(segment, key, size):
    offset = segment.read_bytes().index(element(key, size)["data"][size // 2 :][:32].tobytes())
    with segment.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def damaged_indices(dataset, size):
    """Every other element must be the original, and each error must name the dataset and the element."""
    damaged = []
    for index in range(len(dataset)):
        try:
            assert is_element(dataset[index], index, size)
        except ts.DataLoss as error:
            assert '"photos"' in str(error) and f"element {index} " in str(error)
            damaged.append(index)
    return damaged


def command(daemon, *arguments, status):
    program = shutil.which("tensorstash")
    assert program, "the tensorstash command is not on $PATH"
    done = subprocess.run(
        [program, "--address", daemon.address, "--json", *arguments], capture_output=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == status, done
    return json.loads(done.stdout)


@pytest.fixture(params=[1 * KIB, 10 * KIB], ids=["small", "chunked"])
def size(request, daemon):
    write(daemon.connect(), "photos", range(LENGTH), request.param, codec="none", filters=False)
    return request.param


def test_a_flipped_bit_costs_one_element(daemon, size, decode):
    flip_a_byte_of(*daemon.files_of("photos", "*.segment"), 17, size)
    dataset = daemon.connect(decode).dataset("photos")
    assert damaged_indices(dataset, size) == [17]
    with pytest.raises(ts.DataLoss, match="element 17 "):
        dataset.batch([3, 17, 40])
    with pytest.raises(ts.DataLoss, match="element 17 "):
        list(dataset.loader(8))


def test_a_segment_cut_while_open_costs_only_its_tail(daemon, size, decode):
    dataset = daemon.connect(decode).dataset("photos")
    assert damaged_indices(dataset, size) == []
    (segment,) = daemon.files_of("photos", "*.segment")
    os.truncate(segment, 30 * size + size // 2)
    damaged = damaged_indices(dataset, size)
    assert damaged in (list(range(29, LENGTH)), list(range(30, LENGTH)))
    daemon.kill()
    daemon.start()
    assert damaged_indices(daemon.connect(decode).dataset("photos"), size) == damaged


@pytest.mark.parametrize("used_before_the_fork", [False, True])
def test_a_segment_cut_under_a_dataloader_worker_is_data_loss(daemon, size, used_before_the_fork):
    dataset = daemon.connect().dataset("photos")
    if used_before_the_fork:
        dataset[0]
    loader = torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=1, timeout=PATIENCE_SECONDS)
    batches = iter(loader)
    keys = next(batches)["key"].tolist()
    os.truncate(*daemon.files_of("photos", "*.segment"), 30 * size + size // 2)
    with pytest.raises(ts.DataLoss, match=r'"photos".*element \d+ |element \d+ .*"photos"'):
        for batch in batches:
            keys += batch["key"].tolist()
    batches._shutdown_workers()  # Left to the garbage collector, this takes torch five seconds.
    assert keys == list(range(28))


@pytest.mark.parametrize("while_open", [False, True])
@pytest.mark.parametrize("damage", ["deleted", "emptied", "zeroed", "reversed"])
def test_a_lost_index_is_rebuilt(daemon, decode, damage, while_open):
    stash = daemon.connect(decode)
    for first in range(0, LENGTH, 20):
        write(stash, "photos", range(first, first + 20), mode="extend")
    (index,) = daemon.files_of("photos", "index")
    if while_open:
        dataset = stash.dataset("photos")
        dataset[0]
    entries = memoryview(index.read_bytes()).cast("Q")
    if damage == "deleted":
        index.unlink()
    else:
        index.write_bytes({"emptied": b"", "zeroed": bytes(entries.nbytes), "reversed": bytes(entries[::-1])}[damage])
    assert keys_in(dataset if while_open else stash.dataset("photos")) == list(range(LENGTH))
    assert stash.dataset("photos").verify()


def test_a_missing_segment_is_not_a_shorter_dataset(daemon, decode):
    stash = daemon.connect(decode)
    write(stash, "photos", range(20), KIB)
    (first,) = daemon.files_of("photos", "*.segment")
    write(stash, "photos", range(20, LENGTH), KIB, mode="extend")
    lost = daemon.files_of("photos", first.name) + daemon.files_of("photos", "index")
    daemon.stop()
    for path in lost:
        path.unlink()
    daemon.start()
    dataset = stash.dataset("photos")
    assert len(dataset) == LENGTH
    assert damaged_indices(dataset, KIB) == list(range(20))


def test_verify_lists_the_damage_and_salvage_keeps_the_rest(daemon, size):
    assert command(daemon, "verify", status=0)["ok"]
    for key in [0, 17, LENGTH - 1]:
        flip_a_byte_of(*daemon.files_of("photos", "*.segment"), key, size)
    (report,) = command(daemon, "verify", "photos", status=1)["datasets"]
    assert [bad["index"] for bad in report["bad_elements"]] == [0, 17, LENGTH - 1]
    assert command(daemon, "salvage", "photos", "saved", status=0)["copied"] == LENGTH - 3
    assert keys_in(daemon.connect().dataset("saved"), size) == [key for key in range(1, LENGTH - 1) if key != 17]
    assert command(daemon, "verify", "saved", status=0)["ok"]
