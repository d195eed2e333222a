import os
import re
import stat
from pathlib import Path

import pytest
from manager import keys_in, make_certificate, run_daemon, write

import tensorstash as ts
from daemons import reserve_port

SAMPLE = Path(__file__).parents[2] / "config" / "tensorstash.toml"
BAD_SETTINGS = 78


def check(folder, content):
    path = folder / "settings.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return run_daemon("--config", path, "--check-config", "--data", folder / "data")


def uncommented_sample(folder):
    text = re.sub(r"^#(?=\w)", "", SAMPLE.read_text(), flags=re.MULTILINE)
    return text.replace("/etc/tensorstash", str(folder))


def test_the_sample_is_valid_and_checking_it_touches_nothing(folder):
    done = run_daemon("--config", SAMPLE, "--check-config", "--data", folder / "data", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert os.listdir(folder) == []
    assert [line for line in SAMPLE.read_text().splitlines() if line[:1] not in "#["] == [
        'data = "/var/lib/tensorstash"'
    ]


def test_every_example_in_the_sample_is_valid(folder):
    text = uncommented_sample(folder)
    make_certificate(folder / "fullchain.pem", folder / "key.pem", "DNS:localhost")
    assert len(re.findall(r"^\w+ = ", text, flags=re.MULTILINE)) == 14
    done = check(folder, text)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('\nlisen = ["unix:a"]', ["line 2", '"lisen"', 'nearest is "listen" above']),
        ('total = "1G"', ["line 1", 'nearest is "total" under [space]']),
        ("[space]\n\nverbose = true", ["line 3", '"verbose" above the first [section]']),
        ('[space]\nper-user = "1G"', ["line 2", '"per_user"']),
        ('[tls]\ncert = "a"', ["line 2", '"certificate"']),
        ('[spaec]\ntotal = "1G"', ["line 1", "[space]"]),
        ('[space.users]\ncache_idle = "1d"', ["line 2", '"cache_idle" under [space]']),
        ('[space.users]\nno.such.user = "1G"', ["line 2", 'no user "no.such.user"']),
        ('[space.users]\nroot = "1G"\n0 = "2G"', ["line 3", "already"]),
        ('space = "1G"', ["line 1", "[space]"]),
        ("[space]\ntotal = 500G", ["line 2", "in quotes"]),
        ("[space]\ntotal = \u201c500G\u201d", ["line 2", "straight quotes"]),
        ("[space]\ntotal = 500", ["line 2", "no unit"]),
        ("[space]\ntotal = 0", ["line 2", '"unlimited"']),
        ('[space]\ntotal = "1,5T"', ["line 2", "comma"]),
        ('[space]\ntotal = "-1G"', ["line 2", "not a size"]),
        ('[space]\ntotal = "5 X"', ["line 2", "not a size"]),
        ('[space]\ntotal = "99999999P"', ["line 2", "too large"]),
        ('[space]\nreserve = "5%"', ["line 2", "not a size"]),
        ("[space]\ncache_idle = 30", ["line 2", "not a time"]),
        ('[space]\ncache_idle = "3M"', ["line 2", "minutes or months"]),
        ('[space]\ncache_idle = "0"', ["line 2", '"never"']),
        ('verbose = "yes"', ["line 1", "true or false"]),
        ("verbose = true\nverbose = false", ["line 2", "verbose"]),
        ("listen = [7878]", ["line 1", "list of text"]),
        ('listen = ["localhost:7878"]', ["line 1", "not an address"]),
        ('listen = ["tcp://0.0.0.0:7878"]', ["line 1", "tls://"]),
        ('http = "7879"', ["line 1", "HOST:PORT"]),
        ('remote = "bucket"', ["line 1", "s3://"]),
        ('[tls]\nkey = "key.pem"', ["line 2", "both"]),
        ('[tls]\nnames = ["a,IP:b"]', ["line 2", "not a host name"]),
        ('"\\u001b[2J" = 1', ["line 1", "\\x1b[2J"]),
        ("a" + ".a" * 100_000 + " = 1", ["line 1", "too long"]),
        ("verbose = true".encode("utf-16"), ["UTF-16", "save it as UTF-8"]),
        ("\n# caf\xe9".encode("latin-1"), ["line 2", "UTF-8"]),
        ("# settings\rverbose = true\r", ["line 1", "CR alone"]),
    ],
    ids=lambda value: ascii(value[:30]) if isinstance(value, str | bytes) else "",
)
def test_a_fault_is_named_with_its_line(folder, content, words):
    done = check(folder, content)
    assert done.returncode == BAD_SETTINGS
    assert [word for word in ["settings.toml", *words] if word not in done.stderr] == [], done.stderr
    assert done.stderr.rstrip("\n").isprintable()


def test_a_daemon_with_bad_settings_makes_nothing(folder):
    (folder / "bad.toml").write_text("data = 'data'\nlisten = 1")
    (folder / "empty.toml").touch()
    for arguments, words in [
        (["--config", folder / "bad.toml"], "line 2"),
        (["--config", folder / "missing.toml"], "No such file"),
        (["--config", folder], "not a regular file"),
        (["--config", folder / "empty.toml"], "--data"),
        (["--data", folder / "data", "--remote", "bucket"], "--remote"),
    ]:
        done = run_daemon(*arguments)
        assert done.returncode == BAD_SETTINGS and words in done.stderr
    assert not (folder / "data").exists()


def total_of(service):
    """To three digits, from the refusal of an index of 8 TiB."""
    with pytest.raises(ts.ResourceExhausted) as refusal:
        service.connect().writer("huge", length=1 << 40)
    number, unit = re.search(r"its limit of ([\d.]+) (\w)B", str(refusal.value)).groups()
    return pytest.approx(float(number) * 1000 ** " kMGT".index(unit), rel=0.005)


def test_sizes_as_typed(service):
    service.start()
    for text, size in {
        '"500G"': 500 << 30,
        '"500g"': 500 << 30,
        '"500Gi"': 500 << 30,
        '" 1.5 TiB "': 3 << 39,
        '"1.5\u00a0TB"': 1_500_000_000_000,
        '".5 mb"': 500_000,
        '"4096 bytes"': 4096,
        "1_073_741_824": 1 << 30,
    }.items():
        service.configure(f"[space]\ntotal = {text}")
        assert service.reload() == f'Serving "{service.data}"'
        assert total_of(service) == size, text


def test_a_file_from_windows_reads_the_same(service):
    service.config.write_bytes('\ufeffdata = "data"\r\n# \u00e9\r\n[space]\r\ntotal = "3G"\r\n'.encode())
    service.start()
    assert total_of(service) == 3 << 30


def test_options_win_over_the_file(service, folder):
    service.configure('listen = "unix:from-file"')
    service.start("--data", folder / "other", "--listen", f"unix:{folder}/from-option")
    assert ts.connect(f"unix:{folder}/from-option").status()["data_folder"] == str(folder / "other")
    assert not (folder / "from-file").exists() and not service.data.exists()


def test_only_sockets_that_were_asked_for_are_open_to_all(service, folder):
    def mode(path):
        return stat.S_IMODE(path.stat().st_mode)

    service.configure('listen = ["unix:shared"]')
    service.start()
    assert (mode(folder / "shared"), mode(service.data / "socket")) == (0o666, 0o700)
    service.stop()
    assert not (folder / "shared").exists()
    service.start("--listen", f"unix:{folder}/data/../data/socket")
    assert mode(service.data / "socket") == 0o666


def test_a_reload_applies_limits_and_verbosity(service):
    service.configure(f'[space]\nper_user = "1M"\n[space.users]\n{os.getuid() + 1} = "unlimited"')
    service.start()
    stash = service.connect()
    with pytest.raises(ts.ResourceExhausted):
        write(stash, "large", range(3), 1 << 20)
    assert "<7>" not in service.journal()
    service.configure(f'verbose = true\n[space]\nper_user = "1M"\n[space.users]\n{os.getuid()} = "unlimited"')
    service.reload()
    write(stash, "large", range(3), 1 << 20, mode="replace")
    assert keys_in(stash.dataset("large")) == [0, 1, 2]
    assert "<7>" in service.journal()


def test_a_bad_reload_keeps_every_old_setting_and_says_why(service):
    service.configure('[space]\ntotal = "1G"')
    service.start()
    service.configure('[space]\ntotal = "2G"\nreserv = "1G"')
    assert "line 4" in service.reload()
    assert re.search(r'^<3>the reload failed.*line 4.*"reserve"', service.journal(), flags=re.MULTILINE)
    assert total_of(service) == 1 << 30


def test_a_reload_names_the_changes_that_need_a_restart(service):
    service.start()
    service.configure(f'listen = ["unix:new"]\nhttp = "127.0.0.1:{reserve_port()}"\n[space]\ntotal = "2G"')
    assert service.reload().endswith('a restart is needed for the change to "listen", "http"')
    assert "<4>a restart is needed" in service.journal()
    assert total_of(service) == 2 << 30


def test_a_name_cannot_reorder_a_line_of_the_log(service):
    service.start()
    stash = service.connect()
    write(stash, "invoice\u202egpj\u2066\u061c", [0])
    stash.delete("invoice\u202egpj\u2066\u061c")
    assert r'deleted "invoice\u202egpj\u2066\u061c"' in service.journal()
