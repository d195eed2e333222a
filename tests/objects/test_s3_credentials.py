import datetime
import json

import pytest
from faulty_proxy import ALWAYS, Answer, error
from object_driver import Failure

# SeaweedFS knows no session token that it did not issue, so tests with one answer for it.
MISSING = error(404, "NoSuchKey")
TOKEN = "t0ken/+" * 300 + "=="


@pytest.fixture
def keys(server):
    key, secret = server.environment["AWS_ACCESS_KEY_ID"], server.environment["AWS_SECRET_ACCESS_KEY"]
    return f"aws_access_key_id = {key}\naws_secret_access_key = {secret}\n"


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


@pytest.fixture
def connect(server, proxy, prefix, open_store):
    """The endpoint is always set, so that no mistake in the files leads to AWS."""
    return lambda **variables: open_store(server.url(prefix), proxy.environment | variables)


def fake(name, token=""):
    return f"aws_access_key_id={name}\naws_secret_access_key=hidden-{name}\naws_session_token={token}\n"


def signers(proxy):
    return [request.headers["authorization"].split("=")[1].split("/")[0] for request in proxy.requests]


def set_process(home, text):
    (home / "my script").write_text(text)
    (home / "config").write_text(f'[default]\ncredential_process = sh "{home}/my script"\n')


def printing(name, seconds=None):
    fields = {"Version": 1, "AccessKeyId": name, "SecretAccessKey": "hidden", "SessionToken": TOKEN}
    if seconds is not None:
        zone = datetime.timezone(datetime.timedelta(hours=-7))
        fields["Expiration"] = (datetime.datetime.now(zone) + datetime.timedelta(seconds=seconds)).isoformat()
    return f"echo run >> ~/runs; echo '{json.dumps(fields)}'"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(connect, home, proxy, keys, encoding, newline):
    (home / "credentials").write_text(f"[work]\n{keys}; old\n[default]\n{fake('X')}", encoding, newline=newline)
    config = "[ profile  work ] # ours\ns3 =\n  region = nested\nRegion=eu-north-1 # near\n"
    (home / "config").write_text(config, encoding, newline=newline)
    assert connect(AWS_PROFILE="work").get("a") is None
    assert "/eu-north-1/" in proxy.requests[0].headers["authorization"]


def test_the_order_of_sources(connect, home, proxy):
    proxy.inject(MISSING, ALWAYS)
    (home / "config").write_text(f"[default]\n{fake('CONFIG', TOKEN)}")
    connect().get("a")
    (home / "credentials").write_text(f"[default]\n{fake('FILE')}")
    connect().get("a")
    (home / "moved").write_text(f"[default]\n{fake('MOVED')}")
    connect(AWS_SHARED_CREDENTIALS_FILE="~/.aws/moved").get("a")
    connect(AWS_SHARED_CREDENTIALS_FILE="/dev/null", AWS_CONFIG_FILE=str(home / "moved")).get("a")
    (home / "aws").write_text(f"[default]\n{fake('SYSTEMD')}")
    connect(CREDENTIALS_DIRECTORY=str(home)).get("a")
    connect(CREDENTIALS_DIRECTORY=str(home), AWS_ACCESS_KEY_ID="VARIABLE", AWS_SECRET_ACCESS_KEY="s").get("a")
    assert signers(proxy) == ["CONFIG", "FILE", "MOVED", "MOVED", "SYSTEMD", "VARIABLE"]
    assert [request.headers["x-amz-security-token"] for request in proxy.requests] == [TOKEN] + [None] * 5


@pytest.mark.parametrize("setting", ["endpoint_url = {}/", "services = own\n[services own]\ns3 =\n  endpoint_url = {}"])
def test_a_systemd_credential_may_hold_everything(server, proxy, open_store, home, keys, setting):
    (home / "aws").write_text(f"[default]\n{keys}region = ap-east-1\n{setting.format(proxy.endpoint)}\n")
    # Were the endpoint missed, the request for AWS would go no further than this proxy.
    store = open_store(server.url(), {"CREDENTIALS_DIRECTORY": str(home), "https_proxy": proxy.endpoint})
    assert store.get("absent") is None
    assert "/ap-east-1/" in proxy.requests[0].headers["authorization"]


def test_no_credentials(connect, proxy):
    with pytest.raises(Failure, match=r"^PermissionDenied.*unsigned.*AWS_ACCESS_KEY_ID"):
        connect().get("a")
    assert proxy.requests[0].headers["authorization"] is None


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("", {"AWS_PROFILE": "typo"}, r'^InvalidArgument.*"typo".*\.aws/config'),
        ("", {"AWS_ACCESS_KEY_ID": "K"}, r"^InvalidArgument.*lack the secret"),
        ("", {"AWS_ACCESS_KEY_ID": "K\nx: y", "AWS_SECRET_ACCESS_KEY": "hidden"}, r"^InvalidArgument.*line break"),
        ("", {"AWS_ACCESS_KEY_ID": "TESTKEY", "AWS_SECRET_ACCESS_KEY": "hidden"}, r"^PermissionDenied.*Signature"),
        ("", {"AWS_ENDPOINT_URL_S3": "127.0.0.1:9"}, r"^InvalidArgument.*https://HOST"),
        ("", {"AWS_ENDPOINT_URL_S3": "http://k:hidden@127.0.0.1:9"}, r"^InvalidArgument.*no password"),
        ("", {"AWS_REGION": "eu west"}, r"^InvalidArgument.*region"),
        ("aws_secret_access_key = hidden", {}, r"^InvalidArgument: line 1.*\[default\]"),
        ("[default]\n\nhidden", {}, r"^InvalidArgument: line 3"),
        ("[default]\nrole_arn = r\n" + fake("K"), {}, r"^InvalidArgument.*role.*credential_process"),
        ("[default]\nsso_session = s", {}, r"^InvalidArgument.*credential_process"),
        ("[default]\ncredential_process = echo hidden; exit 3", {}, r"^PermissionDenied.*status 3"),
        ("[default]\ncredential_process = /absent hidden", {}, r"^PermissionDenied.*not found"),
        ("[default]\ncredential_process = echo '{hidden'", {}, r"^InvalidArgument.*JSON"),
        ("[default]\ncredential_process = yes hidden", {}, r"^InvalidArgument.*1 MiB"),
    ],
)
def test_bad_settings_name_their_cause_and_no_secret(connect, home, text, variables, message):
    (home / "credentials").write_text(text)
    with pytest.raises(Failure, match=message) as failure:
        connect(**variables).get("a")
    assert "hidden" not in str(failure.value)


@pytest.mark.parametrize("header", ["authorization", "x-amz-security-token"])
def test_what_the_server_repeats_is_not_shown(connect, home, proxy, header):
    (home / "credentials").write_text(f"[default]\n{fake('K', TOKEN)}")
    proxy.inject(lambda request: error(400, "InvalidArgument", request.headers[header])(request))
    with pytest.raises(Failure, match="400 InvalidArgument") as failure:
        connect().get("a")
    assert proxy.requests[0].headers[header][-20:-8] not in str(failure.value)


def test_a_process_runs_once_for_all_threads(connect, home, proxy, tmp_path):
    proxy.inject(MISSING, ALWAYS)
    set_process(home, printing("P", 3600))
    store = connect()
    store.together(*(store.call("get", "a") for _ in range(16)))
    assert signers(proxy) == ["P"] * 16
    assert (tmp_path / "runs").read_text() == "run\n"


def test_a_process_that_hangs(connect, home):
    set_process(home, "sleep 600")
    store = connect()
    store.patience = 0.2
    with pytest.raises(Failure, match=r"^Unavailable.*credential_process"):
        store.get("a")


def test_renewal_before_the_expiry(connect, home, proxy, clock):
    proxy.inject(MISSING, ALWAYS)
    set_process(home, printing("OLD", 3600))
    store = connect(**clock.environment)
    store.get("a")
    set_process(home, printing("NEW", 7200))
    for seconds in (3000, 400):
        clock.advance(seconds)
        store.get("a")
    assert signers(proxy) == ["OLD", "OLD", "NEW"]


@pytest.mark.parametrize("late", [0, 2])
def test_renewal_in_the_middle_of_a_read(connect, home, proxy, keys, late):
    (home / "credentials").write_text(f"[default]\n{keys}")
    writer = connect()
    writer.put("a", b"0123456789")
    headers = {"etag": writer.tag_of("a"), "content-range": "bytes 0-9/10"}
    (home / "credentials").write_text(f"[default]\n{fake('OLD', TOKEN)}")

    def expire_and_renew(request):
        (home / "credentials").write_text(f"[default]\n{keys}")
        error(400, "ExpiredToken")(request)

    proxy.clear()
    proxy.inject(lambda request: request.answer(Answer(206, headers, b"0123456789"), cut=4))
    proxy.inject(error(400, "ExpiredToken"), late)
    proxy.inject(expire_and_renew)
    assert connect().read("a", 0, 10) == b"0123456789"
    assert signers(proxy) == ["OLD"] * (2 + late) + ["TESTKEY"]
    assert proxy.requests[-1].headers["range"] == "bytes=4-9"
