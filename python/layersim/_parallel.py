"""Runs decompositions side by side, and lets Ctrl-C through while they run.

One decomposition gains little from a second thread, and neither Eigen nor LAPACK can be interrupted. So large ones run
on daemon threads while the caller waits. After an interruption they are abandoned, and end by themselves.
"""

import collections
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from layersim._config import config, thread_count
from layersim._native import core
from layersim._progress import abandoned
from layersim._system import worker

T = TypeVar("T")
R = TypeVar("R")

_WAKES_BLAS = 4e4  # operations
_WORTH_A_THREAD = 6e6
_NOTICEABLE = 2e9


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
    return _blas_limit.held_at(thread_count() if operations > 4 * _NOTICEABLE else 1)


def each(function: Callable[[T], R], items: Sequence[T], operations: float) -> list[R]:
    """``[function(item) for item in items]``, where one call takes about `operations` and releases the GIL."""
    workers = min(thread_count(), len(items)) if operations * len(items) >= 2 * _WORTH_A_THREAD else 1
    if not items or (workers == 1 and operations < _NOTICEABLE):
        return [function(item) for item in items]
    return _on_threads(function, items, workers, thread_count() // workers)


def each_in_blas(function: Callable[[T], R], items: Sequence[T], operations: float) -> list[R]:
    """As `each`, for a function that leaves its work to NumPy."""

    def limited(item: T) -> R:
        with blas_for(operations):
            return function(item)

    return each(limited, items, operations) if operations >= _WAKES_BLAS else list(map(function, items))


def _on_threads(function: Callable[[T], R], items: Sequence[T], workers: int, share: int) -> list[R]:
    waiting = collections.deque(enumerate(items))
    results: dict[int, R] = {}
    failures: dict[int, BaseException] = {}
    over = threading.Event()
    host = worker.current()

    def work(number: int) -> None:
        core.take_part_of_cores(number, workers)
        worker.assumed.set(host)
        abandoned.set(over)
        config(threads=share, progress=False)
        with contextlib.suppress(IndexError):  # nothing is left
            while not failures:
                index, item = waiting.popleft()
                try:
                    results[index] = function(item)
                except BaseException as error:
                    failures[index] = error

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(work, number), daemon=True)
        for number in range(workers)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)
    finally:
        waiting.clear()
        over.set()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(items))]
