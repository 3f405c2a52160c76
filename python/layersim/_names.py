"""The names of layers: their order where a container keeps none, what a key means, and which are counterparts."""

import fnmatch
import numbers
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from layersim._errors import unknown
from layersim._types import Pair

NUMBER = re.compile(r"(\d+)")


class UnknownName(KeyError, ValueError):
    """A KeyError, as from any mapping, and a ValueError, as every misspelt name in this library is."""

    __str__ = ValueError.__str__


class UnknownPosition(IndexError, ValueError):
    """An IndexError, as from any sequence, and a ValueError, as every bad option in this library is."""


def natural_key(name: str) -> list[str | int]:
    """Sorts layer2 before layer10."""
    return [int(part) if place % 2 else part.casefold() for place, part in enumerate(NUMBER.split(name))]


def natural_if_alphabetical(names: Iterable[str]) -> list[str]:
    """HDF5 lists names alphabetically, unless the file tracks the order of their creation, which is then kept."""
    listed = list(names)
    return sorted(listed, key=natural_key) if listed == sorted(listed) else listed


def position_of(key: Any, names: Sequence[str], kind: str, owner: str = "the grid") -> int:
    """A string is a name and an integer a position. `kind` says what is chosen, such as "row"."""
    if isinstance(key, str):
        if key not in names:
            raise UnknownName(*unknown(kind, key, names).args)
        return names.index(key)
    if isinstance(key, bool) or not isinstance(key, numbers.Integral):
        raise TypeError(f"a {kind} is chosen by name or position, not by {type(key).__name__}")
    if not -len(names) <= int(key) < len(names):
        remedy = f"; for the one of that name, write '{key}'" if str(key) in names else ""
        raise UnknownPosition(f"position {key} is out of range for a {kind}: {owner} has {len(names)}{remedy}")
    return int(key) % len(names)


def counterparts(rows: Sequence[str], columns: Sequence[str], offset: int = 0) -> list[Pair]:
    """Each row with the column so many after its own: by name if both sides have the same names, else by position."""
    by_name = rows != columns and set(rows) == set(columns)
    cells = ((row, (columns.index(name) if by_name else row) + offset) for row, name in enumerate(rows))
    return [(row, column) for row, column in cells if 0 <= column < len(columns)]


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The names that a wildcard pattern matches. A name stands for itself, even one with brackets in it."""
    return [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
