"""The checked arguments of `features`, applied at once, on demand, or where a Dask array lies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from layersim._errors import unknown
from layersim._features.blocks import (
    as_sequences,
    averaged_dtype,
    beside,
    bin_sums,
    divided,
    flattened,
    namespace,
    widest_dtype,
    word_means,
)
from layersim._features.checks import checked_channel_axis, per_position, pooled_size, word_numbers
from layersim._inputs.arrays import is_tensor, loaded
from layersim._inputs.containers import is_dask
from layersim._inputs.labels import Labelled
from layersim._inputs.stored import RowReader

HOWS = ("flatten", "mean", "first", "last", "positions")
_ONE_TOKEN = ("first", "last")

# Averages are summed in float64, so temporaries are bounded by working on about this many values at a time.
_BLOCK_VALUES = 1 << 21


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
            self.axis = checked_channel_axis(channel_axis, shape)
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
            marks = per_position(mask, "mask", layout)
            if not ((marks == 0) | (marks == 1)).all():
                raise ValueError("mask must hold only booleans, or 1 for positions that count and 0 for padding")
            self.mask = None if marks.all() else marks.astype(bool, copy=False)
        kept = self.mask
        if size is not None:
            self.size = pooled_size(size, layout[1:])
            kept = None if kept is None else bin_sums(kept, self.size) > 0
        if segments is not None:
            self.words = word_numbers(per_position(segments, "segments", layout), self.mask)
            counts = self.words.max(axis=1, initial=-1) + 1
            kept = np.arange(counts.max(initial=1)) < counts[:, None]
        self.kept = None if kept is None else flattened(kept)

    def _count_rows(self, layout: tuple[int, ...]) -> NDArray[np.intp]:
        if self.how != "positions" and len(layout) == 1:
            raise ValueError(f"{self.how!r} with mask or segments needs positions, but the layer has only two axes")
        if self.how in _ONE_TOKEN and len(layout) > 2 and self.words is None:
            raise ValueError(
                f"{self.how!r} takes the {self.how} token of a sequence, but the positions have shape {layout[1:]}"
            )
        counts = np.full(layout[0], math.prod(self.size or layout[1:])) if self.kept is None else self.kept.sum(axis=1)
        if self.how == "positions":
            return counts
        if self.how != "flatten" and not counts.all():
            raise ValueError(
                f"sample {counts.argmin()} has no position left for {self.how!r}: all are masked, so leave it out"
            )
        return np.ones_like(counts)

    def run(self, layer: Any) -> Any:
        """The rows of a whole layer, in the form that `features` promises."""
        if is_dask(layer):
            return on_dask(layer, self)
        in_memory = is_tensor(layer) or (isinstance(layer, np.ndarray) and not isinstance(layer, np.memmap))
        averages = self.how == "mean" or self.size is not None or self.words is not None
        rearranges = self.axis is None or (not averages and self.kept is None)
        if (in_memory and not averages) or (rearranges and (in_memory or self._is_view_of(layer))):
            return self.apply(layer, 0)
        rows = LazyFeatures(layer, self)
        return rows[:] if in_memory or self.how in ("mean", *_ONE_TOKEN) else rows

    def _is_view_of(self, layer: Any) -> bool:
        """Whether rearranging this layer is sure to copy nothing."""
        if not isinstance(layer, np.ndarray):
            return False
        moved = layer if self.axis is None or self.how == "flatten" else np.moveaxis(layer, self.axis, -1)
        return self.how in _ONE_TOKEN or layer.ndim <= 2 or moved.flags.c_contiguous

    def apply(self, block: Any, start: int) -> Any:
        """The rows of the samples in `block`, the first of which is the layer's sample `start`."""
        if self.axis is None:
            return flattened(block)
        xp, samples = namespace(block), slice(start, start + len(block))
        block = xp.moveaxis(block, self.axis, -1)
        averaged = averaged_dtype(block)
        kept = None if self.kept is None else self.kept[samples]
        mask = None if self.mask is None else self.mask[samples]

        if self.words is not None and kept is not None:
            block = word_means(as_sequences(block), self.words[samples], kept.shape[1])
        elif mask is not None and (self.size is not None or self.how in ("flatten", "mean")):
            # A product with the mask would let NaN in the padding through.
            zero = block.new_zeros(()) if is_tensor(block) else np.zeros((), block.dtype)
            block = xp.where(beside(block, mask[..., None]), block, zero)
        if self.size is not None:
            counted = np.ones((1, *block.shape[1:-1]), bool) if mask is None else mask
            block = divided(bin_sums(block, self.size), bin_sums(counted, self.size))
        if self.how == "mean":
            sums = block.sum(tuple(range(1, block.ndim - 1)), dtype=widest_dtype(block))
            counts = np.array(math.prod(block.shape[1:-1])) if kept is None else kept.sum(axis=1)
            return xp.asarray(divided(sums, counts), dtype=averaged)
        if self.words is not None or self.size is not None:
            block = xp.asarray(block, dtype=averaged)

        if self.how == "flatten":
            return flattened(xp.moveaxis(block, -1, min(self.axis, block.ndim - 1)))
        if self.how in _ONE_TOKEN:
            if kept is None:
                return block[:, 0 if self.how == "first" else -1]
            token = kept.argmax(axis=1) if self.how == "first" else kept.shape[1] - 1 - kept[:, ::-1].argmax(axis=1)
            return block[beside(block, np.arange(len(block))), beside(block, token)]
        if kept is None:
            return block.reshape(math.prod(block.shape[:-1]), block.shape[-1])
        return block[beside(block, kept.reshape(block.shape[:-1]))]


class LazyFeatures(Labelled):
    """The result of `features`, worked out for the rows that are asked for."""

    ndim = 2

    def __init__(self, layer: Any, recipe: Recipe) -> None:
        self._layer, self._recipe = layer, recipe
        self._reader = None if isinstance(layer, np.ndarray) or is_tensor(layer) else RowReader(layer, "layer")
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
        result = nothing.new_empty(shape) if is_tensor(nothing) else np.empty(shape, self.dtype)

        first, end = int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))
        step = max(1, _BLOCK_VALUES // max(1, math.prod(self._layer.shape[1:])))
        for sample in range(first, end, step):
            block, offset = self._rows_of(sample, min(sample + step, end)), int(offsets[sample])
            low, high = max(start, offset), min(stop, offset + len(block))
            result[low - start : high - start] = block[low - offset : high - offset, columns]
        return result

    def _rows_of(self, start: int, stop: int) -> Any:
        block = self._layer[start:stop] if self._reader is None else self._reader.rows(start, stop)
        return self._recipe.apply(block if is_tensor(block) else loaded(block, "layer"), start)


def on_dask(layer: Any, recipe: Recipe) -> Any:
    """Apply the recipe where each chunk of samples lies."""
    layer = layer.rechunk(dict.fromkeys(range(1, layer.ndim), -1))
    nothing = recipe.apply(np.empty((0, *layer.shape[1:]), layer.dtype), 0)
    starts = np.cumsum([0, *layer.chunks[0]])
    return layer.map_blocks(
        lambda block, block_id: recipe.apply(loaded(block, "layer"), starts[block_id[0]]),
        chunks=(tuple(np.diff(recipe.offsets[starts]).tolist()), nothing.shape[1:]),
        drop_axis=list(range(2, layer.ndim)),
        new_axis=[1] if layer.ndim == 1 else None,
        meta=nothing,
    )
