"""Convolution maps and token sequences as matrices of samples × features."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from layersim._features.checks import checked_layer
from layersim._features.labels import check_position_labels, relabelled
from layersim._features.recipe import HOWS, Recipe
from layersim._inputs.labels import axes_of

__all__ = ["HOWS", "Recipe", "features"]


def features(
    layer: Any,
    how: str,
    *,
    channel_axis: int | None = None,
    mask: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    size: int | Sequence[int] | None = None,
) -> Any:
    """Turn convolution maps or token sequences into a matrix with samples in rows.

    Parameters
    ----------
    layer : array, tensor or table
        Samples along the first axis, channels along `channel_axis`, and positions (pixels or tokens) along the rest.
    how : {"flatten", "mean", "first", "last", "positions"}
        "flatten" gives each sample one long row. "mean" averages its positions. "first" and "last" take that one of
        those that the mask keeps, such as a class token. "positions" gives every kept position a row of its own,
        sample by sample.
    channel_axis : int, optional
        1 for PyTorch's maps, -1 for tokens and channels-last maps. Only a plain "flatten" does without it.
    mask : array of booleans or of 0 and 1, optional
        The layer's shape without the channel axis, true where a position counts. A first axis of length 1 serves all
        samples. What lies under the mask is never used, even NaN; "flatten" puts zeros there.
    segments : array of integers, optional
        Shaped like `mask`. The tokens of a sample that share a number are averaged into one position, in increasing
        order of that number, and those marked None or negative are left out. A tokeniser's ``word_ids`` have this form.
    size : int or sequence of int, optional
        Average the positions down to this shape first, with the bins of PyTorch's adaptive average pooling.

    Returns
    -------
    array, tensor or table
        Two-dimensional, and a view of `layer` wherever its strides allow. A tensor gives a detached tensor on the same
        device, and a Dask array a Dask array. Averages are float32, or float64 for float64 and wide integers. For data
        on disk (a memory map, h5py, zarr), "flatten" and "positions" give an object that is read a block at a time in
        place of a copy. Every measure takes it, and `numpy.asarray` loads it. Labels survive: a table gives a table
        of its kind, and a DataArray a DataArray.

    Examples
    --------
    >>> tokens = np.arange(12.0).reshape(2, 3, 2)
    >>> features(tokens, "last", channel_axis=-1, mask=[[1, 1, 1], [1, 1, 0]])
    array([[4., 5.],
           [8., 9.]])
    """
    values = checked_layer(layer)
    shape, axes = tuple(values.shape), axes_of(layer)
    recipe = Recipe(shape, how, channel_axis, mask, segments, size)
    check_position_labels(shape, axes, recipe.axis, {"mask": mask, "segments": segments})
    rows = recipe.run(values)
    return relabelled(rows, layer, shape, axes, recipe) if axes else rows
