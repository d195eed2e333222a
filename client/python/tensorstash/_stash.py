"""A client of one daemon."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, overload

from tensorstash import _core, _hosts, _metadata
from tensorstash._cache import Cache
from tensorstash._checks import Check
from tensorstash._connection import Connection, user_text
from tensorstash._dataset import Dataset
from tensorstash._errors import InvalidArgument
from tensorstash._follower import Follower
from tensorstash._writer import Writer

Owner = str | int | None


class Stash:
    """The datasets of one daemon, from `serve` or `connect`. Picklable, thread-safe and fork-safe.

    A name means the caller's own dataset. With `owner`, a user's name or number, it means one that they have shared.
    """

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
        owner: Owner = None,
    ) -> Writer:
        """Opens a dataset for writing. Use it in a `with` block, whose clean exit seals the dataset.

        `create` refuses a name that holds data. `replace` starts afresh, `extend` starts from the sealed version, and
        `resume` goes on after an interrupted writer, from `len(writer)`. With `length`, any number of writers `put`
        elements in any order. `metadata` is anything that JSON can hold.

        `checks` are run on `check_percent` elements in each hundred, by default on all. Both are stored, and a writer
        that adds to the dataset keeps them unless it gives its own.
        """
        stored_metadata = None if metadata is None else _metadata.encode(metadata)
        part = None if length is None else _hosts.part()
        return Writer(
            self._connection.of(owner),
            name,
            mode,
            codec,
            bool(filters),
            stored_metadata,
            length,
            checks,
            check_percent,
            part,
        )

    @overload
    def dataset(self, name: str, *, follow: Literal[False] = False, owner: Owner = None) -> Dataset: ...
    @overload
    def dataset(self, name: str, *, follow: bool, owner: Owner = None) -> Dataset | Follower: ...
    def dataset(self, name: str, *, follow: bool = False, owner: Owner = None) -> Dataset | Follower:
        """Opens the sealed version. Raises Incomplete if the dataset is still filling, or else NotFound.

        With `follow`, it opens the version that is being written, if there is one, and reads wait for the writer.
        """
        connection = self._connection.of(owner)
        return Follower(connection, name) if follow else Dataset(connection, name)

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
        owner: Owner = None,
    ) -> Cache:
        """The elements of `source`, each computed once among all the workers, ranks and jobs that use this daemon.

        `source` is a map-style dataset, a function of an index with `length`, or an iterable or generator function,
        which is gone through before this returns. A change to its code, state or files starts a fresh fill; `version`
        stands in for all of those. A source that is random is refused, unless `deterministic` is False.
        """
        from tensorstash._cache_opening import open_cache

        return open_cache(
            self._connection.of(owner), name, source, length, version, bool(deterministic), codec, bool(filters)
        )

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
        checks: Iterable[Check] | None = None,
        progress: bool = True,
        part: tuple[int, int] | None = None,
        owner: Owner = None,
    ) -> Dataset:
        """Stores what `fn(input)` yields for each input, in their order, and opens the dataset.

        `fn` runs in `workers` forked processes: by default one for each core, and with 0 in this process. With the same
        function and inputs, an interrupted build goes on and a finished one returns at once; with others it starts
        afresh, as it always does with mode="replace". `version` stands in for the function.

        With a remote, under torchrun or Slurm, each host makes its share of the inputs and waits for the others.
        `part` is (number, count), where no launcher says which share is this host's.
        """
        from tensorstash._build import build

        settings = codec, bool(filters), None if metadata is None else _metadata.encode(metadata)
        listed = None if checks is None else list(checks)
        return build(
            self._connection.of(owner), name, fn, inputs, workers, version, mode, settings, progress, listed, part
        )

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
        fields: Iterable[str] = (),
        owner: Owner = None,
    ) -> Dataset:
        """Stores the elements of files, folders and globs, and returns the dataset. If it fails, nothing has changed.

        Without `format`, each file's content or name tells. `progress` shows a bar if standard error is a terminal.
        `fields` chooses among a file's arrays.
        """
        listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        encoded = [os.fsencode(os.path.expanduser(path)) for path in listed]
        stored = None if metadata is None else _metadata.encode(metadata)
        chosen = [fields] if isinstance(fields, str) else list(fields)
        connection = self._connection.of(owner)
        _core.import_files(
            connection, name, encoded, format or "", mode, codec, bool(filters), stored, bool(progress), chosen
        )
        return Dataset(connection, name)

    def list(self, *, filling: bool = False, remote: bool = False, owner: Owner = None) -> list[str]:
        """The names of the sealed datasets, sorted; with `filling`, also of those that are not sealed yet.

        With `remote`, the names of those in the remote.
        """
        versions = self._connection.of(owner).list(bool(remote))
        return sorted({v["name"] for v in versions if (v["own"] or owner is not None) and (filling or v["sealed"])})

    def info(self, name: str, *, owner: Owner = None) -> dict[str, Any]:
        """As `Dataset.info`, of the sealed version or else of the filling one."""
        return _metadata.decoded_in(self._connection.of(owner).info(name))

    def delete(self, name: str, *, remote: bool = False, owner: Owner = None) -> None:
        """Deletes a dataset, sealed or filling, or all the caches of that name. Readers that have it open carry on.

        With `remote`, it deletes the shared copy instead.
        """
        connection = self._connection.of(owner)
        (connection.remove_remote if remote else connection.remove)(name)

    def share(
        self,
        name: str,
        *,
        user: str | int | None = None,
        group: str | int | None = None,
        everyone: bool = False,
        access: Literal["read", "write", "none"] = "read",
        owner: Owner = None,
    ) -> None:
        """Sets what one user, one group or everyone may do with a name, until it is deleted."""
        levels = ("none", "read", "write")
        if access not in levels:
            raise InvalidArgument(f'access must be "read", "write" or "none", not {access!r}')
        chosen = [bool(everyone), user is not None, group is not None]
        if sum(chosen) != 1:
            raise InvalidArgument("say whom to share with: one of user=, group= and everyone=True")
        who = "" if everyone else user_text(group if user is None else user, "a user or group")
        self._connection.of(owner).share(name, chosen.index(True), who, levels.index(access))

    def push(self, name: str, *, force: bool = False, progress: bool = True, owner: Owner = None) -> int:
        """Copies a sealed dataset or a finished cache to the remote, and returns how many bytes that moved.

        Raises AlreadyExists if the remote has a version other than the one that this host last pushed or pulled.
        `force` replaces it, and sends everything again.
        """
        return self._connection.of(owner).push(name, bool(force), bool(progress))

    def pull(self, name: str, *, force: bool = False, progress: bool = True, owner: Owner = None) -> int:
        """Fetches all of a dataset from the remote and keeps it, and returns how many bytes that moved.

        Raises AlreadyExists if that would replace a dataset that has not been pushed, unless with `force`.
        """
        return self._connection.of(owner).pull(name, bool(force), bool(progress))

    def clean_remote(self, *, older_than: float = 24 * 3600, owner: Owner = None) -> int:
        """Deletes abandoned uploads and replaced versions that are `older_than` seconds, and returns their size."""
        if isinstance(older_than, str):
            raise TypeError(f"older_than is a number of seconds, not {older_than!r}")
        return self._connection.of(owner).clean_remote(int(older_than))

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


def serve(folder: str | os.PathLike[str], *, remote: str | None = None, decode: str = "mapped") -> Stash:
    """Starts a daemon for `folder`, or joins the one that is there. It exits once it has been idle for a while.

    `remote` is "s3://BUCKET/PREFIX" or "file:///PATH", where hosts share datasets; by default $TENSORSTASH_REMOTE.
    """
    return Stash(Connection(os.path.expanduser(folder), decode, remote=remote, serve=True))


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    decode: str = "mapped",
) -> Stash:
    """Joins the daemon at "unix:PATH" or "tls://HOST:PORT"; by default $TENSORSTASH_ADDRESS, else the system's.

    TLS needs a `token`, by default $TENSORSTASH_TOKEN, as does "tcp://HOST:PORT" on loopback. `ca` is a file with the
    certificate to trust; by default $TENSORSTASH_CA, else the system's. `decode` says how elements arrive: "mapped"
    from the daemon's files where it is on this host, "client" compressed over the socket, or "daemon" decompressed.
    """
    return Stash(Connection(address or "", decode, token, ca))
