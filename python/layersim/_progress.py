"""Progress bars, shown only for long work and, by default, only on a terminal."""

import contextvars
import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

from layersim._config import settings
from layersim._cost import LONG_SECONDS, Forecast, announce_time

_DELAY = 1.0  # seconds before a bar appears


@dataclasses.dataclass
class _Work:
    """A call of the core, with all its stages."""

    forecast: Forecast
    bar: Any
    stages: int = 1  # that have begun and not ended
    done: float = 0


_work: contextvars.ContextVar[_Work | None] = contextvars.ContextVar("layersim progress", default=None)


def _wanted() -> bool:
    choice = settings().progress
    return choice if choice is not None else sys.stderr is not None and sys.stderr.isatty()


def _new_bar[T](iterable: Iterable[T] | None, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(iterable, delay=0 if settings().progress else _DELAY, leave=False, **options)


def progress[T](iterable: Iterable[T], *, total: int | None = None, description: str = "") -> Iterable[T]:
    """The same items, with a bar that counts them."""
    return _new_bar(iterable, total=total, desc=description) if _wanted() else iterable


def open_bar(fields: tuple[float, ...], stage: str) -> None:
    """The core is about to do the work of this `Forecast`. That shares the bar of any work that it is a part of."""
    forecast = Forecast(*fields)
    if (work := _work.get()) is None:
        announce_time(forecast)
        form = "{l_bar}{bar}| {elapsed}<{remaining}"
        _work.set(
            _Work(forecast, _new_bar(None, total=forecast.terms, desc=stage, bar_format=form) if _wanted() else None)
        )
        return
    # A guard or a shortcut has failed, and there is more to do than was foreseen.
    if (terms := work.done + forecast.terms) > work.forecast.terms:
        seconds_a_term = work.forecast.seconds / work.forecast.terms
        if work.forecast.seconds <= LONG_SECONDS:
            announce_time(Forecast(terms, seconds_a_term * forecast.terms), "the data needs more work, which")
        work.forecast = Forecast(terms, seconds_a_term * terms)
        if work.bar is not None:
            work.bar.total = terms
    work.stages += 1


def close_bar() -> None:
    work = _work.get()
    assert work is not None
    work.stages -= 1
    if not work.stages:
        _work.set(None)
        if work.bar is not None:
            work.bar.close()


def advance(terms: int) -> None:
    """The core calls this as it works."""
    if (work := _work.get()) is not None:
        work.done += terms
        if work.bar is not None:
            work.bar.update(min(terms, work.bar.total - work.bar.n))
