"""Limits the threads of NumPy's BLAS, for the programs whose results depend on LAPACK's own choice of signs."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from layersim._config import thread_count

# In operations
_WAKES_BLAS, _WORTH_ITS_THREADS = 4e4, 1e9


@functools.cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """BLAS has one limit for the whole process. Of overlapping callers, the first lowers it and the last restores it.

    It is never raised, since a lower one is the user's choice.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    @contextlib.contextmanager
    def held_at(self, threads: int) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                limits = [(library, library.num_threads) for library in _blas_libraries()]
                self._lowered = [(library, limit) for library, limit in limits if limit and limit > threads]
                for library, _ in self._lowered:
                    library.set_num_threads(threads)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    for library, limit in self._lowered:
                        library.set_num_threads(limit)


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.reset)


def blas_for(operations: float) -> contextlib.AbstractContextManager[None]:
    """Wakes BLAS's threads only for large work. Idle, they spin, which slows the core's next product."""
    if operations < _WAKES_BLAS:
        return contextlib.nullcontext()
    return _blas_limit.held_at(thread_count() if operations > _WORTH_ITS_THREADS else 1)
