import random
import select
import socket
import ssl
import subprocess

import pytest
from faulty_proxy import (
    ALWAYS,
    FaultyProxy,
    damage_upload,
    error,
    ignore_range,
    lose_answer,
    pass_on,
    reset,
    respond,
    short_body,
    stall,
)
from object_driver import CALLS, Failure

DATA = random.Random(2).randbytes(300_000)
PASSING = {
    "500": error(500, "InternalError"),
    "502": respond(502, b"<html>Bad gateway"),
    "503": error(503, "SlowDown"),
    "429": respond(429),
    "throttled key service": error(400, "KMS.ThrottlingException"),
    "409": error(409, "ConditionalRequestConflict"),
    "timeout": error(400, "RequestTimeout"),
    "error in a 200": error(200, "InternalError"),
    "reset": reset,
}


@pytest.fixture
def store(bucket, proxy):
    bucket.put("a/b", DATA)
    proxy.clear()
    return bucket


@pytest.fixture
def timeless_store(store, server, proxy, open_store, clock):
    """Its patience is used up only by its own pauses, and by `clock.advance`."""
    with clock.stopped():
        yield open_store(store.url, server.environment | proxy.environment | clock.environment)


def ranges(proxy):
    return [request.headers["range"] for request in proxy.requests]


@pytest.mark.parametrize("fault", PASSING)
def test_every_call_outlasts_a_passing_fault(store, proxy, fault):
    expected = [DATA, store.tag_of("a/b"), DATA[:1], ["a/b"], ["a"], None, None, True]
    for (name, call), value in zip(CALLS.items(), expected, strict=True):
        proxy.clear()
        proxy.inject(PASSING[fault])
        assert call(store) == value, name
        assert len(proxy.requests) == 2, name
    assert store.get("a/b") == store.get("a/c") == b"new"


def test_retries_end_and_back_off(timeless_store, proxy):
    store = timeless_store
    store.patience = 0.7
    proxy.inject(error(503, "SlowDown", "Reduce your request rate"), ALWAYS)
    with pytest.raises(Failure, match=r"^Unavailable.*a/b.*503 SlowDown.*Reduce your request rate"):
        store.put("a/b", DATA)
    assert 2 <= len(proxy.requests) <= 8


def test_repeating_the_same_bytes_is_no_progress(store, proxy):
    store.patience = 0.3
    proxy.inject(short_body(1000), ALWAYS)
    with pytest.raises(Failure, match=r"^Unavailable"):
        store.get("a/b")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(403, "AccessDenied"), r"^PermissionDenied.*AWS_\* variables"),
        (error(403, "RequestTimeTooSkewed"), r"^PermissionDenied.*clock"),
        (error(400, "ExpiredToken"), r"^PermissionDenied.*renew"),
        (error(507, "XMinioStorageFull"), r"^ResourceExhausted"),
        (error(404, "NoSuchBucket"), r"^InvalidArgument.*bucket's name"),
        (error(501, "NotImplemented"), r"^InvalidArgument.*conditional writes"),
        (respond(404, b"<html>Not found"), r"^InvalidArgument.*AWS_ENDPOINT_URL"),
    ],
)
def test_lasting_faults_are_not_retried(store, proxy, fault, message):
    proxy.inject(fault, ALWAYS)
    for call in CALLS.values():
        with pytest.raises(Failure, match=message):
            call(store)
    assert len(proxy.requests) == len(CALLS)


def test_a_web_page_is_not_taken_for_success(store, proxy):
    store.patience = 0.1
    proxy.inject(respond(200, b"<html>Sign in</html>"), ALWAYS)
    for call in CALLS.values():
        with pytest.raises(Failure, match=r"^Unavailable"):
            call(store)


def test_a_broken_read_goes_on_where_it_broke(timeless_store, proxy, clock):
    store = timeless_store

    def stall_after_2000(request):
        request.answer(request.forward(), cut=2000)
        # Over a third of the patience; and again if the store took the bytes only after that.
        for seconds in (0.1, 10, 10):
            if select.select([request.connection], [], [], seconds)[0]:
                break
            clock.advance(12)

    proxy.inject(short_body(1000))
    proxy.inject(stall_after_2000)
    assert store.read("a/b", 500, 100_000) == DATA[500:100_500]
    assert ranges(proxy) == ["bytes=500-100499", "bytes=1500-100499", "bytes=3500-100499"]
    assert proxy.bytes_down == 100_000
    assert store.progress == sorted(store.progress)


def test_a_read_does_not_join_two_versions(store, server, proxy, open_store):
    other = open_store(store.url, server.environment)

    def replace(request):
        other.put("a/b", DATA[::-1])
        pass_on(request)

    proxy.inject(short_body(1000))
    proxy.inject(replace)
    assert store.read("a/b", 0, 5000) == DATA[::-1][:5000]


def test_short_bodies(store, proxy):
    proxy.inject(short_body(100))
    assert store.get("a/b") == DATA
    proxy.inject(short_body(100))
    assert store.keys() == ["a/b"]
    assert len(proxy.requests) == 4


def test_a_server_that_ignores_ranges(store, proxy):
    tag = store.tag_of("a/b")
    proxy.inject(ignore_range, ALWAYS)
    assert store.read("a/b", 100_000, 50_000) == DATA[100_000:150_000]
    assert store.tag_of("a/b") == tag
    with pytest.raises(Failure, match=r"^DataLoss"):
        store.read("a/b", len(DATA) - 1, 2)


def test_a_stall_ends_and_can_be_cancelled(store, proxy):
    proxy.inject(stall, ALWAYS)
    with pytest.raises(Failure, match="cancelled"):
        store.get("a/b", cancel_at=20)
    assert len(proxy.requests) <= 1, "the watcher was not asked during the stall"
    store.patience = 0.5
    with pytest.raises(Failure, match=r"^Unavailable.*does not answer"):
        store.get("a/b")


def test_a_damaged_upload_is_refused_and_sent_again(store, proxy):
    proxy.inject(damage_upload)
    store.put("a/c", DATA)
    assert proxy.bytes_up == 2 * len(DATA)
    assert store.get("a/c") == DATA


@pytest.mark.parametrize("data", [b"ours", b""])
def test_a_conditional_write_whose_answer_is_lost(store, proxy, data):
    for key in ("a/b", "a/new"):
        tag = store.tag_of(key) or ""
        proxy.inject(lose_answer)
        assert store.put_if(key, data, tag)
        assert store.get(key) == data
    proxy.inject(lose_answer)
    assert not store.put_if("a/b", b"late", "")


def test_connections_are_reused_across_threads(store, proxy):
    for _ in range(5):
        store.together(*(store.call("read", "a/b", offset=i, size=70_000) for i in range(4)))
        store.tag_of("a/b")
        store.get("a/missing")
        store.put("a/c", DATA * 4)
    assert proxy.connections <= 3
    assert not any(request.headers["expect"] for request in proxy.requests)


def test_a_listing_of_several_pages(server, proxy, bucket, open_store):
    keys = [f"d/{i:04} +/x" if i % 2 else f"d/{i:04}" for i in range(1010)]
    direct = open_store(bucket.url, server.environment)
    for start in range(0, len(keys), 10):
        direct.together(*(direct.call("put", key, b"") for key in keys[start : start + 10]))
    assert bucket.keys("d/") == keys
    assert bucket.folders("d/") == [key[2:-2] for key in keys[1::2]]
    assert len(proxy.requests) == 4


def page(keys, token=None):
    items = "".join(
        f"<Contents><Key>{key}</Key><Size>1</Size><LastModified>2030-01-01T00:00:00.000Z</LastModified></Contents>"
        for key in keys
    )
    more = (
        ""
        if token is None
        else f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
    )
    return respond(200, f"<ListBucketResult><EncodingType>url</EncodingType>{more}{items}</ListBucketResult>".encode())


def test_pages_as_aws_gives_them(server, proxy, open_store):
    store = open_store(server.url("p"), server.environment | proxy.environment)
    proxy.inject(page([], "a+/="))
    proxy.inject(page(["p/a+b%2B", "p/made+by+the+console/"]), path="continuation-token=a%2B%2F%3D&")
    assert store.run("list", "") == [["a b+", 1, 1893456000]]
    proxy.inject(page(["p/a"], "again"), ALWAYS)
    with pytest.raises(Failure, match=r"^Unavailable.*next page"):
        store.keys()


@pytest.mark.parametrize("call", CALLS)
def test_a_missing_bucket_is_not_a_missing_key(server, open_store, call):
    # SeaweedFS takes a write for a request to make the bucket.
    cause = r"^PermissionDenied.*bucket exists" if "put" in call else r"^InvalidArgument.*s3://absent/.*NoSuchBucket"
    with pytest.raises(Failure, match=cause):
        CALLS[call](open_store("s3://absent/p", server.environment))


def test_a_refused_connection_does_not_use_up_the_patience(open_store):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = open_store("s3://b", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        store.patience = 3600
        with pytest.raises(Failure, match=r"^Unavailable.*AWS_ENDPOINT_URL"):
            store.get("a", cancel_at=200)


def test_a_server_that_has_answered_gets_all_the_patience_to_come_back(store, server, open_store, clock):
    with clock.stopped(), FaultyProxy(server.endpoint) as proxy:
        store = open_store(store.url, server.environment | proxy.environment | clock.environment)
        proxy.inject(lambda request: request.answer(request.forward(), cut=len(DATA)))  # This ends the connection.
        assert store.get("a/b") == DATA
        proxy.shutdown()
        proxy.socket.shutdown(socket.SHUT_RDWR)
        store.patience = 3600
        # That is over 10 s of pauses.
        with pytest.raises(Failure, match="cancelled"):
            store.get("a/b", cancel_at=400)


@pytest.mark.parametrize(
    "fault",
    [
        error(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-3"}),
        respond(400, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-3</Region></Error>"),
    ],
)
def test_the_bucket_s_region_is_followed(store, proxy, fault):
    proxy.inject(fault)
    assert store.get("a/b") == store.get("a/b") == DATA
    regions = [request.headers["authorization"].split("/")[2] for request in proxy.requests]
    assert regions == ["us-east-1", "eu-west-3", "eu-west-3"]


def test_addresses_on_aws(bucket):
    """Only works the addresses out."""
    for name, region, url in [
        ("b-1", "", "https://b-1.s3.us-east-1.amazonaws.com/k%20/x"),
        ("b.1", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/b.1/k%20/x"),
        ("b-1", "cn-north-1", "https://b-1.s3.cn-north-1.amazonaws.com.cn/k%20/x"),
    ]:
        assert bucket.run("url_on_aws", "k /x", bucket=name, region=region) == url


def test_certificates_are_checked(store, server, open_store, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FaultyProxy(server.endpoint, tls=tls) as secure:
        environment = server.environment | secure.environment
        assert open_store(store.url, environment | {"AWS_CA_BUNDLE": str(certificate)}).get("a/b") == DATA
        subprocess.run(["openssl", "rehash", tmp_path], check=True, capture_output=True)
        assert open_store(store.url, environment | {"SSL_CERT_DIR": str(tmp_path)}).get("a/b") == DATA
        with pytest.raises(Failure, match=r"^InvalidArgument.*AWS_CA_BUNDLE"):
            open_store(store.url, environment).get("a/b")


def test_opening_starts_no_thread_and_sends_nothing(bucket, proxy):
    with open(f"/proc/{bucket.process.pid}/status") as status:
        assert "Threads:\t1\n" in status.read()
    assert proxy.connections == 0
