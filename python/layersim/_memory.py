"""How much memory work may take, and refusing work that needs more.

Plans depend only on the `memory` setting or the size of the machine, job or Dask worker, never on what is free at the
moment, so that a call gives the same bits each time. What is free decides only whether the plan may run.
"""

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


def _budget() -> float:
    """The bytes to plan for."""
    host = worker.current()
    total = min(total_memory(), host.memory)
    return min(settings().memory or _PLANNED_SHARE * total / host.tasks, total)


def planned_limit() -> int:
    """The most that a plan may take if it has no other choice: what an idle machine would allow."""
    host = worker.current()
    return settings().memory or int(min(total_memory(), host.memory) // max(2, host.tasks))


def within_budget(size: float) -> bool:
    """Whether to plan for this many bytes at once, given the choice."""
    return size <= _budget()


def workspace(wanted: int) -> int:
    """The bytes for buffers whose size only affects speed."""
    return min(wanted, int(_budget() * (_BUFFER_SHARE_OF_SETTING if settings().memory else 1 / 2)))


def limit_kept_memory() -> None:
    """The core keeps freed buffers for the next call, and those count as working memory too."""
    core.limit_kept_memory(int(_KEPT_SHARE * min(settings().memory or total_memory(), worker.current().memory)))


def reserve(size: float, what: str, remedy: str = "", *, divisible: bool = False) -> None:
    """Refuse work that needs too much memory. `divisible` work is refused sooner, to be done in parts."""
    if worker.assumed.get() is not worker.PROVIDED_FOR:
        limit_kept_memory()
    planned = within_budget(size)
    if planned and size <= _TRIVIAL:
        return
    limit = min(memory_limit(), attainable_memory()) if settings().memory else memory_limit()
    if size > limit or (divisible and not planned):
        error = refusal(size, what, f"the limit of {format_size(limit)}", remedy, _way_to_more(size))
        # Doing it in parts would change the bits, so a passing shortage must not bring that about.
        raise error if size > planned_limit() or (divisible and not planned) else MemoryError(*error.args)


def _way_to_more(size: float) -> str:
    if size <= (free := free_memory()):
        return "allow more with config(memory=...)"
    if worker.current().memory < total_memory():
        return f"give the Dask worker more memory, since it has only {format_size(free)} free"
    return f"run it with more memory, since only {format_size(free)} is free"


def refusal(size: float, what: str, limit: str, *remedies: str) -> TooLarge:
    return TooLarge(f"{what} needs {format_size(size)} of memory, over {limit}: {', or '.join(filter(None, remedies))}")
