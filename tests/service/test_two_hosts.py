"""A daemon and a trainer in network namespaces of their own, joined by a cable."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from manager import write

from daemons import python_command
from waiting import PATIENCE_SECONDS, wait_until

PAGE = Path(__file__).parents[2] / "docs" / "daemon.md"
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
SERVER, TRAINER = "192.0.2.1", "192.0.2.2"


class Host:
    def __init__(self, cleanup):
        if os.geteuid() != 0 or not shutil.which("ip", path=PATH):
            pytest.skip("network namespaces need root and iproute2")
        holder = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
        self.holder = cleanup.enter_context(subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not self.holder.stdout.readline():
            pytest.skip("this system does not allow a network namespace")
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--net"]
        self.shell("ip link set lo up")

    def run(self, *command, **options):
        options |= {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        done = subprocess.run([*self.prefix, *command], env=os.environ | {"PATH": PATH}, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def shell(self, script, **options):
        return self.run("bash", "-ec", script, **options)


@pytest.fixture
def hosts(cleanup):
    server, trainer = Host(cleanup), Host(cleanup)
    server.shell(f"ip link add name cable type veth peer name cable netns {trainer.holder.pid}")
    for host, address in [(server, SERVER), (trainer, TRAINER)]:
        host.shell(f"ip address add {address}/24 dev cable; ip link set cable up")
    return server, trainer


def test_the_documented_commands_lead_to_a_trainer_on_another_host(hosts, folder, daemons):
    server, trainer = hosts
    section = PAGE.read_text().partition("## Reading from another host")[2]
    on_server, on_trainer = re.findall(r"```\w+[^\n]*\n(.*?)```", section, flags=re.DOTALL)[:2]
    try:
        server.shell(on_server.replace("/data/stash", str(folder / "stash")), cwd=folder)
    finally:
        stash = daemons.serve(folder / "stash")
    write(stash, "train", range(100))
    script = f"{on_trainer.replace('HOST', SERVER)}\nprint(sum(sum(batch['key']) for batch in dataset.loader(8)))"
    assert trainer.run(sys.executable, "-c", script, cwd=folder).strip() == str(sum(range(100)))


@pytest.fixture
def writing_trainer(hosts, service, cleanup):
    """Comes in at an address that the server gained after the daemon had started."""
    server, trainer = hosts
    service.start("--listen", "tls://0.0.0.0:7878", prefix=server.prefix)
    server.shell("ip address add 192.0.2.3/24 dev cable")
    script = """
        import sys, tensorstash as ts
        writer = ts.connect("tls://192.0.2.3:7878", token=sys.argv[1], ca=sys.argv[2]).writer("data")
        print("writing", flush=True)
        sys.stdin.read()
    """
    command = [
        *trainer.prefix,
        *python_command(script, service.token("trainer", "--write"), service.save_certificate()),
    ]
    process = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.kill)
    assert process.stdout.readline() == "writing\n"


def test_both_ends_probe_an_idle_connection(hosts, writing_trainer):
    for host in hosts:
        wait_until(lambda host=host: re.search(r"keepalive,\d+sec", host.shell("ss -tno state established")))


@pytest.mark.skipif(os.environ.get("TENSORSTASH_SOAK") != "1", reason="it waits a minute")
def test_the_writer_of_a_host_that_went_silent_ends(hosts, service, writing_trainer):
    stash = service.connect()
    assert stash.status()["connections"] > 1
    hosts[1].shell("ip link set cable down")
    time.sleep(55)
    wait_until(lambda: stash.status()["connections"] == 1)
    write(stash, "data", range(3))
