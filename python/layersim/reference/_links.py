"""Measures of the links from each sample to its nearest neighbours."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from layersim.reference._arrays import Array, check_varies, inner, matrices, matrix, rescaled_variation
from layersim.reference._distances import Points, direct_squared_distances, squared_distance_rows
from layersim.reference._graphs import nearest_first, points_of, tied_distances

type _Sparse = dict[tuple[int, int], float]

# With less than this share of what it is computed from, a layer's product with itself is no more than rounding.
_LEAST_PRODUCT = 1e-12


def neighborhood_jaccard(
    x: Any, y: Any, *, k: int = 10, metric: str = "cosine", tolerance: float | None = None, seed: int = 0
) -> float:
    """The mean size of the intersection over that of the union. See `layersim.neighborhood_jaccard`."""
    return float(np.mean([len(set(a) & set(b)) / len(set(a) | set(b)) for a, b in _paired_lists(x, y, k, metric)]))


def rank_similarity(
    x: Any, y: Any, *, k: int = 10, metric: str = "cosine", tolerance: float | None = None, seed: int = 0
) -> float:
    """The mean agreement of the places of shared neighbours. See `layersim.rank_similarity`."""

    def agreement(a: list[int], b: list[int]) -> float:
        places = [(r, b.index(j) + 1) for r, j in enumerate(a, 1) if j in b]
        best = math.fsum(1 / r for r in range(1, len(places) + 1))
        return math.fsum(2 / ((1 + abs(r - s)) * (r + s)) / best for r, s in places)

    return float(np.mean([agreement(a, b) for a, b in _paired_lists(x, y, k, metric)]))


def cknna(x: Any, y: Any, *, k: int = 10, tolerance: float | None = None, seed: int = 0) -> float:
    """The unbiased HSIC of the cosines on shared links, normalised. See `layersim.cknna`."""
    x, y = matrices(x=x, y=y, min_rows=4)
    (x_cosines, x_own), (y_cosines, y_own) = _linked_cosines(x, "x", k), _linked_cosines(y, "y", k)
    return _unbiased_product(x_cosines, y_cosines, len(x)) / math.sqrt(x_own) / math.sqrt(y_own)


def information_imbalance(x: Any, y: Any, *, k: int = 1, tolerance: float | None = None, seed: int = 0) -> float:
    """2/n times the mean rank in y of the neighbours in x. See `layersim.information_imbalance`."""
    x, y = matrices(x=x, y=y)
    lists, (points, _) = nearest_first(x, "x", k, "euclidean"), points_of(y, "y", "euclidean")
    ranks = []
    for row, distances in enumerate(squared_distance_rows(points)):
        distances[row] = np.inf
        for target in lists[row]:
            low, high = distances[target] * (1 - 1e-9), distances[target] * (1 + 1e-9)
            close = np.flatnonzero((low <= distances) & (distances <= high))
            in_order = close[np.argsort(tied_distances(points, row, close), kind="stable")]
            ranks.append(1 + np.count_nonzero(distances < low) + in_order.tolist().index(target))
    return 2 * float(np.mean(ranks)) / len(x)


def intrinsic_dimension(x: Any, *, outliers: str | None = None) -> Any:
    """TwoNN, by a least-squares line through the origin. See `layersim.intrinsic_dimension`."""
    if isinstance(x, Mapping):
        return {name: intrinsic_dimension(layer, outliers=outliers) for name, layer in x.items()}
    (x,) = matrices(x=x, outliers=outliers)
    check_varies(x=x)
    x = matrix(np.unique(rescaled_variation(x)[0], axis=0), "x without its repeated rows", min_rows=3)
    nearest = np.array([np.sqrt(np.partition(each, (1, 2))[1:3]) for each in squared_distance_rows(Points(x))])
    logs = np.sort(np.log(nearest[:, 1] / nearest[:, 0]))[: len(x) * 9 // 10]
    if logs.max() <= 1e-9:
        raise ValueError("x has two equally near neighbours for nearly every sample, so it has no dimension")
    shares = np.arange(1, len(logs) + 1) / len(x)
    return float(np.linalg.lstsq(logs[:, None], -np.log(1 - shares))[0][0])


def _paired_lists(x: Any, y: Any, k: int, metric: str) -> list[tuple[list[int], list[int]]]:
    x, y = matrices(x=x, y=y)
    return list(zip(nearest_first(x, "x", k, metric).tolist(), nearest_first(y, "y", k, metric).tolist(), strict=True))


def _linked_cosines(x: Array, name: str, k: int) -> tuple[_Sparse, float]:
    """The cosines of the layer's links, and their product with themselves."""
    n, lists = len(x), nearest_first(x, name, k, "cosine")
    points, negligible = points_of(x, name, "cosine")
    if k < n - 1:
        weights = np.array([points.rows[others] @ points.rows[row] for row, others in enumerate(lists)])
        scale = float(n * k)
    else:
        # With every pair linked, U-centring changes no product, and keeps the digits of cosines that are all near 1.
        squares = np.array([direct_squared_distances(points, row, others) for row, others in enumerate(lists)])
        weights = np.where(squares < negligible, 0, -squares / 2)
        scale, sums = inner(weights, weights), weights.sum(axis=1)
        weights += sums.sum() / (n - 1) / (n - 2) - (sums[:, None] + sums[lists]) / (n - 2)
    rows = np.repeat(np.arange(n), k).tolist()
    cosines = dict(zip(zip(rows, lists.ravel().tolist(), strict=True), weights.ravel().tolist(), strict=True))
    own = _unbiased_product(cosines, cosines, n)
    if own <= _LEAST_PRODUCT * scale:
        raise ValueError(f"{name} has no positive HSIC with itself on its neighbours, so the score is undefined")
    return cosines, own


def _unbiased_product(first: _Sparse, second: _Sparse, n: int) -> float:
    """n(n − 3) times the unbiased HSIC of P and Q, which hold the entries that both matrices have."""
    p, q = ({link: each[link] for link in first.keys() & second.keys()} for each in (first, second))
    q_rows = np.bincount(np.array([i for i, _ in q], int), list(q.values()), n)
    trace = math.fsum(value * q.get((j, i), 0) for (i, j), value in p.items())
    total = math.fsum(value * q_rows[j] for (_, j), value in p.items())
    return trace + math.fsum(p.values()) * math.fsum(q.values()) / (n - 1) / (n - 2) - 2 * total / (n - 2)
