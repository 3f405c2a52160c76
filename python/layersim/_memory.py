"""How much memory work may take, and refusing work that needs more.

Plans depend only on the `memory` setting or the size of the machine, job or Dask worker, never on what is free at the
moment, so that a call gives the same bits each time. What is free decides only whether the plan may run.
"""

import functools
from typing import NamedTuple

from layersim._config import memory_limit, settings
from layersim._native import core
from layersim._system import attainable_memory, format_size, free_memory, total_memory, worker

# Below this, asking the system takes longer than the work.
_TRIVIAL = 64 * 2**20
# Without a setting, a plan takes up to this share of the memory, and each of its buffers half as much.
_PLANNED_SHARE = 1 / 8
_BUFFER_SHARE_OF_SETTING = 1 / 3
_KEPT_SHARE = 1 / 32


class TooLarge(MemoryError):
    """The work is beyond the plan's memory, whatever is free. Fewer pairs of layers at a time might fit."""


class Limits(NamedTuple):
    """In bytes. cpp/plan/budget.hpp describes them."""

    planned: float
    most: float
    buffer: float
    unquestioned: float
    kept: float


def limits() -> Limits:
    return _limits(settings().memory, worker.current())


@functools.lru_cache(maxsize=16)
def _limits(setting: int | None, host: worker.Worker) -> Limits:
    total = min(total_memory(), host.memory)
    if host.memory <= total:
        limit_kept_memory(host)
    planned = min(setting or _PLANNED_SHARE * total / host.tasks, total)
    most = setting or total // max(2, host.tasks)  # what an idle machine would allow
    buffer = planned * (_BUFFER_SHARE_OF_SETTING if setting else 1 / 2)
    return Limits(planned, most, buffer, min(planned, _TRIVIAL), _KEPT_SHARE * planned if setting else total)


def limit_kept_memory(host: worker.Worker) -> None:
    """The core keeps freed buffers for the next call, and those count against what this process may have."""
    core.limit_kept_memory(int(_KEPT_SHARE * min(total_memory(), host.memory)))


limit_kept_memory(worker.NO_WORKER)


def planned_limit() -> int:
    """The most that a plan may take if it has no other choice."""
    return int(limits().most)


def within_budget(size: float) -> bool:
    """Whether to plan for this many bytes at once, given the choice."""
    return size <= limits().planned


def workspace(wanted: int) -> int:
    """The bytes for buffers whose size only affects speed."""
    return int(min(wanted, limits().buffer))


def reserve(size: float, what: str, remedy: str = "", *, divisible: bool = False) -> None:
    """Refuse work that needs too much memory. `divisible` work is refused sooner, to be done in parts."""
    if size <= limits().unquestioned:
        return
    in_parts = divisible and not within_budget(size)
    limit = min(memory_limit(), attainable_memory()) if settings().memory else memory_limit()
    if size > limit or in_parts:
        error = refusal(size, what, f"the limit of {format_size(limit)}", remedy, _way_to_more(size))
        # Doing it in parts would change the bits, so a passing shortage must not bring that about.
        raise error if size > planned_limit() or in_parts else MemoryError(*error.args)


def _way_to_more(size: float) -> str:
    if size <= (free := free_memory()):
        return "allow more with config(memory=...)"
    if worker.current().memory < total_memory():
        return f"give the Dask worker more memory, since it has only {format_size(free)} free"
    return f"run it with more memory, since only {format_size(free)} is free"


def refusal(size: float, what: str, limit: str, *remedies: str) -> TooLarge:
    return TooLarge(f"{what} needs {format_size(size)} of memory, over {limit}: {', or '.join(filter(None, remedies))}")
