"""Run by test_swap_bytes.py, to keep TensorFlow out of the tests' process: tensorflow_model.py COMMAND FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

command, folder = sys.argv[1], Path(sys.argv[2])
DTYPES = ["int8", "uint16", "float16", "int32", "float32", "int64", "float64", "complex64", "complex128"]
arrays = [(np.arange(1, 8) * (1 + 2j if "complex" in dtype else 3)).astype(dtype) for dtype in DTYPES]


def constant(array):
    """tf.constant would put some dtypes in typed fields."""
    proto = tf.make_tensor_proto(array[:0])
    proto.tensor_shape.dim[0].size, proto.tensor_content = len(array), array.tobytes()
    attributes = {"dtype": tf.compat.v1.AttrValue(type=proto.dtype), "value": tf.compat.v1.AttrValue(tensor=proto)}
    return tf.compat.v1.get_default_graph().create_op("Const", [], [proto.dtype], attrs=attributes).outputs[0]


def swap(*arguments):
    subprocess.run([command, "swap-bytes", *arguments], check=True, cwd=folder)


module = tf.Module()
module.weight = tf.Variable([1.5, 2.5])
module.tables = tf.function(lambda: [*map(constant, arrays), tf.constant(["ab", "c"])], [], autograph=False)
tf.saved_model.save(module, str(folder / "model"))
swap("model", "swapped")
loaded = tf.saved_model.load(str(folder / "swapped"))
*numbers, strings = loaded.tables()
assert [tensor.numpy().tobytes() for tensor in numbers] == [array.byteswap().tobytes() for array in arrays]
assert strings.numpy().tolist() == [b"ab", b"c"]
assert loaded.weight.numpy().tolist() == [1.5, 2.5]

with tf.Graph().as_default():
    constant(arrays[3])
    tf.compat.v1.train.export_meta_graph(str(folder / "graph.meta"))
swap("graph.meta", "swapped.meta", "--all")
meta_graph = saved_model_pb2.SavedModel().meta_graphs.add()
meta_graph.ParseFromString((folder / "swapped.meta").read_bytes())
assert np.array_equal(tf.make_ndarray(meta_graph.graph_def.node[0].attr["value"].tensor), arrays[3].byteswap())
