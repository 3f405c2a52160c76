"""What every reader returns."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

type Loader = Callable[[], Any]
type Contents = dict[str, Loader]
"""For each name in a file, a function that opens it. A file that is one unnamed array uses the name ""."""

LABEL_COLUMNS = "label columns"
"""In the `attrs` of a table: the names and positions of its columns that are no features."""

SHARD = re.compile(r"-(?P<place>\d{1,6})-of-(?P<count>\d{1,6})(?=\.safetensors$)", re.IGNORECASE)


@dataclass
class Absent:
    """What a name gives if the file has nothing behind it."""

    cause: str


def nested_contents(tree: Any) -> Contents:
    """The leaves of nested mappings and lists, named by their paths, such as "hidden/3".

    A leaf that is a `partial` is called when its name is chosen, so that it can fail without harm to the others.
    """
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
        yield "/".join(path), tree if isinstance(tree, partial) else lambda: tree
        return
    for key, branch in branches:
        yield from _leaves(branch, (*path, str(key)))


class TableHints(NamedTuple):
    """What the user has said about their tables. None leaves it to the file."""

    header: bool | None = None
    index_columns: Sequence[str] = ()  # names, or positions from 1
    no_index: bool = False  # every other column of numbers is a feature
    no_totals: bool = False  # the last rows are samples, whatever they look like
    decimal: str | None = None
    blank_is_nan: bool = False  # as on the diagonal of dissimilarities
