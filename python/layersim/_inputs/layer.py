"""One layer's activations: samples in rows, wherever and however they are stored."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layersim._config import threads
from layersim._cost import announce_spill
from layersim._inputs.arrays import is_distributed, to_array
from layersim._inputs.causes import worded
from layersim._inputs.columns import UNKNOWN, Columns
from layersim._inputs.labels import Axes, axes_of
from layersim._inputs.stored import (
    BLOCK_BYTES,
    LARGEST_BLOCK_BYTES,
    RowReader,
    chunk_shape,
    temporary_file,
    temporary_space,
)
from layersim._memory import workspace
from layersim._native import core
from layersim._system import format_size

# The types that the core decodes by itself.
_READABLE = frozenset(each.type for each in map(np.dtype, "?bBhHiIlLqQefdg") if each.itemsize <= 8)


def coarse_float(dtype: Any) -> str | None:
    """The name of a type of NumPy's or torch's, if its rounding could pass for a direction of the data."""
    if getattr(dtype, "itemsize", 8) > 2:
        return None
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name if name in core.coarse_floats else None


class Undefined(ValueError):
    """A layer has no score. A pair call lets this through, and a grid leaves the layer's cells empty."""

    def __init__(self, layer: Layer, cause: str) -> None:
        super().__init__(f"{layer.title} {cause}")
        self.title, self.cause = layer.title, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return Undefined, (Layer(np.empty((0, 0)), self.title), self.cause)


class Layer:
    """An array that the core reads in place, or a `lazy` one that is loaded a block of rows at a time."""

    __slots__ = (
        "_reader",
        "bfloat16",
        "data",
        "first_row",
        "gradient",
        "labels",
        "lazy",
        "n",
        "narrow",
        "rounded_as",
        "rows",
        "title",
        "width",
    )

    def __init__(self, data: Any, title: str, bfloat16: bool = False) -> None:
        shape, dtype = data.shape, data.dtype
        if not shape:
            raise ValueError(f"{title} is a single value: it needs one row for each sample")
        self.data, self.title, self.bfloat16 = data, title, bfloat16
        self.n: int = shape[0]
        self.width: int = shape[1] if len(shape) == 2 else math.prod(shape[1:])
        self.narrow: bool = dtype.itemsize <= 2 or dtype.char == "f"  # float32 holds its values exactly
        self.lazy = type(data) is not np.ndarray or dtype.type not in _READABLE
        if self.lazy:
            self._reader = RowReader(data, title)
        self.rows: NDArray[np.intp] | None = None  # the chosen rows of the data
        self.rounded_as: str | None = None  # the coarse float that its values once were, whatever they are now
        self.first_row = 0  # where a block starts in its layer, for messages
        self.labels: Axes = ()  # of each axis, if the container had any
        self.gradient: Layer | None = None  # of each sample's loss, for gradient_cka

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n, *self.data.shape[1:])

    @property
    def distributed(self) -> bool:
        return self.lazy and is_distributed(self.data)

    def columns(self) -> Columns:
        return Columns.of(self.shape, self.labels) if self.labels or len(self.data.shape) > 2 else UNKNOWN

    def for_core(self) -> tuple[Any, ...]:
        """What the core reads of it."""
        return (
            self.n,
            self.width,
            self.narrow,
            self.rounded_as,
            None if self.lazy else self.data,
            self.bfloat16,
            self.rows,
        )

    def copy(self) -> Layer:
        twin = Layer(self.data, self.title, self.bfloat16)
        twin.n, twin.rows, twin.first_row = self.n, self.rows, self.first_row
        twin.labels, twin.gradient, twin.rounded_as = self.labels, self.gradient, self.rounded_as
        return twin

    def take(self, rows: NDArray[np.intp]) -> Layer:
        """These rows, in this order, without a copy."""
        if self.distributed:
            taken = Layer(self.data[rows], self.title, self.bfloat16)
            taken.rounded_as = self.rounded_as
        else:
            taken = self.resident().copy()
            taken.rows = np.asarray(rows, np.intp) if taken.rows is None else taken.rows[rows]
            taken.n = len(rows)
        taken.labels = self.labels and (self.labels[0].take(rows), *self.labels[1:])
        taken.gradient = self.gradient and self.gradient.take(rows)
        return taken

    def block(self, start: int, stop: int) -> Layer:
        """Consecutive rows, in memory."""
        if self.rows is not None:
            return self.take(np.arange(start, min(stop, self.n)))
        return self._holding(self._reader.rows(start, stop) if self.lazy else self.data[start:stop], start)

    def first_rows(self, count: int) -> Layer:
        """A sample of up to so many rows, in memory."""
        return self._holding(self._reader.first_rows(count), 0) if self.lazy else self.block(0, count)

    def _holding(self, data: Any, start: int) -> Layer:
        bfloat16 = self.bfloat16
        if self.lazy:
            data, found = to_array(data, self.title)
            bfloat16 |= found
            if data.dtype.type not in _READABLE:
                data = data.astype(np.float32 if self.narrow else np.float64)
        block = Layer(data, self.title, bfloat16)
        block.first_row, block.rounded_as = self.first_row + start, self.rounded_as
        return block

    def values(self, dtype: DTypeLike = np.float64, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A copy as a matrix of floats."""
        out = np.empty((self.n, self.width), dtype) if out is None else out
        if self.n:
            core.copy_into(self.resident(), out, threads())
        return out

    def resident(self) -> Layer:
        """The layer where the core can read any row at any time. A large lazy one goes to a temporary file."""
        if not self.lazy:
            return self
        step = block_rows([self])
        first = self.block(0, step)
        whole = first if first.n == self.n else self._spilled(first)
        whole.labels, whole.rounded_as = self.labels, self.rounded_as
        return whole

    def _spilled(self, first: Layer) -> Layer:
        step = first.n
        size, (folder, room) = self.n * self.width * first.data.itemsize, temporary_space()
        if size > room:
            raise MemoryError(
                f"{self.title} must be read many times, which needs {format_size(size)} of temporary space, "
                f"but {folder} has {format_size(room)}: start Python with TMPDIR set to a larger folder"
            )
        announce_spill(size, f"reading {self.title} many times", folder)
        with temporary_file() as file:
            for start in range(0, self.n, step):
                block = self.block(start, start + step) if start else first
                file.write(np.ascontiguousarray(block.data).reshape(-1).view(np.uint8).data)
            file.flush()
            spilled = np.memmap(file, first.data.dtype, "r", shape=self.shape)
        return Layer(np.asarray(spilled), self.title, first.bfloat16)

    def require_rows(self, least: int, what: str) -> None:
        if self.n < least:
            raise ValueError(f"{what} needs at least {least} rows, but {self.title} has {self.n}")

    def require_neighbors(self, k: int) -> None:
        if k >= self.n:
            raise ValueError(f"k = {k} neighbours need at least {k + 1} rows, but {self.title} has {self.n}")

    def require_finite(self) -> None:
        step = block_rows([self])
        for start in range(0, self.n, step):
            block = self.block(start, start + step)
            try:
                core.require_finite(block, threads())
            except core.Undefined as error:
                raise block.undefined(*error.args[1:]) from None

    def undefined(self, cause: str, first: int, second: int) -> Undefined:
        """The core's complaint about this layer, in words."""
        return self._bad_value(first, second) if cause == "bad_value" else Undefined(self, worded(cause, first, second))

    def _bad_value(self, row: int, column: int) -> Undefined:
        place = self.first_row + (row if self.rows is None else int(self.rows[row]))
        if column < 0:
            cause = (
                f"has no direction in row {place}, which is all zero or constant: drop it from every layer, or use "
                "metric='euclidean'"
            )
            return Undefined(self, cause)
        found = "NaN" if np.isnan(self.block(row, row + 1).values()[0, column]) else "infinity"
        remedy = "drop that row from every layer, or mend the value"
        return Undefined(self, f"holds {found} at row {place}, column {column}: {remedy}")


def block_rows(layers: Sequence[Layer]) -> int:
    """How many rows of lazy layers to load at a time: whole chunks, where that is not too many."""
    lazy = [layer for layer in layers if layer.lazy]
    row_bytes = sum(layer.width * max(layer.data.dtype.itemsize, 4) for layer in lazy)
    if not row_bytes:
        return max(1, layers[0].n)
    rows, most = (max(1, workspace(size) // row_bytes) for size in (BLOCK_BYTES, LARGEST_BLOCK_BYTES))
    if layers[0].n <= rows:
        return rows
    heights = [chunk[0] for layer in lazy if (chunk := chunk_shape(layer.data)) and chunk[0] <= most]
    height = max(heights, default=1)
    return max(height, rows - rows % height)


def as_layer(value: Any, title: str) -> Layer:
    if isinstance(value, Layer):
        return value
    data, bfloat16 = to_array(value, title)
    layer = Layer(data, title, bfloat16)
    if layer.width == 0:
        raise ValueError(f"{title} has shape {layer.shape}: it needs at least 1 column")
    if layer.narrow:
        layer.rounded_as = coarse_float(getattr(value, "dtype", data.dtype))
    if type(value) is not np.ndarray:
        layer.labels = axes_of(value)
    return layer
