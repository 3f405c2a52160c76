"""Matching units, and held-out ridge regression."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layersim._errors import require
from layersim.reference._arrays import (
    Array,
    _is_outlier,
    centered,
    check_varies,
    matrices,
    rescaled_columns,
    rescaled_variation,
    restored,
)

_TIE = 1e-13  # between two correlations
_POWERS = np.arange(-9, 3)  # of ten, which times the predictors' sum of squares are the default alphas
_NULL = 1e-13  # a singular value under this share of the largest is only rounding
_LEAST_FOLD_ROWS = 3
_LEAST_SPREAD = 1e-10  # of predictions that are not constant, over the most that they could have


class UnitMatches(NamedTuple):
    indices: NDArray[np.intp]
    correlations: Array
    score: float


class Predictivity(NamedTuple):
    score: float
    correlations: Array
    r2: Array
    alphas: Array


def _standardised(x: Array) -> Array:
    """Centred columns of length 1, or of zeros."""
    z = rescaled_columns(centered(rescaled_columns(x)[0]))[0]
    lengths = np.linalg.norm(z, axis=0)
    return np.asarray(z / np.where(lengths > 0, lengths, 1))


def match_units(x: Any, y: Any, *, one_to_one: bool = False, outliers: str | None = None) -> UnitMatches:
    """The largest entry in each row of the matrix of correlations. See `layersim.match_units`."""
    x, y = matrices(x=x, y=y, outliers=outliers)
    check_varies(x=x, y=y)
    x, y = _standardised(x), _standardised(y)
    r = (x.T @ y).clip(-1, 1)
    indices, correlations = np.full(len(r), -1), np.full(len(r), np.nan)
    if one_to_one:
        rows, columns = require("scipy.optimize", "files").linear_sum_assignment(-r)
        indices[rows], correlations[rows] = columns, r[rows, columns]
    else:
        correlations = r.max(axis=1)
        indices = np.where(x.any(axis=0), (r >= correlations[:, None] - _TIE).argmax(axis=1), -1)
    return UnitMatches(indices, correlations, float(np.nanmean(correlations)))


def predictivity(
    target: Any,
    predictors: Any,
    *,
    alphas: Any = None,
    folds: Any = 5,
    groups: Any = None,
    outliers: str | None = None,
) -> Predictivity:
    """Ridge regression by the SVD of each fold's training rows. See `layersim.predictivity`."""
    y, x = matrices(target=target, predictors=predictors)
    kept = ~(_is_outlier(x) | _is_outlier(y)) if outliers == "drop" else np.ones(len(x), bool)
    y, x = matrices(target=y, predictors=x, outliers=outliers)
    parts = _held_out(folds, np.arange(len(kept)) if groups is None else np.asarray(groups), kept)
    check_varies(predictors=x, **{f"column {j} of target": column for j, column in enumerate(y.T)})

    (x, exponent), (y, y_exponents) = rescaled_variation(x), rescaled_columns(y)
    if alphas is None:
        scaled = np.sum(centered(x) ** 2) * 10.0**_POWERS
        given = restored(scaled, 2 * exponent)
    else:
        given = np.unique(np.asarray(alphas, np.float64))
        scaled = restored(given, -2 * exponent).clip(1e-100, 1e100)
    sizes = restored(1.0, y_exponents - y_exponents.max())
    choices, correlations, r2 = map(np.array, zip(*(_fold(y, x, rows, scaled, sizes) for rows in parts), strict=True))
    if np.isnan(correlations).all(axis=1).any():
        raise ValueError("target is constant in one of the folds, so the score is undefined")
    return Predictivity(float(np.nanmedian(correlations, axis=1).mean()), correlations, r2, given[choices])


def _held_out(folds: Any, groups: NDArray[Any], kept: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    if np.ndim(folds):
        labels = np.asarray(folds)[kept]
        parts = [labels == each for each in np.unique(labels)]
    else:
        in_order = np.array(list(dict.fromkeys(groups[kept].tolist())))
        parts = [np.isin(groups[kept], some) for some in np.array_split(in_order, folds)]
    if len(parts) < 2 or min(part.sum() for part in parts) < _LEAST_FOLD_ROWS:
        raise ValueError(f"there must be at least 2 folds, of at least {_LEAST_FOLD_ROWS} rows each")
    return parts


def _about_training_mean(x: Array, held_out: NDArray[np.bool_]) -> tuple[Array, Array]:
    training = centered(x[~held_out])
    nearest = np.abs(training).sum(axis=1).argmin()
    return training, (x[held_out] - x[~held_out][nearest]) + training[nearest]


def _fold(y: Array, x: Array, held_out: NDArray[np.bool_], alphas: Array, sizes: Array) -> tuple[int, Array, Array]:
    """The place of the best α, and each target's correlation and R². `sizes` are the units of the targets."""
    (x, new_x), (y, truth) = _about_training_mean(x, held_out), _about_training_mean(y, held_out)
    m = len(x)
    # A reflection takes the constant vector to the first axis, so the other rows are free of the intercept.
    mirror = np.ones(m) + np.sqrt(m) * (np.arange(m) == 0)

    def reflected(a: Array) -> Array:
        return np.asarray(a - np.outer(mirror, 2 * (mirror @ a) / (mirror @ mirror)))

    u, s, vt = np.linalg.svd(reflected(x)[1:], full_matrices=False)
    u = reflected(np.vstack([np.zeros(len(s)), u]))
    s[s <= _NULL * s[0]] = 0
    loadings = u.T @ y
    # What least squares leaves of the targets, and of each row's 1 − leverage
    outside, room = (0, 0) if len(s) == m - 1 else (y - u @ loadings, (1 - 1 / m - np.sum(u * u, axis=1)).clip(0))

    def leave_one_out_error(alpha: float) -> float:
        left = alpha / (s * s + alpha)
        return float(np.sum(((outside + (u * left) @ loadings) / (room + (u * u) @ left)[:, None] * sizes) ** 2))

    choice = int(np.argmin([leave_one_out_error(alpha) for alpha in alphas]))
    mapping = new_x @ vt.T * (s / (s * s + alphas[choice]))
    guess = mapping @ loadings
    spread = np.linalg.norm(centered(guess), axis=0)
    varies = spread > _LEAST_SPREAD * np.linalg.norm(mapping) * np.linalg.norm(y, axis=0)
    correlations = np.sum(_standardised(guess) * _standardised(truth), axis=0).clip(-1, 1) * varies
    squares = np.sum(centered(truth) ** 2, axis=0)
    squares[squares == 0] = np.nan
    return choice, np.where(np.isnan(squares), np.nan, correlations), 1 - np.sum((guess - truth) ** 2, axis=0) / squares
