"""Sources for caches and builds that keep a record, across processes, of what they computed."""

import collections
import multiprocessing
import os

import numpy as np

from waiting import PATIENCE_SECONDS

FORK = multiprocessing.get_context("fork")


class Calls:
    def __init__(self, path):
        self.path = path
        self.clear()

    def add(self, index):
        with open(self.path, "a") as file:
            file.write(f"{index}\n")

    def counts(self):
        return collections.Counter(map(int, self.path.read_text().split()))

    def clear(self):
        self.path.write_text("")

    def __len__(self):
        return self.counts().total()

    def __tensorstash_key__(self):
        return None


class Squares:
    """Adds the number in a file "hidden" beside the record of calls, which its key does not cover."""

    def __init__(self, calls, length=40, scale=1):
        self.calls, self.length, self.scale = calls, length, scale

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.calls.add(index)
        hidden = self.calls.path.with_name("hidden")
        offset = int(hidden.read_text()) if hidden.exists() else 0
        return {"x": np.full(300, index * index * self.scale + offset), "index": index}


def values(elements):
    return [int(element["x"][0]) for element in elements]


def start(target, *arguments):
    process = FORK.Process(target=target, args=arguments)
    process.start()
    return process


def finish(*processes, status=0):
    for process in processes:
        process.join(PATIENCE_SECONDS)
        assert process.exitcode == status


def die():
    os.kill(os.getpid(), 9)
