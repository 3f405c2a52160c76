"""Convolution maps and token sequences as matrices of samples × features."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from layersim._errors import unknown

HOWS = ("flatten", "mean", "last", "positions")

# Averages are summed in float64, so temporaries are bounded by working on about this many values at a time.
_BLOCK_VALUES = 1 << 21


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
    layer : array or tensor
        Samples along the first axis, channels along `channel_axis`, and positions (pixels or tokens) along the rest.
    how : {"flatten", "mean", "last", "positions"}
        "flatten" gives each sample one long row. "mean" averages its positions, and "last" takes the last one that
        the mask keeps. "positions" gives every kept position a row of its own, sample by sample.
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
    array or tensor
        Two-dimensional, and a view of `layer` wherever its strides allow. A tensor gives a detached tensor on the same
        device, and a Dask array a Dask array. Averages are float32, or float64 for float64 and wide integers. For data
        on disk (a memory map, h5py, zarr), "flatten" and "positions" give an object that is read a block at a time in
        place of a copy. Every measure takes it, and `numpy.asarray` loads it.

    Examples
    --------
    >>> tokens = np.arange(12.0).reshape(2, 3, 2)
    >>> features(tokens, "last", channel_axis=-1, mask=[[1, 1, 1], [1, 1, 0]])
    array([[4., 5.],
           [8., 9.]])
    """
    layer = _as_layer(layer)
    return Recipe(tuple(layer.shape), how, channel_axis, mask, segments, size).run(layer)


class Recipe:
    """The checked arguments of `features`, to be applied to any run of a layer's samples."""

    def __init__(
        self,
        shape: tuple[int, ...],
        how: str,
        channel_axis: int | None,
        mask: ArrayLike | None,
        segments: ArrayLike | None,
        size: int | Sequence[int] | None,
    ) -> None:
        if how not in HOWS:
            raise unknown("way to make features", how, HOWS)
        if not shape:
            raise ValueError("layer is a single number: it needs an axis of samples")
        if segments is not None and size is not None:
            raise ValueError("segments and size both pool the positions: pass one of them")
        self.how = how
        self.axis: int | None = None
        self.mask: NDArray[np.bool_] | None = None  # the input positions that count
        self.kept: NDArray[np.bool_] | None = None  # the same after pooling, with the positions flattened
        self.words: NDArray[np.intp] | None = None
        self.size: tuple[int, ...] | None = None
        rows = np.ones(shape[0], np.intp)

        plain = how == "flatten" and mask is None and segments is None and size is None
        # A layer without positions, such as a classifier's head, already has one row a sample.
        pooled = len(shape) <= 2 and how != "positions" and segments is None and (mask is None or np.ndim(mask) > 1)
        if not (plain or pooled):
            self.axis = _channel_axis(channel_axis, shape)
            layout = shape[: self.axis] + shape[self.axis + 1 :]
            self._read_positions(layout, mask, segments, size)
            rows = self._count_rows(layout)
        #: Sample i gives the result's rows from offsets[i] up to offsets[i + 1].
        self.offsets = np.concatenate([[0], np.cumsum(rows)])

    def _read_positions(
        self,
        layout: tuple[int, ...],
        mask: ArrayLike | None,
        segments: ArrayLike | None,
        size: int | Sequence[int] | None,
    ) -> None:
        if 0 in layout[1:]:
            raise ValueError(f"layer has no positions: its shape without the channel axis is {layout}")
        if mask is not None:
            marks = _per_position(mask, "mask", layout)
            if not ((marks == 0) | (marks == 1)).all():
                raise ValueError("mask must hold only booleans, or 1 for positions that count and 0 for padding")
            self.mask = None if marks.all() else marks.astype(bool, copy=False)
        kept = self.mask
        if size is not None:
            self.size = _pooled_size(size, layout[1:])
            kept = None if kept is None else _bin_sums(kept, self.size) > 0
        if segments is not None:
            self.words = _word_numbers(_per_position(segments, "segments", layout), self.mask)
            counts = self.words.max(axis=1, initial=-1) + 1
            kept = np.arange(counts.max(initial=1)) < counts[:, None]
        self.kept = None if kept is None else _flat(kept)

    def _count_rows(self, layout: tuple[int, ...]) -> NDArray[np.intp]:
        if self.how != "positions" and len(layout) == 1:
            raise ValueError(f"{self.how!r} with mask or segments needs positions, but the layer has only two axes")
        if self.how == "last" and len(layout) > 2 and self.words is None:
            raise ValueError(f"'last' takes the last token of a sequence, but the positions have shape {layout[1:]}")
        counts = np.full(layout[0], math.prod(self.size or layout[1:])) if self.kept is None else self.kept.sum(axis=1)
        if self.how == "positions":
            return counts
        if self.how != "flatten" and not counts.all():
            raise ValueError(f"sample {counts.argmin()} has no position left for {self.how!r}: all are masked")
        return np.ones_like(counts)

    def run(self, layer: Any) -> Any:
        """The rows of a whole layer, in the form that `features` promises."""
        if hasattr(layer, "__dask_graph__"):
            return _on_dask(layer, self)
        in_memory = _is_tensor(layer) or (isinstance(layer, np.ndarray) and not isinstance(layer, np.memmap))
        averages = self.how == "mean" or self.size is not None or self.words is not None
        rearranges = self.axis is None or (not averages and self.kept is None)
        if (in_memory and not averages) or (rearranges and (in_memory or self._is_view_of(layer))):
            return self.apply(layer, 0)
        rows = LazyFeatures(layer, self)
        return rows[:] if in_memory or self.how in ("mean", "last") else rows

    def _is_view_of(self, layer: Any) -> bool:
        """Whether rearranging this layer is sure to copy nothing."""
        if not isinstance(layer, np.ndarray):
            return False
        moved = layer if self.axis is None or self.how == "flatten" else np.moveaxis(layer, self.axis, -1)
        return self.how == "last" or layer.ndim <= 2 or moved.flags.c_contiguous

    def apply(self, block: Any, start: int) -> Any:
        """The rows of the samples in `block`, the first of which is the layer's sample `start`."""
        if self.axis is None:
            return _flat(block)
        xp, samples = _namespace(block), slice(start, start + len(block))
        block = xp.moveaxis(block, self.axis, -1)
        averaged = _averaged_dtype(block)
        kept = None if self.kept is None else self.kept[samples]
        mask = None if self.mask is None else self.mask[samples]

        if self.words is not None and kept is not None:
            block = _word_means(_sequences(block), self.words[samples], kept.shape[1])
        elif mask is not None and (self.size is not None or self.how in ("flatten", "mean")):
            # A product with the mask would let NaN in the padding through.
            zero = block.new_zeros(()) if _is_tensor(block) else np.zeros((), block.dtype)
            block = xp.where(_beside(block, mask[..., None]), block, zero)
        if self.size is not None:
            counted = np.ones((1, *block.shape[1:-1]), bool) if mask is None else mask
            block = _divide(_bin_sums(block, self.size), _bin_sums(counted, self.size))
        if self.how == "mean":
            sums = block.sum(tuple(range(1, block.ndim - 1)), dtype=_widest_dtype(block))
            counts = np.array(math.prod(block.shape[1:-1])) if kept is None else kept.sum(axis=1)
            return xp.asarray(_divide(sums, counts), dtype=averaged)
        if self.words is not None or self.size is not None:
            block = xp.asarray(block, dtype=averaged)

        if self.how == "flatten":
            return _flat(xp.moveaxis(block, -1, min(self.axis, block.ndim - 1)))
        if self.how == "last":
            if kept is None:
                return block[:, -1]
            last = kept.shape[1] - 1 - kept[:, ::-1].argmax(axis=1)
            return block[_beside(block, np.arange(len(block))), _beside(block, last)]
        if kept is None:
            return block.reshape(math.prod(block.shape[:-1]), block.shape[-1])
        return block[_beside(block, kept.reshape(block.shape[:-1]))]


class LazyFeatures:
    """The result of `features`, worked out for the rows that are asked for."""

    ndim = 2

    def __init__(self, layer: Any, recipe: Recipe) -> None:
        self._layer, self._recipe = layer, recipe
        self._nothing = self._rows_of(0, 0)
        self.shape = (int(recipe.offsets[-1]), int(self._nothing.shape[1]))
        self.dtype = self._nothing.dtype

    def __repr__(self) -> str:
        return f"<features read on demand: shape {self.shape}, {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("features that are read on demand cannot become an array without a copy")
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("these features are read by slices of consecutive rows: load them with numpy.asarray")
        start, stop, _ = rows.indices(len(self))
        stop = max(start, stop)
        nothing, offsets = self._nothing[:, columns], self._recipe.offsets
        shape = (stop - start, nothing.shape[1])
        result = nothing.new_empty(shape) if _is_tensor(nothing) else np.empty(shape, self.dtype)

        first, end = int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))
        step = max(1, _BLOCK_VALUES // max(1, math.prod(self._layer.shape[1:])))
        for sample in range(first, end, step):
            block, offset = self._rows_of(sample, min(sample + step, end)), int(offsets[sample])
            low, high = max(start, offset), min(stop, offset + len(block))
            result[low - start : high - start] = block[low - offset : high - offset, columns]
        return result

    def _rows_of(self, start: int, stop: int) -> Any:
        block = self._layer[start:stop]
        return self._recipe.apply(block if _is_tensor(block) else np.asarray(block), start)


def _on_dask(layer: Any, recipe: Recipe) -> Any:
    """Apply the recipe where each chunk of samples lies."""
    layer = layer.rechunk(dict.fromkeys(range(1, layer.ndim), -1))
    nothing = recipe.apply(np.empty((0, *layer.shape[1:]), layer.dtype), 0)
    starts = np.cumsum([0, *layer.chunks[0]])
    return layer.map_blocks(
        lambda block, block_id: recipe.apply(block, starts[block_id[0]]),
        chunks=(tuple(np.diff(recipe.offsets[starts]).tolist()), nothing.shape[1:]),
        drop_axis=list(range(2, layer.ndim)),
        new_axis=[1] if layer.ndim == 1 else None,
        meta=nothing,
    )


# Checking the arguments


def _as_layer(layer: Any) -> Any:
    if _is_tensor(layer):
        if layer.is_complex() or layer.is_nested or layer.layout != _namespace(layer).strided:
            raise TypeError("layer is a complex, nested or sparse tensor: features takes dense real values")
        return layer.detach()
    if isinstance(layer, np.ma.MaskedArray):
        raise TypeError("layer is a masked array: pass its data, and the positions that count as mask=")
    if hasattr(layer, "nnz"):
        raise TypeError("layer is a sparse array: make it dense first")
    # Arrays that lie in memory offer DLPack or the array interface; those on disk only slice.
    resident = hasattr(layer, "__dlpack__") or hasattr(layer, "__array_interface__") or hasattr(layer, "iloc")
    if not isinstance(layer, np.memmap) and (resident or not hasattr(layer, "dtype")):
        only_dlpack = hasattr(layer, "__dlpack__") and not hasattr(layer, "__array__")
        layer = np.from_dlpack(layer) if only_dlpack else np.asarray(layer)
    if not np.can_cast(layer.dtype, np.float64, "same_kind"):
        raise TypeError(f"layer has dtype {layer.dtype}: features takes real numbers")
    return layer


def _channel_axis(axis: int | None, shape: tuple[int, ...]) -> int:
    if axis is None:
        raise ValueError(
            f"channel_axis is needed to tell channels from positions in a layer of shape {shape}: "
            "1 for PyTorch's maps, -1 for tokens"
        )
    if not 0 < abs(operator.index(axis)) < len(shape):
        raise ValueError(f"channel_axis={axis} must be an axis of shape {shape} other than the first, the samples")
    return operator.index(axis) % len(shape)


def _per_position(values: Any, name: str, layout: tuple[int, ...]) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: fill it first")
    if _is_tensor(values):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    array = np.asarray(values)
    if array.shape not in (layout, (1, *layout[1:])):
        raise ValueError(f"{name} has shape {array.shape}, but the layer without its channel axis has shape {layout}")
    return np.broadcast_to(array, layout)


def _pooled_size(size: int | Sequence[int], positions: tuple[int, ...]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, np.atleast_1d(size)))
    sizes = sizes * len(positions) if np.ndim(size) == 0 else sizes
    if len(sizes) != len(positions) or min(sizes, default=1) < 1:
        raise ValueError(f"size={size} must give a positive length for each axis of the positions, {positions}")
    return sizes


def _word_numbers(segments: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[np.intp]:
    """Renumber each sample's segments 0, 1, 2, …, with -1 for tokens that are left out."""
    if segments.dtype == object:
        segments = np.array(np.where(np.equal(segments, np.array(None)), -1, segments).tolist())
    if segments.dtype.kind not in "iuf" or (segments != np.floor(segments)).any():
        raise ValueError("segments must hold whole numbers, with None or a negative number for tokens to leave out")
    labels = _flat(np.where(True if mask is None else mask, np.maximum(segments.astype(np.int64), -1), -1))
    order = labels.argsort(axis=1)
    begins_word = np.diff(np.take_along_axis(labels, order, axis=1), axis=1, prepend=-1) > 0
    numbers = np.empty(order.shape, np.intp)
    np.put_along_axis(numbers, order, begins_word.cumsum(axis=1) - 1, axis=1)
    return numbers


# Pooling, with channels last. Tensors stay tensors, so that only the pooled values ever leave a GPU.


def _bin_sums(block: Any, size: tuple[int, ...]) -> Any:
    for axis, bins in enumerate(size, start=1):
        length, before = block.shape[axis], (slice(None),) * axis
        spans = (slice(i * length // bins, -(-(i + 1) * length // bins)) for i in range(bins))
        sums = [block[(*before, span)].sum(axis, dtype=_widest_dtype(block)) for span in spans]
        block = _namespace(block).stack(sums, axis)
    return block


def _word_means(tokens: Any, words: NDArray[np.intp], most_words: int) -> Any:
    samples, _, channels = tokens.shape
    used = words >= 0
    slots = (words + most_words * np.arange(samples)[:, None])[used]
    values = _namespace(tokens).asarray(tokens[_beside(tokens, used)], dtype=_widest_dtype(tokens))
    counts = np.bincount(slots, minlength=samples * most_words)
    if _is_tensor(values):
        sums = values.new_zeros(len(counts), channels).index_add_(0, _beside(values, slots), values)
    else:
        sums = np.zeros((len(counts), channels))
        np.add.at(sums.reshape(-1), (slots[:, None] * channels + np.arange(channels)).ravel(), values.ravel())
    return _divide(sums, counts).reshape(samples, most_words, channels)


def _divide(sums: Any, counts: NDArray[Any]) -> Any:
    return sums / _beside(sums, np.maximum(counts, 1).astype(np.int64)[..., None])


def _flat(block: Any) -> Any:
    return block.reshape(len(block), math.prod(block.shape[1:]))


def _sequences(block: Any) -> Any:
    return block.reshape(len(block), math.prod(block.shape[1:-1]), block.shape[-1])


# Where NumPy and torch differ


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _namespace(block: Any) -> Any:
    return sys.modules["torch"] if _is_tensor(block) else np


def _beside(block: Any, array: NDArray[Any]) -> Any:
    """The array in a form that can index `block` or combine with it."""
    return _namespace(block).tensor(np.ascontiguousarray(array), device=block.device) if _is_tensor(block) else array


def _widest_dtype(block: Any) -> Any:
    xp = _namespace(block)
    return xp.float32 if _is_tensor(block) and block.is_mps else xp.float64  # Apple's GPUs have no float64


def _averaged_dtype(block: Any) -> Any:
    floating = block.is_floating_point() if _is_tensor(block) else block.dtype.kind == "f"
    return _widest_dtype(block) if block.dtype.itemsize > (4 if floating else 2) else _namespace(block).float32
