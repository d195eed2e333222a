import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmark import workloads
from daemons import Daemons

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


class Example(subprocess.Popen):
    def kill(self):
        """Kills the ranks and their workers too: torchrun gives each rank a session of its own."""
        if self.poll() is None:
            for process in [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def output(self):
        """Waits for it to succeed."""
        output, _ = self.communicate(timeout=300)
        assert self.returncode == 0
        return output.decode()


@pytest.fixture
def stash(tmp_path):
    """The examples' default."""
    with Daemons() as daemons:
        yield daemons.serve(tmp_path / "stash")


@pytest.fixture
def start(stash, tmp_path, monkeypatch):
    """Starts an example as a user would. Tests may import it too."""
    monkeypatch.syspath_prepend(EXAMPLES)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with contextlib.ExitStack() as cleanup:

        def start(script, *arguments, ranks=1, **options):
            launcher = [*TORCHRUN, f"--nproc-per-node={ranks}"] if ranks > 1 else []
            command = [sys.executable, *launcher, EXAMPLES / script, *arguments]
            example = Example(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, bufsize=0, **options)
            cleanup.enter_context(example)
            cleanup.callback(example.kill)
            return example

        yield start


@pytest.fixture
def pictures(tmp_path):
    """Makes an image folder of crops from photographs, with a class for each photograph."""

    def make(count):
        for i, (pixels, label) in enumerate(itertools.islice(workloads.crops(np.random.default_rng(0), 96), count)):
            path = tmp_path / "pictures" / f"photograph-{label:02}" / f"crop-{i:04}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
        return tmp_path / "pictures"

    return make
