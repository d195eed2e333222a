"""Clients that do random work, and know which states of the store would keep its promises."""

import collections
import contextlib
import dataclasses
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from rig import element, keys_in

import tensorstash as ts
from waiting import PATIENCE_SECONDS

_CLIENTS = 4
_LENGTH_MAX = 40
_KINDS = {"create", "replace", "extend", "resume", "flush", "seal", "delete", "checked"}


@dataclasses.dataclass(frozen=True)
class State:
    """The keys under one name. A filling version holds a prefix of `sent`, at least `flushed` long."""

    sealed: tuple | None = None
    sent: tuple | None = None
    flushed: int = 0

    def allows(self, sealed, filled):
        if self.sent is None or filled is None:
            return self.sealed == sealed and self.sent is None and filled is None
        return self.sealed == sealed and self.flushed <= filled <= len(self.sent)

    def settled_at(self, filled):
        return self if filled is None else State(self.sealed, self.sent[:filled], filled)


class Client:
    """The only writer of one name."""

    def __init__(self, number):
        self.name = f"client {number}"
        self.random = random.Random(number)
        self.next_key = number * 10**9
        self.state = State()
        # What the request under way may have led to, while it is not acknowledged.
        self.possible = []
        self.done = collections.Counter()

    @contextlib.contextmanager
    def request(self, kind, *states):
        """The last of `states` is the one that an acknowledgement promises."""
        self.possible = states
        yield
        self.state, self.possible = states[-1], []
        self.done[kind] += 1

    def work(self, daemon, faulted):
        try:
            stash = daemon.connect()
            while True:
                self.step(stash)
        except ts.Error:
            if not faulted.is_set():
                raise

    def step(self, stash):
        sealed, sent = self.state.sealed, self.state.sent
        if sealed is None and sent is None:
            choices = ["create", "create", "replace", "resume"]
        elif sent is not None:
            choices = ["resume"] * 6 + ["replace", "delete"]
        else:
            choices = ["replace", "delete"] + (["extend", "extend", "resume"] if len(sealed) < _LENGTH_MAX else [])
        choice = self.random.choice(choices)
        if choice == "delete":
            with self.request("delete", State(sealed), State()):
                stash.delete(self.name)
        else:
            self.fill(stash, choice)

    def open_writer(self, stash, mode):
        before = self.state
        options = {"mode": mode, "codec": self.random.choice(["snappy", "zstd", "none"])}
        if mode == "resume" and before.sent is not None:
            with self.request(mode, before):
                writer = stash.writer(self.name, **options)
            assert before.allows(before.sealed, len(writer))
            self.state = before.settled_at(len(writer))
            return writer
        base = () if mode == "replace" else before.sealed or ()
        with self.request(mode, State(before.sealed), State(before.sealed, base, len(base))):
            writer = stash.writer(self.name, **options)
        assert len(writer) == len(base)
        return writer

    def fill(self, stash, mode):
        writer = self.open_writer(stash, mode)
        try:
            for _ in range(self.random.randrange(12)):
                self.next_key += 1
                self.state = dataclasses.replace(self.state, sent=(*self.state.sent, self.next_key))
                writer.append(element(self.next_key))
                if self.random.random() < 0.2:
                    with self.request("flush", dataclasses.replace(self.state, flushed=len(self.state.sent))):
                        writer.flush()
            if self.random.random() < 0.7:
                with self.request("seal", State(self.state.sent)):
                    writer.close()
        finally:
            writer.abandon()

    def check(self, stash, listing):
        """Compares the store with the model, and goes on from what is there."""
        lengths = {version["sealed"]: version["length"] for version in listing if version["name"] == self.name}
        sealed, filled = None, lengths.get(False)
        if True in lengths:
            dataset = stash.dataset(self.name)
            sealed = tuple(keys_in(dataset))
            assert dataset.verify().bad_files == []
            self.done["checked"] += len(sealed)
        allowed = [state for state in (self.state, *self.possible) if state.allows(sealed, filled)]
        assert allowed, f"{self.name} has {sealed} sealed and {filled} filling: {self.state}, or {self.possible}"
        # Where a replace was under way, the old fill and the new, empty one can only be confused if both are empty.
        self.state, self.possible = allowed[0].settled_at(filled), []


class Model:
    def __init__(self, daemon):
        self.daemon = daemon
        self.clients = [Client(number) for number in range(_CLIENTS)]

    @contextlib.contextmanager
    def working(self):
        """Runs the clients until the daemon is gone. Set the event that it gives before causing the fault."""
        faulted = threading.Event()
        with ThreadPoolExecutor(len(self.clients)) as pool:
            results = [pool.submit(client.work, self.daemon, faulted) for client in self.clients]
            try:
                yield faulted
            finally:
                self.daemon.kill()
            for result in results:
                result.result(PATIENCE_SECONDS)

    def check(self, decode):
        self.daemon.check_no_orphans()
        stash, listing = self.daemon.connect(decode), self.daemon.listing()
        assert stash.status()["unreadable"] == []
        for client in self.clients:
            client.check(stash, listing)

    def _done(self):
        return sum((client.done for client in self.clients), collections.Counter())

    def rounds(self, count):
        """At least `count`, and on a slow machine more, until every kind of request has been acknowledged."""
        for number in range(20 * count):
            if number >= count and set(self._done()) == _KINDS:
                return
            yield number

    def report(self, tally, occasion):
        done = self._done()
        assert set(done) == _KINDS
        tally[f"elements checked after {occasion}"] += done.pop("checked")
        tally[f"requests acknowledged between {occasion}"] += done.total()
