"""Hosts that fill one dataset, under Slurm's variables and by hand. test_torchrun.py has a real launcher."""

import contextlib
import os
import subprocess
import sys
import time

import pytest
import torch.distributed
from cluster import Gate, element, in_process, in_thread, keys_in, kill_daemon, refusal, segments_in, write
from faulty_proxy import ALWAYS, error, pass_on, reset

import tensorstash as ts
from daemons import reserve_port
from sources import FORK, Calls, finish
from waiting import PATIENCE_SECONDS, wait_until

INPUTS = range(30)
BUILT = [10 * number + part for number in INPUTS for part in range(number % 3)]


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls")


@pytest.fixture
def hosts(host):
    return [host(name) for name in "abc"]


def slurm(node, nodes=3, job=1):
    return {"SLURM_JOB_ID": job, "SLURM_STEP_ID": 0, "SLURM_NODEID": node, "SLURM_STEP_NUM_NODES": nodes}


def by_hand(rank, ranks=3):
    return {"RANK": rank, "WORLD_SIZE": ranks}


@contextlib.contextmanager
def launched(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        yield


def put(stash, variables, indices, mode="create", shift=0, length=30):
    with launched(variables), stash.writer("d", mode, length=length) as writer:
        for index in indices:
            writer.put(index, element(index + shift))


def put_thirds(hosts, nodes=range(3), job=1, **options):
    for node in nodes:
        put(hosts[node], slurm(node, job=job), range(node, 30, 3), **options)


def build(stash, calls, shift=0, inputs=INPUTS, expected=BUILT, **options):
    """The key does not cover `shift`, so it tells runs of one build apart."""

    def function(number):
        calls.add(number)
        return [element(10 * number + part + shift) for part in range(number % 3)]

    assert keys_in(stash.build("d", function, inputs, 0, version="1", **options)) == expected


def parts_in(objects):
    return objects.keys("datasets/d/parts/")


def waiting_in(objects):
    return sum("wait" in key for key in objects.keys("datasets/d/markers/"))


def abandon_builds(objects, *processes):
    """Kills them once they wait for the other parts."""
    wait_until(lambda: waiting_in(objects) == len(processes))
    for process in processes:
        process.kill()
    finish(*processes, status=-9)
    wait_until(lambda: not objects.keys("datasets/d/markers/"))


def test_a_build_keeps_the_order_of_its_inputs(either_remote, hosts, host, calls, objects):
    finish(*[in_process(slurm(node), build, hosts[node], calls) for node in range(3) for _rank in range(2)])
    assert calls.counts() == dict.fromkeys(INPUTS, 1)
    assert len({stash.dataset("d").version for stash in hosts}) == 1
    assert (parts_in(objects), bool(hosts[0].dataset("d").verify()), hosts[0].clean_remote(older_than=0)) == (
        [],
        True,
        0,
    )

    # Again, on fewer hosts that have nothing, and on one.
    finish(*[in_process(slurm(node, 2, job=2), build, host(f"new {node}"), calls) for node in range(2)])
    build(host("alone"), calls)
    assert len(calls) == len(INPUTS)

    write(hosts[1], [999], "extend")
    assert keys_in(hosts[1].dataset("d")) == [*BUILT, 999]


@pytest.mark.parametrize(("inputs", "expected"), [([], []), ([1], [10]), ([1, 0, 3], [10]), ([2, 0, 1], [20, 21, 10])])
def test_parts_may_be_empty(hosts, calls, inputs, expected):
    finish(*[in_process(slurm(node), build, hosts[node], calls, 0, inputs, expected) for node in range(3)])


@pytest.mark.parametrize("how", ["variables", "part", "part on a waiting host"])
def test_a_failed_hosts_part_of_a_build_is_made_alone(hosts, host, calls, objects, how):
    waiting = [in_process(slurm(node), build, hosts[node], calls) for node in (0, 2)]
    wait_until(lambda: len(parts_in(objects)) == 2)
    assert "d" not in hosts[1]
    with pytest.raises(ts.Incomplete, match="other hosts' parts"):
        hosts[0].dataset("d")
    if how == "variables":
        finish(in_process(slurm(1, job=2), build, hosts[1], calls))
    else:
        build(host("spare") if how == "part" else hosts[0], calls, part=(1, 3))
    finish(*waiting)
    assert calls.counts() == dict.fromkeys(INPUTS, 1)


def test_a_job_that_is_run_again_makes_only_what_is_lacking(hosts, calls, objects):
    abandon_builds(objects, *[in_process(slurm(node), build, hosts[node], calls) for node in (0, 1)])
    finish(*[in_process(slurm(node, job=2), build, hosts[node - 1], calls) for node in range(3)])
    assert calls.counts() == dict.fromkeys(INPUTS, 1)


@pytest.mark.parametrize("fault", ["refusal", "kill"])
def test_a_part_whose_upload_fails_is_not_made_twice(bucket, hosts, calls, proxy, fault):
    if fault == "refusal":
        proxy.inject(error(403, "AccessDenied"), method="PUT", path=r"\.segment")
        with pytest.raises(ts.PermissionDenied):
            build(hosts[0], calls, part=(0, 2))
        first = in_process({}, build, hosts[0], calls, part=(0, 2))
    else:
        with Gate(reset) as gate:
            proxy.inject(gate, method="PUT", path=r"\.segment")
            first = in_process({}, build, hosts[0], calls, part=(0, 2))
            gate.await_request()
            kill_daemon(hosts[0])
    build(hosts[1], calls, part=(1, 2))
    finish(first)
    assert calls.counts() == dict.fromkeys(INPUTS, 1)


@pytest.mark.parametrize("launcher", ["slurm", "new names", "one name"])
def test_a_replacing_build_takes_no_part_of_an_earlier_run(hosts, calls, objects, launcher):
    def start(node, run):
        options = {"mode": "replace", "shift": run, "expected": [key + run for key in BUILT]}
        if launcher != "slurm":
            named = {"TENSORSTASH_RUN": run if launcher == "new names" else 0}
            return in_process(named, build, hosts[node], calls, part=(node, 2), **options)
        return in_process(slurm(node, 2, job=run), build, hosts[node], calls, **options)

    finish(start(0, 1), start(1, 1))
    abandon_builds(objects, start(0, 2))
    (earlier,) = parts_in(objects)
    # The host that had no part comes first, and is done before the other starts.
    first = start(1, 3)
    wait_until(lambda: parts_in(objects) not in ([], [earlier]) or not first.is_alive())
    wait_until(lambda: waiting_in(objects) or not first.is_alive())
    finish(first, start(0, 3))


def test_a_build_does_not_replace_what_a_writer_has_stored(hosts, calls):
    write(hosts[2], [1])
    finish(*[in_process(slurm(node, 2), build, hosts[node], calls) for node in range(2)])
    for options in ({}, {"part": (0, 2)}):
        with pytest.raises(ts.AlreadyExists, match="replace"):
            build(hosts[2], calls, **options)
    hosts[2].push("d", force=True)
    with pytest.raises(ts.AlreadyExists, match="replace"):
        build(hosts[0], calls, part=(0, 2))
    assert keys_in(hosts[0].dataset("d")) == [1]


@pytest.mark.parametrize("change", ["delete", "push"])
def test_a_waiting_host_is_told_that_its_build_cannot_end(hosts, calls, objects, change):
    def wait():
        with pytest.raises(ts.NotFound if change == "delete" else ts.AlreadyExists, match="run the job again"):
            build(hosts[0], calls, part=(0, 2))

    waiting = in_process({}, wait)
    wait_until(lambda: waiting_in(objects))
    assert hosts[1].clean_remote(older_than=0) == 0
    if change == "delete":
        hosts[1].delete("d", remote=True)
    else:
        write(hosts[1], [1])
        hosts[1].push("d")
    finish(waiting)
    assert ("d" in hosts[0]) == (change == "push")


def test_hosts_with_different_builds_are_all_told(hosts):
    def differ(node):
        with pytest.raises(ts.InvalidArgument, match="another function or other inputs"):
            hosts[node].build("d", lambda number: [number + node], INPUTS, 0)

    finish(*[in_process(slurm(node, 2), differ, node) for node in range(2)])


def test_one_script_gives_one_key_wherever_the_data_folder_is(remote, daemons, scratch):
    project = scratch / "project"
    (project / "texts").mkdir(parents=True)
    for number in range(4):
        (project / "texts" / f"{number}.txt").write_text(f"{number}a {number}b")
    (project / "make.py").write_text(
        "import pathlib, sys, tensorstash as ts\n"
        "SKIP = {'x', 'y', '2a'}\n"
        "def words(path): return [word for word in path.read_text().split() if word not in SKIP]\n"
        "inputs = sorted(pathlib.Path('texts').iterdir())\n"
        "print(*ts.serve(sys.argv[1], remote=sys.argv[2]).build('d', words, inputs, 1))\n"
    )
    runs = []
    for node, folder in enumerate([scratch / "elsewhere", project / "stash"]):
        daemons.serve(folder)
        variables = os.environ | {name: str(value) for name, value in slurm(node, 2).items()}
        command = [sys.executable, "make.py", folder, remote]
        runs.append(subprocess.Popen(command, cwd=project, env=variables, stdout=subprocess.PIPE, text=True))
    assert [run.communicate(timeout=PATIENCE_SECONDS)[0] for run in runs] == ["0a 0b 1a 1b 2b 3a 3b\n"] * 2


def test_writers_fill_one_dataset(either_remote, hosts):
    put(hosts[1], slurm(1), [])
    put(hosts[0], slurm(0), [*range(0, 30, 2), 1])
    assert "d" not in hosts[2]
    with launched(slurm(2)), hosts[2].writer("d", length=30) as first, hosts[2].writer("d", length=30) as second:
        assert first.missing() == list(range(3, 30, 2))
        for index in [0, *range(1, 30, 2)]:
            (first if index < 15 else second).put(index, element(index))
    for stash in hosts:
        dataset = stash.dataset("d")
        assert (keys_in(dataset), bool(dataset.verify())) == (list(range(30)), True)
        blocks = dataset.loader(4, shuffle="blocks")
        assert sorted(key for batch in blocks for key in batch["key"].tolist()) == list(range(30))
    with pytest.raises(ts.AlreadyExists, match="replace"):
        put_thirds(hosts)


@pytest.mark.parametrize("share", [15, 0])
@pytest.mark.parametrize("fault", ["pause", "down"])
def test_a_host_that_has_done_its_share_never_takes_the_old_version_unchecked(bucket, hosts, proxy, fault, share):
    write(hosts[0], [99])
    hosts[0].push("d")
    put(hosts[0], slurm(0, 2), range(share), "replace")
    put(hosts[1], slurm(1, 2), range(share, 30), "replace")
    if fault == "pause":
        with Gate() as gate:
            proxy.inject(gate, ALWAYS)
            opening = in_thread(hosts[0].dataset, "d")
            gate.await_request()
            time.sleep(2.5)
        assert keys_in(opening.result()) == list(range(30))
    else:
        proxy.inject(error(403, "AccessDenied"), ALWAYS)
        with pytest.raises(ts.PermissionDenied):
            hosts[0].dataset("d")
        proxy.clear()
    assert keys_in(hosts[0].dataset("d")) == list(range(30))


def test_a_close_finds_the_new_version_though_the_remote_was_just_down(bucket, hosts, proxy):
    write(hosts[0], [99])
    hosts[0].push("d")
    with launched(slurm(0, 2)), hosts[0].writer("d", "replace", length=30):
        put(hosts[1], slurm(1, 2), range(30), "replace")
        proxy.inject(error(403, "AccessDenied"), ALWAYS)
        assert keys_in(hosts[0].dataset("d")) == [99]
        proxy.clear()
    assert keys_in(hosts[0].dataset("d")) == list(range(30))


def test_duplicates_do_not_pass_for_what_is_missing(hosts):
    for node in range(3):
        put(hosts[node], slurm(node), range(1, 30))
    assert hosts[0].list(remote=True) == []
    put(hosts[0], {}, [0], "resume")
    assert keys_in(hosts[1].dataset("d")) == list(range(30))


@pytest.mark.parametrize("variables", [slurm(1, job=2), {}], ids=["launcher", "none"])
@pytest.mark.parametrize("where", ["b", "spare"])
@pytest.mark.parametrize("mode", ["create", "replace"])
def test_a_failed_hosts_elements_are_put_alone(hosts, host, variables, where, mode):
    if mode == "replace":
        put_thirds(hosts, job=0, shift=100)
        hosts[1].pull("d")
    with launched(slurm(1)):
        writer = hosts[1].writer("d", mode, length=30)
    writer.put(1, element(1))
    writer.flush()
    kill_daemon(hosts[1])
    put_thirds(hosts, (0, 2), mode=mode)
    with launched(variables), host(where).writer("d", "resume", length=30) as writer:
        assert writer.missing() == list(range(4 if where == "b" else 1, 30, 3))
        for index in writer.missing():
            writer.put(index, element(index))
    assert [keys_in(stash.dataset("d")) for stash in hosts] == [list(range(30))] * 3
    with launched(variables), host("late").writer("d", "resume", length=30) as writer:
        assert writer.missing() == []


def test_a_rank_that_dies_beside_one_that_closes(hosts):
    with launched(slurm(0, 2)):
        survivor = hosts[0].writer("d", length=30)

    def dies():
        writer = hosts[0].writer("d", length=30)
        writer.put(0, element(0))
        writer.flush()
        os.kill(os.getpid(), 9)

    finish(in_process(slurm(0, 2), dies), status=-9)
    survivor.put(1, element(1))
    survivor.close()
    put(hosts[0], slurm(0, 2), [2], "resume")
    put(hosts[1], slurm(1, 2), range(3, 30))
    assert keys_in(hosts[1].dataset("d")) == list(range(30))


@pytest.mark.parametrize("launcher", ["slurm", "torchrun", "by hand"])
def test_replacing_writers_take_no_part_of_an_earlier_run(hosts, launcher):
    port = reserve_port()
    for run, nodes in enumerate([(0, 1, 2), (0, 1), (2, 1, 0)]):
        # Stands in for torchrun's agent, whose variables are the same in each run.
        store = None
        store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
        for node in nodes:
            torchrun = {"GROUP_RANK": node, "GROUP_WORLD_SIZE": 3, "TORCHELASTIC_USE_AGENT_STORE": True}
            torchrun |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port}
            named = by_hand(node) | {"TENSORSTASH_RUN": f"run {run}"}
            variables = {"slurm": slurm(node, job=run), "torchrun": torchrun, "by hand": named}[launcher]
            assert run == 0 or keys_in(hosts[2].dataset("d")) == list(range(30))
            finish(in_process(variables, put, hosts[node], {}, range(node, 30, 3), "replace", 100 * run))
    assert keys_in(hosts[2].dataset("d")) == list(range(200, 230))


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"TENSORSTASH_RUN": " "},
        {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TORCHELASTIC_RUN_ID": "none"},
        {"SLURM_JOB_ID": 1},
        {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_PTY_PORT": 40000},
    ],
    ids=" ".join,
)
def test_a_replacement_is_refused_if_runs_cannot_be_told_apart(hosts, calls, objects, variables):
    put(hosts[0], by_hand(0, 2) | variables, range(15))
    before = parts_in(objects)
    with launched(by_hand(1, 2) | variables):
        with pytest.raises(ts.InvalidArgument, match="TENSORSTASH_RUN"):
            put(hosts[1], {}, range(15, 30), "replace", 100)
        for options in ({}, {"part": (1, 2)}):
            with pytest.raises(ts.InvalidArgument, match="TENSORSTASH_RUN"):
                build(hosts[1], calls, mode="replace", **options)
    assert (parts_in(objects), hosts[1].list(), len(calls)) == (before, [], 0)


def test_a_process_group_tells_runs_apart(hosts, scratch):
    def fill(rank, run, is_there):
        torch.distributed.init_process_group("gloo", f"file://{scratch}/group{run}", rank=rank, world_size=2)
        if is_there:
            put(hosts[rank], {}, range(rank, 30, 2), "replace", 100 * run)
        torch.distributed.barrier()
        if run == 1 and not is_there:
            assert "d" not in hosts[rank]
            put(hosts[rank], {}, range(rank, 30, 2), "replace", 100 * run)

    for run in range(2):
        variables = [by_hand(rank, 2) | {"GLOO_SOCKET_IFNAME": "lo"} for rank in range(2)]
        finish(*[in_process(variables[rank], fill, rank, run, rank == run) for rank in range(2)])
    assert keys_in(hosts[2].dataset("d")) == list(range(100, 130))


def test_a_run_that_starts_over_knows_that_by_its_own_part(hosts):
    for shift, ranks in ((0, (0, 1)), (100, (0, 2, 1))):
        for rank in ranks:
            put(hosts[rank], slurm(rank), range(rank, 30, 3), "replace", shift)
    assert keys_in(hosts[2].dataset("d")) == list(range(100, 130))


def run_try(hosts, nodes, shift, count=3):
    """Starts a process for each of the nodes at once, as a launcher does. They then write in that order."""
    turns = {node: FORK.Event() for node in nodes}

    def write_share(node):
        assert turns[node].wait(PATIENCE_SECONDS)
        put(hosts[node], {}, range(node, 30, count), "replace", shift)

    # A process's start counts in milliseconds.
    time.sleep(0.01)
    for node, process in [(node, in_process(slurm(node, count), write_share, node)) for node in nodes]:
        turns[node].set()
        finish(process)


@pytest.mark.parametrize(
    ("first", "second"), [((0,), (2, 0, 1)), ((0,), (0, 1, 2)), ((0, 1), (0, 1, 2)), ((0, 1), (1, 0, 2))], ids=str
)
def test_a_restart_loses_no_part(hosts, first, second):
    put_thirds(hosts, job=0, shift=200)
    run_try(hosts, first, 0)
    run_try(hosts, second, 100)
    assert [keys_in(stash.dataset("d")) for stash in hosts] == [list(range(100, 130))] * 3


def test_a_restart_of_one_host_loses_no_part(hosts):
    run_try(hosts, (0, 1), 0)
    run_try(hosts, (0, 2), 0)
    assert keys_in(hosts[2].dataset("d")) == list(range(30))


@pytest.mark.parametrize("change", ["fewer", "another"])
def test_a_restart_on_other_hosts_keeps_no_part_of_one_that_has_gone(hosts, host, scratch, change):
    run_try(hosts, (1,), 0)
    (part,) = scratch.glob("remote/datasets/d/parts/*/*")
    os.utime(part, (time.time() - 600,) * 2)
    if change == "fewer":
        run_try([hosts[0], hosts[2]], (0, 1), 100, count=2)
    else:
        run_try([hosts[0], host("spare"), hosts[2]], (0, 1, 2), 100)
    assert keys_in(hosts[0].dataset("d")) == list(range(100, 130))


@pytest.mark.parametrize("looks_first", [False, True])
def test_a_host_is_told_that_its_part_from_before_a_restart_was_joined(clocked_host, clock, looks_first):
    hosts, running, other_done = [clocked_host(name) for name in "ab"], FORK.Event(), FORK.Event()

    def comes_second():
        running.set()
        assert other_done.wait(PATIENCE_SECONDS)
        assert not looks_first or len(hosts[0].dataset("d")) == 30
        with pytest.raises(ts.AlreadyExists, match="before a restart; run the job again"):
            put(hosts[0], {}, range(0, 30, 2), "replace", 100)

    run_try(hosts, (0,), 0, count=2)
    time.sleep(0.01)
    second = in_process(slurm(0, 2), comes_second)
    assert running.wait(PATIENCE_SECONDS)
    run_try(hosts, (1,), 100, count=2)
    other_done.set()
    finish(second)
    # The remote's clock has whole seconds. With the daemons' stopped, no delay adds to that.
    time.sleep(2.1)
    with clock.stopped():
        run_try(hosts, (0, 1), 200, count=2)
    assert [keys_in(stash.dataset("d")) for stash in hosts] == [list(range(200, 230))] * 2


def test_a_host_that_restarts_after_the_others_have_finished_does_not_read_its_earlier_part(clocked_host, clock):
    hosts = [clocked_host(name) for name in "ab"]
    run_try(hosts, (0,), 0, count=2)
    run_try(hosts, (1,), 100, count=2)
    time.sleep(2.1)
    with clock.stopped():
        run_try(hosts, (0,), 100, count=2)
    with pytest.raises(ts.Incomplete, match="other hosts' parts"):
        hosts[0].dataset("d")


def test_a_host_that_starts_over_during_a_join_is_told(bucket, hosts, proxy, objects):
    def again():
        assert joining.wait(PATIENCE_SECONDS)
        with pytest.raises(ts.AlreadyExists, match="before a restart"):
            put(hosts[0], {}, range(0, 30, 2), "replace", 100)

    joining = FORK.Event()
    run_try(hosts, (0,), 0, count=2)
    time.sleep(0.01)
    second = in_process(slurm(0, 2), again)
    with Gate() as gate:
        proxy.inject(gate, method="PUT", path=r"\.index")
        joiner = in_process(slurm(1, 2), put, hosts[1], {}, range(1, 30, 2), "replace", 100)
        gate.await_request()
        joining.set()
        wait_until(lambda: len(parts_in(objects)) < 2)
    finish(joiner, second)


def test_a_process_that_starts_over_after_others_have_does_not_read_the_old_version(hosts):
    put_thirds(hosts, job=0, shift=200)
    put_thirds(hosts, [0], mode="replace")
    put_thirds(hosts, (2, 0, 1), mode="replace", shift=100)
    with pytest.raises(ts.Incomplete, match="resume"):
        hosts[0].dataset("d")
    put_thirds(hosts, [2], mode="resume", shift=100)
    assert keys_in(hosts[0].dataset("d")) == list(range(100, 130))


def test_a_late_rank_stays_one_however_long_the_remote_takes(bucket, clock, timeless_host, hosts, proxy):
    here, running, first_done = timeless_host("clocked"), FORK.Event(), FORK.Event()

    def late():
        running.set()
        first_done.wait(PATIENCE_SECONDS)
        put(here, {}, range(10, 20), "replace")

    def slow(request):
        clock.advance(5)
        pass_on(request)

    rank = in_process(slurm(0, 2), late)
    assert running.wait(PATIENCE_SECONDS)
    put(hosts[1], slurm(1, 2), range(20, 30), "replace")
    finish(in_process(slurm(0, 2), put, here, {}, range(10), "replace"))
    proxy.inject(slow, method="PUT", path="/markers/")
    first_done.set()
    finish(rank)
    assert keys_in(hosts[2].dataset("d")) == list(range(30))


def test_resuming_brings_back_nothing_from_before_a_replacement(hosts):
    with launched(slurm(1)), pytest.raises(KeyError), hosts[1].writer("d", length=30) as writer:
        writer.put(1, element(1))
        writer.flush()
        raise KeyError
    put_thirds(hosts, (0, 2), job=2, mode="replace", shift=100)
    put(hosts[1], {}, range(1, 30, 3), "resume", 100)
    assert keys_in(hosts[0].dataset("d")) == list(range(100, 130))


@pytest.mark.parametrize("nodes", [(0, 1), (0, 1, 2)], ids=["unfinished", "finished"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_deleted_fill_leaves_nothing_in_the_next(hosts, nodes, alone):
    put_thirds(hosts, nodes)
    hosts[2].delete("d", remote=True)
    if alone:
        put(hosts[0], {}, range(30), shift=100)
    else:
        put_thirds(hosts, shift=100)
    assert keys_in(hosts[0].dataset("d")) == list(range(100, 130))
    assert hosts[0].list(remote=True) == ([] if alone else ["d"])


def test_a_fill_does_not_replace_what_was_pushed_meanwhile(hosts):
    put(hosts[0], slurm(0, 2), range(15))
    with launched(slurm(1, 2)):
        writer = hosts[1].writer("d", length=30)
    for index in range(15, 30):
        writer.put(index, element(index))
    write(hosts[2], [99])
    hosts[2].push("d")
    with pytest.raises(ts.AlreadyExists, match="while hosts were filling it"):
        writer.close()
    assert [keys_in(stash.dataset("d")) for stash in hosts] == [[99]] * 3


def test_a_host_that_puts_everything_publishes_once(hosts):
    with launched(slurm(1, 2)):
        twin = hosts[1].writer("d", length=30)
    put(hosts[0], slurm(0, 2), range(30))
    with twin:
        for index in range(30):
            twin.put(index, element(index))
    assert hosts[2].dataset("d").version == hosts[0].dataset("d").version
    put(hosts[2], {}, range(30), "replace", 100)
    hosts[2].push("d", force=True)
    put(hosts[0], slurm(0, 2), [], "resume")
    hosts[2].delete("d")
    assert keys_in(hosts[2].dataset("d")) == list(range(100, 130))


@pytest.mark.parametrize("published", [False, True])
def test_a_killed_joiner(bucket, hosts, proxy, objects, published):
    put_thirds(hosts, (0, 1))
    with Gate(reset) as gate:
        proxy.inject(gate, ALWAYS, **({"method": "DELETE", "path": "/parts/"} if published else {"path": r"\.index"}))
        joiner = in_process({}, refusal, put_thirds, hosts, [2])
        gate.await_request()
        kill_daemon(hosts[2])
        finish(joiner)
        proxy.clear()
    assert (len(parts_in(objects)), hosts[0].list(remote=True)) == (3, ["d"] * published)
    if published:
        # Its leftovers are no part of the next fill, even of the same job.
        put_thirds(hosts, [0], mode="replace", shift=100)
        with hosts[1].writer("d", "resume", length=30) as writer:
            assert len(writer.missing()) == 20
    else:
        # As a minute's wait would.
        for key in objects.keys("datasets/d/markers/"):
            objects.remove(key)
        put(hosts[1], {}, [], "resume")
    assert keys_in(hosts[2].dataset("d")) == list(range(30))


def test_a_dead_hosts_markers_expire(hosts, objects, scratch):
    put_thirds(hosts, (0, 1))
    for kind in ("join", "clean", "upload"):
        objects.put(f"datasets/d/markers/{kind}-0", b"")
        os.utime(scratch / f"remote/datasets/d/markers/{kind}-0", (time.time() - 62,) * 2)
    put_thirds(hosts, [2])
    hosts[0].clean_remote()
    assert (keys_in(hosts[0].dataset("d")), objects.keys("datasets/d/markers/")) == (list(range(30)), [])


def test_parts_whose_segments_are_lost_are_not_published(hosts, objects):
    put_thirds(hosts, (0, 1))
    objects.remove(segments_in(objects)[0])
    with pytest.raises(ts.DataLoss, match="run the job again"):
        put_thirds(hosts, [2])
    assert hosts[0].list(remote=True) == []
    put_thirds(hosts, job=2)
    assert keys_in(hosts[0].dataset("d")) == list(range(30))


def test_one_host_or_no_remote_fills_by_itself(hosts, daemons, scratch, objects, calls):
    put(hosts[2], slurm(2), range(20), shift=100)
    before = objects.keys()
    put(hosts[0], {}, range(30))
    for rank in range(2):
        put(hosts[1], slurm(0, nodes=1) | by_hand(rank, 2) | {"LOCAL_WORLD_SIZE": 2}, range(rank, 30, 2))
    lone = daemons.serve(scratch / "lone")
    for node in range(3):
        put(lone, slurm(node), range(node, 30, 3))
    assert [keys_in(stash.dataset("d")) for stash in (*hosts[:2], lone)] == [list(range(30))] * 3
    assert objects.keys() == before
    with launched(slurm(1)):
        build(lone, calls, mode="replace")
    with pytest.raises(ts.InvalidArgument, match="needs a remote"):
        build(lone, calls, part=(0, 2))
