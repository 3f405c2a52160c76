"""What the cluster's workers can hold, and refusing tasks that would get one killed.

Tasks are sized by the workers' limits alone, so that the bits repeat. Dask makes room for a task by moving finished
results to disk, but only once the worker is 70% full, and it kills the worker at 95%.
"""

import asyncio
import inspect
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from layersim._errors import require
from layersim._memory import refusal, workspace
from layersim._native import core
from layersim._system import format_size

distributed = require("distributed", "dask")

# Of a worker's spare memory for each thread: what a task may hold, its inputs included, and the rows that it reads.
_TASK_SHARE, _PART_SHARE = 0.4, 1 / 20
_PART_BYTES = 128 * 2**20
_FULLEST_SHARE = 0.85  # of a worker's memory, once its tasks have taken what they made room for
_COPIES_OF_A_BAND = 3  # as it is given, joined to the other, and packed
_IDLE_BYTES = 100 * 10**6  # a worker with NumPy, Dask and layersim imported
# Of a worker's memory: all that may be in use and unable to move to disk, and an ordinary task's part of that.
_UNMOVABLE_SHARE, _USUAL_TASK_SHARE = 0.65, 0.25


def _all() -> list[dict[str, Any]]:
    describe = distributed.get_client().scheduler_info
    # Some releases of Dask list only five workers unless they are asked for all.
    options = {"n_workers": -1} if "n_workers" in inspect.signature(describe).parameters else {}
    return list(describe(**options)["workers"].values())


def cores() -> int:
    return max(1, sum(worker["nthreads"] for worker in _all()))


def _memory_for_a_thread() -> float:
    """On the worker that has least."""
    spare = [max(1, (worker["memory_limit"] or math.inf) - _IDLE_BYTES) / worker["nthreads"] for worker in _all()]
    return min(spare, default=math.inf)


def part_bytes(wanted: int = _PART_BYTES) -> int:
    """How much of the layers a task should read, or fill a buffer with."""
    return int(min(workspace(wanted), _PART_SHARE * _memory_for_a_thread()))


def rechunk_options() -> dict[str, Any]:
    """Dask's peer-to-peer method has buffers that take no account of a worker's limit, so small workers do without."""
    size = part_bytes()
    return {"method": "tasks", "block_size_limit": size} if size < _PART_BYTES else {}


def can_hold(size: float) -> bool:
    return size <= _TASK_SHARE * _memory_for_a_thread()


def reserve(size: float, what: str, remedy: str) -> None:
    """Refuse a task that needs this many bytes, if the workers lack them."""
    if not can_hold(size):
        limit = f"the {format_size(_TASK_SHARE * _memory_for_a_thread())} that a task may take on a Dask worker"
        raise refusal(size, what, limit, remedy, "give the workers more memory for each thread")


def reserve_for_bands(n: int, width: int, remedy: str = "pool the features") -> None:
    """A task on pairs of samples takes two bands of rows, which are at least a tile each."""
    size = _COPIES_OF_A_BAND * 8 * min(2 * core.tile_side, n) * width
    reserve(size, "comparing two bands of rows", remedy)


def reserve_for_graphs(arrays: Iterable[Any], task_bytes: float = 0) -> None:
    """Values that are sent within tasks, as those of `from_array` are, stay in the workers' memory with the tasks."""
    carried: dict[Any, int] = {}
    for array in arrays:
        if not hasattr(array, "dask"):
            carried[id(array)] = math.prod(array.shape) * array.dtype.itemsize
            continue
        for layer in (layer for layer in array.dask.layers.values() if layer.is_materialized()):
            values = ((key, getattr(node, "value", node)) for key, node in layer.items())
            carried |= {key: value.nbytes for key, value in values if isinstance(value, np.ndarray)}
    if not carried:
        return
    share = _UNMOVABLE_SHARE - max(_USUAL_TASK_SHARE, task_bytes / _memory_for_a_thread())
    room = share * sum(worker["memory_limit"] or math.inf for worker in _all())
    if 0 < room < (size := sum(carried.values())):
        raise refusal(
            size,
            "sending arrays from this process's memory to the Dask workers",
            f"the {format_size(room)} that they can spare",
            "pass only NumPy arrays",
            "let the workers read them, as with dask.array.from_zarr",
        )


def make_room(size: float) -> None:
    """Called within a task that is about to take this many bytes. Dask would move results to disk only afterwards."""
    worker = distributed.get_worker()
    limit, results = worker.memory_manager.memory_limit, worker.data
    if not limit or not hasattr(results, "evict"):  # the worker is not allowed to use its disk
        return
    most = _FULLEST_SHARE * limit - min(size * worker.state.nthreads, _TASK_SHARE * limit)

    async def evict() -> None:
        while worker.monitor.get_process_memory() > most and results.fast and results.evict() >= 0:
            await asyncio.sleep(0)

    if worker.monitor.get_process_memory() > most:
        # The worker's results belong to its event loop.
        asyncio.run_coroutine_threadsafe(evict(), worker.loop.asyncio_loop).result()
