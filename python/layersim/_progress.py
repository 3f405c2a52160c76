"""Progress bars, shown only for long work and, by default, only on a terminal."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from layersim._config import settings

T = TypeVar("T")

_DELAY = 1.0  # seconds before a bar appears
_LONG = 2e10  # terms of a product that may take about that long
_bar: contextvars.ContextVar[Any] = contextvars.ContextVar("layersim progress bar", default=None)


# Set on worker threads, which get no signals. Once the event is, the core stops at its next report.
abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("layersim abandoned", default=None)


def _wanted() -> bool:
    choice = settings().progress
    return choice if choice is not None else sys.stderr is not None and sys.stderr.isatty()


def _new_bar(iterable: Iterable[T] | None, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(iterable, delay=0 if settings().progress else _DELAY, leave=False, **options)


def progress(iterable: Iterable[T], *, total: int | None = None, description: str = "") -> Iterable[T]:
    """The same items, with a bar that counts them."""
    return _new_bar(iterable, total=total, desc=description) if _wanted() else iterable


def tracked(terms: float, description: str) -> contextlib.AbstractContextManager[None]:
    """Show a bar while the core multiplies this many terms."""
    if terms < _LONG or _bar.get() is not None or not _wanted():
        return contextlib.nullcontext()
    return _showing(_new_bar(None, total=terms, desc=description, bar_format="{l_bar}{bar}| {elapsed}<{remaining}"))


@contextlib.contextmanager
def _showing(bar: Any) -> Iterator[None]:
    token = _bar.set(bar)
    try:
        yield
    finally:
        _bar.reset(token)
        bar.close()


def advance(terms: int) -> None:
    """The core calls this as it works."""
    if (event := abandoned.get()) is not None and event.is_set():
        raise KeyboardInterrupt
    if (bar := _bar.get()) is not None:
        bar.update(min(terms, bar.total - bar.n))
