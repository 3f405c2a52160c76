"""Progress bars, shown only for long work and, by default, only on a terminal."""

import contextvars
import sys
from collections.abc import Iterable
from typing import Any

from layersim._config import settings

_DELAY = 1.0  # seconds before a bar appears
# One for each stage of the core that has begun and not ended. Only the outermost shows.
_bars: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("layersim progress bars", default=())


def _wanted() -> bool:
    choice = settings().progress
    return choice if choice is not None else sys.stderr is not None and sys.stderr.isatty()


def _new_bar[T](iterable: Iterable[T] | None, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(iterable, delay=0 if settings().progress else _DELAY, leave=False, **options)


def progress[T](iterable: Iterable[T], *, total: int | None = None, description: str = "") -> Iterable[T]:
    """The same items, with a bar that counts them."""
    return _new_bar(iterable, total=total, desc=description) if _wanted() else iterable


def open_bar(terms: float, stage: str) -> None:
    """The core is about to multiply this many terms."""
    bars, form = _bars.get(), "{l_bar}{bar}| {elapsed}<{remaining}"
    _bars.set((*bars, _new_bar(None, total=terms, desc=stage, bar_format=form) if _wanted() and not bars else None))


def close_bar() -> None:
    *outer, bar = _bars.get()
    _bars.set(tuple(outer))
    if bar is not None:
        bar.close()


def advance(terms: int) -> None:
    """The core calls this as it works."""
    if (bars := _bars.get()) and (bar := bars[0]) is not None:
        bar.update(min(terms, bar.total - bar.n))
