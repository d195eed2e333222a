"""Small file systems to fill up and to cut the power of, mounted where nothing else can see them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from waiting import PATIENCE_SECONDS

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _program(name):
    return shutil.which(name, path=_PATH) or pytest.skip(f"{name} is not installed")


class Namespace:
    """A private mount namespace. It ends, and takes its mounts along, once its last process has."""

    def __enter__(self):
        if os.geteuid() != 0:
            pytest.skip("mounting needs root")
        command = [_program("unshare"), "--mount", "--propagation", "private", "sh", "-c", "echo ready; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            self._holder.communicate()
            pytest.skip("this system does not allow a mount namespace")
        self.prefix = [_program("nsenter"), f"--target={self._holder.pid}", "--mount"]
        return self

    def __exit__(self, *exception):
        self._holder.kill()
        self._holder.communicate()

    def reach(self, path):
        """How to name a path of the namespace from outside it."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def run(self, name, *arguments):
        subprocess.run([*self.prefix, _program(name), *map(str, arguments)], check=True, timeout=PATIENCE_SECONDS)

    def _first_mount(self, *arguments):
        try:
            self.run("mount", *arguments)
        except subprocess.CalledProcessError:
            pytest.skip(f"this system does not allow: mount {' '.join(map(str, arguments))}")

    def mount_memory(self, folder, size):
        folder.mkdir()
        self._first_mount("-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)

    def resize_memory(self, folder, size):
        self.run("mount", "-o", f"remount,size={size}", folder)

    def mount_new_image(self, image, folder, kind, size):
        folder.mkdir()
        self.run("truncate", "--size", size, image)
        self.run(f"mkfs.{kind}", "-q", image)
        self._first_mount("-o", "loop", image, folder)

    def mount_again(self, image, folder):
        self.run("umount", folder)
        self.run("mount", "-o", "loop", image, folder)

    def cut_power(self, folder, keep_journal=False):
        # Without this check, a failed mount would have the enclosing file system shut down.
        self.run("mountpoint", "--quiet", folder)
        self.run("xfs_io", "-x", "-c", "shutdown -f" if keep_journal else "shutdown", folder)
