"""Store tensor datasets compressed, and read them back verified. Start with `serve` or `connect`."""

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
from tensorstash._loader import Loader
from tensorstash._stash import Stash, connect, serve
from tensorstash._types import FieldList, register
from tensorstash._writer import Writer

__all__ = [
    "AlreadyExists",
    "DataLoss",
    "Dataset",
    "Error",
    "FieldList",
    "Incomplete",
    "InvalidArgument",
    "Loader",
    "NotFound",
    "OutOfRange",
    "PermissionDenied",
    "ResourceExhausted",
    "Stash",
    "Unavailable",
    "Unimplemented",
    "Verification",
    "Writer",
    "__version__",
    "connect",
    "register",
    "serve",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
