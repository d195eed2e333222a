"""Starts the wheel's programs, which must stay in the package to find their libraries.

This is outside the package because importing that takes longer than most commands do.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    program = os.path.join(os.path.dirname(os.path.abspath(__file__)), "tensorstash", name)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


def command() -> None:
    _become("tensorstash")


def daemon() -> None:
    _become("tensorstashd")
