"""What the cluster's workers can hold, and refusing tasks that would get one killed.

Tasks are sized by the workers' limits alone, so that the bits repeat. Dask makes room for a task by moving finished
results to disk, but only once the worker is 70% full, and it kills the worker at 95%.
"""

import inspect
import math
from typing import Any

from layersim._errors import require
from layersim._memory import refusal, workspace
from layersim._system import format_size

distributed = require("distributed", "dask")

# Of a worker's memory for each of its threads: what a task may hold, its inputs included, and the rows that it reads.
_TASK_SHARE, _PART_SHARE = 0.4, 1 / 24
_PART_BYTES = 128 * 2**20


def _all() -> list[dict[str, Any]]:
    describe = distributed.get_client().scheduler_info
    # Some releases of Dask list only five workers unless they are asked for all.
    options = {"n_workers": -1} if "n_workers" in inspect.signature(describe).parameters else {}
    return list(describe(**options)["workers"].values())


def cores() -> int:
    return max(1, sum(worker["nthreads"] for worker in _all()))


def _memory_for_a_thread() -> float:
    """On the worker that has least."""
    return min(((worker["memory_limit"] or math.inf) / worker["nthreads"] for worker in _all()), default=math.inf)


def part_bytes(wanted: int = _PART_BYTES) -> int:
    """How much of the layers a task should read, or fill a buffer with."""
    return int(min(workspace(wanted), _PART_SHARE * _memory_for_a_thread()))


def can_hold(size: float) -> bool:
    return size <= _TASK_SHARE * _memory_for_a_thread()


def reserve(size: float, what: str, remedy: str) -> None:
    """Refuse a task that needs this many bytes, if the workers lack them."""
    if not can_hold(size):
        limit = f"the {format_size(_TASK_SHARE * _memory_for_a_thread())} that a task may take on a Dask worker"
        raise refusal(size, what, limit, remedy, "give the workers more memory for each thread")
