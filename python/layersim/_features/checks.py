"""Checks of the arguments of `features`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim._features.blocks import flattened
from layersim._inputs.arrays import complex_error, dense_tensor, is_tensor, loaded, numbers_in


def checked_layer(layer: Any) -> Any:
    """Its real numbers, as a tensor, an array or an object that is read by slices."""
    if not is_tensor(layer):
        return numbers_in(layer, "layer")
    if layer.is_complex():
        raise complex_error("layer")
    return dense_tensor(layer, "layer")


def checked_channel_axis(axis: int | None, shape: tuple[int, ...]) -> int:
    if len(shape) < 2:
        raise ValueError(f"layer has shape {shape}, and so no axis of channels: reshape it to {(*shape, 1)}")
    if axis is None:
        raise ValueError(
            f"channel_axis is needed to tell channels from positions in a layer of shape {shape}: "
            "1 for PyTorch's maps, -1 for tokens"
        )
    if not 0 < abs(operator.index(axis)) < len(shape):
        raise ValueError(f"channel_axis={axis} must be an axis of shape {shape} other than the first, the samples")
    return operator.index(axis) % len(shape)


def per_position(values: Any, name: str, layout: tuple[int, ...]) -> NDArray[Any]:
    array = loaded(values, name)
    if array.shape not in (layout, (1, *layout[1:])):
        raise ValueError(f"{name} has shape {array.shape}, but the layer without its channel axis has shape {layout}")
    return np.broadcast_to(array, layout)


def pooled_size(size: int | Sequence[int], positions: tuple[int, ...]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, np.atleast_1d(size)))
    sizes = sizes * len(positions) if np.ndim(size) == 0 else sizes
    if len(sizes) != len(positions) or min(sizes, default=1) < 1:
        raise ValueError(f"size={size} must give a positive length for each axis of the positions, {positions}")
    return sizes


def word_numbers(segments: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[np.intp]:
    """Renumber each sample's segments 0, 1, 2, …, with -1 for tokens that are left out."""
    if segments.dtype == object:
        segments = np.array(np.where(np.equal(segments, np.array(None)), -1, segments).tolist())
    if segments.dtype.kind not in "iuf" or (segments != np.floor(segments)).any():
        raise ValueError("segments must hold whole numbers, with None or a negative number for tokens to leave out")
    labels = flattened(np.where(True if mask is None else mask, np.maximum(segments.astype(np.int64), -1), -1))
    order = labels.argsort(axis=1)
    begins_word = np.diff(np.take_along_axis(labels, order, axis=1), axis=1, prepend=-1) > 0
    numbers = np.empty(order.shape, np.intp)
    np.put_along_axis(numbers, order, begins_word.cumsum(axis=1) - 1, axis=1)
    return numbers
