import numpy as np
import pytest
from tensorflow_files import numbered

SPLITS = {
    "x_train": np.arange(12, dtype="u1").reshape(3, 2, 2),
    "y_train": np.array([7, 8, 9]),
    "x_test": np.ones((2, 2, 2), "u1"),
    "y_test": np.array([1, 2]),
}


def save_safetensors(path, **arrays):
    pytest.importorskip("safetensors.numpy").save_file(arrays, path)


@pytest.mark.parametrize(
    ("name", "save"), [("a.npz", np.savez), ("a.npz", np.savez_compressed), ("a.safetensors", save_safetensors)]
)
def test_arrays_of_different_lengths_are_chosen_by_name(command, stash, tmp_path, name, save):
    path = tmp_path / name
    save(path, **SPLITS)
    message = command.error("import", "a", path)["message"]
    assert all(f'"{key}" has {len(array)}' in message for key, array in SPLITS.items())
    assert "--field" in message

    command.text("import", "--field", "y_train", "a", "--field=x_train", "--field", "y_train", path)
    assert [list(element) for element in stash.dataset("a")] == [["y_train", "x_train"]] * 3
    for key in ("x_train", "y_train"):
        assert np.array_equal([element[key] for element in stash.dataset("a")], SPLITS[key])

    test = stash.import_files("test", path, fields=["x_test", "y_test"])
    assert [element["y_test"] for element in test] == [1, 2]

    message = command.error("import", "b", path, "--field", "x")["message"]
    assert all(word in message for word in (name, 'no array "x"', *SPLITS))


def test_names_are_taken_as_typed_and_other_arrays_are_not_read(command, stash, tmp_path):
    names = ["[a,b]", "{}", "c d"]
    np.savez(tmp_path / "a.npz", pickled=np.array([{}]), **{name: [1] for name in names})
    command.text("import", "a", tmp_path / "a.npz", *(word for name in names for word in ("--field", name)))
    assert list(stash.dataset("a")) == [dict.fromkeys(names, 1)]


def test_a_long_list_of_lengths_shows_the_one_that_differs(command, stash, tmp_path):
    np.savez(tmp_path / "a.npz", *[[1]] * 99, [1, 2])
    assert '"arr_18" has 1, "arr_99" has 2 and 80 more' in command.error("import", "a", tmp_path / "a.npz")["message"]


def test_other_formats_refuse_a_choice(command, stash, tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(numbered(1))
    message = command.error("import", "a", tmp_path / "a.tfrecord", "--field", "n")["message"]
    assert "--field" in message
    assert 'a.tfrecord" is tfrecord' in message
    assert stash.list() == []
