"""Tokenises folders of .txt files once, packs each into rows of a fixed length, and mixes them by weight.

    python examples/pack_text.py --corpus BOOKS 0.7 --corpus MANUALS 0.3

A second run tokenises nothing, unless the files, the tokenizer or `tokenise` have changed.
"""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import tensorstash as ts

TOKENIZER = "distilbert/distilgpt2"
ROW_LENGTH = 512


def tokenise(tokenizer: Tokenizer, path: Path) -> Iterator[dict[str, Any]]:
    """Yields any number of documents for one input: here one, or none for a blank file."""
    if text := path.read_text(encoding="utf-8-sig").strip():
        yield {"input_ids": np.array(tokenizer.encode(text).ids, np.int64)}


def packed_rows(stash: ts.Stash, tokenizer: Tokenizer, folder: Path) -> ts.View:
    files = sorted(folder.rglob("*.txt"))
    documents = stash.build(f"tokens of {folder}", functools.partial(tokenise, tokenizer), files)
    rows = documents.pack("input_ids", ROW_LENGTH, separator=tokenizer.token_to_id("<|endoftext|>"), positions=True)
    print(f"{folder}: {len(documents):,} documents in {len(rows):,} rows")
    return rows


def mixture(stash: ts.Stash, tokenizer: Tokenizer, weights: dict[Path, float], length: int) -> ts.View:
    corpora = [packed_rows(stash, tokenizer, folder) for folder in weights]
    return ts.mix(corpora, weights=weights.values(), length=length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", nargs=2, action="append", required=True, metavar=("FOLDER", "WEIGHT"))
    parser.add_argument("--stash", type=Path, default="stash")
    parser.add_argument("--rows", type=int, default=1000, help="in an epoch")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    weights = {Path(folder): float(weight) for folder, weight in arguments.corpus}
    for batch in mixture(ts.serve(arguments.stash), tokenizer, weights, arguments.rows).loader(32):
        # A language model takes batch["input_ids"] and batch["position_ids"], which restart with each document.
        print(batch["input_ids"].shape, repr(tokenizer.decode(batch["input_ids"][0, :16].tolist())))


if __name__ == "__main__":
    main()
