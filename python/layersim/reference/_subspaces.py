"""Measures of the angles between two layers' column spaces, from singular value decompositions of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layersim.reference._arrays import (
    Array,
    Spacing,
    centered,
    check_varies,
    deviations,
    inner,
    matrices,
    rescaled_columns,
    spacing,
    unit_columns,
)

_TIED_CORRELATIONS = 1e-8
_TIED_VARIANCES = 1e-6


@dataclass(frozen=True)
class Correlations:
    """The result of `cca` and `svcca`.

    Attributes
    ----------
    correlations : ndarray
        The canonical correlations, largest first.
    ranks : tuple of int
        The number of directions kept in each layer.
    """

    correlations: Array
    ranks: tuple[int, int]

    @property
    def mean(self) -> float:
        """The mean correlation."""
        return float(np.mean(self.correlations))

    @property
    def r2(self) -> float:
        """The mean squared correlation."""
        return float(np.mean(self.correlations**2))


def cca(x: Any, y: Any, *, ridge: float = 0.0, rtol: float = 1e-6) -> Correlations:
    """The singular values of Q_XᵀQ_Y. See `layersim.cca`."""
    spacings = spacing(x), spacing(y)
    x, y = matrices(x=x, y=y)
    check_varies(x=x, y=y)
    if not 0 <= ridge < math.inf:
        raise ValueError(f"ridge must be finite and at least 0, not {ridge}")
    qx, qy = _basis(x, rtol, spacings[0]), _basis(y, rtol, spacings[1])
    ranks = qx.shape[1], qy.shape[1]
    if ridge:
        return _correlations(_ridge_whitened(x, ridge), _ridge_whitened(y, ridge), ranks)
    _check_unsaturated(x=qx, y=qy)
    return _correlations(qx, qy, ranks)


def svcca(
    x: Any,
    y: Any,
    *,
    variance: float = 0.99,
    components: int | None = None,
    rtol: float = 1e-6,
    outliers: str | None = None,
) -> Correlations:
    """`cca` of the leading principal components. See `layersim.svcca`."""
    spacings = spacing(x), spacing(y)
    x, y = matrices(x=x, y=y, outliers=outliers)
    check_varies(x=x, y=y)
    if not 0 < variance <= 1:
        raise ValueError(f"variance must be above 0 and at most 1, not {variance}")
    if components is not None and components < 1:
        raise ValueError(f"components must be at least 1, not {components}")
    qx, qy = (
        _principal_components(layer, variance, components, rtol, ulp)
        for layer, ulp in zip((x, y), spacings, strict=True)
    )
    _check_unsaturated(x=qx, y=qy)
    return _correlations(qx, qy, (qx.shape[1], qy.shape[1]))


def pwcca(x: Any, y: Any, *, rtol: float = 1e-6) -> float:
    """The canonical correlations, weighted by how much of X each accounts for. See `layersim.pwcca`."""
    spacings = spacing(x), spacing(y)
    x, y = matrices(x=x, y=y)
    check_varies(x=x, y=y)
    qx, qy = _basis(x, rtol, spacings[0]), _basis(y, rtol, spacings[1])
    _check_unsaturated(x=qx, y=qy)
    rotation, correlations, _ = np.linalg.svd(qx.T @ qy)
    projections = (qx @ rotation).T @ deviations(x)
    group_starts = 1 + np.flatnonzero(-np.diff(correlations) > _TIED_CORRELATIONS)
    groups = np.split(np.arange(len(correlations)), group_starts)
    spans = list(groups)
    if correlations[-1] <= _TIED_CORRELATIONS:  # any direction that y misses would serve
        spans[-1] = np.arange(groups[-1][0], len(rotation))
    weights = [
        len(group) / math.sqrt(len(span)) * np.linalg.norm(projections[span], axis=0).sum()
        for group, span in zip(groups, spans, strict=True)
    ]
    return min(1.0, float(np.average([correlations[group].mean() for group in groups], weights=weights)))


def regression_r2(target: Any, predictors: Any, *, rtol: float = 1e-6, outliers: str | None = None) -> float:
    """‖Q_YᵀX̄‖² / ‖X̄‖². See `layersim.regression_r2`."""
    ulp = spacing(predictors)
    target, predictors = matrices(target=target, predictors=predictors, outliers=outliers)
    check_varies(target=target, predictors=predictors)
    basis = _basis(predictors, rtol, ulp)
    _check_unsaturated(predictors=basis)
    target = deviations(target)
    explained = basis.T @ target
    return min(1.0, inner(explained, explained) / inner(target, target))


def _basis(x: Array, rtol: float, ulp: Spacing, *, center: bool = True) -> Array:
    """An orthonormal basis of the columns, without the directions that are too weak to count."""
    moved: Callable[[Array], Array] = centered if center else lambda columns: columns
    z = moved(rescaled_columns(x)[0])
    live = z.any(axis=0)
    u, singular_values, v = np.linalg.svd(unit_columns(z[:, live]), full_matrices=False)
    rank = _rank(singular_values, rtol, len(x) if center else len(x) + 1)
    if ulp is None or len(x) <= x.shape[1]:
        return np.asarray(u[:, :rank])
    weights = v[:rank].T / singular_values[:rank] / np.linalg.norm(moved(x[:, live]), axis=0)[:, None]
    return _above_noise(u[:, :rank], weights, ulp(x[:, live]))


def _above_noise(basis: Array, weights: Array, ulps: Array) -> Array:
    """Of a basis that is the centred layer times `weights`, the part whose variance is 4 times its rounding's."""
    _, noise, rotation = np.linalg.svd(weights * np.sqrt((ulps**2).sum(axis=0) / 12)[:, None], full_matrices=False)
    if noise[-1] > 1 / 2:
        raise ValueError("a layer varies no more than its own rounding does")
    return np.asarray(basis @ rotation[noise <= 1 / 2].T)


def _principal_components(x: Array, variance: float, components: int | None, rtol: float, ulp: Spacing) -> Array:
    u, singular_values, v = np.linalg.svd(deviations(x), full_matrices=False)
    if components is None:
        held = np.cumsum(singular_values**2)
        components = 1 + int(np.count_nonzero(held < variance * held[-1]))
    rank = _rank(singular_values, rtol, len(x))
    drops = np.flatnonzero(singular_values[1:rank] ** 2 < (1 - _TIED_VARIANCES) * singular_values[: rank - 1] ** 2) + 1
    kept = min(drops[drops >= components], default=rank)
    if ulp is None or len(x) <= x.shape[1]:
        return np.asarray(u[:, :kept])
    unit = np.linalg.norm(centered(x)) / np.linalg.norm(singular_values)
    return _above_noise(u[:, :kept], v[:kept].T / (unit * singular_values[:kept]), ulp(x))


def _rank(singular_values: Array, rtol: float, n: int) -> int:
    if not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and below 1, not {rtol}")
    return min(n - 1, int(np.count_nonzero(singular_values > rtol * singular_values[0])))


def _ridge_whitened(x: Array, ridge: float) -> Array:
    """X̄ (X̄ᵀX̄ + λvI)^−½, up to a rotation of its columns."""
    u, singular_values, _ = np.linalg.svd(deviations(x), full_matrices=False)
    penalty = ridge * np.sum(singular_values**2) / x.shape[1]
    return np.asarray(u * (singular_values / np.sqrt(singular_values**2 + penalty)))


def _check_unsaturated(**bases: Array) -> None:
    for name, basis in bases.items():
        if basis.shape[1] == len(basis) - 1:
            raise ValueError(
                f"{name} has rank {basis.shape[1]} on {len(basis)} samples, so the score is 1 whatever the data: "
                "use cka(debiased=True), svcca(components=…) or cca with a ridge"
            )


def _correlations(qx: Array, qy: Array, ranks: tuple[int, int]) -> Correlations:
    singular_values = np.linalg.svd(qx.T @ qy, compute_uv=False)
    return Correlations(np.minimum(singular_values[: min(ranks)], 1.0), ranks)
