"""Real torchrun, on hosts that each have a network of their own."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from faulty_proxy import FaultyProxy
from network import SWITCH, Network

from daemons import PROGRAM, stop
from waiting import PATIENCE_SECONDS, wait_until

JOB = Path(__file__).with_name("job.py")


class Host:
    def __init__(self, network, number, scratch, environment):
        self.address, self._inside = network.add_host(number)
        self._network, self._environment = network, environment
        self.folder, self.log = scratch / f"host {number}", scratch / f"log {number}"
        self.daemon = self._start(PROGRAM, "--data", self.folder)
        wait_until(lambda: "is serving" in self.log.read_text())

    def _start(self, *command):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*self._inside, *map(str, command)], env=self._environment, stdout=log, stderr=log
            )
        self._network.callback(kill_all, process)
        return process

    def torchrun(self, hosts, ranks, task, remote):
        place = [f"--nnodes={len(hosts)}", f"--node-rank={hosts.index(self)}", f"--nproc-per-node={ranks}"]
        launcher = [sys.executable, "-m", "torch.distributed.run", *place, f"--master-addr={hosts[0].address}"]
        return self._start(*launcher, JOB, task, self.folder, remote, self.folder.parent)


def kill_all(process):
    """With its children, since torchrun gives each rank a session of its own."""
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def watch(hosts, runs, is_done):
    """Gives up as soon as a run fails."""
    deadline = time.monotonic() + 3 * PATIENCE_SECONDS
    while not is_done():
        is_going = time.monotonic() < deadline and not any(run.poll() for run in runs)
        assert is_going, "\n".join(host.log.read_text() for host in hosts)
        time.sleep(0.05)


def succeed(hosts, runs):
    watch(hosts, runs, lambda: all(run.poll() == 0 for run in runs))


def inputs_made_by(host):
    return [int(line.split()[1]) for line in host.log.read_text().splitlines() if line.startswith("making")]


@pytest.fixture
def network(scratch):
    with Network() as made:
        yield made


@pytest.fixture
def hosts(network, server, scratch):
    proxy = network.enter_context(network.at_switch(lambda: FaultyProxy(server.endpoint, SWITCH)))
    settings = {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "no_proxy": "*"}
    environment = os.environ | server.environment | proxy.environment | settings
    return [Host(network, number, scratch, environment) for number in range(3)]


def test_hosts_with_several_ranks_fill_together(scratch, hosts, server):
    pair = hosts[:2]
    succeed(pair, [host.torchrun(pair, 2, "fill", server.url("ranks")) for host in pair])
    assert [inputs_made_by(host) for host in pair] == [2 * list(range(30)), 2 * list(range(30, 60))]


def test_three_hosts_build_and_train_and_two_go_on(scratch, network, hosts, server):
    remote = server.url("three hosts")
    runs = [host.torchrun(hosts, 1, "train", remote) for host in hosts]
    watch(hosts, runs, lambda: all("past the checkpoint" in host.log.read_text() for host in hosts))

    network.unplug(0)
    stop(hosts[0].daemon.pid, signal.SIGKILL)
    for run in runs:
        kill_all(run)
    left = hosts[1:]
    succeed(left, [host.torchrun(left, 1, "train", remote) for host in left])

    assert [inputs_made_by(host) for host in hosts] == [list(range(first, first + 20)) for first in (0, 20, 40)]
    seen = {path.name: json.loads(path.read_text()) for path in scratch.glob("seen-*")}
    assert (len(seen), min(map(len, seen.values()))) == (5, 56)
    assert collections.Counter(key for keys in seen.values() for key in keys) == dict.fromkeys(range(600), 1)
    total = sum(np.random.default_rng(key).random(2000, np.float32) for key in range(600))
    assert np.allclose(torch.load(scratch / "checkpoint")["weights"].detach(), total, rtol=1e-5)
