"""The stores, by name. A store's libraries are imported only when it is loaded."""

import importlib
from typing import NamedTuple

from .base import Store


class Entry(NamedTuple):
    title: str
    module: str
    class_name: str
    packages: tuple[str, ...]  # whose versions a result records


STASH = {
    "tensorstash": Entry("tensorstash", "stash", "Stash", ("tensorstash",)),
    "tensorstash-socket": Entry("tensorstash, socket", "stash", "StashOverSocket", ()),
    "tensorstash-tls": Entry("tensorstash, TLS", "stash", "StashOverTls", ()),
    "tensorstash-zstd": Entry("tensorstash, zstd", "stash", "StashZstd", ()),
}
THIN_CLIENT = {"tensorstash-daemon": Entry("tensorstash, daemon decodes", "stash", "StashDecodingInDaemon", ())}
VALKEY = {
    "valkey-snappy": Entry("Valkey + snappy", "valkey", "ValkeySnappy", ("hiredis", "cramjam")),
    "valkey-blosc2": Entry("Valkey + Blosc2", "valkey", "ValkeyBlosc", ("hiredis", "blosc2")),
}
COMPRESSING = {
    "lmdb-snappy": Entry("LMDB + snappy", "lmdb", "LmdbSnappy", ("lmdb", "cramjam")),
    "lmdb-blosc2": Entry("LMDB + Blosc2", "lmdb", "LmdbBlosc", ("lmdb", "blosc2")),
    **VALKEY,
}
YARDSTICK = {**COMPRESSING, "lmdb": Entry("LMDB, uncompressed", "lmdb", "Lmdb", ("lmdb",))}
LIMIT = {"memmap": Entry("np.memmap", "memmap", "Memmap", ("numpy",))}
FRAMEWORKS = {
    "tf-save": Entry("tf.data save/load", "tf_data", "TfSave", ("tensorflow",)),
    "tf-compressed": Entry("tf.data compressed", "tf_data", "TfCompressed", ("tensorflow",)),
    "litdata": Entry("LitData", "litdata", "LitData", ("litdata",)),
    "mosaic": Entry("MosaicML Streaming", "mosaic", "Mosaic", ("mosaicml-streaming",)),
    "array-record": Entry("ArrayRecord", "array_record", "ArrayRecord", ("array-record",)),
}
SIZE_ONLY = {
    "zstd": Entry("zstd level 3", "size_only", "Zstd", ("zstandard",)),
    "pcodec": Entry("pcodec", "size_only", "Pcodec", ("pcodec",)),
    "openzl": Entry("OpenZL", "size_only", "OpenZl", ("openzl",)),
}

STORES = STASH | THIN_CLIENT | YARDSTICK | LIMIT | FRAMEWORKS | SIZE_ONLY
GROUPS = {
    "all": list(STORES),
    "ours": list(STASH),
    "peers": list(YARDSTICK | LIMIT | FRAMEWORKS | SIZE_ONLY),
    "yardstick": list(YARDSTICK),
    "frameworks": list(FRAMEWORKS),
    "sizes": list(SIZE_ONLY),
}


def load(name: str) -> type[Store]:
    entry = STORES[name]
    store: type[Store] = getattr(importlib.import_module(f".{entry.module}", __name__), entry.class_name)
    return store
