"""A client of one daemon."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, overload

from tensorstash import _core, _metadata
from tensorstash._cache import Cache
from tensorstash._checks import Check
from tensorstash._connection import Connection
from tensorstash._dataset import Dataset
from tensorstash._follower import Follower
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
        checks: Iterable[Check] | None = None,
        check_percent: int | None = None,
    ) -> Writer:
        """Opens a dataset for writing. Use it in a `with` block, whose clean exit seals the dataset.

        `create` refuses a name that holds data. `replace` starts afresh, `extend` starts from the sealed version, and
        `resume` goes on after an interrupted writer, from `len(writer)`. With `length`, any number of writers `put`
        elements in any order. `metadata` is anything that JSON can hold.

        `checks` are run on `check_percent` elements in each hundred, by default on all. Both are stored, and a writer
        that adds to the dataset keeps them unless it gives its own.
        """
        stored_metadata = None if metadata is None else _metadata.encode(metadata)
        return Writer(
            self._connection, name, mode, codec, bool(filters), stored_metadata, length, checks, check_percent
        )

    @overload
    def dataset(self, name: str, *, follow: Literal[False] = False) -> Dataset: ...
    @overload
    def dataset(self, name: str, *, follow: bool) -> Dataset | Follower: ...
    def dataset(self, name: str, *, follow: bool = False) -> Dataset | Follower:
        """Opens the sealed version. Raises Incomplete if the dataset is still filling, or else NotFound.

        With `follow`, it opens the version that is being written, if there is one, and reads wait for the writer.
        """
        return Follower(self._connection, name) if follow else Dataset(self._connection, name)

    def cache(
        self,
        name: str,
        source: object,
        version: str | None = None,
        deterministic: bool = True,
        *,
        length: int | None = None,
        codec: Literal["snappy", "zstd", "none"] = "snappy",
        filters: bool = True,
    ) -> Cache:
        """The elements of `source`, each computed once among all the workers, ranks and jobs that use this daemon.

        `source` is a map-style dataset, a function of an index with `length`, or an iterable or generator function,
        which is gone through before this returns. A change to its code, state or files starts a fresh fill; `version`
        stands in for all of those. A source that is random is refused, unless `deterministic` is False.
        """
        from tensorstash._cache_opening import open_cache

        return open_cache(self._connection, name, source, length, version, bool(deterministic), codec, bool(filters))

    def build(
        self,
        name: str,
        fn: Callable[[Any], Iterable[object]],
        inputs: Iterable[Any],
        workers: int | None = None,
        *,
        version: str | None = None,
        mode: Literal["create", "replace"] = "create",
        codec: Literal["snappy", "zstd", "none"] = "snappy",
        filters: bool = True,
        metadata: object = None,
        progress: bool = True,
    ) -> Dataset:
        """Stores what `fn(input)` yields for each input, in their order, and opens the dataset.

        `fn` runs in `workers` forked processes: by default one for each core, and with 0 in this process. With the same
        function and inputs, an interrupted build goes on and a finished one returns at once; with others it starts
        afresh, as it always does with mode="replace". `version` stands in for the function.
        """
        from tensorstash._build import build

        settings = codec, bool(filters), None if metadata is None else _metadata.encode(metadata)
        return build(self._connection, name, fn, inputs, workers, version, mode, settings, progress)

    def import_files(
        self,
        name: str,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        format: str | None = None,
        mode: Literal["create", "replace", "extend"] = "create",
        codec: Literal["snappy", "zstd", "none"] = "snappy",
        filters: bool = True,
        metadata: object = None,
        progress: bool = True,
    ) -> Dataset:
        """Stores the elements of files, folders and globs, and returns the dataset. If it fails, nothing has changed.

        Without `format`, each file's content or name tells. `progress` shows a bar if standard error is a terminal.
        """
        listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        encoded = [os.fsencode(os.path.expanduser(path)) for path in listed]
        stored = None if metadata is None else _metadata.encode(metadata)
        _core.import_files(
            self._connection, name, encoded, format or "", mode, codec, bool(filters), stored, bool(progress)
        )
        return self.dataset(name)

    def list(self, *, filling: bool = False) -> list[str]:
        """The names of the sealed datasets, sorted; with `filling`, also of those that are not sealed yet."""
        return sorted({version["name"] for version in self._connection.list() if filling or version["sealed"]})

    def info(self, name: str) -> dict[str, Any]:
        """As `Dataset.info`, of the sealed version or else of the filling one."""
        return _metadata.decoded_in(self._connection.info(name))

    def delete(self, name: str) -> None:
        """Deletes a dataset, sealed or filling, or all the caches of that name. Readers that have it open carry on."""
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
