"""Stores a pretrained ResNet's features for a folder with a subfolder for each class, on any number of ranks.

    torchrun --standalone --nproc-per-node 2 examples/store_features.py PICTURES

Each rank uses its GPU, if it has one. After an interruption, a rerun computes only what is missing.
The weights are Ross Wightman's, from timm.
"""

import argparse
import os
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

import tensorstash as ts

WEIGHTS = "timm/resnet18.a1_in1k"
BATCH_SIZE = 32
PREPROCESS = transforms.Compose(
    [
        transforms.Resize(235, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def load_model() -> torch.nn.Module:
    model = models.resnet18()
    model.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    model.fc = torch.nn.Identity()
    return model.eval().requires_grad_(False)


def store(writer: ts.Writer, pictures: datasets.ImageFolder, rank: int, world_size: int) -> int:
    """Returns how many pictures this rank has computed."""
    # Share by index, not by place in the list: ranks ask at different times, so their lists differ.
    mine = [index for index in writer.missing() if index % world_size == rank]
    batches = [mine[start : start + BATCH_SIZE] for start in range(0, len(mine), BATCH_SIZE)]

    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    model = load_model().to(device)
    loader = DataLoader(pictures, batch_sampler=batches, num_workers=2)
    for indices, (images, labels) in zip(batches, loader, strict=True):
        writer.put_batch(indices, {"features": model(images.to(device)).bfloat16(), "label": labels})
    return len(mine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--stash", type=Path, default="stash")
    parser.add_argument("--name", default="features", help="of the dataset")
    arguments = parser.parse_args()

    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    pictures = datasets.ImageFolder(arguments.pictures, PREPROCESS)
    try:
        writer = ts.serve(arguments.stash).writer(arguments.name, length=len(pictures))
    except ts.AlreadyExists as error:  # An earlier run has finished it, or the other ranks have.
        print(f"rank {rank} has nothing to do: {error}")
        return
    with writer:  # The dataset is sealed once every index is there, whichever rank stores the last.
        count = store(writer, pictures, rank, world_size)
    print(f"rank {rank} stored {count:,} of {len(pictures):,}")


if __name__ == "__main__":
    main()
