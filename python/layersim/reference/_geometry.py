"""Angles between rows, distances between shapes, and the spread of a layer's singular values."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from layersim.reference._arrays import (
    Array,
    check_varies,
    deviations,
    inner,
    matrices,
    spacing,
    unit_columns,
)
from layersim.reference._moments import _narrowed
from layersim.reference._subspaces import _basis, _check_unsaturated, _ridge_whitened


def row_cosine(x: Any, y: Any, *, per_sample: bool = False) -> Any:
    """The mean of ⟨xᵢ, yᵢ⟩ / (‖xᵢ‖ ‖yᵢ‖). See `layersim.row_cosine`."""
    u, v = _unit_rows(x, y)
    cosines = np.clip(np.sum(u * v, axis=1), -1, 1)
    return cosines if per_sample else float(cosines.mean())


def angular_distance(x: Any, y: Any) -> float:
    """The mean angle between the rows, over π, by Kahan's formula. See `layersim.angular_distance`."""
    u, v = _unit_rows(x, y)
    return float(np.mean(2 * np.arctan2(np.linalg.norm(u - v, axis=1), np.linalg.norm(u + v, axis=1))) / np.pi)


def _unit_rows(x: Any, y: Any) -> tuple[Array, Array]:
    x, y = matrices(x=x, y=y)
    if x.shape != y.shape:
        raise ValueError(f"angles between rows need equal shapes, not {x.shape} and {y.shape}")
    for name, layer in ("x", x), ("y", y):
        if not layer.any(axis=1).all():
            raise ValueError(f"row {layer.any(axis=1).argmin()} of {name} is all zero, so its angle is undefined")
    return unit_columns(x.T).T, unit_columns(y.T).T


def shape_distance(x: Any, y: Any, *, outliers: str | None = None) -> float:
    """The angle between the layers once they are rotated onto each other. See `layersim.shape_distance`."""
    x, y = matrices(x=x, y=y, outliers=outliers)
    check_varies(x=x, y=y)
    x, y = _narrowed(deviations(x)), _narrowed(deviations(y))
    width = max(x.shape[1], y.shape[1])
    x, y = (np.pad(z / math.sqrt(inner(z, z)), [(0, 0), (0, width - z.shape[1])]) for z in (x, y))
    # The product squares the directions' sizes, so the weak ones are turned again among themselves.
    start = 0
    while start < width:
        left, values, right = np.linalg.svd(x[:, start:].T @ y[:, start:])
        x[:, start:], y[:, start:] = x[:, start:] @ left, y[:, start:] @ right.T
        start += int(np.count_nonzero(values >= 1e-6 * values[0]))
    return min(math.pi / 2, 2 * math.atan2(np.linalg.norm(x - y), np.linalg.norm(x + y)))


def gulp(x: Any, y: Any, *, ridge: float = 0.0, rtol: float = 1e-6) -> float:
    """The distance between the two layers' hat matrices, X̄ (X̄ᵀX̄ + λ‖X̄‖² I)⁺ X̄ᵀ. See `layersim.gulp`."""
    spacings = spacing(x), spacing(y)
    x, y = matrices(x=x, y=y)
    check_varies(x=x, y=y)
    if not 0 <= ridge < math.inf:
        raise ValueError(f"ridge must be finite and at least 0, not {ridge}")
    if ridge:
        x, y = _ridge_whitened(x, ridge * x.shape[1]), _ridge_whitened(y, ridge * y.shape[1])
    else:
        x, y = _basis(x, rtol, spacings[0]), _basis(y, rtol, spacings[1])
        _check_unsaturated(x=x, y=y)
    # In a basis of both spans, the hat matrices are small enough to subtract.
    x, y = np.hsplit(np.linalg.qr(np.hstack([x, y]), mode="r"), [x.shape[1]])
    return float(np.linalg.norm(x @ x.T - y @ y.T))


def eigenspace_overlap(x: Any, y: Any, *, rtol: float = 1e-6) -> float:
    """‖Q_XᵀQ_Y‖² / max(p, q), with bases of the uncentred layers. See `layersim.eigenspace_overlap`."""
    spacings = spacing(x), spacing(y)
    x, y = matrices(x=x, y=y)
    bases = []
    for name, layer, ulp in zip("xy", (x, y), spacings, strict=True):
        if not layer.any():
            raise ValueError(f"{name} is all zero, so the score is undefined")
        bases.append(_basis(layer, rtol, ulp, center=False))
        if bases[-1].shape[1] == len(layer):
            raise ValueError(f"{name} has rank {len(layer)} on as many samples, so its span is the whole space")
    cosines = bases[0].T @ bases[1]
    return min(1.0, inner(cosines, cosines) / max(x.shape[1], y.shape[1]))


def participation_ratio(x: Any, *, outliers: str | None = None) -> Any:
    """(Σσ²)² / Σσ⁴ for the singular values σ of X̄. See `layersim.participation_ratio`."""
    return _of_singular_values(x, outliers, lambda values: np.sum(values**2) ** 2 / np.sum(values**4))


def effective_rank(x: Any, *, outliers: str | None = None) -> Any:
    """exp(−Σ π ln π) for their shares π. See `layersim.effective_rank`."""

    def of_values(values: Array) -> Any:
        shares = values[values > 0] / values.sum()
        return np.prod(shares**-shares)

    return _of_singular_values(x, outliers, of_values)


def _of_singular_values(x: Any, outliers: str | None, formula: Callable[[Array], Any]) -> Any:
    if isinstance(x, Mapping):
        return {name: _of_singular_values(layer, outliers, formula) for name, layer in x.items()}
    (x,) = matrices(x=x, outliers=outliers)
    check_varies(x=x)
    values = np.linalg.svd(deviations(x), compute_uv=False)
    return float(formula(values / values[0]))
