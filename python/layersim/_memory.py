"""How much memory work may take, and refusing work that needs more.

Plans depend only on the `memory` setting or the machine's size, never on what is free at the moment, so that a call
gives the same bits each time. What is free decides only whether the plan may run.
"""

import functools
from pathlib import Path

from layersim._config import memory_limit, settings

# Below this, asking the system takes longer than the work.
_TRIVIAL = 32 * 2**20
_CGROUP = Path("/sys/fs/cgroup")


class TooLarge(MemoryError):
    """The work is refused. Fewer pairs of layers at a time might fit."""


def _cgroup_limit() -> int | None:
    try:
        return int((_CGROUP / "memory.max").read_text())
    except (OSError, ValueError):  # there is no cgroup, or its limit is "max"
        return None


def free_memory() -> int:
    """What this process could still take, within the limits of its container and its address space."""
    import psutil

    process = psutil.Process()
    room = [psutil.virtual_memory().available]
    if (limit := _cgroup_limit()) is not None:
        room.append(limit - process.memory_info().rss + getattr(process.memory_info(), "shared", 0))
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - process.memory_info().vms)
    return int(max(0, min(room)))


@functools.cache
def _machine_share() -> int:
    import psutil

    return int(min(psutil.virtual_memory().total, _cgroup_limit() or 2**63)) // 8


def within_budget(size: float) -> bool:
    """Whether to plan for this many bytes at once, given the choice."""
    allowed = settings().memory
    return size <= allowed if allowed else size <= _TRIVIAL or size <= _machine_share()


def workspace(wanted: int) -> int:
    """The bytes for buffers whose size only affects speed."""
    allowed = settings().memory
    return min(wanted, allowed // 3) if allowed else wanted


def reserve(size: float, what: str, remedy: str = "", *, divisible: bool = False) -> None:
    """Refuse work that needs too much memory. `divisible` work is refused sooner, to be done in parts."""
    if size <= _TRIVIAL and not settings().memory:
        return
    limit = memory_limit()
    if size > limit or (divisible and not within_budget(size)):
        raise TooLarge(
            f"{what} needs {format_size(size)} of memory, over the limit of {format_size(limit)}: "
            f"{remedy + ', or ' if remedy else ''}allow more with config(memory=...)"
        )


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"
