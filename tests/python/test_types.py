"""Named tuples, registered classes, and the types of torch, torchvision and Pillow."""

import collections
import dataclasses
import enum
import fractions
import io
import sys
import typing

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import tensorstash as ts
from daemons import run_python
from elements import Pair, assert_same

TORCH_DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


@pytest.mark.parametrize("dtype", [getattr(torch, name) for name in TORCH_DTYPES], ids=str)
def test_tensors(store, dtype):
    bits = np.random.default_rng(0).integers(2 if dtype is torch.bool else 256, size=(6, 64), dtype=np.uint8)
    tensor = torch.from_numpy(bits).view(dtype)
    element = [tensor, tensor.T, tensor[1:, ::2], tensor[2], tensor[2, 1], tensor[:0], tensor[0].expand(3, -1)]
    dataset = store([element] * 2)
    assert_same(dataset[0], element)
    assert_same(dataset.batch([0, 1])[0], tensor.expand(2, -1, -1))


def test_tensors_with_grad_or_lazy_operations(store):
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    elements = [torch.ones(3, requires_grad=True) * 2, numbers.conj(), numbers[:1].conj().imag]
    assert_same(list(store(elements)), [torch.full([3], 2.0), torch.tensor([1 - 2j, 3 + 4j]), torch.tensor([-2.0])])


def test_a_stored_tensor_stays_resizable(store):
    tensor = torch.ones(3)
    store([tensor])
    assert tensor.resize_(3000).shape == (3000,)


def test_tensors_that_cannot_be_stored(stash, name):
    with stash.writer(name) as writer:
        for tensor in (torch.eye(2).to_sparse(), torch.empty(2, device="meta"), torch.nn.Parameter(torch.ones(1))):
            with pytest.raises(TypeError, match='field "x"'):
                writer.append({"x": tensor})
        with pytest.raises(ts.OutOfRange, match="4000000000000 bytes"):
            writer.append(torch.ones(1).expand(10**12))


def test_a_batch_of_tensors_is_cut_into_tensors(stash, name):
    images, labels = torch.arange(24, dtype=torch.bfloat16).reshape(2, 3, 4).permute(1, 0, 2), torch.arange(3)
    with stash.writer(name) as writer:
        with pytest.raises(ts.InvalidArgument, match=r"tuple\(batch\)"):
            writer.append_batch([images, labels])
        writer.append_batch((images, labels))
    assert_same(list(stash.dataset(name)), list(zip(images, labels, strict=True)))


def test_tv_tensors(store):
    pixels = torch.arange(24, dtype=torch.uint8).reshape(1, 4, 6)
    element = [
        tv_tensors.Image(pixels),
        tv_tensors.Mask(pixels[0]),
        tv_tensors.Video(pixels[None]),
        tv_tensors.BoundingBoxes([[0, 1, 2, 3]], format="XYWH", canvas_size=(4, 6), clamping_mode="hard"),
        tv_tensors.KeyPoints([[1.0, 2.0]], canvas_size=(4, 6)),
    ]
    got = store([element])[0]
    assert_same(got, element)
    assert [vars(tensor) for tensor in got] == [vars(tensor) for tensor in element]


@pytest.mark.parametrize("mode", Image.MODES)
def test_pil_images(store, mode):
    images = [Image.frombytes(mode, size, np.random.default_rng(0).bytes(400)) for size in ((11, 5), (0, 3))]
    got = list(store(images))
    assert [(image.mode, image.size, image.tobytes()) for image in got] == [
        (image.mode, image.size, image.tobytes()) for image in images
    ]


@pytest.mark.parametrize("file_format", ["PNG", "GIF", "JPEG", "TIFF"])
def test_images_from_files_keep_palette_and_transparency(store, file_format):
    pixels = np.random.default_rng(0).integers(256, size=(9, 7, 3), dtype=np.uint8)
    options = {"transparency": 2} if file_format in ("PNG", "GIF") else {"dpi": (72, 72)}
    file = io.BytesIO()
    picture = Image.fromarray(pixels)
    (picture if file_format == "JPEG" else picture.quantize(8)).save(file, file_format, **options)
    opened = Image.open(file)
    dataset = store([{"image": opened}])
    for got in (dataset[0]["image"], dataset.batch([0])["image"][0]):
        assert (type(got), got.mode, got.info) == (Image.Image, opened.mode, opened.info)
        assert got.convert("RGBA").tobytes() == opened.convert("RGBA").tobytes()


def test_named_tuples_come_back_as_their_class(store):
    class Local(typing.NamedTuple):
        pair: Pair
        label: int

    elements = [Local(Pair(np.full(2, i), "a"), i) for i in range(2)]
    dataset = store(elements)
    assert_same(list(dataset), elements)
    assert_same(dataset.batch([1, 0]), Local(Pair(np.array([[1, 1], [0, 0]]), ["a", "a"]), np.array([1, 0])))


def test_a_named_tuple_that_carries_more_is_refused(stash, name):
    class Tagged(Pair):
        pass

    value = Tagged(1, 2)
    value.tag = "would be lost"
    with stash.writer(name) as writer, pytest.raises(TypeError, match=r"Tagged.*ts\.register"):
        writer.append(value)


def test_a_stored_name_causes_no_import(stash, store):
    from urllib.robotparser import RequestRate

    script = """
        import pickle, sys, tensorstash as ts
        dataset = ts.connect(sys.argv[1]).dataset(sys.argv[2])
        like = pickle.loads(pickle.dumps(dataset[0]))
        assert "urllib.robotparser" not in sys.modules
        from urllib.robotparser import RequestRate
        assert type(dataset[0]) is RequestRate is not type(like)
        print(like)
    """
    assert run_python(script, stash.address, store([RequestRate(1, 2)]).name) == "RequestRate(requests=1, seconds=2)"


def test_a_named_tuple_whose_class_has_changed_keeps_its_fields(store, monkeypatch):
    module = sys.modules[__name__]
    monkeypatch.setattr(module, "Span", collections.namedtuple("Span", ["start", "end"]), raising=False)
    dataset = store([module.Span(1, 2)])
    module.Span = collections.namedtuple("Span", ["end", "start"])
    assert dataset[0]._asdict() == {"start": 1, "end": 2}


@ts.register
class Colour(enum.IntEnum):
    RED = 1


@ts.register
@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    corners: tuple
    colour: Colour


@ts.register
@dataclasses.dataclass
class Scene:
    boxes: list


def test_registered_classes(stash, store):
    ts.register(fractions.Fraction, fractions.Fraction.as_integer_ratio, lambda pair: fractions.Fraction(*pair))
    elements = [{"scene": Scene([Box((0, fractions.Fraction(1, 3)), Colour.RED)]), "i": i} for i in range(2)]
    dataset = store(elements)
    assert_same(list(dataset), elements)
    assert dataset[0]["scene"].boxes[0].colour is Colour.RED
    assert dataset.batch([0, 1])["scene"] == [element["scene"] for element in elements]

    script = """
        import sys, tensorstash as ts
        dataset = ts.connect(sys.argv[1]).dataset(sys.argv[2])
        assert dataset.batch([1], fields=["i"])["i"] == [1]
        try:
            dataset[0]
        except ts.Unimplemented as error:
            print(error)
    """
    assert "ts.register" in run_python(script, stash.address, dataset.name)


def test_register_refuses_what_it_could_not_restore():
    with pytest.raises(TypeError, match="encode and decode"):
        ts.register(collections.deque)
    with pytest.raises(TypeError, match="encode and decode"):
        ts.register(Scene, encode=vars)
    with pytest.raises(ts.InvalidArgument, match="dict"):
        ts.register(dict, list, dict)


def test_a_misbehaving_encoder_costs_only_its_element(stash, name):
    class Action:
        def __init__(self, act):
            self.act = act

    ts.register(Action, lambda action: action.act(), Action)
    ids, growing = [1, 2, 3], {}
    growing["x"] = Action(lambda: growing.setdefault("y", 0))
    with stash.writer(name) as writer:
        for element, error, cause in [
            (Action(lambda: 1 / 0), ZeroDivisionError, "division"),
            (Action(lambda: writer.append(0)), ts.InvalidArgument, "inside"),
            ((ids, Action(ids.clear)), ts.InvalidArgument, "changed"),
            (growing, ts.InvalidArgument, "changed"),
        ]:
            with pytest.raises(error, match=cause):
                writer.append(element)
        writer.append("after")
    assert list(stash.dataset(name)) == ["after"]
