"""Settings: threads, precision, memory and progress bars."""

import contextvars
import numbers
import platform
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from layersim._errors import unknown
from layersim._native import available_levels, core
from layersim._system import format_size, free_memory, total_memory, worker
from layersim._version import __version__

MAX_THREADS = 1024


class Settings(NamedTuple):
    threads: int = 0  # 0 is the core's default
    precision: str = "auto"
    memory: int | None = None
    progress: bool | None = None


_current = contextvars.ContextVar("layersim settings", default=Settings())  # noqa: B039 (it is immutable)
settings = _current.get


class config:
    """Change settings for this thread, until the end of the ``with`` block if there is one.

    Parameters
    ----------
    threads : int, optional
        By default ``OMP_NUM_THREADS``, or else the cores that CPU affinity and the job's CPU quota allow. threadpoolctl
        can lower that.
    precision : {"auto", "double"}, optional
        "auto" keeps scores of float32 and narrower input within 5e-6. "double" treats all input as float64.
    memory : int or str, optional
        The most working memory, in bytes or as in "2GB" and "512MiB". By default, half of what is free
        within the limits of the job or the Dask worker.
    progress : bool, optional
        Whether long work shows a progress bar. By default it does on a terminal.
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        precision: Literal["auto", "double"] | None = None,
        memory: int | str | None = None,
        progress: bool | None = None,
    ) -> None:
        changes: dict[str, Any] = {}
        if threads is not None:
            if isinstance(threads, bool) or not isinstance(threads, numbers.Integral):
                raise TypeError(f"threads must be an integer, not {threads!r}")
            if not 1 <= threads <= MAX_THREADS:
                raise ValueError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
            changes["threads"] = int(threads)
        if precision is not None:
            if precision not in ("auto", "double"):
                raise unknown("precision", precision, ("auto", "double"))
            changes["precision"] = precision
        if memory is not None:
            changes["memory"] = _parse_size(memory)
        if progress is not None:
            changes["progress"] = bool(progress)
        self._token = _current.set(settings()._replace(**changes))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)


def _parse_size(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match:
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if 1 <= count < 2**63:
            return int(count)
    raise ValueError(f"memory must be a positive number of bytes or a size such as '2GB', not {size!r}")


def threads() -> int:
    """The threads setting as the core takes it, where 0 means its default."""
    return settings().threads


def thread_count() -> int:
    return settings().threads or core.default_threads()


def memory_limit() -> int:
    """The most working memory that a call may use now, in bytes."""
    if allowed := settings().memory:
        return min(allowed, total_memory())
    # A worker's other tasks see the same free memory, and may all take their share of it at once.
    return free_memory() // max(2, worker.current().tasks)


def describe() -> dict[str, Any]:
    return {
        "layersim": __version__,
        "instruction set": core.level,
        "available instruction sets": available_levels(),
        "threads": thread_count(),
        "OpenMP": core.has_openmp,
        "precision": settings().precision,
        "memory": format_size(memory_limit()),
        "compiler": core.compiler,
        "NumPy": np.__version__,
        "Python": platform.python_version(),
        "platform": platform.platform(),
    }


def show_config() -> None:
    """Print the instruction set, the threads, the other settings and the versions."""
    for name, value in describe().items():
        print(f"{name + ':':28}{', '.join(value) if isinstance(value, list) else value}")
