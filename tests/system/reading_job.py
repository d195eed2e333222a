"""Reads alice's dataset on every path, checking each value, until an epoch after its input is closed."""

import select
import sys

import numpy as np

import tensorstash as ts

images = np.stack([np.random.default_rng(i).random((3, 32, 32), np.float32) for i in range(1000)])
paths = ("mapped", "client", "daemon")
loaders = [ts.connect(decode=path).dataset("train", owner="alice").loader(50, shuffle=False) for path in paths]


def read_an_epoch():
    for start, *batches in zip(range(0, 1000, 50), *loaders, strict=True):
        for batch in batches:
            assert np.array_equal(batch["image"], images[start : start + 50])


read_an_epoch()
print("reading")
while not select.select([sys.stdin], [], [], 0)[0]:
    read_an_epoch()
read_an_epoch()
print("done")
