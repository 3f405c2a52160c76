"""The limits that Linux control groups put on this process, as SLURM, systemd and containers set them.

A limit may sit on the process's own group or on any above it, and memory and CPU may each be in either version of the
interface. This is read on every import, so it does without pathlib, which takes longer to import than all the reading.
"""

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_USUAL_MOUNT = "/sys/fs/cgroup"
_UNIFIED = ""  # version 2 has one hierarchy, for which /proc/self/cgroup names no controller
_UNLIMITED = 2**62  # version 1 writes "no limit" as a number just under 2**63


class _MemoryFiles(NamedTuple):
    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]  # the entries of memory.stat that the kernel takes back before it kills


# Above memory.high a process is not killed, but is slowed until it hardly moves.
_VERSION_2 = _MemoryFiles(("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file"))
_VERSION_1 = _MemoryFiles(
    ("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return ""


def _number(text: str) -> float:
    """Infinite for "max", for -1, and for a file that is missing."""
    return int(text) if text.strip().isdecimal() and int(text) < _UNLIMITED else math.inf


def _unescaped(path: str) -> str:
    """mountinfo writes a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path) if "\\" in path else path


@functools.cache
def _mounts() -> dict[str, list[tuple[str, str]]]:
    """For each controller, the groups that are mounted, and where."""
    mounts: dict[str, list[tuple[str, str]]] = {}
    for line in _text("/proc/self/mountinfo").split("\n"):
        place, is_cgroup, system = line.partition(" - cgroup")
        if is_cgroup:
            top, folder = map(_unescaped, place.split(" ")[3:5])
            for controller in [_UNIFIED] if system.startswith("2") else system.rpartition(" ")[2].split(","):
                mounts.setdefault(controller, []).append((top, folder))
    return mounts


def _folders(controller: str) -> Iterator[str]:
    """Those of this process's group and of the groups above it, as far up as they are mounted."""
    for line in _text("/proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controller not in controllers.split(","):
            continue
        for top, folder in _mounts().get(controller, [("/", f"{_USUAL_MOUNT}/{controller}".rstrip("/"))]):
            # A container without a cgroup namespace knows its group by the host's name, and has only that mounted.
            above, names = (path.rstrip("/").split("/") for path in (top, group))
            below = names[len(above) :]
            if names[: len(above)] == above and ".." not in below:
                yield from ("/".join([folder, *below[:depth]]) for depth in range(len(below) + 1))


def cpu_quota() -> int | None:
    """How many cores' worth of time the process may use, rounded up."""
    allowances = [_text(f"{folder}/cpu.max").partition(" ")[::2] for folder in _folders(_UNIFIED)]
    allowances += [
        (_text(f"{folder}/cpu.cfs_quota_us"), _text(f"{folder}/cpu.cfs_period_us")) for folder in _folders("cpu")
    ]
    times = [(_number(quota), _number(period)) for quota, period in allowances]
    return min((math.ceil(quota / period) for quota, period in times if 0 < quota * period < math.inf), default=None)


def _statistics(folder: str) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in _text(f"{folder}/memory.stat").splitlines())


@functools.cache
def _memory_limits() -> list[tuple[float, str, _MemoryFiles]]:
    """Each limit, with its group."""
    found = []
    for controller, files in (_UNIFIED, _VERSION_2), ("memory", _VERSION_1):
        for folder in _folders(controller):
            limits = [_text(f"{folder}/{name}") for name in files.limits]
            if files is _VERSION_1:  # which also tells of groups above the mount
                limits.append(_statistics(folder).get("hierarchical_memory_limit", ""))
            if (limit := min(map(_number, limits))) < math.inf:
                found.append((limit, folder, files))
    return found


def memory_limit() -> float:
    """In bytes, and infinite if there is none."""
    return min((limit for limit, _, _ in _memory_limits()), default=math.inf)


def memory_room(own_usage: int) -> float:
    """What is left under the limits, which the job's other processes use up too."""
    room = math.inf
    for limit, folder, files in _memory_limits():
        usage, statistics = _number(_text(f"{folder}/{files.usage}")), _statistics(folder)
        cache = sum(int(statistics.get(name, 0)) for name in files.cache)
        room = min(room, limit - (usage - cache if usage < math.inf else own_usage))
    return room
