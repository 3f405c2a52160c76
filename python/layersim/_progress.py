"""Progress bars, shown only for long work and, by default, only on a terminal."""

import contextlib
import contextvars
import dataclasses
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from layersim._config import settings
from layersim._cost import LONG_SECONDS, Forecast, announce_time

_DELAY = 1.0  # seconds before a bar appears
_WITHOUT_COUNTS = "{l_bar}{bar}| {elapsed}<{remaining}"


@dataclasses.dataclass
class _Work:
    """A call of the core, with all its stages."""

    forecast: Forecast
    bar: Any
    stages: int = 1  # that have begun and not ended
    done: float = 0
    is_lent: bool = False  # whether the bar is that of a longer call


_work: contextvars.ContextVar[_Work | None] = contextvars.ContextVar("layersim progress", default=None)
_lent_bar: contextvars.ContextVar[Any] = contextvars.ContextVar("layersim bar", default=None)


def _wanted() -> bool:
    choice = settings().progress
    return choice if choice is not None else sys.stderr is not None and sys.stderr.isatty()


def _new_bar[T](iterable: Iterable[T] | None, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(iterable, delay=0 if settings().progress else _DELAY, leave=False, **options)


def progress[T](iterable: Iterable[T], *, total: int | None = None, description: str = "") -> Iterable[T]:
    """The same items, with a bar that counts them."""
    return _new_bar(iterable, total=total, desc=description) if _wanted() else iterable


class BatchBar:
    """One bar for some batches and for the scoring that follows them. It is full at 1."""

    def __init__(self, count: int | None) -> None:
        self._count, self._start = count, time.monotonic()
        self.scoring_seconds = 0.0  # that are expected after the last batch
        form = _WITHOUT_COUNTS if count else "{desc}: {n:.0f} in {elapsed}"
        self._bar = _new_bar(None, total=count and 1, desc="batches", bar_format=form) if _wanted() else None

    def counted[T](self, batches: Iterable[T]) -> Iterator[T]:
        for done, batch in enumerate(batches, 1):
            yield batch
            if self._bar is not None and self._count:
                elapsed = time.monotonic() - self._start
                share = elapsed / (elapsed * max(1, self._count / done) + self.scoring_seconds or 1)
                self._bar.update(max(0, share - self._bar.n))
            elif self._bar is not None:
                self._bar.update()

    @contextlib.contextmanager
    def scoring(self) -> Iterator[None]:
        """Work of the core within this goes on in what is left of the bar."""
        if self._bar is not None and not self._count:
            self._bar.bar_format = _WITHOUT_COUNTS
            self._bar.reset(1)
        with _lent_bar.set(self._bar):
            yield

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def open_bar(fields: tuple[float, ...], stage: str) -> None:
    """The core is about to do the work of this `Forecast`. That shares the bar of any work that it is a part of."""
    forecast = Forecast(*fields)
    if (work := _work.get()) is None:
        announce_time(forecast)
        bar = lent = _lent_bar.get()
        if lent is not None:
            lent.set_description(stage, refresh=False)
        elif _wanted():
            bar = _new_bar(None, total=1, desc=stage, bar_format=_WITHOUT_COUNTS)
        _work.set(_Work(forecast, bar, is_lent=lent is not None))
        return
    # A guard or a shortcut has failed, and there is more to do than was foreseen.
    if (terms := work.done + forecast.terms) > work.forecast.terms:
        seconds_a_term = work.forecast.seconds / work.forecast.terms
        if work.forecast.seconds <= LONG_SECONDS:
            announce_time(Forecast(terms, seconds_a_term * forecast.terms), "the data needs more work, which")
        work.forecast = Forecast(terms, seconds_a_term * terms)
    work.stages += 1


def close_bar() -> None:
    work = _work.get()
    assert work is not None
    work.stages -= 1
    if not work.stages:
        _work.set(None)
        if work.bar is not None and not work.is_lent:
            work.bar.close()


def advance(terms: int) -> None:
    """The core calls this as it works."""
    if (work := _work.get()) is not None:
        left = work.forecast.terms - work.done
        work.done += terms
        if work.bar is not None:
            work.bar.update((1 - work.bar.n) * terms / max(left, terms, 1))
