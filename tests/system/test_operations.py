"""One host's life, as docs/operations.md tells it. Each test goes on from the one before."""

import json
import re
import subprocess

import pytest
from container import wait_until

SETTINGS = "/etc/tensorstash/tensorstash.toml"
DROP_INS = "/etc/systemd/system/tensorstashd.service.d"
# What any Linux with glibc has, and so what a wheel may leave out.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+))\.so")

CHECK_ALICES = """
images = np.stack([np.random.default_rng(i).random((3, 32, 32), np.float32) for i in range(1000)])
assert np.array_equal(ts.connect().dataset("train", owner="alice").batch(range(1000))["image"], images)
"""
CHECK_BOBS = 'assert list(ts.connect().dataset("train")) == [{"label": i % 10} for i in range(1000)]'
WRITE_4_MB = """
with ts.connect().writer("noise", mode="replace") as writer:
    writer.append_batch(np.random.default_rng(0).integers(0, 256, (40, 100_000), np.uint8))
"""


def assert_nothing_is_lost(host):
    host.python(CHECK_ALICES + CHECK_BOBS, "bob")
    assert "no dataset" in host.run("tensorstash --owner bob info train", "alice", fails=True)


def daemon(host):
    return int(host.show("MainPID"))


def wait_for_a_new_daemon(host, old):
    wait_until(lambda: daemon(host) not in (0, old) and host.show("ActiveState") == "active")


def is_on(host, unit):
    return host.show("UnitFileState", unit) == "enabled" and host.show("ActiveState", unit) == "active"


def journal(host, options=""):
    return host.run(f"journalctl --sync; journalctl --output cat --unit tensorstashd {options}")


def test_the_wheel_needs_no_root_and_no_libraries(host, manual):
    manual.follow("Install the wheel")
    host.python(
        """
with ts.serve("own").writer("ramps") as writer:
    writer.append_batch(np.arange(6000).reshape(1000, 6))
assert sum(batch.sum() for batch in ts.serve("own").dataset("ramps").loader(32, shuffle=True)) == sum(range(6000))
""",
        "alice",
    )
    assert "ramps" in host.run("venv/bin/tensorstash --address own verify", "alice")
    linked = host.run("cd venv/lib/*/site-packages/tensorstash; ldd tensorstash tensorstashd _core*.so", "alice")
    libraries = re.findall(r"(\S+) => (\S+)", linked)
    outside = {name for name, path in libraries if "/tensorstash.libs/" not in path}
    assert any("curl" in name for name, _ in libraries)
    assert [name for name in outside if not SYSTEM_LIBRARY.match(name)] == []
    assert len(host.run("find venv -name tensorstashd -size +100k", "alice").split()) == 1


def test_the_wheel_runs_wherever_it_is_installed(host):
    script = """
        venv/bin/pip install --quiet --no-deps --target 'odd place' /srv/packages/*.whl
        mv 'odd place' 'moved place'
        mv venv/lib/*/site-packages/tensorstash.libs hidden
        trap 'mv hidden "$(echo venv/lib/*/site-packages)/tensorstash.libs"' EXIT
        export PYTHONPATH=$PWD/'moved place'
        'moved place/bin/tensorstashd' --data other --detach --idle-exit 5
        venv/bin/python -c 'import tensorstash as ts; ts.serve("other").build("sq", lambda i: [i * i], range(9), 0)'
        'moved place/bin/tensorstash' --address other get sq 7
    """
    assert "49" in host.run(script, "bob")


def test_install(host, manual):
    assert "/var/lib/tensorstash" in manual.follow("Install the service")
    assert is_on(host, "tensorstashd.socket")
    assert is_on(host, "tensorstash-scrub.timer")
    assert host.show("ActiveState", "tensorstashd-tls.socket") == "inactive"
    assert host.run(f"stat -c %U /proc/{daemon(host)}/task") == "tensorstash"
    assert "Permission denied" in host.run("ls /var/lib/tensorstash", "alice", fails=True)
    assert host.run("dpkg --verify tensorstash") == ""
    files = host.run("dpkg --listfiles tensorstash")
    for part in ("man1/tensorstash.1.gz", "man8/tensorstashd.8.gz", "alerts.yml", "completions/tensorstash"):
        assert part in files


def test_the_units_are_sound_and_sandboxed(host):
    verify = "systemd-analyze verify --man=no --recursive-errors=no"
    assert host.run(f"{verify} /lib/systemd/system/tensorstash*") == ""
    host.run("loginctl enable-linger alice; systemctl start user@$(id -u alice)")
    assert host.run(f"{verify} --user /usr/lib/systemd/user/tensorstash*", "alice") == ""
    for unit in ("tensorstashd", "tensorstash-scrub"):
        assert float(re.search(r"exposure level.*: (\S+)", host.run(f"systemd-analyze security {unit}"))[1]) <= 2.0


def test_write_refuse_and_share(host, manual):
    manual.follow("Write and share")
    assert "has shared no dataset" in manual.follow("Write and share")
    manual.follow("Write and share")
    manual.follow("Write and share")
    assert "only its owner" in host.run("tensorstash --owner alice rm train", "bob", fails=True)
    assert_nothing_is_lost(host)


def test_the_daemon_knows_a_clients_groups(host):
    host.python('ts.connect().build("for-lab", lambda i: [i], range(3), 0)', "alice")
    host.run("tensorstash --owner alice info for-lab", "bob", fails=True)
    host.run("tensorstash share for-lab --group lab", "alice")
    host.run("tensorstash --owner alice info for-lab", "bob")


def test_reload(host, manual):
    before = daemon(host)
    manual.follow("Change the settings")
    wait_until(lambda: "reloaded" in journal(host))
    assert "ResourceExhausted" in host.python(WRITE_4_MB, "bob", fails=True)
    assert "Job for tensorstashd.service failed" in manual.follow("Change the settings")
    line = host.run(f"grep -n plenty {SETTINGS} | cut -d: -f1")
    host.run("journalctl --sync")
    assert re.search(rf"\b{line}\b.*plenty", manual.follow("Change the settings"))
    assert "ResourceExhausted" in host.python(WRITE_4_MB, "bob", fails=True)
    assert daemon(host) == before


def test_journal_priorities(host):
    assert "is serving" in journal(host, "--priority info..info")
    assert "is serving" not in journal(host, "--priority warning")
    assert "plenty" in journal(host, "--priority err")


def test_bad_settings_at_a_start(host, manual):
    host.run("systemctl restart tensorstashd", fails=True)
    assert (host.show("ExecMainStatus"), host.show("ActiveState")) == ("78", "failed")
    assert "no daemon" in host.run("tensorstash ls", "bob", fails=True)
    manual.follow("Change the settings")
    host.python(WRITE_4_MB, "bob")


def test_a_restart_under_a_reading_job(host, manual, reading):
    before = daemon(host)
    with reading():
        manual.follow("Restarts and crashes")
    assert daemon(host) != before


@pytest.mark.parametrize("end", ["systemctl restart tensorstashd", "systemctl kill --signal KILL tensorstashd"])
def test_a_writer_resumes_after_what_it_flushed(host, end):
    write = """
import sys, tensorstash as ts
with ts.connect().writer("count", mode="replace") as writer:
    for i in range(100):
        writer.append(i)
    writer.flush()
    print("flushed")
    sys.stdin.read()
"""
    with host.start(write, "alice", python=True, stdin=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == "flushed\n"
        before = daemon(host)
        host.run(end)
        wait_for_a_new_daemon(host, before)
        assert "Unavailable" in writer.communicate()[0]
    resume = """
with ts.connect().writer("count", mode="resume") as writer:
    assert len(writer) == 100
    writer.append(100)
assert list(ts.connect().dataset("count")) == list(range(101))
"""
    host.python(resume, "alice")


def test_more_crashes_than_systemd_allows_by_default(host, reading):
    with reading():
        for _ in range(6):
            before = daemon(host)
            host.run(f"kill -KILL {before}")
            wait_for_a_new_daemon(host, before)
    assert_nothing_is_lost(host)


def test_the_watchdog_ends_a_hung_daemon(host, reading):
    assert host.show("WatchdogUSec") == "1min"
    host.run(f"mkdir -p {DROP_INS}; printf '[Service]\\nWatchdogSec=3s\\nLimitCORE=0\\n' >{DROP_INS}/quick.conf")
    host.run("systemctl daemon-reload; systemctl restart tensorstashd")
    before, started = daemon(host), int(host.show("ActiveEnterTimestampMonotonic"))
    wait_until(lambda: int(host.show("WatchdogTimestampMonotonic")) > started + 3e6)
    assert daemon(host) == before
    with reading():
        host.run(f"kill -STOP {before}")
        wait_for_a_new_daemon(host, before)
    assert "Watchdog timeout" in journal(host)
    host.run(f"rm {DROP_INS}/quick.conf; systemctl daemon-reload; systemctl restart tensorstashd")


def test_scrub(host, manual):
    manual.follow("Scrub")
    assert host.show("IOSchedulingClass", "tensorstash-scrub") == "3"
    noise = json.loads(host.run("tensorstash --json info noise", "bob"))["version"]
    largest = host.run(f"ls -Sd /var/lib/tensorstash/versions/{noise}/*").split()[0]
    host.run(f"printf damage | dd of={largest} bs=1 seek=2000000 conv=notrunc")
    host.run("systemctl start tensorstash-scrub", fails=True)
    assert "tensorstash-scrub.service" in host.run("systemctl --failed")
    assert re.search("noise.*DAMAGED", host.run("journalctl --sync; journalctl --unit tensorstash-scrub"))
    host.run("tensorstash rm noise", "bob")
    host.run("systemctl start tensorstash-scrub")


def read_over_tls(host, fails=False):
    script = "TENSORSTASH_TOKEN=$(cat token) tensorstash --address tls://server:7878 --ca ca.pem verify train"
    return host.run(script, "alice", fails=fails)


def test_tls(host, manual, reading):
    with reading():
        manual.follow("Serve other hosts")
    manual.follow("Serve other hosts")
    assert "train" in manual.follow("Serve other hosts")
    host.run("echo 192.0.2.1 server >>/etc/hosts")
    read_over_tls(host)
    assert "token" in host.run("tensorstash --address tls://server:7878 --ca ca.pem ls", "alice", fails=True)


def test_metrics_are_served_from_the_sandbox(host):
    host.run(f"sed -i 's/^#http = /http = /' {SETTINGS}; systemctl restart tensorstashd")
    fetch = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:7879/metrics').read().decode())"
    assert "# TYPE tensorstash_" in host.python(fetch, "bob")


def test_backup_and_restore(host, manual):
    write = """
import select, sys, tensorstash as ts
with ts.connect().writer("busy") as writer:
    while not select.select([sys.stdin], [], [], 0)[0]:
        writer.append(len(writer))
        writer.flush()
        if len(writer) == 10:
            print("writing")
"""
    with host.start(write, "alice", python=True, stdin=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == "writing\n"
        manual.follow("Back up and restore")
        assert writer.communicate()[0] == ""
    host.run("tensorstash rm train", "alice")
    manual.follow("Back up and restore")
    assert_nothing_is_lost(host)
    read_over_tls(host)
    resume = """
with ts.connect().writer("busy", mode="resume") as writer:
    assert (length := len(writer)) >= 10
assert list(ts.connect().dataset("busy")) == list(range(length))
"""
    host.python(resume, "alice")


def test_another_disk(host, manual):
    host.run("echo 'fast /mnt/fast tmpfs size=8G' >/etc/fstab; systemctl daemon-reload; systemctl start /mnt/fast")
    manual.follow("Put the data on another disk")
    assert_nothing_is_lost(host)
    before = host.run("ls /mnt/fast/tensorstash/versions")
    host.python(WRITE_4_MB, "bob")
    assert host.run("ls /mnt/fast/tensorstash/versions") != before

    # The disk goes missing, while a second mount keeps what is on it.
    host.run("mount --bind /mnt/fast /media; systemctl stop tensorstashd.socket /mnt/fast")
    host.run("sed -i s/tmpfs/missing/ /etc/fstab; systemctl daemon-reload")
    assert "dependency" in host.run("systemctl start tensorstashd", fails=True)
    assert host.run("ls -A /var/lib/tensorstash") == ""
    host.run("mount --bind /media /mnt/fast; systemctl start tensorstashd")
    assert_nothing_is_lost(host)


def push_and_pull(host):
    host.run("tensorstash push train; tensorstash rm train; tensorstash pull train", "bob")
    host.python(CHECK_BOBS, "bob")


def test_a_shared_folder_as_the_remote(host, manual):
    manual.follow("Give it a remote")
    push_and_pull(host)
    assert host.run("find /mnt/shared/stash -type f")


def test_a_bucket_as_the_remote(host, manual, s3):
    aws = s3()
    keys = {"Version": 1, "AccessKeyId": aws["AWS_ACCESS_KEY_ID"], "SecretAccessKey": aws["AWS_SECRET_ACCESS_KEY"]}
    (host.root / "usr/local/bin/keys").write_text(
        f"""#!/bin/sh -e
        # This runs in the daemon's sandbox, and so gives keys only if that is as it should be.
        cat "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/cgroup.procs" >/dev/null
        if ls /home/alice || touch /mnt/shared/stash/file; then exit 1; fi
        echo '{json.dumps(keys)}'
        """
    )
    (host.root / "etc/tensorstash/aws").write_text(
        f"[default]\nendpoint_url = {aws['AWS_ENDPOINT_URL']}\ncredential_process = /usr/local/bin/keys\n"
    )
    host.run("chmod 755 /usr/local/bin/keys /home/alice")
    manual.follow("Give it a remote")
    host.run("systemctl reload tensorstashd")
    assert "train" not in host.run("tensorstash ls --remote", "bob")
    push_and_pull(host)


def test_the_user_unit(host, manual):
    assert "/home/alice/.local/share/tensorstash" in manual.follow("A daemon of your own")
    address = f"unix:/run/user/{host.run('id -u alice')}/tensorstash/socket"
    host.python(f'ts.connect("{address}").build("mine", lambda i: [i * i], range(9), 0)', "alice")
    host.run("systemctl --user restart tensorstashd", "alice")
    assert "49" in host.run(f"tensorstash --address {address} get mine 7", "alice")
    assert "not open to this user" in host.run(f"tensorstash --address {address} ls", "bob", fails=True)


def test_upgrade(host, manual, reading):
    host.run(
        """
        cd /srv/packages
        dpkg-deb --raw-extract *.deb /tmp/next
        rm *.deb
        sed -i 's/^Version: .*/Version: 999/' /tmp/next/DEBIAN/control
        dpkg-deb -Znone --build /tmp/next .
        systemctl disable --now tensorstash-scrub.timer
        """
    )
    settings, before = host.run(f"cat {SETTINGS}"), daemon(host)
    with reading():
        manual.follow("Upgrade")
    assert host.run("dpkg-query --show tensorstash").split() == ["tensorstash", "999"]
    assert daemon(host) != before
    assert host.run(f"readlink /proc/{daemon(host)}/exe") == "/usr/bin/tensorstashd"
    assert host.run(f"cat {SETTINGS}") == settings
    assert host.show("UnitFileState", "tensorstash-scrub.timer") == "disabled"
    assert host.show("ActiveState", "tensorstash-scrub.timer") == "inactive"
    assert_nothing_is_lost(host)
    read_over_tls(host)


def test_remove_and_install_again(host, manual):
    settings, before = host.run(f"cat {SETTINGS}"), daemon(host)
    manual.follow("Remove")
    host.run(f"test ! -e /usr/bin/tensorstashd; test ! -e /proc/{before}")
    assert "no daemon" in host.run("venv/bin/tensorstash ls", "alice", fails=True)
    host.run("apt-get install --yes /srv/packages/*.deb")
    assert host.run(f"cat {SETTINGS}") == settings
    assert_nothing_is_lost(host)
    read_over_tls(host)


def test_purge_and_install_again(host, manual):
    assert "They are in /var/lib/tensorstash" in manual.follow("Remove")
    host.run(f"test ! -e {SETTINGS}")
    assert host.run("find /etc/systemd -type l -name 'tensorstash*'") == ""
    host.run("apt-get install --yes /srv/packages/*.deb")
    assert is_on(host, "tensorstash-scrub.timer")
    assert_nothing_is_lost(host)
    assert "no daemon" in read_over_tls(host, fails=True)


def test_all_of_the_page_has_run(manual):
    assert not manual.pending
