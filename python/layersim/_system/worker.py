"""The Dask worker whose task is calling, if there is one."""

import contextvars
import math
import sys
from typing import NamedTuple


class Worker(NamedTuple):
    memory: float  # its limit, in bytes
    tasks: int  # how many it runs at once


NO_WORKER = Worker(math.inf, 1)
# For layersim's own tasks, which the client has sized for the smallest worker. They plan alike on any worker.
PROVIDED_FOR = Worker(math.inf, 1)

# Set within those tasks, in place of the worker that runs them.
assumed: contextvars.ContextVar[Worker | None] = contextvars.ContextVar("layersim worker", default=None)


def current() -> Worker:
    if (known := assumed.get()) is not None:
        return known
    # Another thread may be halfway through importing it.
    get_worker = getattr(sys.modules.get("distributed"), "get_worker", None)
    if get_worker is None:
        return NO_WORKER
    try:
        worker = get_worker()
    except ValueError:
        return NO_WORKER
    limit = worker.memory_manager.memory_limit
    return Worker(limit, worker.state.nthreads) if limit else NO_WORKER
