"""tensorstash, through its public interface and with its default settings."""

import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import tensorstash as ts

from .. import harness
from ..samples import Batch
from .base import Store

DATASET = "bench"


def _output_of(program: str, *arguments: str) -> str:
    """Runs one of the programs that came with the package."""
    daemon = Path(ts.__file__).with_name("tensorstashd").resolve()
    found = shutil.which(program, path=f"{daemon.parent}:{Path(sys.executable).parent}") or program
    return subprocess.run([found, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


class Stash(Store):
    writer_options: ClassVar[dict[str, Any]] = {}
    decode: ClassVar[str | None] = None
    _stash: Any

    def prepare_write(self) -> None:
        self._serve()

    def write(self) -> None:
        with self._stash.writer(DATASET, **self.writer_options) as writer:
            for element in self.sample.elements:
                writer.append(element)

    def prepare_read(self) -> None:
        self._serve()
        if self.decode:
            self._stash = self.cleanup.enter_context(ts.connect(self._stash.address, decode=self.decode))
        self._loader: Any = None

    def open(self) -> None:
        self._dataset: Any = self._stash.dataset(DATASET)

    def epoch(self) -> Iterator[Batch]:
        if self._loader is None:
            self._loader = self._dataset.loader(self.sample.batch_size, shuffle=True)
        batches: Iterator[Batch] = iter(self._loader)
        return batches

    def get(self, index: int) -> Mapping[str, Any]:
        element: Mapping[str, Any] = self._dataset[index]
        return element

    def _serve(self) -> None:
        self._stash = ts.serve(str(self.folder))
        pid = self.detached_pid = int(self._stash.status()["pid"])
        self.cleanup.callback(harness.stop, pid)
        self.cleanup.enter_context(self._stash)


class StashOverSocket(Stash):
    """Receives compressed records, as a reader on another host does."""

    figures = ("warm", "get")
    decode = "client"


class StashOverTls(Stash):
    """Reads as a trainer on another host does, over loopback, so that both ends' work falls on these cores."""

    figures = ("warm", "get")

    def prepare_read(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"tls://127.0.0.1:{probe.getsockname()[1]}"
        _output_of("tensorstashd", "--data", str(self.folder), "--listen", address, "--detach", "--idle-exit", "60")
        super().prepare_read()
        command = ("tensorstash", "--address", self._stash.address)
        token = _output_of(*command, "token", "create", secrets.token_hex(8))
        ca = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), "ca.pem")
        ca.write_text(_output_of(*command, "certificate"))
        self._stash = self.cleanup.enter_context(ts.connect(address, token=token, ca=ca))


class StashDecodingInDaemon(Stash):
    figures = ("warm", "get")
    decode = "daemon"


class StashZstd(Stash):
    figures = ("size",)
    writer_options: ClassVar[dict[str, Any]] = {"codec": "zstd"}
