"""The first rows of a stream with a tolerance, which wait until there are enough to fit its sketches to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._inputs import Layer
from layersim._memory import planned_limit
from layersim._native import core

# No totals exist yet, so the rows may take what those will.
_MOST_BYTES, _SHARE_OF_LIMIT = 2.6e9, 0.6
_CENTRE_ROWS = 15
_LARGEST = np.iinfo(np.int16).max


class _Rounded(NamedTuple):
    """Rows in int16, about a centre and each in a unit of its own. That moves a score by about a millionth."""

    steps: NDArray[np.int16]
    units: NDArray[Any]
    centre: NDArray[Any]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> _Rounded:
        """The rows are overwritten. Halving them keeps their differences finite."""
        rows /= 2
        some = np.sort(rows[:: -(-len(rows) // _CENTRE_ROWS)], axis=0)
        centre = some[len(some) // 2].copy()  # a median, which no outlier drags
        rows -= centre
        units = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)) / _LARGEST, np.finfo(rows.dtype).tiny)[
            :, None
        ]
        rows /= units
        return cls(np.rint(rows, out=rows).astype(np.int16), units, centre)

    def restored(self) -> NDArray[Any]:
        rows: NDArray[Any] = self.steps * self.units
        rows += self.centre
        rows *= 2
        return rows


class FirstRows(NamedTuple):
    """A sketch's error falls nearly as the inverse of their number, so they are rounded if memory is short."""

    batches: tuple[tuple[Any, ...], ...] = ()  # of each layer
    n: int = 0

    @staticmethod
    def _room(layers: Sequence[Layer], narrow: bool) -> tuple[int, bool]:
        """How many rows to wait for, and whether they must be rounded."""
        wanted = core.stream_pilot_rows(max(layer.width for layer in layers))
        size = min(_MOST_BYTES, _SHARE_OF_LIMIT * planned_limit()) / sum(layer.width for layer in layers)
        return min(wanted, int(size / 2)), wanted * (4 if narrow else 8) > size

    def with_batch(self, layers: Sequence[Layer], narrow: bool) -> FirstRows | None:
        """None if that would make enough."""
        most, rounded = self._room(layers, narrow)
        if self.n + layers[0].n >= most:
            return None
        for layer in layers:
            layer.require_finite()
        copies = (layer.values(np.float32 if narrow else np.float64) for layer in layers)
        return FirstRows((*self.batches, tuple(map(_Rounded.of, copies) if rounded else copies)), self.n + layers[0].n)

    def of(self, layer: int) -> NDArray[Any]:
        return np.concatenate([_restored(batch[layer]) for batch in self.batches])

    def split(self) -> tuple[Iterator[NDArray[Any]], FirstRows]:
        """The first batch's rows, a layer at a time, and the other batches."""
        first = self.batches[0]
        return map(_restored, first), FirstRows(self.batches[1:], self.n - len(_restored(first[0])))


def _restored(rows: _Rounded | NDArray[Any]) -> NDArray[Any]:
    return rows.restored() if isinstance(rows, _Rounded) else rows
