"""The contents of arrays, tensors, tables and pipelines. Their libraries are used only once the user imported them."""

import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from tensorstash._fingerprint_files import role_of_name
from tensorstash._fingerprint_graph import Contents, Edge, Refusal, Role

_BLOCK_BYTES = 1 << 24
# Writing through a mapping does not reliably move the file's time, so writable ones up to this size count by content.
_WRITABLE_MAPPING_BYTES_MAX = 1 << 30


def _hash_array(array: Any) -> bytes:
    """Of the values in row order, whatever the strides, copying no more than a block at a time."""
    if array.dtype.names:  # the padding between fields is arbitrary
        return b"".join(_hash_array(array[name]) for name in array.dtype.names)
    state = xxhash.xxh3_128()
    step = max(1, _BLOCK_BYTES // max(1, array.itemsize))
    if array.flags.c_contiguous:
        state.update(array.reshape(-1).view(np.uint8).data)
    else:
        for block in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=step):
            state.update(np.ascontiguousarray(block).view(np.uint8).data)
    return state.digest()


def _array(value: Any) -> Contents:
    array = np.asarray(value)
    label = ("array", str(array.dtype), array.shape)
    owner = value
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.filename:
        is_large = array.nbytes > _WRITABLE_MAPPING_BYTES_MAX
        if owner.mode == "r" or (owner.mode != "c" and is_large):
            start = owner.offset + array.ctypes.data - owner.ctypes.data
            return Contents((label, start, array.strides), strings=[str(owner.filename)], role=Role.PATH)
    edges = [] if type(value) in (np.ndarray, np.memmap) else subclass_edges(value)
    if array.dtype.hasobject or array.dtype.kind in "UT":
        return Contents(label[::2], [Edge("", array.reshape(-1).tolist()), *edges])
    if array.dtype.kind == "S":
        return Contents(label, edges, [item.decode(errors="surrogateescape") for item in array.reshape(-1).tolist()])
    return Contents((label, _hash_array(array)), edges)


def subclass_edges(value: object) -> list[Edge]:
    return [Edge("", type(value)), Edge("", dict(sorted(getattr(value, "__dict__", {}).items())))]


def _tensor(tensor: Any) -> Contents:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise Refusal("is a tensor on the meta device, which has no values")
    label = ("tensor", str(tensor.dtype), str(tensor.layout))
    edges = [] if type(tensor) in (torch.Tensor, torch.nn.Parameter) else subclass_edges(tensor)
    if tensor.is_nested:
        return Contents(label, [Edge("", tensor.unbind())])
    if tensor.is_quantized:
        return Contents(label, [Edge("", (tensor.int_repr(), tensor.dequantize()))])
    if tensor.layout != torch.strided:
        sparse = tensor.detach().to_sparse_coo().coalesce()
        return Contents(label, [Edge("", (tuple(sparse.shape), sparse.indices(), sparse.values()))])
    flat = tensor.detach().as_subclass(torch.Tensor).cpu().resolve_conj().resolve_neg().contiguous()
    # Unlike `Tensor.numpy`, DLPack leaves the user's tensor resizable.
    data: Any = np.from_dlpack(flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)) if flat.numel() else b""
    return Contents((label, tuple(tensor.shape), xxhash.xxh3_128_digest(data)), edges)


def _series(series: Any) -> Contents:
    categories = getattr(series.dtype, "categories", None)
    values = series.to_numpy() if isinstance(series.dtype, np.dtype) else series.tolist()
    index = series.index if hasattr(series, "iloc") else list(series.names)
    return Contents(
        ("series", str(series.dtype)), [Edge("", part) for part in (values, series.name, index, categories)]
    )


def _frame(frame: Any) -> Contents:
    return Contents("frame", [Edge(".index", frame.index), *(Edge(f"[{k!r}]", column) for k, column in frame.items())])


def _arrow_table(table: Any) -> Contents:
    arrow, state = sys.modules["pyarrow"], xxhash.xxh3_128()
    for batch in table.to_batches():
        sink = arrow.BufferOutputStream()
        with arrow.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(batch)
        state.update(sink.getvalue())
    return Contents(("table", str(table.schema), state.digest()))


def _hugging_face_dataset(dataset: Any) -> Contents:
    """Its own `_fingerprint` is random for some transforms, and blind to their helpers for others."""
    names = ("_data", "_indices", "_format_type", "_format_kwargs", "_format_columns", "_output_all_columns")
    edges = [Edge(f".{name}", getattr(dataset, name)) for name in names]
    table = dataset.data.table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if role_of_name(name) == Role.PATH and str(column.type).endswith("string"):
            edges.append(Edge(f"[{name!r}]", column.drop_null().to_pylist()))
    return Contents(("dataset", repr(dataset.features)), [Edge("", type(dataset)), *edges])


def _hugging_face_table(table: Any) -> Contents:
    parts = {name: vars(table)[name] for name in ("path", "replays", "blocks") if name in vars(table)}
    parts = parts or {"table": table.table.replace_schema_metadata()}  # which may repeat the `_fingerprint`
    return Contents(("table", list(parts)), [Edge(f".{name}", part) for name, part in parts.items()])


def _tf_pipeline(dataset: Any) -> Contents:
    tf = sys.modules["tensorflow"]
    policy = tf.data.experimental.ExternalStatePolicy.FAIL
    serialized = dataset._as_serialized_graph(strip_device_assignment=True, external_state_policy=policy)
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    functions = graph.library.function
    # Generated names end in a count of all that the process has made so far.
    names = {function.signature.name: f"function{number}" for number, function in enumerate(_in_order(functions))}
    strings: list[str] = []
    for node in (*graph.node, *(node for function in functions for node in function.node_def)):
        if "PyFunc" in node.op:
            raise Refusal("is a tf.data pipeline that calls Python, which its graph does not show")
        node.ClearField("experimental_debug_info")
        node.attr.pop("metadata", None)
        for attribute in node.attr.values():
            if attribute.HasField("func"):
                attribute.func.name = names.get(attribute.func.name, attribute.func.name)
            elif attribute.HasField("tensor") and attribute.tensor.dtype == tf.string.as_datatype_enum:
                decoded = tf.io.parse_tensor(attribute.tensor.SerializeToString(), tf.string)
                strings += [item.decode(errors="surrogateescape") for item in tf.reshape(decoded, [-1]).numpy()]
                attribute.tensor.ClearField("string_val")
                attribute.tensor.ClearField("tensor_content")
    ordered = _in_order(functions)
    for function in ordered:
        function.signature.name = names[function.signature.name]
    parts = [part.SerializeToString(deterministic=True) for part in (*graph.node, *ordered)]
    return Contents(("tf.data", tf.__version__, repr(dataset.element_spec), parts), strings=strings)


def _in_order(functions: Any) -> list[Any]:
    return sorted(functions, key=lambda function: function.signature.name.rpartition("_")[2].zfill(20))


# By the top-level package and the name of a class, which stay put when a library moves its modules around.
READERS: dict[tuple[str, str], Callable[[Any], Contents]] = {
    ("numpy", "ndarray"): _array,
    ("numpy", "generic"): lambda scalar: Contents("scalar", [Edge("", np.asarray(scalar))]),
    ("torch", "Tensor"): _tensor,
    ("torch", "device"): lambda _: Contents("device"),
    ("torch", "DistributedDataParallel"): lambda wrapper: Contents("parallel", [Edge(".module", wrapper.module)]),
    ("torch", "DataParallel"): lambda wrapper: Contents("parallel", [Edge(".module", wrapper.module)]),
    ("torch", "OptimizedModule"): lambda wrapper: Contents("compiled", [Edge("", wrapper._orig_mod)]),
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): _series,
    ("pandas", "Index"): _series,
    ("pandas", "RangeIndex"): lambda index: Contents(("range", index.start, index.stop, index.step, repr(index.name))),
    ("pyarrow", "Table"): _arrow_table,
    ("datasets", "Dataset"): _hugging_face_dataset,
    ("datasets", "Table"): _hugging_face_table,
    ("tokenizers", "Tokenizer"): lambda tokenizer: Contents(("tokenizer", tokenizer.to_str())),
    ("tensorflow", "DatasetV2"): _tf_pipeline,
}
