"""Squared Euclidean distances, each to nearly full relative accuracy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim.reference._arrays import Array, centered, rescaled_columns

_BLOCK_ROWS = 256
_SPLITTER = 2.0**27 + 1  # parts a float64 into two halves, whose products are exact (Dekker 1971)


class Points(NamedTuple):
    """Rows, and what rounding took from them, if it did. That decides the distances of rows that are very close."""

    rows: Array
    lost: Array | None = None


def unit_rows(x: Array, *, remove_mean: bool = False) -> Points:
    """Rows of length 1. None may be zero, nor constant if its mean is removed."""
    x = rescaled_columns(x.T)[0].T
    rows = centered(x.T).T if remove_mean else x
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = np.ascontiguousarray(rows / lengths)

    # x − mean − rows · lengths, with no rounding but that of the last few additions.
    means = x.mean(axis=1, keepdims=True) if remove_mean else 0.0
    shifted = x - means
    taken = shifted - x
    (a, b), (c, d) = _halves(rows), _halves(lengths)
    rest = (((shifted - a * c) - a * d) - b * c) - b * d + ((x - (shifted - taken)) - (means + taken))
    return Points(rows, (centered(rest.T).T if remove_mean else rest) / lengths)


def _halves(x: Array) -> tuple[Array, Array]:
    high = _SPLITTER * x - (_SPLITTER * x - x)
    return high, x - high


def differences(points: Points, row: int, others: NDArray[np.intp]) -> Array:
    x, lost = points
    gaps: Array = x[others] - x[row]
    return gaps if lost is None else gaps + (lost[others] - lost[row])


def direct_squared_distances(points: Points, row: int, others: NDArray[np.intp]) -> Array:
    gaps = differences(points, row, others)
    return np.asarray(np.square(gaps, out=gaps).sum(axis=1))


def squared_distance_rows(points: Points) -> Iterator[Array]:
    """The rows of the matrix of squared distances, one at a time.

    ‖a‖² + ‖b‖² − 2⟨a, b⟩ is far quicker than direct differences, and is used wherever it loses under four bits.
    """
    z = points.rows - np.median(points.rows, axis=0)
    if points.lost is not None:
        z += points.lost
    norms = np.square(z).sum(axis=1)
    for start in range(0, len(z), _BLOCK_ROWS):
        for row, products in enumerate(z[start : start + _BLOCK_ROWS] @ z.T, start):
            both_norms = norms[row] + norms
            distances = both_norms - 2 * products
            cancelled = np.flatnonzero(distances <= both_norms / 16)
            distances[cancelled] = direct_squared_distances(points, row, cancelled)
            yield distances


def squared_distances(points: Points) -> Array:
    """The symmetric n × n matrix."""
    result = np.empty((len(points.rows), len(points.rows)))
    for row, distances in enumerate(squared_distance_rows(points)):
        result[row, row:] = result[row:, row] = distances[row:]
    return result
