import collections
import dataclasses
import functools
import json
import logging
import os
import pickle
import socket
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.transforms import v2

import tensorstash as ts
from tensorstash import _fingerprint_files
from tensorstash._fingerprint import describe_change, fingerprint


def key(*things, **options):
    return fingerprint(*things, **options).key


def cell(text, file="<cell>"):
    """Runs code as a notebook would, and returns its `source`."""
    scope = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(text), file, "exec"), scope)
    return scope["source"]


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(slots=True)
class Slotted:
    size: int
    extra: list = dataclasses.field(default_factory=list)


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pictures(tmp_path):
    for name in ("cat/0.png", "cat/1.png", "dog/0.png"):
        Image.new("RGB", (8, 8)).save(write(tmp_path / "pictures" / name))
    return tmp_path / "pictures"


@pytest.mark.parametrize(
    "text",
    [
        "def source(i): return i + @",
        "def source(i, k=@): return i + k",
        "def source(i, *, k=@): return i + k",
        "K = @\ndef source(i): return [K for _ in range(i)]",
        "def helper(): return @\nsource = lambda i: helper()",
        "source = (lambda k: lambda i: k)(@)",
        "import functools\nsource = functools.partial(max, @)",
        "import functools\n@functools.lru_cache\ndef helper(): return @\ndef source(i): return helper()",
        "import functools\n@functools.singledispatch\ndef source(i): ...\nsource.register(int, lambda i: @)",
        "import torch\n@torch.no_grad()\ndef source(i): return @",
        "def source():\n yield from range(@)",
        "class A:\n def f(self): return @\nclass B(A): ...\nsource = B().f",
        "class A:\n k = @\nsource = A()",
        "class A:\n @property\n def k(self): return @\nsource = A()",
        "import enum\nclass E(enum.Enum):\n A = @\nsource = lambda: E.A",
        "import typing\nclass P(typing.NamedTuple):\n x: int\nsource = P(@)",
        "def helper(): return @\ndef source(name): return globals()[name]()",
        "def source(i): return i in {'a', 'b@'}",
        "def source(i): return dict(k@=i)",
        "n = @\ndef source(i):\n global n\n n += 1\n return n",
        "n = @\ndef source(d): d[0] += n",
        "n = @\ndef source(d): d[n] += 1",
        "ids = {'a': @}\ndef source(w):\n if w not in ids: ids[w] = len(ids)\n return ids[w]",
        "cache = {0: @}\ndef source(i): return cache[i]",
        "class A:\n def f(self): self.n += 1\na = A()\na.n = @\nsource = lambda: a.n",
        "class A:\n n = @\n def f(self): A.n += 1\nsource = lambda: A.n",
        "from torch.utils.data import Subset\nclass A(Subset):\n def f(self): self.indices.append(0)\n"
        " __getitems__ = None\nsource = A('abc', [@])",
        "import os\nos.environ['RANK'] = '@'\ndef source(): return os.getenv('RANK')",
        "import os\nos.environ['RANK'] = '@'\nNAME = 'RANK'\ndef source(): return os.environ[NAME]",
        "import os\nos.environ['RANK'] = '@'\ndef source(name='RANK'): return os.getenv(name)",
    ],
)
def test_code_and_all_that_it_reaches_count(text, monkeypatch):
    monkeypatch.setenv("RANK", "0")

    def with_value(value):
        marked = text.replace("@f", "\0f").replace("@t", "\0t").replace("@p", "\0p")
        return key(cell(marked.replace("@", value).replace("\0", "@")))

    assert with_value("1") == with_value("1") != with_value("2")


def test_the_rank_counts_only_for_code_that_takes_a_share(monkeypatch):
    def keys(body):
        source = cell(f"import torch.distributed as dist\ndef source(rows): return {body}")
        monkeypatch.setenv("WORLD_SIZE", "2")
        return {monkeypatch.setenv("RANK", rank) or key(source) for rank in "01"}

    assert len(keys("rows[dist.get_rank() :: dist.get_world_size()]")) == 2
    assert len(keys("rows.to(dist.get_rank())")) == 1


def test_layout_comments_and_unused_names_do_not_count():
    plain = """
        import argparse
        args = argparse.Namespace(size=3, local_rank=0)
        class A:
            def f(self, i):
                try: return max(i, args.size)
                except TypeError: return None
        source = A()
    """
    commented = """
        import argparse
        args, unused = argparse.Namespace(size=3, local_rank=1), 5

        class A:
            "A class."
            def f(self, i):
                "A method."
                try:  # a comment
                    return max(
                        i, args.size
                    )
                except TypeError:
                    return None
        source = A()
    """
    assert key(cell(plain)) == key(cell(commented, "/elsewhere/b.py"))


@pytest.mark.parametrize(
    "body",
    [
        "return helpers.f()",
        "import helpers as h; return h.f()",
        "from helpers import f; return f()",
        "return getattr(helpers, i)()",
    ],
)
def test_helpers_in_other_modules_count(body, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def with_helpers(text):
        write(tmp_path / "helpers.py", text)
        try:
            return key(cell(f"import helpers\ndef source(i): {body}"))
        finally:
            del sys.modules["helpers"]

    first = with_helpers("K = 1\ndef f(): return K")
    assert first == with_helpers("# moved\nK = 1\ndef f(): return K") != with_helpers("K = 2\ndef f(): return K")


def test_a_library_counts_by_version_and_stays_unimported(tmp_path, monkeypatch):
    keys = []
    for folder, version in (("a", "1.0"), ("b", "1.0"), ("c", "1.1")):
        write(tmp_path / folder / "some_library/__init__.py", f"raise SystemExit('{folder}')")
        write(tmp_path / folder / f"some_library-{version}.dist-info/RECORD")
        monkeypatch.syspath_prepend(tmp_path / folder)
        keys.append(key(cell("def source(): import some_library")))
    assert keys[0] == keys[1] != keys[2]


def test_running_a_source_leaves_its_key_alone():
    source = cell("""
        import collections, functools, multiprocessing
        from random import random
        calls, seen, counts, memo, shared = 0, [], collections.Counter(), {}, multiprocessing.Value("i")
        class Source:
            total = 0
            def __init__(self): self.calls, self._cache = 0, {}
            @functools.cached_property
            def table(self): return [1, 2]
            def __getitem__(self, i):
                global calls
                calls += 1
                self.calls += 1
                Source.total += 1
                counts[i] += 1
                seen.append(i)
                with shared.get_lock():
                    shared.value += 1
                if i not in memo:
                    memo[i] = self.table[i]
                if i not in self._cache:
                    self._cache[i] = memo[i]
                return self._cache[i] + random()
        source = Source()
    """)
    before = key(source)
    source[0]
    assert key(source) == before


def linear(k):
    module = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU())
    torch.nn.init.constant_(module[0].weight, k)
    module.register_forward_hook(print)
    return module


def ring(k):
    nodes = [Holder(value=value) for value in (k, 5, 6)]
    for node in nodes:
        node.all = set(nodes)
    return nodes[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda k: [0] * 100 + [k],
        lambda k: [("a", 0)] * 100 + [("a", k)],
        lambda k: [{"a": 0}] * 100 + [{"a": k}],
        lambda k: collections.defaultdict(list, a=k),
        lambda k: collections.OrderedDict(a=k),
        lambda k: collections.deque([k]),
        lambda k: range(k),
        lambda k: Slotted(k),
        lambda k: np.array([[0, 0], [0, k]]).T,
        lambda k: np.zeros(4).reshape(k, -1),
        lambda k: np.array(["a" * k, None]),
        lambda k: np.ma.array([1, 2], mask=[k == 1, False]),
        lambda k: np.float32(k),
        lambda k: np.random.default_rng(k),
        lambda k: [np.sin, np.cos][k - 1],
        lambda k: [torch.sin, torch.cos][k - 1],
        lambda k: [torch.nn.functional.gelu, torch.nn.functional.softplus][k - 1],
        lambda k: torch.tensor(k, dtype=torch.bfloat16),
        lambda k: torch.tensor([0, k]).to_sparse(),
        lambda k: Image.new("L", (2, 2), k),
        lambda k: data.TensorDataset(torch.full((3, 2), k)[:, 0]),
        lambda k: data.Subset(range(5), [k]),
        lambda k: data.ConcatDataset([[0], [k]]),
        lambda k: transforms.Compose([transforms.Resize(k), transforms.ToTensor()]),
        lambda k: v2.Compose([v2.ToImage(), v2.Pad(k), v2.ToDtype(torch.float32, scale=True)]),
        lambda k: functools.partial(torch.clamp, min=k),
        linear,
        ring,
    ],
)
def test_state_counts_by_content(make):
    assert key(make(1)) == key(make(1)) != key(make(2))


def test_types_count_but_strides_sharing_devices_and_locks_do_not():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, np.int64(1), np.array(1), torch.tensor(1), 0.0, -0.0]
    assert len({key(Holder(value=value)) for value in values}) == len(values)
    array = np.arange(6).reshape(2, 3)
    assert key([array, array]) == key([array.copy(), np.asfortranarray(array)])
    first, second = (
        Holder(lock=threading.Lock(), log=logging.getLogger(name), device=torch.device(name), on=name)
        for name in ("cuda:0", "cuda:1")
    )
    assert key(first) == key(second)


def test_deep_and_shared_structures():
    def nested(k):
        for _ in range(2000):
            k = [k, k]
        return k

    assert key(nested(1)) == key(nested(1)) != key(nested(2))
    assert len(json.dumps(fingerprint(nested(1), [Holder(a=i) for i in range(1000)]).parts)) < 16_000


def test_an_object_can_give_its_own_key():
    class Remote(Holder):
        def __tensorstash_key__(self):
            return self.revision

    assert key(Remote(revision=1, rows=(i for i in "a"))) == key(Remote(revision=1)) != key(Remote(revision=2))


def test_what_cannot_be_read_is_named():
    with (
        socket.socket() as connection,
        pytest.raises(ts.InvalidArgument, match=r"db\.links\[0\] is a socket.*version="),
    ):
        key(Holder(db=Holder(links=[connection])))
    with pytest.raises(ts.InvalidArgument, match=r"global __main__\.rows is a generator"):
        key(cell("rows = (i for i in 'a')\ndef source(): return next(rows)"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Holder(x="data"),
        lambda: Holder(x=Path("data/in/0.npy")),
        lambda: Holder(root="."),
        lambda: Holder(x="$SCRATCH/data"),
        lambda: Holder(x="data/*/*.npy"),
        lambda: Holder(x="data/**/*.npy"),
        lambda: Holder(x="data/in/{:d}.npy"),
        lambda: Holder(x=np.array(["data/in/0.npy"])),
        lambda: Holder(x=[{"image": "data/in/0.npy"}] * 40),
        lambda: Holder(index="data/index.csv", names=["in/0.npy"]),
        lambda: Holder(root="other", names=["../data/in/0.npy"]),
        lambda: Holder(x=np.load("data/in/0.npy", mmap_mode="r")[1:]),
        lambda: cell("def source(i): return open(f'data/in/{i}.npy')"),
        lambda: cell("class A:\n split = 'data'\n def f(self, i): return open(f'{self.split}/in/{i}')\nsource = A()"),
    ],
)
def test_named_files_count(make, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    write(tmp_path / "data/index.csv")
    write(tmp_path / "other/a")
    file = write(tmp_path / "data/in/0.npy")
    np.save(file, np.arange(3))
    before = key(make())
    assert key(make()) == before
    os.utime(file, ns=(0, 1))
    assert key(make()) != before


def test_an_open_file_counts_unless_it_is_only_written(tmp_path):
    with open(write(tmp_path / "a.txt")) as file, open(tmp_path / "b.txt", "w") as log:
        before = key(Holder(file=file, log=log))
        print("step", file=log, flush=True)
        assert key(Holder(file=file, log=log)) == before
        write(tmp_path / "a.txt", "longer")
        assert key(Holder(file=file, log=log)) != before


def test_words_that_happen_to_name_folders_do_not_count(tmp_path):
    source = Holder(prefix="", dot=".", separator="/", split="train", text=["what?", "*", "/*"])
    before = key(source)
    write(tmp_path / "train/a")
    assert key(source) == before


def test_the_stash_and_a_runs_output_do_not_count(tmp_path):
    write(tmp_path / "0.npy")
    os.symlink(tmp_path, tmp_path / "loop")
    sources = Holder(root=tmp_path), Holder(root=tmp_path, suffix=".log")
    before = [key(source, ignore=["stash"]) for source in sources]
    for name in ("stash/segment", "train.log", "checkpoints/1.pt", "__pycache__/a.pyc"):
        write(tmp_path / name)
    assert key(sources[0], ignore=["stash"]) == before[0]
    assert key(sources[1], ignore=["stash"]) != before[1]


def test_a_huge_tree_is_refused(pictures, monkeypatch):
    with pytest.raises(ts.InvalidArgument, match="root names '/', the whole file system"):
        key(Holder(root="/"))
    monkeypatch.setattr(_fingerprint_files, "ENTRIES_MAX", 4)
    with pytest.raises(ts.InvalidArgument, match=r"root names .*pictures.* past 4.*version="):
        key(Holder(root=pictures))


def test_any_spelling_of_a_folder_from_any_working_folder_agrees(pictures, monkeypatch):
    os.symlink(pictures, "link")
    keys = {key(datasets.ImageFolder(root)) for root in (str(pictures), "pictures", "./pictures/", "link")}
    monkeypatch.chdir(pictures)
    keys |= {key(datasets.ImageFolder(root)) for root in (str(pictures), ".", "../pictures")}
    assert len(keys) == 1


def test_a_change_is_described(pictures):
    def parts(size):
        source = datasets.ImageFolder(pictures, v2.Resize(size))
        source[0]
        assert key(pickle.loads(pickle.dumps(source))) == key(source)
        return json.loads(json.dumps(fingerprint(source).parts))

    before = parts(4)
    assert describe_change(before, parts(5)).startswith("state transform.size")
    os.utime(pictures / "cat/1.png", ns=(0, 1))
    assert describe_change(before, parts(4)) == "files under root changed"
    old, new = (fingerprint(cell(f"class A:\n def f(self): return {k}\nsource = A()")).parts for k in (1, 2))
    assert describe_change(old, new) == "code of __main__.A.f changed"


def run(script, root, folder, rank):
    environment = os.environ | {"PYTHONHASHSEED": str(rank), "RANK": str(rank)}
    return subprocess.check_output([sys.executable, script, root], cwd=folder, env=environment, text=True)


def test_every_process_agrees(tmp_path, pictures):
    program = """
        import dataclasses, multiprocessing, sys
        from tensorstash._fingerprint import fingerprint

        WORDS = {"a", "b", "c", ("d", 1), frozenset("efg")}

        @dataclasses.dataclass
        class Source:
            root: str
            def __getitem__(self, i):
                return i in WORDS or i in {"x", "y", "z"}

        def show(source):
            print(fingerprint(source).key, flush=True)
            assert not {"torch", "tensorflow"} & set(sys.modules)

        if __name__ == "__main__":
            show(Source(sys.argv[1]))
            worker = multiprocessing.get_context("spawn").Process(target=show, args=[Source(sys.argv[1])])
            worker.start()
            worker.join()
            sys.exit(worker.exitcode)
    """
    script = write(tmp_path / "program/main.py", textwrap.dedent(program))
    keys = (run(script, "pictures", tmp_path, rank=1) + run(script, pictures, script.parent, rank=2)).split()
    assert keys == [keys[0]] * 4


def test_an_image_folder_agrees_from_run_to_run(tmp_path, pictures):
    program = """
        import json, sys, torch
        from torchvision import datasets
        from torchvision.transforms import v2
        from tensorstash._fingerprint import fingerprint

        steps = v2.Compose([v2.ToImage(), v2.Pad(1), v2.ToDtype(torch.float32)])
        print(json.dumps(vars(fingerprint(datasets.ImageFolder(sys.argv[1], steps)))))
    """
    steps = v2.Compose([v2.ToImage(), v2.Pad(1), v2.ToDtype(torch.float32)])
    here = fingerprint(datasets.ImageFolder("pictures", steps))
    there = json.loads(run(write(tmp_path / "program/main.py", textwrap.dedent(program)), pictures, pictures, rank=1))
    assert there["parts"] == here.parts
    assert there["key"] == here.key
