"""Real TensorFlow reads what we export, and we read what it writes."""

import collections

import ml_dtypes
import numpy as np
import pytest
from tensorflow_files import VARIANT, exactly, field, header

import tensorstash as ts

Pair = collections.namedtuple("Pair", ["z", "a"])
NUMBERS = [np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64, np.float16]
NUMBERS += [np.float32, np.float64, np.complex64, np.complex128, ml_dtypes.bfloat16]
ARRAYS = [np.array([[0, 1, -1], [100, -7, 3]]).astype(dtype) for dtype in NUMBERS]
ARRAYS += [np.array([[b"", b"a\0"], [b"\xff" * 200, b"b"]], object), np.array(b"lone", object)]
ARRAYS += [np.array(1.5, np.float32), np.zeros((0, 3), np.int32), np.zeros((2, 0), object)]
# TensorFlow can neither map nor serialise these.
FLOAT8 = [np.array([1, -2], dtype) for dtype in (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn)]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def test_tfrecord(tf, stash, tmp_path):
    rng = np.random.default_rng(0)
    elements = [
        {
            "blob": np.array([rng.bytes(size), b""], object),
            "floats": rng.standard_normal(size % 7, np.float32),
            "ids": rng.integers(-(2**63), 2**63 - 1, size % 100),
            "nothing": None,
        }
        for size in (0, 1, 700_001, 99, 300_000)
    ]
    examples = [tf.train.Example() for _ in elements]
    for example, element in zip(examples, elements, strict=True):
        features = example.features.feature
        features["nothing"].Clear()
        for key, kind in {"blob": "bytes_list", "floats": "float_list", "ids": "int64_list"}.items():
            getattr(features[key], kind).SetInParent()
            getattr(features[key], kind).value.extend(element[key].tolist())
    for compression in ("", "GZIP", "ZLIB"):
        with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
            for example in examples:
                writer.write(example.SerializeToString())
        dataset = stash.import_files("a", tmp_path / "theirs", mode="replace")
        assert list(map(exactly, dataset)) == list(map(exactly, elements))
    for suffix, compression in {"": "", ".gz": "GZIP", ".zlib": "ZLIB", ".snappy": "SNAPPY"}.items():
        dataset.export(path := tmp_path / f"ours.tfrecord{suffix}")
        records = tf.data.TFRecordDataset(str(path), compression)
        assert [tf.train.Example.FromString(record.numpy()) for record in records] == examples


def test_tfrecord_widens_what_it_can(tf, store, stash, tmp_path):
    store("a", [{"i": np.int8([-1, 2]), "b": True, "f": [0.5], "s": "é", "u": np.array(["a", "猫猫"])}])
    stash.dataset("a").export(tmp_path / "a.tfrecord")
    (record,) = tf.data.TFRecordDataset(str(tmp_path / "a.tfrecord"))
    features = tf.train.Example.FromString(record.numpy()).features.feature
    values = {key: list(getattr(each, each.WhichOneof("kind")).value) for key, each in features.items()}
    assert values == {"i": [-1, 2], "b": [1], "f": [0.5], "s": ["é".encode()], "u": [b"a", "猫猫".encode()]}


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_saved_dataset(tf, stash, tmp_path):
    source = tf.data.Dataset.range(5).map(
        lambda i: {"é": tf.range(i), "b": Pair(tf.strings.as_string(i), (i, None)), "all": tuple(ARRAYS)}
    )
    expected = list(map(exactly, source.as_numpy_iterator()))
    for compression in (None, "GZIP", "ZLIB", "SNAPPY"):
        source.save(str(tmp_path / "theirs"), compression, lambda element: element["b"].a[0] // 2 * 5)
        dataset = stash.import_files("a", tmp_path / "theirs", mode="replace")
        assert list(map(exactly, dataset)) == expected
    dataset.export(tmp_path / "ours", "tf-dataset")
    loaded = tf.data.Dataset.load(str(tmp_path / "ours"))
    assert (len(loaded), loaded.element_spec["é"]) == (5, tf.TensorSpec([None], tf.int64))
    assert list(map(exactly, loaded.as_numpy_iterator())) == expected

    source.take(0).save(str(tmp_path / "empty"))
    assert len(stash.import_files("empty", tmp_path / "empty")) == 0


def test_ragged_and_sparse_tensors_go_out_as_they_came_in(tf, stash, tmp_path):
    source = tf.data.Dataset.from_tensors((tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense([0, 4])))
    source.save(str(tmp_path / "theirs"))
    dataset = stash.import_files("a", tmp_path / "theirs")
    assert type(dataset[0][0]) is ts.Variant
    dataset.export(tmp_path / "ours", "tf-dataset")
    ((ragged, sparse),) = tf.data.Dataset.load(str(tmp_path / "ours"), source.element_spec)
    assert (ragged.to_list(), tf.sparse.to_dense(sparse).numpy().tolist()) == ([[1], [2, 3]], [0, 4])


def test_compressed_element(tf, stash, tmp_path):
    optional = tf.raw_ops.OptionalFromValue(components=[tf.constant([5, 6])])
    arrays = FLOAT8 + ARRAYS
    components = [*map(tf.constant, arrays[:-1]), tf.zeros((2, 0), tf.string), optional]
    tensor = tf.make_tensor_proto(0).FromString(
        tf.io.serialize_tensor(tf.raw_ops.CompressElement(components=components)).numpy()
    )
    start = next(i for i, byte in enumerate(tensor.tensor_content) if byte < 0x80) + 1
    (tmp_path / "theirs").write_bytes(tensor.variant_val.add().FromString(tensor.tensor_content[start:]).metadata)
    dataset = stash.import_files("a", tmp_path / "theirs")
    assert exactly(dataset[0][:-1]) == exactly(tuple(arrays))

    dataset.export(tmp_path / "ours.pb", "compressed-element")
    wrapped = field(1, b"tensorflow.data.CompressedElement") + field(2, (tmp_path / "ours.pb").read_bytes())
    *tensors, optional = tf.raw_ops.UncompressElement(
        compressed=tf.io.parse_tensor(header(VARIANT, []) + field(15, wrapped), tf.variant),
        output_types=[each.dtype for each in components],
        output_shapes=[each.shape for each in components],
    )
    assert [exactly(each.numpy()) for each in tensors] == list(map(exactly, arrays))
    (held,) = tf.raw_ops.OptionalGetValue(optional=optional, output_types=[tf.int32], output_shapes=[[2]])
    assert held.numpy().tolist() == [5, 6]


def test_tensor_proto(tf, stash, tmp_path):
    (tmp_path / "theirs").mkdir()
    arrays = []
    for array in ARRAYS:
        messages = [(tf.make_tensor_proto(array).SerializeToString(), array)]
        if array.size:
            one = array.reshape(-1)[2 % array.size :][:1]
            messages += [(tf.make_tensor_proto(one, shape=[3]).SerializeToString(), one.repeat(3))]
            messages += [(tf.io.serialize_tensor(array).numpy(), array)]
        for message, held in messages:
            (tmp_path / f"theirs/{len(arrays)}.pb").write_bytes(message)
            arrays.append(held)
    dataset = stash.import_files("a", tmp_path / "theirs")
    assert list(map(exactly, dataset)) == list(map(exactly, arrays))

    dataset.export(tmp_path / "ours", "tensor-proto")
    for path, array in zip(sorted((tmp_path / "ours").iterdir()), arrays, strict=True):
        assert exactly(tf.make_ndarray(tf.make_tensor_proto(0).FromString(path.read_bytes()))) == exactly(array)
        assert exactly(tf.io.parse_tensor(path.read_bytes(), tf.as_dtype(array.dtype)).numpy()) == exactly(array)
