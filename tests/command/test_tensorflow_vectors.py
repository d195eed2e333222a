"""Files that TensorFlow wrote, with their expected values. They are not part of the project, and may be absent."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensorstash as ts

VECTORS = Path(os.environ.get("TENSORSTASH_TF_VECTORS", Path(__file__).parents[3] / "shared/tensorflow/vectors"))
pytestmark = pytest.mark.skipif(not VECTORS.is_dir(), reason="there are no TensorFlow vectors")


def found(value):
    if isinstance(value, dict):
        return {key: found(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [found(item) for item in value]
    if value is None:
        return None
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array.dtype.names[0] if array.dtype.names else array.dtype.name, list(array.shape), array.tobytes()
    dtype = "variant" if any(isinstance(item, ts.Variant) for item in array.flat) else "string"
    return dtype, list(array.shape), [item.hex() for item in array.flat]


def expected_elements(row, format, arrays):
    def tensor(each):
        return each and (each["dtype"], each["shape"], each["hex"] if "hex" in each else arrays[each["npz"]].tobytes())

    def nest(spec, components):
        if "dict" in spec:
            return {key: nest(spec["dict"][key], components) for key in sorted(spec["dict"])}
        return [nest(each, components) for each in spec["tuple"]] if "tuple" in spec else tensor(next(components))

    if format == "tfrecord":
        return [{key: tensor(each) for key, each in example.items()} for example in row["examples"]]
    if format == "tf-dataset":
        order = [i for shard in sorted(row["shards"]) for i in row["shards"][shard]]
        return [nest(row["spec"], iter(row["elements"][i])) for i in order]
    components = list(map(tensor, row["components"]))
    return components if format == "tensor-proto" else [components]


def test_every_vector_is_read_and_written_back(stash, tmp_path):
    formats = {"tfrecord": "tfrecord", "dataset": "tf-dataset", "compressed": "compressed-element"}
    groups = {}
    for path in sorted(VECTORS.glob("*/*.json")):
        if path.parent.name == "saved_model":
            continue
        row = json.loads(path.read_text())
        arrays = dict(np.load(path.with_suffix(".npz"))) if path.with_suffix(".npz").exists() else {}
        for file in row["files"]:
            format = formats.get(file["format"].partition("_")[0], "tensor-proto")
            # One tf-dataset has one structure.
            paths, expected = groups.setdefault((format, format == "tf-dataset" and path.stem), ([], []))
            paths.append(path.parent / file["path"])
            expected += expected_elements(row, format, arrays)
    assert {format for format, _ in groups} == {*formats.values(), "tensor-proto"}

    for number, ((format, _), (paths, expected)) in enumerate(groups.items()):
        dataset = stash.import_files(str(number), paths)
        assert list(map(found, dataset)) == expected
        dataset.export(tmp_path / str(number), format)
        assert list(map(found, stash.import_files(f"{number} again", tmp_path / str(number)))) == expected
