"""The two sides of a grid: their layers' names, and the cells to compute."""

import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from layersim._errors import unknown
from layersim._inputs.containers import comes_from
from layersim._inputs.layer import Layer, as_layer
from layersim._names import counterparts, natural_if_alphabetical, position_of
from layersim._types import Floats, Pair

type Cells = Literal["all", "matched", "adjacent"] | Iterable[tuple[str | int, str | int]]

# How many layers after its counterpart each layer's partner comes.
_OFFSETS = {"matched": 0, "adjacent": 1}


class Layout(NamedTuple):
    """Layers are numbered through the rows and then, unless one side is compared with itself, through the columns."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    one_sided: bool
    pairs: list[Pair]  # the layers of each cell
    used: list[int]  # the layers that are in some cell
    whole: bool  # whether the pairs are all the cells, row after row

    @property
    def first_column(self) -> int:
        return 0 if self.one_sided else len(self.rows)

    @property
    def names(self) -> tuple[str, ...]:
        return self.rows if self.one_sided else self.rows + self.columns

    @property
    def cells(self) -> list[Pair]:
        """The row and column of each pair."""
        return [(row, layer - self.first_column) for row, layer in self.pairs]

    def matrix(self, figures: Sequence[float]) -> Floats:
        """A figure for each pair, or none at all, in its cell. The other cells are NaN."""
        shape = len(self.rows), len(self.columns)
        if figures and self.whole:
            return np.array(figures).reshape(shape)
        matrix = np.empty(shape)
        matrix.fill(np.nan)
        if figures:
            matrix[tuple(zip(*self.cells, strict=True))] = figures
        return matrix


def named_sides(a: Any, b: Any) -> list[dict[str, Layer]]:
    return [named_layers(a, "a")] if b is None else [named_layers(a, "a"), named_layers(b, "b")]


def named_layers(side: Any, argument: str) -> dict[str, Layer]:
    """The layers of a mapping, of a list or tuple, or of one array."""
    if isinstance(side, np.ndarray):
        return {"0": as_layer(side, argument)}
    if hasattr(side, "keys") and not hasattr(side, "shape"):
        named = [(str(name), side[name]) for name in _keys_in_order(side)]
    elif isinstance(side, list | tuple) and not _holds_numbers(side, argument):
        named = [(str(position), value) for position, value in enumerate(side)]
    else:
        return {"0": as_layer(side, argument)}

    if not named:
        raise ValueError(f"{argument} has no layers: it needs at least 1")
    layers = {name: as_layer(value, f"layer {name!r} of {argument}") for name, value in named}
    if len(layers) < len(named):
        raise ValueError(f"two layers of {argument} have names that are the same as text")
    return layers


def _keys_in_order(group: Any) -> list[Any]:
    """A mapping's own order, or natural order for a container that keeps none."""
    keys = list(group.keys())
    if comes_from(group, "zarr", "shelve"):  # they list their members in any order
        return natural_if_alphabetical(sorted(keys))
    if comes_from(group, "h5py", "h5pyd", "pandas", "xarray") and all(isinstance(key, str) for key in keys):
        return natural_if_alphabetical(keys)
    return keys


def _holds_numbers(items: Sequence[Any], argument: str) -> bool:
    """Whether a list is one layer, and not several."""
    others = [item for item in items if type(item) is not np.ndarray]
    if not others or any(isinstance(item, numbers.Number) for item in others):
        return bool(others)
    if any(isinstance(item, list | tuple) and item and isinstance(item[0], numbers.Number) for item in others):
        raise TypeError(
            f"{argument} is a list of lists of numbers, which could be the rows of one layer or several layers: "
            "convert each layer with numpy.asarray"
        )
    return False


def lay_out(rows: Iterable[str], columns: Iterable[str] | None, pairs: Cells) -> Layout:
    row_names = tuple(rows)
    column_names = row_names if columns is None else tuple(columns)
    first = 0 if columns is None else len(row_names)
    if whole := isinstance(pairs, str) and pairs == "all":
        end = first + len(column_names)
        cells, used = list(itertools.product(range(len(row_names)), range(first, end))), list(range(end))
    else:
        cells = [(row, first + column) for row, column in _cells(row_names, column_names, pairs)]
        used = sorted({i for cell in cells for i in cell})
    return Layout(row_names, column_names, columns is None, cells, used, whole)


def _cells(rows: Sequence[str], columns: Sequence[str], pairs: Cells) -> list[Pair]:
    if not isinstance(pairs, str):
        cells = []
        for pair in pairs:
            if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                raise ValueError(f"pairs must be a list of (row, column), but it holds {pair!r}")
            cells.append((_position(pair[0], rows, "a"), _position(pair[1], columns, "b")))
        if not cells:
            raise ValueError("pairs is empty: it needs at least 1 (row, column)")
        return list(dict.fromkeys(cells))
    if pairs not in _OFFSETS:
        raise unknown("pairs", pairs, ("all", *_OFFSETS))
    if len(rows) != len(columns):
        raise ValueError(
            f"pairs={pairs!r} needs the same number of layers on both sides, but a has {len(rows)} "
            f"and b has {len(columns)}: list the pairs instead"
        )
    if len(rows) <= _OFFSETS[pairs]:
        raise ValueError(f"pairs={pairs!r} needs at least 2 layers, but a has {len(rows)}")
    return counterparts(rows, columns, _OFFSETS[pairs])


def _position(key: Any, names: Sequence[str], side: str) -> int:
    """As a grid reads it. A mapping's own key, such as 12, serves too, unless a grid takes it for another layer."""
    if str(key) not in names:
        return position_of(key, names, f"layer of {side}", side)
    named = names.index(str(key))
    if isinstance(key, numbers.Integral) and -len(names) <= int(key) < len(names) and names[int(key)] != str(key):
        raise ValueError(
            f"{key} in pairs could be the layer of {side} named '{key}' or the one at that position, which is named "
            f"{names[int(key)]!r}: write the name of the one you mean, as a string"
        )
    return named
