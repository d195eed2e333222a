import importlib
import sys

import torch
from torchvision.datasets import ImageFolder

COUNT = 20
STORED_BEFORE = [0, 1, 2, 4]


def test_two_ranks_store_what_an_interrupted_run_left(start, pictures, stash, tmp_path, monkeypatch, capsys):
    example = importlib.import_module("store_features")
    folder = pictures(COUNT)
    images, labels = torch.utils.data.default_collate(list(ImageFolder(folder, example.PREPROCESS)))
    with torch.inference_mode():
        expected = example.load_model()(images).bfloat16()

    interrupted = stash.writer("features", length=COUNT)
    interrupted.put_batch(STORED_BEFORE, {"features": expected[STORED_BEFORE], "label": labels[STORED_BEFORE]})
    interrupted.flush()
    interrupted.abandon()

    output = start("store_features.py", folder, ranks=2).output()
    assert "rank 0 stored 7 of 20" in output and "rank 1 stored 9 of 20" in output
    stored = stash.dataset("features").batch(range(COUNT))
    assert stored["features"].shape == (COUNT, 512)
    torch.testing.assert_close(stored, {"features": expected, "label": labels}, rtol=0.01, atol=1e-4)

    monkeypatch.setattr(sys, "argv", ["store_features.py", str(folder), "--stash", str(tmp_path / "stash")])
    example.main()
    assert "nothing to do" in capsys.readouterr().out
