"""What test_torchrun.py has torchrun start: job.py TASK FOLDER REMOTE OUTPUT."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import tensorstash as ts

task, folder, remote, output = sys.argv[1:]
INPUTS, EACH, STEPS_BEFORE_LOSS = 60, 10, 7


def make(number):
    print("making", number, flush=True)
    for key in range(EACH * number, EACH * (number + 1)):
        yield {"key": key, "x": np.random.default_rng(key).random(2000, np.float32)}


def fill(stash):
    """With a length that the ranks do not divide, so the sampler repeats some indices."""
    sampler = torch.utils.data.DistributedSampler(range(101))
    for run in (0, 1):
        with stash.writer("features", "replace", length=101) as writer:
            for index in sampler:
                writer.put(index, (run, index))
        dist.barrier()
        assert list(stash.dataset("features")) == [(run, index) for index in range(101)]
        built = stash.build("built", make, range(INPUTS), 1, mode="replace")
        assert [element["key"] for element in built] == list(range(INPUTS * EACH))
        dist.barrier()


def train(stash):
    loader = stash.build("built", make, range(INPUTS), 1).loader(8, shuffle="blocks", window=1 << 20, as_torch=True)
    weights = torch.zeros(2000, requires_grad=True)
    checkpoint = Path(output, "checkpoint")
    is_resumed = checkpoint.exists()
    if is_resumed:
        saved = torch.load(checkpoint)
        loader.load_state_dict(saved["loader"])
        weights = saved["weights"]
    seen = []
    for step, batch in enumerate(loader, 1):
        # So the weights end as the sum of all that was trained on.
        (gradient,) = torch.autograd.grad(-(batch["x"] @ weights).sum(), weights)
        dist.all_reduce(gradient)
        weights.data -= gradient
        seen += batch["key"].tolist()
        if step == STEPS_BEFORE_LOSS and not is_resumed:
            save(seen, weights, loader)
            seen = []
        if step == STEPS_BEFORE_LOSS + 2 and not is_resumed:
            print("past the checkpoint", flush=True)
            signal.pause()
    save(seen, weights, loader)


def save(seen, weights, loader):
    Path(output, f"seen-{dist.get_world_size()}-{dist.get_rank()}").write_text(json.dumps(seen))
    if dist.get_rank() == 0:
        torch.save({"weights": weights, "loader": loader.state_dict()}, Path(output, "checkpoint"))
    dist.barrier()


dist.init_process_group("gloo")
{"fill": fill, "train": train}[task](ts.serve(folder, remote=remote))
dist.barrier()
dist.destroy_process_group()
