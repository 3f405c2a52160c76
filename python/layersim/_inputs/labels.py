"""What each container says about its axes: their names, and a label for each row or column."""

import datetime
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs.containers import comes_from, is_dask, is_pandas
from layersim._inputs.tables import with_index_restored

# What xarray calls an axis that was given no name.
_PLACEHOLDER = re.compile(r"dim_\d+")


class Axis(NamedTuple):
    """The labels along one axis."""

    index: Any = None  # a pandas Index, or a list where the container has only column names
    dimension: Any = None  # xarray's name for the axis
    coordinates: Mapping[Any, Any] = MappingProxyType({})  # xarray's further labels, each a pandas Index

    @property
    def is_named(self) -> bool:
        return self.dimension is not None and not _PLACEHOLDER.fullmatch(str(self.dimension))

    @property
    def levels(self) -> dict[Any, Any]:
        """Every list of labels that has a name."""
        names = getattr(self.index, "names", ())
        return {
            **self.coordinates,
            **{name: self.index.get_level_values(level) for level, name in enumerate(names) if name is not None},
        }

    def take(self, places: NDArray[np.intp]) -> Axis:
        """Of rows, whose labels are never a plain list."""
        return Axis(
            None if self.index is None else self.index.take(places),
            self.dimension,
            {name: labels.take(places) for name, labels in self.coordinates.items()},
        )

    def texts(self) -> tuple[str, ...] | None:
        """One text for each place, if they have labels. Named levels give the same text in any order."""
        levels = self.coordinates if self.index is None else self.levels if is_fully_named(self.index) else {}
        if not levels:
            return None if self.index is None else tuple(map(str, as_texts(self.index)))
        parts = [as_texts(levels[name]) for name in sorted(levels, key=str)]
        return tuple(", ".join(map(str, label)) for label in zip(*parts, strict=True))


type Axes = tuple[Axis, ...]


class Labelled:
    """The base of this package's own arrays that carry labels."""

    labels: Axes = ()


def axes_of(value: Any) -> Axes:
    """The labels of each axis, or nothing for a container that has none."""
    if value is None or type(value) is np.ndarray:
        return ()
    if isinstance(value, Labelled):
        return value.labels
    if comes_from(value, "xarray"):
        return tuple(_xarray_axis(value, dimension) for dimension in value.dims)
    value = with_index_restored(value)
    if is_pandas(value) and not is_dask(value):
        return tuple(map(Axis, value.axes))
    if comes_from(value, "polars", "pyarrow") and hasattr(value, "columns"):
        return Axis(), Axis(list(value.column_names if comes_from(value, "pyarrow") else value.columns))
    return ()


def _xarray_axis(array: Any, dimension: Any) -> Axis:
    index = getattr(array, "indexes", {}).get(dimension)
    in_index = () if index is None else (dimension, *index.names)
    coordinates = {
        name: coordinate.to_index().rename(name)
        for name, coordinate in getattr(array, "coords", {}).items()
        if coordinate.dims == (dimension,) and name not in in_index
    }
    return Axis(index, dimension, coordinates)


def is_fully_named(index: Any) -> bool:
    """Whether it is a MultiIndex whose levels can be told apart by their names."""
    names = getattr(index, "names", ())
    return len(names) > 1 and len(set(names) - {None}) == len(names)


def as_texts(labels: Any) -> list[str | None]:
    """Labels in a form that does not depend on how a file or a package stored them. A missing one is None."""
    return list(map(_as_text, labels))


def _as_text(label: Any) -> str | None:
    if type(label) is str:
        return label
    if isinstance(label, tuple):
        return ", ".join(map(str, as_texts(label)))
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    # Comparing pandas' NA with anything gives NA, which is neither true nor false.
    if label is None or type(label).__name__ == "NAType" or label != label:
        return None
    if isinstance(label, datetime.datetime):
        return str(label.astimezone(datetime.UTC) if label.tzinfo else label).removesuffix(" 00:00:00")
    return str(int(label) if isinstance(label, float | np.floating) and float(label).is_integer() else label)
