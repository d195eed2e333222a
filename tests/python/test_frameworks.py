import collections
import subprocess
import sys

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import tensorstash as ts
from elements import assert_same
from tensorstash import _torch

Pair = collections.namedtuple("Pair", "left right")


def test_as_torch(store):
    elements = [{"x": np.full(2, i, np.uint8), "n": i, "r": np.ones(i), "s": "a"} for i in range(3)]
    expected = {
        "x": torch.tensor([[1, 1], [2, 2]], dtype=torch.uint8),
        "n": torch.tensor([1, 2]),
        "r": [torch.ones(i, dtype=torch.float64) for i in (1, 2)],
        "s": ["a", "a"],
    }
    for view in (store(elements)[1:], store(elements)[1:].map(dict)):
        assert_same(list(view.loader(2, shuffle=False, ragged="r", as_torch=True)), [expected])


@pytest.mark.parametrize("workers", [None, 0, 1])
def test_batches_are_decoded_into_the_pinned_allocators_memory(store, monkeypatch, workers):
    """test_gpu.py has the real allocator. Blocks that were decoded into have a power of two for size; copies do not."""
    monkeypatch.setattr(_torch, "pinned_allocator", lambda: lambda size: torch.empty(size, dtype=torch.uint8))
    view = store({"x": torch.full((30_000,), i, dtype=torch.bfloat16), "r": np.full(99, i)} for i in range(40))
    view = view if workers is None else view.map(dict)
    batches = list(view.loader(2, ragged="r", workers=workers or 0, pin_memory=True))
    assert_same(batches, list(view.loader(2, ragged="r", as_torch=True)))
    sizes = [[tensor.untyped_storage().nbytes() for tensor in (batch["x"], *batch["r"])] for batch in batches]
    assert sizes.count([2**17, 2**11, 2**11]) >= 12


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_pin_memory_without_a_gpu_warns(store):
    with pytest.warns(UserWarning, match="no GPU"):
        assert_same(list(store([1]).loader(1, pin_memory=True)), [torch.tensor([1])])


def test_tv_tensors_and_named_tuples_stack(stash, store, name):
    def element(i):
        boxes = tv_tensors.BoundingBoxes(torch.ones(1, 4), format="XYXY", canvas_size=(2, 2))
        return Pair(tv_tensors.Image(torch.full((3, 2, 2), i)), {"mask": tv_tensors.Mask(torch.ones(i, 2)), "b": boxes})

    dataset = store(map(element, (1, 2)))
    for view in (dataset, dataset.map(Pair._make)):
        batch = view.batch([0, 1], pad="right/mask")
        assert [type(value) for value in (batch, batch.left, batch.right["mask"], batch.right["b"][1])] == [
            Pair,
            tv_tensors.Image,
            tv_tensors.Mask,
            tv_tensors.BoundingBoxes,
        ]
        assert batch.left[:, 0, 0, 0].tolist() == [1, 2] and batch.right["mask"][:, 1, 0].tolist() == [0, 1]
    with stash.writer(name) as writer:
        writer.append_batch(dataset.batch([0, 1]))
    copy = stash.dataset(name)[1]
    assert type(copy.left) is tv_tensors.Image and torch.equal(copy.left, element(2).left)


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_views_under_torchs_data_loader(store, context):
    documents = store({"ids": np.arange(n)} for n in range(12))
    view = ts.mix([documents.pack("ids", 4), documents.select([4]).map(dict)], [3, 1])[1:]
    loader = torch.utils.data.DataLoader(view, 5, num_workers=1, multiprocessing_context=context)
    assert_same(list(loader), list(view.loader(5, shuffle=False, as_torch=True)))


def test_jax_takes_a_batch_as_it_is(stash, store):
    dataset = store({"views": [np.ones(2), np.ones(3)], "pair": Pair(i, np.zeros(i))} for i in range(3))
    # In a process of its own, as one that has started JAX should no longer fork.
    program = (
        "import sys, jax, tensorstash as ts; batch = ts.connect(sys.argv[1]).dataset(sys.argv[2]).batch([1, 2]); "
        "out = jax.jit(lambda tree: jax.tree.map(lambda leaf: leaf + 1, tree))(batch); "
        "print(type(out['views']).__name__, out['views'][0].tolist(), out['pair'].left.tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", program, stash.address, dataset.name], text=True)
    assert output == "FieldList [[2.0, 2.0], [2.0, 2.0]] [2, 3]\n"


def test_to_tf(store):
    import tensorflow as tf

    dataset = store(
        {"x": torch.full((2,), i, dtype=torch.bfloat16), "ids": [i] * i, "s": b"a\0", "p": Pair(i, [np.ones(1), "é"])}
        for i in range(1, 6)
    )
    pipeline = dataset.to_tf()
    assert pipeline.element_spec == {
        "x": tf.TensorSpec([2], tf.bfloat16),
        "ids": tf.TensorSpec([None], tf.int64),
        "s": tf.TensorSpec([], tf.string),
        "p": Pair(tf.TensorSpec([], tf.int64), (tf.TensorSpec([1], tf.float64), tf.TensorSpec([], tf.string))),
    }
    last = list(pipeline.as_numpy_iterator())[-1]
    assert len(pipeline) == 5 and last["x"].tolist() == [5, 5] and last["ids"].tolist() == [5] * 5
    assert (last["s"], last["p"].right[1]) == (b"a\0", "é".encode())

    loader = dataset.loader(2, pad="ids")
    batches = dataset.to_tf(2, pad="ids").repeat(2).as_numpy_iterator()
    assert_same([batch["ids"] for batch in batches], [batch["ids"] for _ in range(2) for batch in loader])
    with pytest.raises(ts.InvalidArgument, match="pad="):
        dataset.to_tf(2)
    drawn = list(dataset.map(lambda _: np.random.rand()).to_tf().repeat(2).as_numpy_iterator())
    assert len(set(drawn)) == 10


@pytest.fixture
def tokenized(store):
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"_": 0, "a": 1, "b": 2}, "_"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="_")
    texts = ["a b " * n for n in range(1, 9)]
    return tokenizer, texts, store(map(tokenizer, texts))


def test_tokenizer_outputs(stash, store, name, tokenized):
    tokenizer, texts, dataset = tokenized
    assert list(dataset) == [dict(tokenizer(text)) for text in texts]
    with stash.writer(name) as writer:
        writer.append_batch(tokenizer(texts))
    assert list(stash.dataset(name)) == list(dataset)
    expected = dict(tokenizer(texts, padding=True, return_tensors="pt"))
    for view in (dataset, store(texts).map(tokenizer)):
        assert_same(view.batch(range(8), pad=list(expected), as_torch=True), expected)


def test_the_hugging_face_trainer(tokenized, tmp_path):
    import transformers

    view = tokenized[2].pack("input_ids", 8).map(lambda row: row | {"labels": row["input_ids"]})

    class WithOurLoader(transformers.Trainer):
        def get_train_dataloader(self):
            return view.loader(3, as_torch=True)

    for trainer_type in (transformers.Trainer, WithOurLoader):
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=3, n_embd=8, n_layer=1, n_head=1))
        options = {"per_device_train_batch_size": 3, "learning_rate": 0.03, "use_cpu": True, "save_strategy": "no"}
        trainer = trainer_type(model, transformers.TrainingArguments(tmp_path, **options), train_dataset=view)
        before = trainer.evaluate(view)["eval_loss"]
        assert trainer.train().global_step == 9
        assert trainer.evaluate(view)["eval_loss"] < before
