"""Hosts in network namespaces of their own, joined by a bridge in one more. This host's network is not touched."""

import contextlib
import ctypes
import os
import shutil
import subprocess

import pytest
from cluster import in_thread

_CLONE_NEWNET = 0x4000_0000
SWITCH = "10.0.0.254"


class Network(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        if os.geteuid() != 0 or not self._ip:
            pytest.skip("network namespaces need root and iproute2")
        self._switch = self._namespace()
        self._configure(self._switch, "link add bridge type bridge", f"addr add {SWITCH}/24 dev bridge")
        self._configure(self._switch, "link set dev bridge up")

    def _namespace(self):
        """The id of a process that holds it."""
        command = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.callback(holder.kill)
        if not holder.stdout.readline():
            self.close()
            pytest.skip("this system does not allow a network namespace")
        return holder.pid

    def _configure(self, namespace, *lines):
        subprocess.run([*_inside(namespace), self._ip, "-batch", "-"], input="\n".join(lines), text=True, check=True)

    def add_host(self, number):
        """Returns its address, and what to put before a command to run it there."""
        host, address = self._namespace(), f"10.0.0.{number + 1}"
        link = f"link add port{number} type veth peer name eth0 netns {host}"
        self._configure(self._switch, link, f"link set port{number} master bridge up")
        self._configure(host, f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return address, _inside(host)

    def unplug(self, number):
        self._configure(self._switch, f"link set port{number} down")

    def at_switch(self, action):
        """Runs it on a thread in the bridge's namespace. Sockets that it opens stay there."""

        def run():
            with open(f"/proc/{self._switch}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return action()

        return in_thread(run).result()


def _inside(namespace):
    return ["nsenter", f"--target={namespace}", "--net"]
