"""Benchmarks of tensorstash. Without a command, runs `compare`."""

import argparse
import sys

from . import check, compare, imports, mixing, remote, report, scale, sparse_checks, stores, training, views

# Each module has a docstring, `add_arguments(parser)` and `run(arguments)`, which returns the exit status.
COMMANDS = {
    "compare": compare,
    "report": report,
    "check": check,
    "views": views,
    "scale": scale,
    "mixing": mixing,
    "imports": imports,
    "remote": remote,
    "training": training,
    "checks": sparse_checks,
}


def _needs(arguments: argparse.Namespace) -> list[str]:
    """What tools/bench must install for a command. One that has no `--stores` may name them with `set_defaults`."""
    if arguments.command == "training":
        return ["training"]
    if arguments.command == "imports":
        return ["tensorstash", "imports"]
    groups = {
        "tensorstash": stores.STASH | stores.THIN_CLIENT,
        "valkey": stores.VALKEY,
        "frameworks": stores.FRAMEWORKS,
    }
    return [need for need, group in groups.items() if group.keys() & getattr(arguments, "stores", [])]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        formatter = argparse.ArgumentDefaultsHelpFormatter
        module.add_arguments(commands.add_parser(name, help=module.__doc__, formatter_class=formatter))
    words = [word for word in sys.argv[1:] if word != "--needs"]
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = ["compare", *words]
    if "--needs" in sys.argv:
        if not {"-h", "--help"} & set(words):
            print(*_needs(parser.parse_args(words)))
        return 0
    arguments = parser.parse_args(words)
    return int(COMMANDS[arguments.command].run(arguments))


if __name__ == "__main__":
    sys.exit(main())
