import os
import pickle
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from manager import command, keys_in, make_certificate, run_daemon, write

import tensorstash as ts
from daemons import python_command, reserve_port, run_python
from waiting import PATIENCE_SECONDS, wait_until


def certificate_at(port, ca, name="localhost", check_time=True):
    """As another implementation of the checks sees it."""
    context = ssl.create_default_context(cafile=ca)
    no_check_time = 0x200000
    context.verify_flags |= ssl.VERIFY_X509_STRICT | (0 if check_time else no_check_time)
    with socket.create_connection(("127.0.0.1", port)) as plain, context.wrap_socket(plain, server_hostname=name) as it:
        assert it.version() == "TLSv1.3"
        return it.getpeercert()


def use_certificate(service, certificate, key):
    service.configure(f'[tls]\ncertificate = "{certificate}"\nkey = "{key}"')
    return service.reload()


def test_elements_of_every_size_go_both_ways(tls, decode):
    stash = tls.connect_with_tls(decode=decode)
    for size, count in [(0, 10), (100, 3000), (20_000, 200), (3 << 20, 12)]:
        write(stash, "data", range(count), size, mode="replace")
        dataset = pickle.loads(pickle.dumps(stash.dataset("data")))
        assert keys_in(dataset) == list(range(count))
        # One reply that is larger than the socket's buffers.
        assert np.array_equal(dataset.batch(range(count))["data"], [each["data"] for each in dataset])
    assert tls.secret not in tls.journal()


def test_a_connection_outlasts_its_first_keys(tls):
    stash, block = tls.connect_with_tls(decode="daemon"), np.zeros(1 << 20, np.uint8)
    with stash.writer("data") as writer:
        for _ in range(300):
            writer.append(block)
    dataset = stash.dataset("data")
    assert not any(dataset[index].any() for index in range(300))


def test_a_reader_rides_through_a_restart_with_the_same_authority(tls):
    write(tls.connect(), "data", range(10))
    dataset = tls.connect_with_tls().dataset("data")
    tls.stop()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(keys_in, dataset)
        tls.start()
        assert reading.result() == list(range(10))


def test_the_daemons_own_certificate_names_its_host(tls):
    tls.configure('[tls]\nnames = ["stash.example.org", "203.0.113.7"]')
    tls.reload()
    for name in ("localhost", socket.gethostname(), "127.0.0.1", "stash.example.org", "203.0.113.7"):
        certificate_at(tls.port, tls.ca, name)
    assert tls.connect_with_tls("localhost").list() == []
    assert "PRIVATE" not in tls.ca.read_text()
    assert (tls.data / "authority.pem").stat().st_mode & 0o077 == 0


def test_the_daemons_own_certificate_is_renewed(service, clock):
    port = service.hold_tcp_socket()
    service.start(**clock.environment)
    ca = service.save_certificate()

    def days_left():
        end = ssl.cert_time_to_seconds(certificate_at(port, ca, check_time=False)["notAfter"])
        return round((end - time.time()) / (24 * 3600))

    assert days_left() == 90
    clock.advance(80 * 24 * 3600)
    assert days_left() == 170


def test_an_authority_is_made_only_when_it_is_needed(service):
    service.start()
    assert not (service.data / "authority.pem").exists()
    trusted = service.save_certificate().read_text()
    service.stop()
    service.start("--listen", f"tls://127.0.0.1:{reserve_port()}")
    assert service.save_certificate().read_text() == trusted


def test_a_damaged_authority_is_not_replaced(tls):
    tls.stop()
    (tls.data / "authority.pem").write_text("damaged")
    tls.spawn()
    assert tls.process.wait(PATIENCE_SECONDS) == 1
    assert "authority.pem" in tls.journal().splitlines()[-1]
    assert (tls.data / "authority.pem").read_text() == "damaged"


def test_an_untrusted_daemon_is_refused(tls, folder):
    other, _ = make_certificate(folder / "other.pem", folder / "other.key", "IP:127.0.0.1")
    for ca in (other, None):
        with pytest.raises(ts.PermissionDenied, match=r"not trusted.*`tensorstash certificate`"):
            tls.connect_with_tls(ca=ca)


def test_the_systems_certificates_are_the_default(tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
    assert tls.connect_with_tls(ca=None).list() == []


def test_the_file_to_trust_as_people_save_it(tls, folder):
    text, saved = tls.ca.read_text(), folder / "saved.pem"
    saved.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert tls.connect_with_tls(ca=saved).list() == []
    saved.write_text(text, encoding="utf-16")
    with pytest.raises(ts.InvalidArgument, match="UTF-8"):
        tls.connect_with_tls(ca=saved)
    with pytest.raises(ts.InvalidArgument, match="No such file"):
        tls.connect_with_tls(ca=folder / "missing.pem")


@pytest.mark.parametrize(
    ("names", "days", "host", "words"),
    [
        ("DNS:other.example.org", 1, "localhost", r"not for \"localhost\".*\[tls\] names"),
        ("DNS:localhost,IP:127.0.0.2", 1, "127.0.0.1", 'not for "127.0.0.1"'),
        ("DNS:localhost", -1, "localhost", "expired"),
    ],
)
def test_the_token_goes_to_no_daemon_with_a_bad_certificate(folder, names, days, host, words):
    authority = make_certificate(folder / "ca.pem", folder / "ca.key", "DNS:ca")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*make_certificate(folder / "localhost.pem", folder / "key", names, days, authority))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(PATIENCE_SECONDS)
        accepting = pool.submit(lambda: context.wrap_socket(server.accept()[0], server_side=True).close())
        # A client that took the certificate must fail, and not wait for ever for a welcome.
        accepting.add_done_callback(lambda _: server.close())
        with pytest.raises(ts.PermissionDenied, match=words):
            ts.connect(f"tls://{host}:{server.getsockname()[1]}", token="secret", ca=authority[0])
        # The handshake never ended, so nothing can have followed it.
        assert isinstance(accepting.exception(), ssl.SSLError | ConnectionError)


def test_a_reload_changes_the_certificate_or_keeps_the_old(tls, folder):
    before = tls.connect_with_tls()
    authority = make_certificate(folder / "ca.pem", folder / "ca.key", "DNS:ca")
    certificate, key = make_certificate(folder / "own.pem", folder / "own.key", "IP:127.0.0.1", issuer=authority)
    assert "failed" in use_certificate(tls, certificate, authority[1])
    assert run_daemon("--config", tls.config, "--check-config").returncode == 78
    assert tls.connect_with_tls().list() == []

    certificate.write_text(certificate.read_text() + authority[0].read_text())
    assert "failed" not in use_certificate(tls, certificate, key)
    assert tls.connect_with_tls(ca=authority[0]).list() == before.list() == []
    with pytest.raises(ts.PermissionDenied, match="not trusted"):
        tls.connect_with_tls()
    assert tls.save_certificate().read_text() == authority[0].read_text()

    use_certificate(tls, *make_certificate(folder / "old.pem", folder / "old.key", "IP:127.0.0.1", -1, authority))
    assert "has expired" in tls.journal()
    with pytest.raises(ts.PermissionDenied, match="expired"):
        tls.connect_with_tls()


def test_each_kind_of_port_names_the_other(tls):
    plain = reserve_port()
    tls.stop()
    tls.start("--listen", f"tcp://127.0.0.1:{plain}")
    with pytest.raises(ts.InvalidArgument, match="tls://"):
        ts.connect(f"tcp://127.0.0.1:{tls.port}", token=tls.secret)
    with pytest.raises(ts.InvalidArgument, match="tcp://"):
        ts.connect(f"tls://127.0.0.1:{plain}", token=tls.secret, ca=tls.ca)


def test_older_tls_is_refused(tls):
    context = ssl.create_default_context(cafile=tls.ca)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with socket.create_connection(("127.0.0.1", tls.port)) as plain, pytest.raises(ssl.SSLError, match="VERSION"):
        context.wrap_socket(plain, server_hostname="localhost")


def test_a_token_is_needed_and_a_refused_writer_is_told_why(tls):
    for token in (None, tls.secret[:-1]):
        with pytest.raises(ts.PermissionDenied, match="token"):
            tls.connect_with_tls(token=token)
    tls.configure('[space]\ntotal = "4M"')
    tls.reload()
    with pytest.raises(ts.ResourceExhausted, match="limit"):
        write(tls.connect_with_tls(), "large", range(100), 1 << 20)


def test_a_wait_for_the_handshake_can_be_interrupted(tls):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        script = "import sys, tensorstash as ts; ts.connect(sys.argv[1], ca=sys.argv[2])"
        address = f"tls://127.0.0.1:{silent.getsockname()[1]}"
        with subprocess.Popen(python_command(script, address, tls.ca), stderr=subprocess.PIPE, text=True) as client:
            silent.settimeout(PATIENCE_SECONDS)
            with silent.accept()[0] as peer:
                assert peer.recv(1) == b"\x16"
                client.send_signal(signal.SIGINT)
                assert "KeyboardInterrupt" in client.communicate(timeout=PATIENCE_SECONDS)[1]


def test_forks_and_a_dead_daemon_harm_no_client(tls):
    write(tls.connect(), "data", range(10))
    script = """
        import os, signal, sys, threading, tensorstash as ts
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        connect = lambda: ts.connect(sys.argv[1], token=sys.argv[2], ca=sys.argv[3])
        dataset, forking = connect().dataset("data"), True
        def keep_connecting():
            while forking:
                connect()
        thread = threading.Thread(target=keep_connecting)
        thread.start()
        for key in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(dataset[key]["key"])
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == key == dataset[key]["key"]
        forking = False
        thread.join()
        writer = connect().writer("cut short")
        os.kill(int(sys.argv[4]), signal.SIGKILL)
        try:
            while True:
                writer.append(bytes(20_000_000))
        except ts.Unavailable:
            print("told")
    """
    assert run_python(script, f"tls://127.0.0.1:{tls.port}", tls.secret, tls.ca, tls.process.pid) == "told"


def test_a_connection_ends_when_its_token_is_revoked(tls):
    write(tls.connect(), "data", range(3))
    dataset = tls.connect_with_tls().dataset("data")
    assert keys_in(dataset) == [0, 1, 2]
    tls.connect().delete("data")
    assert os.listdir(tls.data / "versions")
    command("--address", tls.address, "token", "revoke", "trainer")
    # Though the reader does nothing, its lease ends.
    wait_until(lambda: not os.listdir(tls.data / "versions"))
    with pytest.raises(ts.PermissionDenied, match="revoked"):
        dataset[0]
