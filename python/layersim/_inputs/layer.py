"""One layer's activations: samples in rows, wherever and however they are stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layersim._config import threads
from layersim._inputs.arrays import is_distributed, to_array
from layersim._memory import workspace
from layersim._native import core
from layersim._system import format_size

BLOCK_BYTES = 64 * 2**20
# The types that the core decodes by itself.
_READABLE = frozenset(each.type for each in map(np.dtype, "?bBhHiIlLqQefdg") if each.itemsize <= 8)


class Undefined(ValueError):
    """A layer has no score. A pair call lets this through, and a grid leaves the layer's cells empty."""

    def __init__(self, layer: Layer, cause: str) -> None:
        super().__init__(f"{layer.title} {cause}")
        self.title, self.cause = layer.title, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return Undefined, (Layer(np.empty((0, 0)), self.title), self.cause)


class Layer:
    """An array that the core reads in place, or a `lazy` one that is loaded a block of rows at a time."""

    __slots__ = ("bfloat16", "data", "first_row", "gradient", "labels", "lazy", "n", "narrow", "rows", "title", "width")

    def __init__(self, data: Any, title: str, bfloat16: bool = False) -> None:
        shape, dtype = data.shape, data.dtype
        if not shape:
            raise ValueError(f"{title} is a single value: it needs one row for each sample")
        self.data, self.title, self.bfloat16 = data, title, bfloat16
        self.n: int = shape[0]
        self.width: int = shape[1] if len(shape) == 2 else math.prod(shape[1:])
        self.narrow: bool = dtype.itemsize <= 2 or dtype.char == "f"  # float32 holds its values exactly
        self.lazy = type(data) is not np.ndarray or dtype.type not in _READABLE
        self.rows: NDArray[np.intp] | None = None  # the chosen rows of the data
        self.first_row = 0  # where a block starts in its layer, for messages
        self.labels: Any = None  # a DataFrame's index
        self.gradient: Layer | None = None  # of each sample's loss, for gradient_cka

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n, *self.data.shape[1:])

    @property
    def distributed(self) -> bool:
        return self.lazy and is_distributed(self.data)

    def source(self) -> core.Source:
        return core.Source(self.data, self.rows, self.bfloat16)

    def readable(self) -> Any:
        """The cheapest thing that the core takes for this layer, or None if it is lazy."""
        if self.lazy:
            return None
        return self.source() if self.bfloat16 or self.rows is not None else self.data

    def copy(self) -> Layer:
        twin = Layer(self.data, self.title, self.bfloat16)
        twin.n, twin.rows, twin.first_row = self.n, self.rows, self.first_row
        twin.labels, twin.gradient = self.labels, self.gradient
        return twin

    def take(self, rows: NDArray[np.intp]) -> Layer:
        """These rows, in this order, without a copy."""
        taken = (self if self.distributed else self.resident()).copy()
        taken.rows = np.asarray(rows, np.intp) if taken.rows is None else taken.rows[rows]
        taken.n = len(rows)
        taken.gradient = self.gradient and self.gradient.take(rows)
        return taken

    def block(self, start: int, stop: int) -> Layer:
        """Consecutive rows, in memory."""
        if self.rows is not None:
            return self.take(np.arange(start, min(stop, self.n)))
        data, bfloat16 = self.data[start:stop], self.bfloat16
        if self.lazy:
            data, bfloat16 = to_array(np.asarray(data), self.title)
            if data.dtype.type not in _READABLE:
                data = data.astype(np.float32 if self.narrow else np.float64)
        block = Layer(data, self.title, bfloat16)
        block.first_row = self.first_row + start
        return block

    def values(self, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """A copy as a matrix of floats."""
        out = np.empty((self.n, self.width), dtype)
        if self.n:
            self.resident().source().copy_into(0, out, threads())
        return out

    def resident(self) -> Layer:
        """The layer where the core can read any row at any time. A large lazy one goes to a temporary file."""
        if not self.lazy:
            return self
        step = block_rows([self])
        first = self.block(0, step)
        if first.n == self.n:
            return first
        import shutil
        import tempfile

        size, room = self.n * self.width * first.data.itemsize, shutil.disk_usage(tempfile.gettempdir()).free
        if size > room:
            raise MemoryError(
                f"{self.title} must be read many times, which needs {format_size(size)} of temporary space, "
                f"but {tempfile.gettempdir()} has {format_size(room)}: set TMPDIR to a larger folder"
            )
        with tempfile.TemporaryFile() as file:
            for start in range(0, self.n, step):
                block = self.block(start, start + step) if start else first
                file.write(np.ascontiguousarray(block.data).reshape(-1).view(np.uint8).data)
            file.flush()
            spilled = np.memmap(file, first.data.dtype, "r", shape=(self.n, self.width))
        return Layer(np.asarray(spilled), self.title, first.bfloat16)

    def require_rows(self, least: int, what: str) -> None:
        if self.n < least:
            raise ValueError(f"{what} needs at least {least} rows, but {self.title} has {self.n}")

    def require_finite(self) -> None:
        if self.distributed:
            from layersim._dask import cluster

            cluster.each_part([self], lambda part: part[0].require_finite())
            return
        step = block_rows([self]) if self.lazy else max(self.n, 1)
        for start in range(0, self.n, step):
            block = self.block(start, start + step)
            try:
                block.source().require_finite(threads())
            except core.BadValue as error:
                raise block.undefined(error) from None

    def undefined(self, error: core.BadValue) -> Undefined:
        """The core's complaint about this layer, in words."""
        _, row, column = error.args
        place = self.first_row + (row if self.rows is None else int(self.rows[row]))
        if column < 0:
            cause = (
                f"has no direction in row {place}, which is all zero or constant: drop it, or use metric='euclidean'"
            )
            return Undefined(self, cause)
        found = "NaN" if np.isnan(self.block(row, row + 1).values()[0, column]) else "infinity"
        return Undefined(self, f"holds {found} at row {place}, column {column}: drop that row or mend the value")


def block_rows(layers: Sequence[Layer]) -> int:
    """How many rows of lazy layers to load at a time."""
    row_bytes = sum(layer.width * max(layer.data.dtype.itemsize, 4) for layer in layers if layer.lazy)
    return max(1, workspace(BLOCK_BYTES) // row_bytes) if row_bytes else max(1, layers[0].n)


def as_layer(value: Any, title: str) -> Layer:
    if isinstance(value, Layer):
        return value
    data, bfloat16 = to_array(value, title)
    layer = Layer(data, title, bfloat16)
    if layer.width == 0:
        raise ValueError(f"{title} has shape {layer.shape}: it needs at least 1 column")
    if data is not value and hasattr(value, "iloc"):
        layer.labels = value.index
    return layer


def check_same_rows(layers: Sequence[Layer]) -> None:
    """The layers must describe the same samples in the same order."""
    first, labelled = layers[0], None
    for layer in layers:
        if layer.n != first.n:
            raise ValueError(_mismatch(first, layer))
        if layer.labels is None:
            continue
        labelled = labelled or layer
        if not layer.labels.equals(labelled.labels) and set(layer.labels) == set(labelled.labels):
            raise ValueError(
                f"{labelled.title} and {layer.title} have the same row labels in a different order: "
                "align them first, as with y.loc[x.index]"
            )


def _mismatch(first: Layer, second: Layer) -> str:
    message = (
        f"{first.title} has shape {first.shape} and {second.title} has shape {second.shape}, "
        "but they need the same samples in their rows"
    )
    flipped = [one.title for one, other in ((first, second), (second, first)) if one.shape[1:] == (other.n,)]
    if flipped:
        return f"{message}: if {' or '.join(flipped)} has its samples in columns, transpose it"
    if len(first.shape) == 2 and first.shape[1:] == second.shape[1:]:
        return f"{message}: if both have their samples in columns, transpose them"
    return message
