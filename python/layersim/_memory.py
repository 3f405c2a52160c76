"""How much memory work may take, and refusing work that needs more.

Plans depend only on the `memory` setting or the machine's size, never on what is free at the moment, so that a call
gives the same bits each time. What is free decides only whether the plan may run.
"""

import sys

from layersim._config import memory_limit, settings
from layersim._native import core
from layersim._system import format_size, total_memory

# Below this, asking the system takes longer than the work.
_TRIVIAL = 64 * 2**20


class TooLarge(MemoryError):
    """The work is refused. Fewer pairs of layers at a time might fit."""


def within_budget(size: float) -> bool:
    """Whether to plan for this many bytes at once, given the choice."""
    allowed = settings().memory
    return size <= allowed if allowed else size <= _TRIVIAL or size <= total_memory() // 8


def workspace(wanted: int) -> int:
    """The bytes for buffers whose size only affects speed."""
    allowed = settings().memory
    return min(wanted, allowed // 3) if allowed else wanted


def reserve(size: float, what: str, remedy: str = "", *, divisible: bool = False) -> None:
    """Refuse work that needs too much memory. `divisible` work is refused sooner, to be done in parts."""
    allowed = settings().memory
    core.limit_kept_memory(allowed // 32 if allowed else sys.maxsize)  # freed buffers count as working memory too
    if size <= _TRIVIAL and not allowed:
        return
    limit = memory_limit()
    if size > limit or (divisible and not within_budget(size)):
        raise TooLarge(
            f"{what} needs {format_size(size)} of memory, over the limit of {format_size(limit)}: "
            f"{remedy + ', or ' if remedy else ''}allow more with config(memory=...)"
        )
