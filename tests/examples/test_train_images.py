import re

import torch

COUNT, GLOBAL_BATCH_SIZE, EPOCHS = 400, 8, 2
PIPE_BYTES = 4096


def files_by_step(output, rank=0):
    return [files.split() for files in re.findall(rf"^epoch \d+ rank {rank} loss \S+: (.*)\n", output, re.MULTILINE)]


def test_two_ranks_are_killed_mid_epoch_and_one_goes_on_in_the_same_order(start, pictures, stash, tmp_path):
    folder = pictures(COUNT)

    # An epoch prints several times what the pipe holds, so the ranks cannot finish it before they are killed.
    killed = start("train_images.py", folder, ranks=2, pipesize=PIPE_BYTES)
    output = ""
    while len(files_by_step(output)) < 8:
        line = killed.stdout.readline().decode()
        assert line, "the run ended by itself"
        output += line
    killed.kill()
    output += killed.communicate(timeout=60)[0].decode()
    first = [left + right for left, right in zip(files_by_step(output, 0), files_by_step(output, 1), strict=False)]

    state = torch.load(tmp_path / "checkpoint.pt")["loader"]
    assert state["epoch"] == 0 and 0 < state["position"] < COUNT
    kept = state["position"] // GLOBAL_BATCH_SIZE

    rest = files_by_step(start("train_images.py", folder).output())
    unbroken = files_by_step(start("train_images.py", folder, "--checkpoint", "unbroken.pt").output())

    assert len(first) >= 7 and first == unbroken[: len(first)]
    assert kept <= len(first) + 1  # Rank 1 may not have printed the last step.
    assert rest == unbroken[kept:]
    order = [file for files in unbroken for file in files]
    assert sorted(order) == sorted([str(path.relative_to(folder)) for path in folder.rglob("*.jpg")] * EPOCHS)
    assert order[:COUNT] != order[COUNT:]
    assert stash.info("pictures")["length"] == COUNT

    # Only the same augmentations lead to the same weights.
    weights = [torch.load(tmp_path / name)["model"] for name in ("checkpoint.pt", "unbroken.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)
