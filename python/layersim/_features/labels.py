"""Labels through `features`: those of its arguments must agree, and the layer's pass to the result."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from layersim._features.recipe import LazyFeatures, Recipe
from layersim._inputs.containers import comes_from
from layersim._inputs.labels import Axes, Axis, axes_of
from layersim._inputs.order import Along, check_order
from layersim._inputs.tables import is_table, with_index_restored, with_rows


def check_position_labels(
    shape: tuple[int, ...], axes: Axes, channel_axis: int | None, per_position: Mapping[str, Any]
) -> None:
    """Each of these arguments has the layer's axes but the channels', and perhaps one row for all samples."""
    given = [(title, each, value.shape) for title, value in per_position.items() if (each := axes_of(value))]
    if not given:
        return
    # Of a layer without positions, only the samples are in common.
    numbers = [0] if channel_axis is None else [number for number in range(len(shape)) if number != channel_axis]
    for own, number in enumerate(numbers):
        others = [Along(title, each, own) for title, each, sizes in given if sizes[own] == shape[number]]
        check_order([Along("layer", axes, number), *others] if axes else others)


def relabelled(rows: Any, layer: Any, shape: tuple[int, ...], axes: Axes, recipe: Recipe) -> Any:
    """The rows that the recipe made of a labelled layer, in a container that has their labels."""
    if is_table(layer):
        # A table has no positions, so all that a recipe can do to it is to leave out rows.
        table = with_index_restored(layer)
        return with_rows(table.to_frame() if len(shape) == 1 else table, np.diff(recipe.offsets) > 0)
    labels = _row_axis(shape, axes, recipe), _column_axis(shape, axes, recipe)
    if isinstance(rows, LazyFeatures):
        rows.labels = labels
    elif comes_from(layer, "xarray"):
        return _data_array(rows, labels)
    return rows


def _row_axis(shape: tuple[int, ...], axes: Axes, recipe: Recipe) -> Axis:
    if recipe.how != "positions":
        return axes[0]
    samples = axes[0].take(np.repeat(np.arange(shape[0]), np.diff(recipe.offsets)))
    # With a mask, the same token may rightly sit at different positions of two layers.
    if recipe.kept is not None or recipe.size is not None:
        return samples
    positions = [(size, axes[number]) for number, size in enumerate(shape) if number not in (0, recipe.axis)]
    sizes = [size for size, _ in positions]
    places = np.tile(np.indices(sizes).reshape(len(sizes), math.prod(sizes)), shape[0])
    coordinates = {
        axis.dimension: _index(axis, size).take(place)
        for (size, axis), place in zip(positions, places, strict=True)
        if axis.is_named
    }
    return samples._replace(coordinates={**samples.coordinates, **coordinates})


def _column_axis(shape: tuple[int, ...], axes: Axes, recipe: Recipe) -> Axis:
    if recipe.axis is not None and recipe.how != "flatten":
        return axes[recipe.axis]
    parts = list(zip(shape[1:], axes[1:], strict=True))
    if recipe.axis is not None and (recipe.size is not None or recipe.words is not None):
        channels = parts.pop(recipe.axis - 1)
        sizes = recipe.kept.shape[1:] if recipe.size is None and recipe.kept is not None else recipe.size or ()
        parts = [(size, Axis(None, axis.dimension)) for size, (_, axis) in zip(sizes, parts, strict=False)]
        parts.insert(recipe.axis - 1, channels)
    if len(parts) < 2:
        return parts[0][1] if parts else Axis(None, f"{axes[0].dimension}_feature")
    names = [str(axis.dimension) for _, axis in parts]
    index = sys.modules["pandas"].MultiIndex.from_product([_index(axis, size) for size, axis in parts], names=names)
    return Axis(index, "_".join(names))


def _index(axis: Axis, size: int) -> Any:
    """One flat label for each place: its own, or else its number. Only xarray leads here, and it imports pandas."""
    if getattr(axis.index, "nlevels", 0) == 1:
        return axis.index
    return sys.modules["pandas"].Index(axis.texts() or range(size))


def _data_array(rows: Any, labels: Axes) -> Any:
    xarray = sys.modules["xarray"]
    array = xarray.DataArray(rows, dims=[axis.dimension for axis in labels])
    for axis in labels:
        if getattr(axis.index, "nlevels", 0) > 1:
            array = array.assign_coords(xarray.Coordinates.from_pandas_multiindex(axis.index, axis.dimension))
        elif axis.index is not None:
            array = array.assign_coords({axis.dimension: (axis.dimension, axis.index)})
        array = array.assign_coords(
            {name: (axis.dimension, each.to_numpy()) for name, each in axis.coordinates.items()}
        )
    return array
