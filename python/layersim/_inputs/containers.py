"""Tells containers apart without importing their packages."""

import functools
from typing import Any


@functools.lru_cache(maxsize=256)
def _packages(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def comes_from(value: object, *packages: str) -> bool:
    """Whether one of these packages defines the value's class, or a class that it derives from."""
    kind: type = type(value)
    return not _packages(kind).isdisjoint(packages)


def is_pandas(value: object) -> bool:
    """Whether it is a DataFrame or a Series, of pandas or of a package that imitates it."""
    return hasattr(value, "iloc")


def is_dask(value: Any) -> bool:
    # An xarray has this method whatever holds its values.
    return hasattr(value, "__dask_graph__") and not comes_from(value, "xarray")
