import base64
import json
import os
import pwd
import re
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from monitored import ALICE, AWKWARD_NAMES, BOB, legible

import tensorstash as ts
from daemons import python_command
from waiting import PATIENCE_SECONDS, wait_until

ROOT = Path(__file__).parents[2]


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    return {key: int(value) for key, value in (line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")}


def test_metrics_pass_promtool_and_names_stay_text(daemon):
    for name in AWKWARD_NAMES:
        for owner in (ALICE, BOB):
            daemon.write(name, owner=owner, public=True)
    for token, copies in ((None, 1), (daemon.token(ALICE), 2)):
        text = daemon.get("/metrics", token).text
        promtool("check", "metrics", input=text)
        found = re.findall(r'^tensorstash_dataset_raw_bytes\{dataset=("(?:[^"\\]|\\.)*").*\} (\d+)$', text, re.M)
        expected = [(legible(name), 16 // copies) for name in AWKWARD_NAMES] * copies
        assert sorted((json.loads(name), int(size)) for name, size in found) == sorted(expected)


def test_metrics_agree_with_status(daemon):
    daemon.write("a", [np.arange(1000)])
    metrics, status = samples(daemon.get("/metrics").text), daemon.stash.status()
    for key in ("disk_bytes", "evictable_bytes", "limit_bytes", "reserve_bytes", "raw_bytes", "stored_bytes"):
        assert metrics[f"tensorstash_{key}"] == status[key]
    assert {name: metrics[f"tensorstash_{name}_total"] for name in status["counters"]} == status["counters"]


def test_users_near_their_quota_are_counted_without_their_caches(daemon):
    noise = np.random.default_rng(0).bytes(2_000_000)
    daemon.write("kept", [noise], owner=ALICE)
    list(daemon.stash.cache("evictable", [noise], owner=BOB))
    assert samples(daemon.get("/metrics").text)["tensorstash_users_near_quota"] == 0
    daemon.settings.write_text('[space]\nper_user = "2.1MB"\n')
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.stash.status()["limit_bytes"] is None)
    assert samples(daemon.get("/metrics").text)["tensorstash_users_near_quota"] == 1


def test_the_alert_rules_work_and_the_rules_and_docs_name_the_metrics_that_exist(daemon):
    rules = ROOT / "config/alerts.yml"
    promtool("check", "rules", rules)
    promtool("test", "rules", rules.with_name("alerts_test.yml"))
    daemon.write("a", owner=ALICE)
    served = set(re.findall(r"# TYPE tensorstash_(\w+)", daemon.get("/metrics", daemon.token(ALICE)).text))
    assert set() < set(re.findall(r"tensorstash_(\w+)", rules.read_text())) <= served
    table = (ROOT / "docs/monitoring.md").read_text().split("## Metrics")[1].split("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| ([^|]*)", table, re.M)))) == served


@pytest.mark.parametrize("path", ["/", "/metrics"])
def test_each_caller_sees_only_what_it_could_list(daemon, path):
    daemon.write("alices-own", owner=ALICE)
    daemon.write("bobs-own", owner=BOB)
    daemon.write("for-bob", owner=ALICE)
    daemon.stash.share("for-bob", user=BOB, owner=ALICE)
    daemon.write("for-all", owner=ALICE, public=True)
    daemon.write("admins-own")
    alices, bobs = daemon.token(ALICE), daemon.token(BOB)

    def seen(token):
        text = daemon.get(path, token).text
        words = ["alices-own", "bobs-own", "for-bob", "for-all", "admins-own", "being-written", "127.0.0.1"]
        return {word for word in [*words, str(daemon.folder)] if word in text} | {
            user for user in (ALICE, BOB) if re.search(f'[">]{user}["<]', text)
        }

    with ts.connect(daemon.tcp, token=alices).writer("being-written"):
        assert seen(None) == {"for-all"}
        assert seen(bobs) == {"bobs-own", "for-bob", "for-all", ALICE, BOB}
        assert seen(alices) - {"127.0.0.1"} == {"alices-own", "for-bob", "for-all", "being-written", ALICE}
    admin = pwd.getpwuid(os.geteuid()).pw_name
    assert not re.search(f'[">]{admin}["<]', daemon.get(path).text)
    assert "alices-own" not in daemon.get(path, daemon.token(admin)).text


def test_tokens_come_as_bearer_or_basic_and_a_wrong_one_is_refused(daemon):
    daemon.write("alices-own", owner=ALICE)
    token = daemon.token(ALICE)
    for pair in (f"any:{token}", f":{token} ", f"{token}:"):
        basic = "Basic " + base64.b64encode(pair.encode()).decode()
        assert "alices-own" in daemon.get("/", Authorization=basic).text
    assert daemon.get("/login").headers["WWW-Authenticate"].startswith("Basic ")
    assert daemon.get("/login", token).headers["Location"] == "./"
    daemon.command("token", "revoke", "test", "--owner", ALICE)
    wrong = [f"Bearer {token}", "Bearer", "Basic", "Basic !", "Basic ====", "Digest x"]
    assert [daemon.get("/", Authorization=header).status for header in wrong] == [401] * len(wrong)
    assert daemon.counter("access_refusals") == len(wrong)


def test_a_token_is_refused_even_if_its_revocation_could_not_be_saved(daemon):
    token = daemon.token(ALICE)
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        daemon.command("token", "revoke", "test", "--owner", ALICE)
    assert "revoke it again" in refusal.value.stderr
    assert daemon.get("/", token).status == 401
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    daemon.command("token", "revoke", "test", "--owner", ALICE)


def test_beyond_loopback_no_token_is_asked_for_or_taken(tmp_path):
    code = """
        import http.client, subprocess, sys
        from daemons import Daemons
        subprocess.run("ip link set lo up && ip address add 192.0.2.1/32 dev lo", shell=True, check=True)
        folder, address = sys.argv[1], f"unix:{sys.argv[1]}/socket"
        with Daemons() as daemons:
            daemons.launch(folder, address, "--http", "192.0.2.1:7879")
            token = subprocess.check_output(["tensorstash", "-a", address, "token", "create", "t"], text=True).strip()
            for path, headers in ("/", {}), ("/login", {}), ("/", {"Authorization": f"Bearer {token}"}):
                connection = http.client.HTTPConnection("192.0.2.1", 7879)
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                print(response.status, b"href=login" in response.read())
        """
    run = ["unshare", "--map-root-user", "--net", *python_command(code, tmp_path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(run, env=environment, text=True, timeout=PATIENCE_SECONDS)
    assert printed.splitlines() == ["200 False", "403 False", "403 False"]


def test_a_foreign_host_name_is_refused(daemon):
    own = socket.gethostname()
    for host in ("127.0.0.1:1", "[::1]", "[::1]:1", "LOCALHOST:1", "localhost.", own):
        assert daemon.get("/metrics", Host=host).status == 200, host
    for host in ("stash.invalid", "localhost.invalid:1", "127.0.0.1.invalid", "[x]", ":1"):
        assert daemon.get("/metrics", Host=host).status == 421, host


def test_routes_methods_and_headers(daemon):
    health = daemon.get("/health?x=1")
    assert (health.status, health.text) == (200, "ok\n")
    head = daemon.get("/", method="HEAD")
    assert (head.status, head.text) == (200, "")
    assert daemon.get("/", method="DELETE").status == 405
    missing = daemon.get("/../tokens<script>")
    assert missing.status == 404
    assert "script" not in missing.text
    for response in (health, head, missing):
        assert re.fullmatch(
            r"default-src 'none'; style-src 'sha256-\S+'; [^*]*", response.headers["Content-Security-Policy"]
        )
        assert "unsafe" not in response.headers["Content-Security-Policy"]
        assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_bad_and_idle_clients_get_little_and_shut_nobody_out(clocked_daemon, clock, cleanup):
    daemon = clocked_daemon

    def connect(sent=b""):
        peer = cleanup.enter_context(socket.create_connection(("127.0.0.1", daemon.port), PATIENCE_SECONDS))
        peer.sendall(sent)
        return peer

    assert connect(b"\x16\x03\x01 no HTTP\r\n\r\n").recv(12) == b"HTTP/1.1 400"
    assert daemon.get("/", Cookie="x" * 40_000).status == 431
    idle = [connect() for _ in range(200)] + [connect(b"GET / HTTP/1.1\r\n")]
    assert daemon.get("/health").status == 200
    sockets = psutil.Process(daemon.process.pid).net_connections("tcp")
    assert 0 < len({held.fd for held in sockets if held.raddr}) <= 64
    clock.advance(5)
    assert all(peer.recv(1) == b"" for peer in idle)
