"""Trains a classifier on a folder with a subfolder for each class, decoding each picture only once.

    torchrun --standalone --nproc-per-node 2 examples/train_images.py PICTURES

Kill it at any time, and run it again on any number of ranks or under plain `python`. It goes on from its last
checkpoint, with the samples and augmentations that an unbroken run would have had.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torchvision import datasets, transforms

import tensorstash as ts

GLOBAL_BATCH_SIZE = 8
STEPS_PER_CHECKPOINT = 5

# Before the cache: what is slow and always the same. After it: what is random.
DECODE = transforms.Compose([transforms.Resize(72), transforms.CenterCrop(72), transforms.PILToTensor()])
JITTER = transforms.Compose([transforms.RandomCrop(64), transforms.RandomHorizontalFlip()])


class Pictures(datasets.ImageFolder):  # type: ignore[misc]
    def __getitem__(self, index: int) -> dict[str, Any]:
        image, label = super().__getitem__(index)
        return {"image": image, "label": label, "file": os.path.relpath(self.samples[index][0], self.root)}


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    return sample | {"image": JITTER(sample["image"]) / 255}


def make_model(classes: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.GELU(), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(256, classes))


def save(path: Path, parts: dict[str, Any]) -> None:
    """A kill leaves either the old checkpoint or the new one."""
    partial = path.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(path)


def train(folder: Path, stash_folder: Path, checkpoint: Path, epochs: int, world_size: int) -> None:
    pictures = Pictures(folder, DECODE)
    dataset = ts.serve(stash_folder).cache("pictures", pictures).map(augment)
    loader = dataset.loader(GLOBAL_BATCH_SIZE // world_size, last="drop", workers=2, as_torch=True)

    model = make_model(len(pictures.classes))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    network = nn.parallel.DistributedDataParallel(model) if world_size > 1 else model

    for epoch in range(loader.epoch, epochs):
        for step, batch in enumerate(loader, start=1):
            loss = nn.functional.cross_entropy(network(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            sys.stdout.write(f"epoch {epoch} rank {loader.rank} loss {loss.item():.3f}: {' '.join(batch['file'])}\n")
            sys.stdout.flush()
            if loader.rank == 0 and step % STEPS_PER_CHECKPOINT == 0:
                save(checkpoint, parts)  # The loader's state is the same on every rank.
        if loader.rank == 0:
            save(checkpoint, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--stash", type=Path, default="stash")
    parser.add_argument("--checkpoint", type=Path, default="checkpoint.pt")
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()

    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if GLOBAL_BATCH_SIZE % world_size:
        parser.error(f"{world_size} ranks cannot share a batch of {GLOBAL_BATCH_SIZE}")
    if world_size > 1:
        dist.init_process_group("gloo")
    train(arguments.pictures, arguments.stash, arguments.checkpoint, arguments.epochs, world_size)
    if world_size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
