import os
import signal
import subprocess
import time

import numpy as np
import pytest

import tensorstash as ts
from daemons import python_command, run_python, stop
from sources import Calls, die, finish, start
from terminals import drawn_by
from waiting import wait_until


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls")


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_the_order_of_the_inputs_is_kept(stash, name, workers):
    def several(number):
        time.sleep(0.02 * (number == 2))
        return [(number, part) for part in range(number % 3)]

    built = stash.build(name, several, iter(range(500)), workers, metadata={"by": "test"})
    assert list(built) == [(number, part) for number in range(500) for part in range(number % 3)]
    assert built.metadata == {"by": "test"}


def test_an_input_may_yield_a_lot_from_one_buffer(stash, name):
    def many(number):
        buffer = np.empty(1 << 17)
        for part in range(number):
            buffer[:] = 100 * number + part
            yield buffer

    built = stash.build(name, many, [1, 9, 0, 2, 5], 2)
    assert [x[-1] for x in built] == [100 * number + part for number in [1, 9, 2, 5] for part in range(number)]


def test_only_the_same_build_is_reused(stash, name, calls, caplog):
    def times(factor):
        return lambda number: [calls.add(number) or number * factor]

    first = stash.build(name, times(2), [1, 2], 2)
    assert (stash.build(name, times(2), [1, 2], 2).version, len(calls)) == (first.version, 2)
    assert list(stash.build(name, times(3), [1, 2], 2)) == [3, 6]
    assert "factor" in caplog.text
    assert list(stash.build(name, times(3), [2, 1], 2)) == [6, 3]
    for inputs in ([4], [5]):
        assert list(stash.build(name, times(1), inputs, 2, version="1")) == inputs


def test_a_pattern_that_matches_nothing_replaces_nothing(stash, name, tmp_path):
    stash.build(name, range, [3], 0)
    with pytest.raises(ts.InvalidArgument, match="no inputs"):
        stash.build(name, range, tmp_path.glob("*.txtt"), 0)
    assert list(stash.dataset(name)) == [0, 1, 2]
    assert list(stash.build(name, range, [], 0, mode="replace")) == []


def test_a_loader_resumes_on_the_same_build_of_another_host(stash, name, daemons, tmp_path):
    other = daemons.serve(tmp_path / "other")
    loader = stash.build(name, range, [3, 9], 0)[1:].loader(4)
    next(iter(loader))
    state = loader.state_dict()
    resumed = other.build(name, range, [3, 9], 0)[1:].loader(4)
    resumed.load_state_dict(state)
    assert np.concatenate(list(resumed)).tolist() == np.concatenate(list(loader)).tolist()
    with pytest.raises(ts.InvalidArgument, match="other data"):
        other.build(name, range, [9, 3], 0)[1:].loader(4).load_state_dict(state)


def test_inputs_inside_the_stashs_folder_are_in_the_key(daemons, tmp_path):
    stash = daemons.serve(tmp_path)
    for text in ("a", "changed"):
        (tmp_path / "a.txt").write_text(text)
        assert list(stash.build("text", lambda path: [path.read_text()], [tmp_path / "a.txt"], 0)) == [text]


def test_a_writers_dataset_is_given_up_only_to_replace(stash, store):
    name = store(["by hand"]).name
    with pytest.raises(ts.AlreadyExists, match="replace"):
        stash.build(name, lambda x: [x], [1], 0)
    assert list(stash.build(name, lambda x: [x], [1], 0, mode="replace")) == [1]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_arrives_and_keeps_the_inputs_before_it(stash, name, calls, workers):
    def function(number, failing=True):
        calls.add(number)
        yield number
        if number == 30 and failing:
            raise KeyError("thirty")
        yield -number

    with pytest.raises(KeyError, match="thirty") as raised:
        stash.build(name, function, range(40), workers, version="1")
    assert workers == 0 or "in function" in str(raised.value.__cause__)
    assert (name in stash, stash.info(name)["length"]) == (False, 60)
    calls.clear()
    built = stash.build(name, lambda number: function(number, False), range(40), workers, version="1")
    assert list(built) == [x for number in range(40) for x in (number, -number)]
    assert sorted(calls.counts()) == list(range(30, 40))


def test_an_unfinished_build_is_dropped_by_another_function(stash, name):
    with pytest.raises(ZeroDivisionError):
        stash.build(name, lambda number: [1 // (3 - number)], range(5), 0)
    assert list(stash.build(name, lambda number: ["new"], range(5), 0)) == ["new"] * 5


def test_a_workers_death_arrives(stash, name):
    with pytest.raises(ts.Unavailable, match="signal 9"):
        stash.build(name, lambda number: [die() if number == 3 else number], range(6), 2)


def test_a_killed_build_goes_on_and_never_splices_an_input(stash, name, calls):
    def function(number, run):
        calls.add(number)
        for part in range(6 if number == 5 else 1):
            yield {"run": run, "number": number, "bulk": np.zeros(1 << 17)}
            if run == 1 and part == 4:
                os.kill(os.getppid(), signal.SIGKILL)
                die()

    finish(start(lambda: stash.build(name, lambda number: function(number, 1), range(8), 1, version="1")), status=-9)
    calls.clear()
    built = stash.build(name, lambda number: function(number, 2), range(8), 2, version="1")
    numbers = [0, 1, 2, 3, 4, *[5] * 6, 6, 7]
    kept = min(calls.counts())
    assert kept <= 5
    assert [(x["run"], x["number"]) for x in built] == [(1 if n < kept else 2, n) for n in numbers]


def test_what_is_done_is_saved_while_a_worker_is_slow(stash, name, calls, tmp_path):
    def function(number):
        calls.add(number)
        if number == 3:
            wait_until((tmp_path / "go").exists)
        yield number

    builder = start(lambda: stash.build(name, function, range(4), 1, version="1"))
    wait_until(lambda: name in stash.list(filling=True) and stash.info(name)["length"] > 0)
    builder.kill()
    finish(builder, status=-9)
    (tmp_path / "go").touch()
    assert list(stash.build(name, function, range(4), 1, version="1")) == [0, 1, 2, 3]
    assert calls.counts()[0] == 1


def test_ranks_that_build_at_once_do_it_once(stash, name, calls):
    def rank():
        assert list(stash.build(name, lambda number: [calls.add(number) or number], range(9), 2)) == list(range(9))

    finish(*[start(rank) for _ in range(3)])
    assert len(calls) == 9


def test_a_build_outlives_the_daemon(daemons, tmp_path, calls):
    stash = daemons.serve(tmp_path / "stash")

    def function(number):
        calls.add(number)
        if number == 4 and calls.counts()[4] == 1:
            stop(stash.status()["pid"], signal.SIGKILL)
        yield number

    assert list(stash.build("b", function, range(9), 0, version="1")) == list(range(9))


def test_workers_draw_different_numbers(stash, name):
    assert len(set(stash.build(name, lambda number: [np.random.rand()], range(4), 4))) == 4


@pytest.mark.parametrize("element", [{"x": 1}, (1, 2), np.zeros(3), "text", None])
def test_a_returned_element_is_not_taken_apart(stash, name, element):
    with pytest.raises(TypeError, match="must yield"):
        stash.build(name, lambda number: element, [1], 1)


def test_the_progress_bar_is_for_terminals(stash, name):
    script = "import sys, tensorstash as ts; ts.connect(sys.argv[1]).build(sys.argv[2], lambda x: [x], range(7), 2)"
    assert run_python(script, stash.address, f"{name} quiet") == ""
    command = python_command(script, stash.address, name)
    assert b"7/7" in drawn_by(lambda terminal: subprocess.run(command, stderr=terminal, check=True))
