import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

VECTORS = Path(__file__).parents[3] / "shared/tensorflow/vectors/saved_model"
INT32, STRING, COMPLEX64, RESOURCE, VARIANT = 3, 7, 8, 20, 21
PLAIN, SWAPPED = b"abcdefgh", b"dcbahgfe"


def field(number, *parts):
    payload = b"".join(parts)
    size = [len(payload)] if len(payload) < 128 else [len(payload) & 127 | 128, len(payload) >> 7]
    return bytes([number << 3 | 2, *size]) + payload


def node(content, dtype=INT32, count=2, op=b"Const", key=b"value"):
    """In the reverse of the usual order, which protobuf allows."""
    tensor = field(8, field(4, content), field(2, field(2, bytes([8, count]))), bytes([8, dtype]))
    return field(5, field(2, tensor), field(1, key)) + field(2, op)


def graph(*in_function, top_level=PLAIN):
    function = field(1, *(field(3, each) for each in in_function))
    return field(2, field(1, node(top_level)), field(2, function), field(15, b"unknown"))


def saved_model(*in_function, **options):
    return b"\x08\x01" + field(2, graph(*in_function, **options))


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def swap(command, tmp_path):
    def swap(content, *options):
        (tmp_path / "in put").write_bytes(content)
        command.run("swap-bytes", "--force", tmp_path / "in put", tmp_path / "output", *options)
        return (tmp_path / "output").read_bytes()

    return swap


@pytest.mark.parametrize(
    "wrap",
    [saved_model, graph, lambda *a, **k: field(2, graph(*a, **k)) * 2, lambda *a, **k: field(1) + graph(*a, **k)],
    ids=["SavedModel", "bare MetaGraphDef", "SavedModel with no version", "MetaGraphDef"],
)
def test_only_the_constants_change(swap, wrap):
    others = [node(PLAIN, op=b"Fill"), node(PLAIN, key=b"other"), node(PLAIN, STRING), node(b"", VARIANT)]
    original = wrap(node(PLAIN), node(PLAIN, COMPLEX64, 1), *others)
    swapped = [node(SWAPPED), node(SWAPPED, COMPLEX64, 1), *others]
    assert swap(original) == wrap(*swapped)
    assert swap(original, "--all") == wrap(*swapped, top_level=SWAPPED)
    assert swap(wrap(*swapped)) == original


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (saved_model(node(PLAIN), node(PLAIN, VARIANT)), "Unimplemented", "variant"),
        (saved_model(node(PLAIN, RESOURCE)), "Unimplemented", "resource"),
        (saved_model(node(PLAIN, 99)), "Unimplemented", "99"),
        (saved_model(node(PLAIN, count=3)), "DataLoss", "int32[3] has 8 bytes"),
        (saved_model(node(PLAIN))[:-1], "DataLoss", "offset 2"),
        (field(1, node(PLAIN)) * 2 + field(2), "DataLoss", "bare GraphDef"),
        (b"saved_model_schema_version: 1\n", "DataLoss", "binary form"),
        (b"", "DataLoss", "no graph"),
    ],
)
def test_a_model_that_cannot_be_swapped_leaves_no_output(command, tmp_path, content, error, message):
    (tmp_path / "saved_model.pb").write_bytes(content)
    found = command.error("swap-bytes", tmp_path, tmp_path / "output")
    assert found["error"] == error
    assert "saved_model.pb" in found["message"] and message in found["message"]
    assert tree(tmp_path) == {"saved_model.pb": content}


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    for name in ("assets", "variables"):
        (folder / name).mkdir(parents=True)
    (folder / "variables/data").write_bytes(PLAIN * 300_000)
    (tmp_path / "blob").write_bytes(saved_model(node(PLAIN)))
    (folder / "saved_model.pb").symlink_to("../blob")
    return folder


def test_a_folder_is_copied_whole_and_replaced_only_by_force(command, tmp_path, model):
    original, output = tree(model), tmp_path / "output"
    assert command.json("swap-bytes", model, output)["swapped"] == 1
    swapped = original | {"saved_model.pb": saved_model(node(SWAPPED))}
    assert (tree(model), tree(output)) == (original, swapped)
    assert command.error("swap-bytes", output, output)["error"] == "AlreadyExists"
    assert command.error("swap-bytes", model, tmp_path, "--force")["error"] == "AlreadyExists"
    assert tree(output) == swapped
    command.run("swap-bytes", output, output, "--force")
    assert tree(output) == original
    assert "holds no saved_model.pb" in command.error("swap-bytes", model / "assets", tmp_path / "other")["message"]
    assert command.error("swap-bytes", tmp_path / "absent", tmp_path / "other")["error"] == "NotFound"


def test_a_failed_write_leaves_nothing(command, tmp_path, model):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = tree(tmp_path)
    command.run("swap-bytes", model, tmp_path / "output", status=1, preexec_fn=limit_file_size)
    assert tree(tmp_path) == before


@pytest.mark.skipif(not VECTORS.exists(), reason="the reference vectors are not there")
def test_reference_vectors(swap):
    def read(name):
        return [(VECTORS / f"{name}.saved_model{suffix}.pb").read_bytes() for suffix in ("", ".swapped")]

    original, expected = read("basic")
    assert swap(original) == expected
    assert swap(expected) == original
    assert swap(original, "--all") != expected

    # Its complex constants are in typed fields, so nothing changes.
    original, expected = read("complex")
    assert swap(original) == expected


def test_tensorflow_loads_what_it_saved_once_swapped(command, tmp_path):
    script = Path(__file__).with_name("tensorflow_model.py")
    done = subprocess.run([sys.executable, script, command.program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    command.run("swap-bytes", tmp_path / "swapped", tmp_path / "again")
    assert tree(tmp_path / "again") == tree(tmp_path / "model")
