"""Measures that are one formula in the product of two layers."""

import math
from typing import Any

import numpy as np

from layersim.reference._arrays import (
    Array,
    alignment,
    centered,
    check_varies,
    deviations,
    inner,
    matrices,
    rescaled,
    rescaled_columns,
    restored,
)


def covariance(x: Any, y: Any = None, *, ddof: int = 1) -> Array:
    """X̄ᵀȲ / (n − ddof). See `layersim.covariance`."""
    x, y = matrices(x=x, y=x if y is None else y, min_rows=max(ddof + 1, 1))
    (x, x_exponents), (y, y_exponents) = rescaled_columns(x), rescaled_columns(y)
    products = centered(x).T @ centered(y)
    return np.asarray(restored(products / (len(x) - ddof), x_exponents[:, None] + y_exponents))


def cosine(x: Any, y: Any) -> float:
    """⟨X, Y⟩ / (‖X‖ ‖Y‖). See `layersim.cosine`."""
    x, y = matrices(x=x, y=y)
    if x.shape != y.shape:
        raise ValueError(f"cosine needs equal shapes, not {x.shape} and {y.shape}")
    for name, layer in ("x", x), ("y", y):
        if not layer.any():
            raise ValueError(f"{name} is all zero, so the score is undefined")
    x, y = rescaled(x)[0], rescaled(y)[0]
    return alignment(inner(x, y), inner(x, x), inner(y, y))


def procrustes(x: Any, y: Any, *, outliers: str | None = None) -> float:
    """‖ȲᵀX̄‖∗ / (‖X̄‖ ‖Ȳ‖). See `layersim.procrustes`."""
    x, y = matrices(x=x, y=y, outliers=outliers)
    check_varies(x=x, y=y)
    x, y = _narrowed(deviations(x)), _narrowed(deviations(y))
    return alignment(math.fsum(np.linalg.svd(y.T @ x, compute_uv=False)), inner(x, x), inner(y, y))


def _narrowed(x: Array) -> Array:
    """Rotate the features of a wide layer into n columns."""
    return np.asarray(np.linalg.qr(x.T, mode="r")).T if x.shape[1] > len(x) else x
