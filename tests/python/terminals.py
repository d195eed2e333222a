import contextlib
import pty


def drawn_by(run):
    """All that `run(terminal)` writes to a terminal. A single read might get only the first part."""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as output:
        with open(terminal, "wb"):
            run(terminal)
        drawn = b""
        # A terminal that nobody has open ends with an error.
        with contextlib.suppress(OSError):
            while piece := output.read(4096):
                drawn += piece
    return drawn
