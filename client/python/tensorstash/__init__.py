"""Store tensor datasets compressed, and read them back verified. Start with `serve` or `connect`."""

from tensorstash._batching import Pad, pad
from tensorstash._cache import Cache
from tensorstash._checks import EmbeddingBag, SparseLengthsSum
from tensorstash._core import __version__
from tensorstash._dataset import Dataset, Verification
from tensorstash._errors import (
    AlreadyExists,
    DataLoss,
    Error,
    Incomplete,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
    Unimplemented,
)
from tensorstash._follower import Follower
from tensorstash._loader import Loader
from tensorstash._stash import Stash, connect, serve
from tensorstash._types import FieldList, Variant, register
from tensorstash._view import View
from tensorstash._views import mix
from tensorstash._writer import Writer

__all__ = [
    "AlreadyExists",
    "Cache",
    "DataLoss",
    "Dataset",
    "EmbeddingBag",
    "Error",
    "FieldList",
    "Follower",
    "Incomplete",
    "InvalidArgument",
    "Loader",
    "NotFound",
    "OutOfRange",
    "Pad",
    "PermissionDenied",
    "ResourceExhausted",
    "SparseLengthsSum",
    "Stash",
    "Unavailable",
    "Unimplemented",
    "Variant",
    "Verification",
    "View",
    "Writer",
    "__version__",
    "connect",
    "mix",
    "pad",
    "register",
    "serve",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
