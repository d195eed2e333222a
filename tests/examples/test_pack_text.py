import collections
import importlib
from pathlib import Path

from tokenizers import Tokenizer

MANUAL = Path("/usr/share/doc/python3.11/html/_sources")
WEIGHTS = {MANUAL / "tutorial": 0.7, MANUAL / "faq": 0.3}


def rows_by_hand(tokenizer, folder):
    texts = [path.read_text(encoding="utf-8").strip() + "<|endoftext|>" for path in sorted(folder.rglob("*.txt"))]
    ids = tokenizer.encode("".join(texts)).ids
    return [tuple(ids[start : start + 512]) for start in range(0, len(ids) - 511, 512)]


def test_text_is_tokenised_once_and_packed_and_mixed(start, stash):
    options = [word for folder, weight in WEIGHTS.items() for word in ("--corpus", folder, str(weight))]
    output = start("pack_text.py", *options, "--rows", "100").output()
    assert output.count("(32, 512)") == 3 and output.count("(4, 512)") == 1

    versions = {name: stash.dataset(name).version for name in stash.list()}
    assert len(versions) == 2
    assert start("pack_text.py", *options, "--rows", "100").output() == output
    assert {name: stash.dataset(name).version for name in stash.list()} == versions

    example = importlib.import_module("pack_text")
    tokenizer = Tokenizer.from_pretrained(example.TOKENIZER)
    loader = example.mixture(stash, tokenizer, WEIGHTS, 100).loader(32)
    rows = {tuple(row.tolist()) for batch in loader for row in batch["input_ids"]}
    folder_of = {row: folder.name for folder in WEIGHTS for row in rows_by_hand(tokenizer, folder)}
    assert collections.Counter(folder_of.get(row) for row in rows) == {"tutorial": 70, "faq": 30}
