"""Measures of the links from each sample to its nearest neighbours.

A sample is not its own neighbour, and ties go to the lower index. The scores are always exact, which is within any
`tolerance`.
"""

import math
from collections.abc import Mapping
from typing import Any, overload

import numpy as np

from layersim._compare import score_pair
from layersim._each_layer import Folder, of_each_layer
from layersim._inputs import Layer, Undefined
from layersim._measures.links import two_nn
from layersim._measures.scorer import scorer_for
from layersim._native import core
from layersim._passes.choice import ask_core

_LEAST_DISTINCT_ROWS = 3


def cknna(x: Any, y: Any, /, *, k: int = 10, tolerance: float | None = None, seed: int = 0) -> float:
    """Debiased CKA of the cosines between samples that are among each other's neighbours (Huh et al. 2024).

    A pair (i, j) counts if j is among the `k` nearest to i, by cosine, in both layers. At k = n − 1 it is debiased CKA
    of the rows scaled to unit length. Swapping the layers changes the score slightly.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 20))
    >>> round(cknna(x, 3 * x[:, ::-1]), 6)
    1.0
    """
    return float(score_pair(scorer_for("cknna", k=k, tolerance=tolerance, seed=seed), x, y))


def neighborhood_jaccard(
    x: Any, y: Any, /, *, k: int = 10, metric: str = "cosine", tolerance: float | None = None, seed: int = 0
) -> float:
    """The mean Jaccard index of a sample's `k` nearest neighbours in the two layers.

    `metric` is "cosine" or "euclidean".
    """
    return float(
        score_pair(scorer_for("neighborhood_jaccard", k=k, metric=metric, tolerance=tolerance, seed=seed), x, y)
    )


def rank_similarity(
    x: Any, y: Any, /, *, k: int = 10, metric: str = "cosine", tolerance: float | None = None, seed: int = 0
) -> float:
    """How well the neighbours that a sample has in both layers keep their order, with most weight on the nearest.

    The options are those of `neighborhood_jaccard`.
    """
    return float(score_pair(scorer_for("rank_similarity", k=k, metric=metric, tolerance=tolerance, seed=seed), x, y))


def information_imbalance(x: Any, y: Any, /, *, k: int = 1, tolerance: float | None = None, seed: int = 0) -> float:
    """How badly `x` predicts `y`: 2/n times the mean rank in `y` of a sample's `k` nearest neighbours in `x`.

    Distances are Euclidean. It is near 0 if `x` holds all that `y` does, and near 1 if the layers are unrelated. It is
    not symmetric.
    """
    return float(score_pair(scorer_for("information_imbalance", k=k, tolerance=tolerance, seed=seed), x, y))


@overload
def intrinsic_dimension(x: Mapping[Any, Any] | Folder, /, *, outliers: str | None = ...) -> dict[Any, float]: ...
@overload
def intrinsic_dimension(x: Any, /, *, outliers: str | None = ...) -> float: ...
def intrinsic_dimension(x: Any, /, *, outliers: str | None = None) -> Any:
    """The dimension of the manifold that the samples lie on, by TwoNN (Facco et al. 2017). Repeated rows count once.

    Parameters
    ----------
    x : array-like, mapping of names to layers, or the folder of a saved capture
    outliers : {"drop", "keep"}, optional
        As in `compare`, but each plain array loses only its own.

    Returns
    -------
    float, or a dict of them for several layers
        In a dict, a layer that has no dimension is NaN, with a warning.

    Examples
    --------
    >>> angles = np.random.default_rng(0).uniform(0, 6, size=(5000, 2))
    >>> round(intrinsic_dimension(np.hstack([np.cos(angles), np.sin(angles)])))
    2
    """
    return of_each_layer("intrinsic_dimension", _intrinsic_dimension, x, outliers, weighs_by_length=False)


def _intrinsic_dimension(layer: Layer) -> float:
    layer.require_rows(_LEAST_DISTINCT_ROWS, "intrinsic_dimension")
    nearest, squares = ask_core(core.ordered_neighbors, [layer], 2, "euclidean")
    # Ties go to the lower index, so each copy of a row but the first has an earlier one as its nearest.
    distinct = np.flatnonzero((squares[:, 0] > 0) | (nearest[:, 0] > np.arange(layer.n)))
    if len(distinct) < _LEAST_DISTINCT_ROWS:
        cause = f"has only {len(distinct)} distinct rows, and a dimension needs at least {_LEAST_DISTINCT_ROWS}"
        raise Undefined(layer, cause)
    if len(distinct) < layer.n:
        return _intrinsic_dimension(layer.take(distinct))
    if math.isinf(dimension := two_nn(squares)):
        raise Undefined(
            layer,
            "has two equally near neighbours for nearly every sample, as a lattice or one-hot rows have, so their "
            "ratio gives no dimension: use a layer with continuous values",
        )
    return dimension
