"""Saying what long work will cost, before it starts."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from layersim._config import settings
from layersim._system import format_size

LONG_SECONDS = 600
LARGE_SPILL = 10 * 10**9


class Forecast(NamedTuple):
    """cpp/plan/budget.hpp describes the fields."""

    terms: float
    seconds: float = 0
    tolerance: float = 0
    seconds_with_it: float = 0

    @classmethod
    def of_all(cls, parts: Iterable[Forecast]) -> Forecast:
        terms, seconds, tolerances, quicker = zip(*parts, strict=True)
        with_it = sum(new or old for new, old in zip(quicker, seconds, strict=True))
        return cls(sum(terms), sum(seconds), max(tolerances), with_it)


def say(message: str) -> None:
    """Also off a terminal, where no bar shows. It is no warning, since those are often kept until the end."""
    if settings().progress is not False and sys.stderr is not None:
        print(f"layersim: {message}", file=sys.stderr, flush=True)


def announce_time(forecast: Forecast, what: str = "this") -> None:
    if forecast.seconds > LONG_SECONDS:
        other_way = f"; with tolerance={forecast.tolerance:g} it usually takes {duration(forecast.seconds_with_it)}"
        say(f"{what} will take {duration(forecast.seconds)}{other_way if forecast.tolerance else ''}")


def announce_spill(size: float, what: str, folder: object, other_way: str = "") -> bool:
    """Tells whether it was worth saying."""
    if size > LARGE_SPILL:
        cost = f"{what} will take about {format_size(size)} of temporary space in {folder}"
        say(f"{cost}; {other_way}" if other_way else cost)
    return size > LARGE_SPILL


def duration(seconds: float) -> str:
    count, unit = seconds, "second"
    for size, name in ((60, "minute"), (3600, "hour"), (86400, "day")):
        if seconds >= 1.5 * size:
            count, unit = seconds / size, name
    rounded = max(1, int(float(f"{count:.2g}")) if count >= 10 else round(count))
    return f"about {rounded:,} {unit}{'s' if rounded > 1 else ''}"
