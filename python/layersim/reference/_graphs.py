"""Measures of the graph of nearest neighbours."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layersim.reference._arrays import (
    Array,
    check_choice,
    check_varies,
    matrices,
    matrix,
    rescaled_variation,
)
from layersim.reference._distances import (
    Points,
    differences,
    direct_squared_distances,
    squared_distance_rows,
    unit_rows,
)

# Distances are compared at this precision, so that the rounding of their terms cannot break a true tie.
_SIGNIFICANT_BITS = 40

# Rows that point the same way differ by less than this once they are scaled to unit length.
_SAME_DIRECTION = 1e-28

_TIMES = np.logspace(-1, 1, 256)


def neighbors(x: Any, *, k: int = 30, metric: str = "euclidean") -> NDArray[np.intp]:
    """Each sample's k nearest others, in order of index. See `layersim.neighbors`."""
    return _neighbors(matrix(x, "x"), "x", k, metric)


def neighborhood_overlap(
    x: Any,
    y: Any,
    *,
    k: int = 30,
    metric: str = "euclidean",
    per_sample: bool = False,
    tolerance: float | None = None,
    seed: int = 0,
) -> Any:
    """The share of each sample's neighbours that two layers have in common. See `layersim.neighborhood_overlap`."""
    x, y = matrices(x=x, y=y)
    in_x, in_y = _neighbors(x, "x", k, metric), _neighbors(y, "y", k, metric)
    shares = np.array([len(set(a) & set(b)) / k for a, b in zip(in_x.tolist(), in_y.tolist(), strict=True)])
    return shares if per_sample else float(shares.mean())


def label_overlap(
    x: Any, labels: ArrayLike, *, k: int = 30, metric: str = "euclidean", per_sample: bool = False
) -> Any:
    """The share of each sample's neighbours that have its label. See `layersim.label_overlap`."""
    x, labels = matrix(x, "x"), np.asarray(labels)
    if labels.shape != (len(x),):
        raise ValueError(f"labels has shape {labels.shape}, but x has {len(x)} rows")
    shares = (labels[_neighbors(x, "x", k, metric)] == labels[:, None]).mean(axis=1)
    return shares if per_sample else float(shares.mean())


def heat_trace(x: Any, *, k: int = 5, seed: int = 0, times: ArrayLike | None = None) -> Array:
    """tr(exp(−tL)) / n from every eigenvalue of L, so `seed` has no effect. See `layersim.heat_trace`."""
    return _heat_trace(matrix(x, "x"), "x", k, _TIMES if times is None else np.asarray(times, dtype=np.float64))


def imd(x: Any, y: Any, *, k: int = 5, seed: int = 0) -> float:
    """The largest weighted gap between two exact heat traces, so `seed` has no effect. See `layersim.imd`."""
    gaps = _heat_trace(matrix(x, "x"), "x", k, _TIMES) - _heat_trace(matrix(y, "y"), "y", k, _TIMES)
    return 1e6 * float(np.max(np.exp(-2 * (_TIMES + 1 / _TIMES)) * np.abs(gaps)))


def _heat_trace(x: Array, name: str, k: int, times: Array) -> Array:
    n = len(x)
    adjacency = np.zeros((n, n))
    np.put_along_axis(adjacency, _neighbors(x, name, k, "euclidean"), 1.0, axis=1)
    adjacency = np.maximum(adjacency, adjacency.T)
    degrees = adjacency.sum(axis=1)
    eigenvalues = np.linalg.eigvalsh(np.eye(n) - adjacency / np.sqrt(np.outer(degrees, degrees)))
    return np.asarray(np.exp(-times[..., None] * eigenvalues).mean(axis=-1))


def _neighbors(x: Array, name: str, k: int, metric: str) -> NDArray[np.intp]:
    return np.sort(nearest_first(x, name, k, metric), axis=1)


def nearest_first(x: Array, name: str, k: int, metric: str) -> NDArray[np.intp]:
    if not 1 <= k < len(x):
        raise ValueError(f"k must be at least 1 and below the {len(x)} rows of {name}, not {k}")
    points, negligible = points_of(x, name, metric)
    found = np.empty((len(x), k), dtype=np.intp)
    for row, distances in enumerate(squared_distance_rows(points)):
        distances[row] = np.inf
        reach = np.partition(distances, k - 1)[k - 1] * (1 + 1e-9) + negligible
        candidates = np.flatnonzero(distances <= reach)
        found[row] = candidates[np.argsort(tied_distances(points, row, candidates, negligible), kind="stable")[:k]]
    return found


def points_of(x: Array, name: str, metric: str) -> tuple[Points, float]:
    """Rows whose Euclidean distances rank as the metric does, and the squared distance below which two are the same."""
    check_choice("metric", metric, ("euclidean", "cosine"))
    check_varies(**{name: x})
    if metric == "euclidean":
        return Points(rescaled_variation(x)[0]), 0.0
    if not x.any(axis=1).all():
        raise ValueError(f"row {x.any(axis=1).argmin()} of {name} is zero, so its cosines are undefined")
    return unit_rows(x), _SAME_DIRECTION


def tied_distances(points: Points, row: int, others: NDArray[np.intp], negligible: float = 0.0) -> Array:
    """Squared distances, rounded so that those which tie are equal."""
    exact = direct_squared_distances(points, row, others)
    # Where the order of summation would decide which way a distance rounds, sum it exactly.
    for i in np.flatnonzero(_rounded(exact * (1 - 2e-14)) != _rounded(exact * (1 + 2e-14))):
        exact[i] = math.fsum(np.square(differences(points, row, others[i])).tolist())
    exact[exact < negligible] = 0
    return _rounded(exact)


def _rounded(values: Array) -> Array:
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.floor(np.ldexp(fractions, _SIGNIFICANT_BITS) + 0.5), exponents - _SIGNIFICANT_BITS))
