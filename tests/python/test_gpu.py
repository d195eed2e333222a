import numpy as np
import pytest
import torch

from elements import assert_same

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_cuda_tensors_are_appended(stash, store, name):
    tensor = torch.randn(4, 6, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    expected = tensor.detach().cpu()
    assert_same(store([{"x": tensor, "y": tensor.T}])[0], {"x": expected, "y": expected.T.contiguous()})
    with stash.writer(name, length=4) as writer:
        writer.put_batch(torch.tensor([3, 2, 1, 0], device="cuda"), tensor)
    assert_same(stash.dataset(name).batch([3, 2, 1, 0]), expected)


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_batches_are_pinned(store, workers):
    view = store({"x": np.full(100_000, i), "n": i, "p": np.ones(i), "r": np.ones(i), "s": "a"} for i in range(64))
    view = view if workers is None else view.map(dict)
    options = {"pad": "p", "ragged": "r", "workers": workers or 0}
    batches = list(view.loader(4, pin_memory=True, **options))
    assert_same(batches, list(view.loader(4, as_torch=True, **options)))
    for batch in batches:
        assert all(tensor.is_pinned() for tensor in (batch["x"], batch["n"], batch["p"], *batch["r"]) if tensor.numel())
    # A block that was decoded into has a power of two for size, which a copy would not.
    assert batches[-1]["x"].untyped_storage().nbytes() == 2**22


def test_memory_is_pooled_but_not_reused_while_a_copy_is_pending(store):
    loader = store({"x": np.full(250_000, i, np.int32), "n": i} for i in range(64)).loader(2, pin_memory=True)
    addresses = {batch["x"].data_ptr() for _ in range(3) for batch in loader}
    assert len(addresses) < len(loader)
    stream = torch.cuda.Stream()
    targets = torch.empty(len(loader), 2, 250_000, dtype=torch.int32, device="cuda")
    numbers = []
    with torch.cuda.stream(stream):
        torch.cuda._sleep(4_000_000_000)
        for target, batch in zip(targets, loader, strict=True):
            target.copy_(batch["x"], non_blocking=True)
            numbers.append(batch["n"].tolist())
    stream.synchronize()
    assert torch.equal(targets.cpu(), torch.tensor(numbers, dtype=torch.int32)[..., None].expand_as(targets))
