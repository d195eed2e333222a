"""What the benchmark of reading from an object store asks of a library."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from .samples import Batch, Sample
from .stores.base import Options, Setting


class Library:
    """One use, in a process of its own with the server in its AWS_* variables, and with an empty local `folder`."""

    # The choices to try, and those of them that change what is stored.
    options: ClassVar[Options] = {}
    format_options: ClassVar[tuple[str, ...]] = ()
    # How often a trial with workers may fail or stall, and be made again.
    failures_forgiven: ClassVar[int] = 0

    def __init__(self, url: str, folder: Path, sample: Sample, setting: Setting) -> None:
        self.url = url
        self.folder = folder
        self.sample = sample
        self.setting = setting
        self.cleanup = contextlib.ExitStack()

    def write(self) -> None:
        """Stores the sample in the folder."""
        raise NotImplementedError

    def upload(self) -> None:
        raise NotImplementedError

    def prepare(self) -> None:
        """Is not timed, so it must not touch the server."""

    def epoch(self) -> Iterator[Batch]:
        """Opens the dataset and reads it shuffled. A batch may be overwritten when the next is asked for."""
        raise NotImplementedError
