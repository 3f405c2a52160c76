"""The first rows of a stream with a tolerance, which wait until there are enough to fit its sketches to."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer
from layersim._memory import planned_limit

# No totals exist yet, so the rows may take what those will.
_MOST_BYTES, _SHARE_OF_LIMIT = 2.6e9, 0.6
_CENTRE_ROWS = 15
_LARGEST = np.iinfo(np.int16).max


class _Batch(NamedTuple):
    """All its layers in one block, which goes back to the system when it is freed, as many small ones would not.

    If rounded, rows are in int16, about a centre and each in a unit of its own. A score moves by about a millionth.
    """

    values: NDArray[Any]
    starts: list[int]  # of each layer's features among all, and their end
    units: NDArray[Any] | None  # by layer, and then by row
    centres: NDArray[Any] | None

    @classmethod
    def of(cls, layers: Sequence[Layer], dtype: type, rounded: bool) -> _Batch:
        n, starts = layers[0].n, [0, *itertools.accumulate(layer.width for layer in layers)]
        scales: tuple[Any, Any] = (
            (np.empty((len(layers), n, 1), dtype), np.empty(starts[-1], dtype)) if rounded else (None, None)
        )
        batch = cls(np.empty(n * starts[-1], np.int16 if rounded else dtype), starts, *scales)
        for i, layer in enumerate(layers):
            values, *scale = batch._of_layer(i)
            if rounded:
                _round(layer.values(dtype), values, *scale)
            else:
                layer.values(out=values)
        return batch

    @property
    def n(self) -> int:
        return len(self.values) // self.starts[-1]

    def _of_layer(self, i: int) -> list[NDArray[Any]]:
        start, stop = self.starts[i : i + 2]
        values = self.values[self.n * start : self.n * stop].reshape(self.n, -1)
        if self.units is None or self.centres is None:
            return [values]
        return [values, self.units[i], self.centres[start:stop]]

    def rows(self, layer: int) -> NDArray[Any]:
        values, *scale = self._of_layer(layer)
        if not scale:
            return values
        rows: NDArray[Any] = values * scale[0]
        rows += scale[1]
        rows *= 2
        return rows


def _round(rows: NDArray[Any], steps: NDArray[np.int16], units: NDArray[Any], centre: NDArray[Any]) -> None:
    """It overwrites all four. Halving the rows keeps their differences finite."""
    rows /= 2
    some = np.sort(rows[:: -(-len(rows) // _CENTRE_ROWS)], axis=0)
    centre[:] = some[len(some) // 2]  # a median, which no outlier drags
    rows -= centre
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    units[:, 0] = np.maximum(peaks / _LARGEST, np.finfo(rows.dtype).tiny)
    rows /= units
    np.rint(rows, out=steps, casting="unsafe")


class FirstRows(NamedTuple):
    """A sketch's error falls nearly as the inverse of their number, so they are rounded if memory is short."""

    batches: tuple[_Batch, ...] = ()
    n: int = 0

    def with_batch(self, layers: Sequence[Layer], narrow: bool, wanted: int) -> FirstRows | None:
        """None if that would make as many as are wanted, or as there is room for."""
        room = min(_MOST_BYTES, _SHARE_OF_LIMIT * planned_limit()) / sum(layer.width for layer in layers)
        most, rounded = min(wanted, int(room / 2)), wanted * (4 if narrow else 8) > room
        if self.n + layers[0].n >= most:
            return None
        for layer in layers:
            layer.require_finite()
        batch = _Batch.of(layers, np.float32 if narrow else np.float64, rounded)
        return FirstRows((*self.batches, batch), self.n + batch.n)

    def of(self, layer: int, *more: NDArray[Any]) -> NDArray[Any]:
        """A copy of its rows, followed by any others."""
        return np.concatenate([*(batch.rows(layer) for batch in self.batches), *more])

    def split(self) -> tuple[Iterator[NDArray[Any]], FirstRows]:
        """The first batch's rows, a layer at a time, and the other batches."""
        first = self.batches[0]
        return map(first.rows, range(len(first.starts) - 1)), FirstRows(self.batches[1:], self.n - first.n)
