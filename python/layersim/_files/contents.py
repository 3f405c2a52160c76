"""What every reader returns, and the order of names where a format keeps none."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Loader: TypeAlias = Callable[[], Any]
Contents: TypeAlias = dict[str, Loader]
"""For each name in a file, a function that opens it. A file that is one unnamed array uses the name ""."""

NUMBER = re.compile(r"(\d+)")


def natural_key(name: str) -> list[str | int]:
    """Sorts layer2 before layer10."""
    return [int(part) if place % 2 else part.casefold() for place, part in enumerate(NUMBER.split(name))]


def nested_contents(tree: Any) -> Contents:
    """The leaves of nested mappings and lists, named by their paths, such as "hidden/3"."""
    contents: Contents = {}
    for name, load in _leaves(tree, ()):
        if name in contents:
            raise ValueError(f"two of its entries are both named {name!r}")
        contents[name] = load
    return contents


def _leaves(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Loader]]:
    if isinstance(tree, Mapping):
        branches = list(tree.items())
    elif isinstance(tree, list | tuple):
        branches = list(enumerate(tree))
    elif isinstance(tree, np.ndarray) and tree.dtype == object:
        branches = list(enumerate(tree.flat))
    else:
        yield "/".join(path), lambda: tree
        return
    for key, branch in branches:
        yield from _leaves(branch, (*path, str(key)))


class CsvHints(NamedTuple):
    """What the user has said about their CSV files. None leaves it to the file."""

    header: bool | None = None
    index_columns: Sequence[str] | None = None  # names, or positions from 1
    decimal: str | None = None
