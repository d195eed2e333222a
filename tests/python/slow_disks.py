"""A slow disk for other processes."""

import contextlib
import os
import subprocess
from pathlib import Path


class SlowDisk:
    """That of each process that is started with `environment`."""

    def __init__(self, folder):
        self._folder, self.library = folder, folder / "slow_disk.so"
        source = Path(__file__).with_name("slow_disk.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self.library, source], check=True)

    def environment(self, others=os.environ):
        """With the libraries that `others` preload."""
        return {"LD_PRELOAD": f"{others.get('LD_PRELOAD', '')} {self.library}", "TEST_SLOW_DISK": str(self._folder)}

    def crawl(self):
        """From now on, syncs write 0.5 MiB a second."""
        (self._folder / "crawling").touch()

    @contextlib.contextmanager
    def holding(self, call):
        """Each "touch" or "lock" of a file waits for the end of the block."""
        (self._folder / call).touch()
        try:
            yield
        finally:
            (self._folder / call).unlink()

    def has_held(self):
        return (self._folder / "waiting").exists()
