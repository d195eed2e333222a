"""A client of one daemon."""

import os
from typing import Any, Literal

from tensorstash import _metadata
from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._writer import Writer


class Stash:
    """The datasets of one daemon, from `serve` or `connect`. Picklable, thread-safe and fork-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def address(self) -> str:
        """What `connect` and `tensorstash --address` take to reach the same daemon."""
        return self._connection.address()

    def writer(
        self,
        name: str,
        mode: Literal["create", "replace", "extend", "resume"] = "create",
        *,
        codec: Literal["snappy", "zstd", "none"] = "snappy",
        filters: bool = True,
        metadata: object = None,
        length: int | None = None,
    ) -> Writer:
        """Opens a dataset for writing. Use it in a `with` block, whose clean exit seals the dataset.

        `create` refuses a name that holds data. `replace` starts afresh, `extend` starts from the sealed version, and
        `resume` goes on after an interrupted writer, from `len(writer)`. With `length`, any number of writers `put`
        elements in any order. `metadata` is anything that JSON can hold.
        """
        stored_metadata = None if metadata is None else _metadata.encode(metadata)
        return Writer(self._connection, name, mode, codec, bool(filters), stored_metadata, length)

    def dataset(self, name: str) -> Dataset:
        """Opens the sealed version. Raises Incomplete if the dataset is still filling, or else NotFound."""
        return Dataset(self._connection, name)

    def list(self, *, filling: bool = False) -> list[str]:
        """The names of the sealed datasets, sorted; with `filling`, also of those that are not sealed yet."""
        return sorted({version["name"] for version in self._connection.list() if filling or version["sealed"]})

    def info(self, name: str) -> dict[str, Any]:
        """As `Dataset.info`, of the sealed version or else of the filling one."""
        return _metadata.decoded_in(self._connection.info(name))

    def delete(self, name: str) -> None:
        """Deletes a dataset, sealed or filling. Readers that have it open carry on."""
        self._connection.remove(name)

    def status(self) -> dict[str, Any]:
        """The daemon's `version`, `pid`, `data_folder`, connections and disk use."""
        return self._connection.status()

    def close(self) -> None:
        """Closes idle connections. The daemon keeps running, and everything connects again when it needs to."""
        self._connection.disconnect()

    def __contains__(self, name: str) -> bool:
        return self._connection.contains(name)

    def __enter__(self) -> "Stash":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorstash.Stash at {self.address!r}>"


def serve(folder: str | os.PathLike[str], *, decode: str = "mapped") -> Stash:
    """Starts a daemon for `folder`, or joins the one that is there. It exits once it has been idle for a while."""
    return Stash(Connection(os.path.expanduser(folder), decode, None, serve=True))


def connect(address: str | None = None, *, token: str | None = None, decode: str = "mapped") -> Stash:
    """Joins the daemon at "unix:PATH" or "tcp://HOST:PORT"; by default $TENSORSTASH_ADDRESS, else the system's.

    TCP needs a `token`, by default $TENSORSTASH_TOKEN. `decode` says how elements arrive: "mapped" from the daemon's
    files where it is on this host, "client" compressed over the socket, or "daemon" already decompressed.
    """
    return Stash(Connection(address or "", decode, token))
