"""What the system says about memory: the machine, the job's control groups, and a Dask worker."""

import functools
import os

from layersim._system import cgroups, worker

# By default a Dask worker stops taking tasks at this share of its limit, and is killed at 0.95.
_WORKER_PAUSES_AT = 0.8


@functools.cache
def _machine_memory() -> int:
    if hasattr(os, "sysconf"):  # which spares a short program the import of psutil
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return int(psutil.virtual_memory().total)


@functools.cache
def total_memory() -> int:
    """That of the machine, or of this process's job."""
    return int(min(_machine_memory(), cgroups.memory_limit()))


def attainable_memory() -> int:
    """The most that this process could still take, even if other programs gave way."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [
        total_memory(),
        cgroups.memory_room(used.rss - getattr(used, "shared", 0)),
        _WORKER_PAUSES_AT * worker.current().memory - used.rss,
    ]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - used.vms)
    return int(max(0, min(room)))


def free_memory() -> int:
    """What it could take now."""
    import psutil

    return int(min(psutil.virtual_memory().available, attainable_memory()))


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"
