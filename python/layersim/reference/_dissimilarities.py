"""Measures that correlate two matrices of dissimilarities."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layersim.reference._arrays import (
    Array,
    alignment,
    centered,
    check_choice,
    check_symmetric,
    check_varies,
    inner,
    matrices,
    real_array,
    rescaled,
    rescaled_variation,
)
from layersim.reference._centering import kernel_products
from layersim.reference._distances import Points, squared_distances, unit_rows

# Gaps this small come from the order of summation, which must not break a true tie.
_RELATIVE_TIE = 1e-12
_CORRELATION_TIE = 1e-15


def distance_correlation(
    x: Any, y: Any, *, outliers: str | None = None, tolerance: float | None = None, seed: int = 0
) -> float:
    """The square root of the CKA of the two distance matrices. See `layersim.distance_correlation`."""
    x, y = matrices(x=x, y=y, outliers=outliers)
    check_varies(x=x, y=y)
    return math.sqrt(max(0.0, kernel_products(_euclidean(x), _euclidean(y), debiased=False).cka()))


def rsa(
    x: Any,
    y: Any,
    *,
    method: str = "spearman",
    metric: str | tuple[str, str] = "correlation",
    tolerance: float | None = None,
    seed: int = 0,
) -> float:
    """The correlation between the upper triangles of two dissimilarity matrices. See `layersim.rsa`."""
    check_choice("method", method, ("spearman", "pearson", "kendall"))
    x_metric, y_metric = (metric, metric) if isinstance(metric, str) else metric
    x, y = matrices(x=_as_square(x, "x", x_metric), y=_as_square(y, "y", y_metric), min_rows=3)
    a, b = _centered_triangle(x, "x", method, x_metric), _centered_triangle(y, "y", method, y_metric)
    if method == "kendall":
        return (_opposed_pairs(a.ravel(), -b.ravel()) - _opposed_pairs(a.ravel(), b.ravel())) / math.comb(len(a), 2)
    return alignment(inner(a, b), inner(a, a), inner(b, b))


def _opposed_pairs(a: Array, b: Array) -> int:
    """How many pairs `a` and `b` put in strictly opposite orders, counted between the halves of ever longer runs."""
    values = np.unique(b, return_inverse=True)[1][np.lexsort((b, a))]
    places, count = np.arange(len(values)), 0
    for level in range(len(values).bit_length()):
        runs, in_second_half = places >> (level + 1), (places >> level) % 2 == 1
        keys = runs * len(values) + values
        earlier = np.sort(keys[~in_second_half])
        run_ends = (runs[in_second_half] + 1) << level
        count += int(np.sum(run_ends - np.searchsorted(earlier, np.sort(keys[in_second_half]), side="right")))
    return count


def _as_square(layer: Any, name: str, metric: str) -> Any:
    """Precomputed dissimilarities may be only those above the diagonal, or have NaN on it."""
    if metric != "precomputed":
        return layer
    given = np.squeeze(real_array(layer, name)).astype(np.float64)
    if given.ndim == 1:
        n = round(math.sqrt(2 * len(given)) + 0.5)
        if math.comb(n, 2) != len(given):
            raise ValueError(f"{name} is a precomputed vector of {len(given)}, which is n(n - 1)/2 for no n")
        upper = np.zeros((n, n))
        upper[np.triu_indices(n, 1)] = given
        return upper + upper.T
    return np.where((np.eye(len(given), given.shape[1]) == 1) & np.isnan(given), 0, given) if given.ndim == 2 else given


def _euclidean(x: Array) -> Array:
    return np.sqrt(squared_distances(Points(rescaled_variation(x)[0])))


def _dissimilarities(x: Array, name: str, metric: str) -> Array:
    check_choice("metric", metric, ("correlation", "cosine", "euclidean", "precomputed"))
    if metric == "precomputed":
        check_symmetric(x, name)
        return rescaled(x)[0]
    if metric == "euclidean":
        return _euclidean(x)
    varies = (x != (x[:, :1] if metric == "correlation" else 0)).any(axis=1)
    if not varies.all():
        raise ValueError(f"row {varies.argmin()} of {name} is constant, so its {metric}s are undefined")
    # 1 less a cosine is half the squared distance of the unit rows, and that form stays accurate near 0.
    return squared_distances(unit_rows(x, remove_mean=metric == "correlation")) / 2


def _centered_triangle(x: Array, name: str, method: str, metric: str) -> Array:
    values = _dissimilarities(x, name, metric)[np.triu_indices(len(x), 1)]
    order = np.argsort(values)
    ascending = values[order]
    if metric == "precomputed":  # sizes count from a typical magnitude below the least, so entries near 0 tie too
        ascending += np.sort(np.abs(values))[math.ceil(0.75 * (len(values) - 1))] - min(ascending[0], 0)
    gap = _CORRELATION_TIE if metric in ("correlation", "cosine") else 0.0
    starts = _starts_of_ties(ascending, gap)
    # A long chain of ties is one rank, but its values can still vary.
    varies = method == "pearson" and values.std() > max(_RELATIVE_TIE * np.abs(ascending).max(), gap)
    if len(starts) == 1 and not varies:
        raise ValueError(f"the dissimilarities of {name} are all equal, so the score is undefined")
    if method != "pearson":
        sizes = np.diff(starts, append=len(values))
        values[order] = np.repeat(starts + (sizes - 1) / 2, sizes)
    return centered(values[:, None])


def _starts_of_ties(ascending: Array, absolute_gap: float) -> NDArray[np.intp]:
    magnitudes = np.maximum(np.abs(ascending[:-1]), np.abs(ascending[1:]))
    is_step = np.diff(ascending) > np.maximum(_RELATIVE_TIE * magnitudes, absolute_gap)
    return np.flatnonzero(np.concatenate([[True], is_step]))
