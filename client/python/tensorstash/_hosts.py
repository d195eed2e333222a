"""Where this process stands in a job that a launcher has spread over hosts."""

import datetime
import functools
import os
import secrets
import socket
import sys
from typing import Any, NamedTuple

from tensorstash import _core, _keys
from tensorstash._errors import InvalidArgument

_JOB_VARIABLES = (
    "TORCHELASTIC_RUN_ID",
    "MASTER_ADDR",
    "MASTER_PORT",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_RESTART_COUNT",
)
_STORE_PATIENCE = datetime.timedelta(seconds=30)


class Part(NamedTuple):
    number: int
    of: int
    job: str
    """The same on all hosts of a run, and another in the next. Empty if nothing tells runs apart."""


def launched_as() -> tuple[int, int] | None:
    """This process's rank and world size, from torch.distributed or else from torchrun's variables."""
    if distributed := _distributed():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    try:
        return int(rank), int(world_size)
    except ValueError:
        raise InvalidArgument(f"$RANK and $WORLD_SIZE must be integers, not {rank!r} and {world_size!r}") from None


def job() -> object:
    """What the ranks of one job have in common: their launcher's variables, or else their parent."""
    if "WORLD_SIZE" in os.environ or "SLURM_STEP_ID" in os.environ:
        return [os.environ.get(variable) for variable in _JOB_VARIABLES]
    return socket.gethostname(), os.getppid()


def part(given: tuple[int, int] | None = None) -> Part | None:
    """This host's share of a fill, unless it is the only host."""
    if given is None:
        number, count = _from_launcher()
        return Part(number, count, _run()) if count > 1 and number < count < 2**32 else None
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise TypeError(f"part must be (number, count), not {given!r}")
    number, count = (_core.count(value, "part") for value in given)
    if not 0 <= number < count < 2**32:
        raise InvalidArgument(f"there is no part {number} of {count}; the first is 0")
    # Each host may have a launcher of its own, as in an array of Slurm jobs.
    return Part(number, count, _named_run()) if count > 1 else None


def _distributed() -> Any:
    """torch.distributed if this process has joined a group, or else None."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def _named_run() -> str:
    name = os.environ.get("TENSORSTASH_RUN", "").strip()
    return _keys.digest(name) if name else ""


def _run() -> str:
    if named := _named_run():
        return named
    shared = [os.environ.get(name) for name in _JOB_VARIABLES]
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and (port := _numbers("MASTER_PORT")):
        return _keys.digest(shared, _draw_at(os.environ["MASTER_ADDR"], port[0]))
    # An interactive shell is one step for all that is typed into it.
    if "SLURM_STEP_ID" in os.environ and "SLURM_PTY_PORT" not in os.environ:
        return _keys.digest(shared)
    if distributed := _distributed():
        return _keys.digest(shared, _draw(distributed.distributed_c10d._get_default_store()))
    return ""


@functools.cache
def _draw_at(host: str, port: int) -> str:
    import torch.distributed

    return _draw(torch.distributed.TCPStore(host, port, is_master=False, timeout=_STORE_PATIENCE))


def _draw(store: Any) -> str:
    """A random name on which all ranks agree. Torch's variables are the same in every run, but its store is new."""
    return bytes(store.compare_set("tensorstash/run", "", secrets.token_hex(16))).decode()


def _from_launcher() -> tuple[int, int]:
    if found := _numbers("GROUP_RANK", "GROUP_WORLD_SIZE"):
        return found[0], found[1]
    if found := _numbers("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        return found[0] // max(found[2], 1), -(-found[1] // max(found[2], 1))
    if found := _numbers("SLURM_NODEID", "SLURM_STEP_NUM_NODES") or _numbers("RANK", "WORLD_SIZE"):
        return found[0], found[1]
    # A batch script's own process has a node too, but only the tasks of a step work together.
    if "SLURM_STEP_ID" in os.environ and (found := _numbers("SLURM_NODEID", "SLURM_NNODES")):
        return found[0], found[1]
    found = _numbers("SLURM_PROCID", "SLURM_NTASKS") if "SLURM_STEP_ID" in os.environ else []
    return (found[0], found[1]) if found else (0, 1)


def _numbers(*variables: str) -> list[int]:
    """Empty unless all are set."""
    values = [os.environ.get(variable, "").strip() for variable in variables]
    return [int(value) for value in values] if all(value.isdecimal() for value in values) else []
