"""Squared Euclidean distances, each to nearly full relative accuracy."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from layersim.reference._arrays import Array

_BLOCK_ROWS = 256


def direct_squared_distances(x: Array, row: int, others: NDArray[np.intp]) -> Array:
    differences = x[others] - x[row]
    return np.asarray(np.square(differences, out=differences).sum(axis=1))


def squared_distance_rows(x: Array) -> Iterator[Array]:
    """The rows of the matrix of squared distances, one at a time.

    ‖a‖² + ‖b‖² − 2⟨a, b⟩ is far quicker than direct differences, and is used wherever it loses under four bits.
    """
    z = x - np.median(x, axis=0)
    norms = np.square(z).sum(axis=1)
    for start in range(0, len(x), _BLOCK_ROWS):
        for row, products in enumerate(z[start : start + _BLOCK_ROWS] @ z.T, start):
            both_norms = norms[row] + norms
            distances = both_norms - 2 * products
            cancelled = np.flatnonzero(distances <= both_norms / 16)
            distances[cancelled] = direct_squared_distances(x, row, cancelled)
            yield distances


def squared_distances(x: Array) -> Array:
    """The symmetric n × n matrix."""
    result = np.empty((len(x), len(x)))
    for row, distances in enumerate(squared_distance_rows(x)):
        result[row, row:] = result[row:, row] = distances[row:]
    return result
