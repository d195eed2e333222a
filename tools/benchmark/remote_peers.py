"""LitData and MosaicML Streaming reading from S3. Each holds a lean record as bytes, and shuffles in its own way."""

import functools
import gc
import itertools
import multiprocessing.resource_tracker
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import boto3  # type: ignore
import boto3.s3.transfer  # type: ignore
import botocore.session  # type: ignore
import litdata
import obstore.store  # type: ignore # noqa: F401 - LitData would import this and zstd while it is timed
import streaming
import torch.utils.data
import zstd  # type: ignore # noqa: F401
from litdata.streaming import Cache, downloader
from streaming.base.shared import SharedMemory

from .harness import CORES
from .remote_base import Library
from .samples import Batch
from .stores.base import Options
from .stores.records import UNCOMPRESSED, BatchBuffer, Format

# One that is being used, and what a DataLoader may have asked of this worker once the others have finished.
BUFFERS_PER_WORKER = 1 + max(CORES, 2)

# Its fast downloader has no setting for a server without TLS.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
# Each new client would parse the description of S3 again, which is as good as an import. This first one does it.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)
boto3.Session().client("s3", region_name="us-east-1", aws_access_key_id="-", aws_secret_access_key="-")


class Peer(Library):
    """Batches are decoded into reused memory, which workers share with the reader."""

    format_options = ("compression", "file_mebibytes")

    def open(self) -> Iterable[Any]:
        raise NotImplementedError

    def records_of(self, items: list[Any]) -> list[bytes]:
        return items

    def loader(self, dataset: Any, **options: Any) -> Iterable[Any]:
        raise NotImplementedError

    def encoded(self) -> Iterator[bytes]:
        return map(Format(self.sample, UNCOMPRESSED).encode, self.sample.elements)

    def upload(self) -> None:
        client, url = boto3.client("s3"), urllib.parse.urlsplit(self.url)
        for path in self.folder.iterdir():
            client.put_object(Bucket=url.netloc, Key=f"{url.path[1:]}/{path.name}", Body=path.read_bytes())

    def prepare(self) -> None:
        form, workers = Format(self.sample, UNCOMPRESSED), self.setting["workers"]
        self._buffers = [BatchBuffer(form, self.sample, workers > 0) for _ in range(workers * BUFFERS_PER_WORKER or 1)]
        self._turns = itertools.cycle(range(BUFFERS_PER_WORKER))

    def epoch(self) -> Iterator[Batch]:
        dataset, size = self.open(), self.sample.batch_size
        if workers := self.setting["workers"]:
            filled = self.loader(
                dataset, batch_size=size, num_workers=workers, collate_fn=self._fill, prefetch_factor=1
            )
        else:
            items = (item for item in dataset)  # `iter` on the dataset itself would start it again each time
            filled = map(self._fill, iter(lambda: list(itertools.islice(items, size)), []))
        for slot, count, rest in filled:
            yield self._buffers[slot].view(count, rest)

    def _fill(self, items: list[Any]) -> tuple[int, int, dict[str, list[Any]]]:
        worker = torch.utils.data.get_worker_info()
        slot = worker.id * BUFFERS_PER_WORKER + next(self._turns) if worker else 0
        return slot, len(items), self._buffers[slot].fill(self.records_of(items))


class LitData(Peer):
    """It fetches up to 32 chunks ahead by itself, which is all of them."""

    options: ClassVar[Options] = {
        "workers": (0, CORES),
        "batch_decode": ("auto", 0),
        "file_mebibytes": (16, 4, 64),
        "compression": (None, "zstd"),
    }

    def write(self) -> None:
        size, compression = self.setting["file_mebibytes"] * 2**20, self.setting["compression"]
        cache = Cache(str(self.folder), chunk_bytes=size, compression=compression)  # the writer inside `optimize`
        for index, record in enumerate(self.encoded()):
            cache[index] = record
        cache.done()
        cache.merge()

    def open(self) -> Iterable[Any]:
        dataset: Iterable[Any] = litdata.StreamingDataset(
            self.url, str(self.folder), shuffle=True, batch_decode=self.setting["batch_decode"]
        )
        return dataset

    def loader(self, dataset: Any, **options: Any) -> Iterable[Any]:
        loader: Iterable[Any] = litdata.StreamingDataLoader(dataset, **options)
        return loader


class Mosaic(Peer):
    failures_forgiven = 10  # its workers at times read a shard that another is still writing
    options: ClassVar[Options] = {
        "workers": (0, CORES),
        "predownload": (2**20, None),
        "file_mebibytes": (16, 4, 64),
        "compression": (None, "zstd"),
        "shuffle_algo": ("py1e", "py1s"),
    }

    def write(self) -> None:
        options = {"size_limit": self.setting["file_mebibytes"] * 2**20, "compression": self.setting["compression"]}
        with streaming.MDSWriter(out=str(self.folder), columns={"record": "bytes"}, **options) as writer:
            for record in self.encoded():
                writer.write({"record": record})

    def prepare(self) -> None:
        super().prepare()
        multiprocessing.resource_tracker.ensure_running()  # an interpreter, which its shared memory would start
        self.cleanup.callback(self._free_shared_memory)

    def open(self) -> Iterable[Any]:
        options = {name: self.setting[name] for name in ("predownload", "shuffle_algo")}
        options["num_canonical_nodes"] = 1  # with more, it repeats elements to even them out
        dataset: Iterable[Any] = streaming.StreamingDataset(
            remote=self.url, local=str(self.folder), shuffle=True, batch_size=self.sample.batch_size, **options
        )
        return dataset

    def records_of(self, items: list[Any]) -> list[bytes]:
        return [item["record"] for item in items]

    def loader(self, dataset: Any, **options: Any) -> Iterable[Any]:
        loader: Iterable[Any] = torch.utils.data.DataLoader(dataset, **options)
        return loader

    @staticmethod
    def _free_shared_memory() -> None:
        """It does this only at exit, which a measurement's process never reaches."""
        for thing in gc.get_objects():
            if type(thing) is SharedMemory:
                thing.cleanup()
