"""Matching units, and held-out ridge regression."""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from bench.baselines.arrays import centred


def best_matches(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each unit of x's highest correlation with a unit of y."""
    x, y = centred(x), centred(y)
    lengths = [np.sqrt(np.einsum("ij,ij->j", a, a)) for a in (x, y)]
    lengths = [np.where(each > 0, each, 1) for each in lengths]
    return ((x.T @ y) / lengths[1]).max(1) / lengths[0]


def match_units(a, b) -> np.ndarray:
    return np.array([[best_matches(x, y).mean(dtype=np.float64) for y in b] for x in a])


def _axes(x: np.ndarray, gram: np.ndarray | None, train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, ...]:
    """The training rows' eigenvalues, and both sets of rows along those axes."""
    if gram is None:
        mean = x[train].mean(0)
        rows = x[train] - mean
        values, vectors = np.linalg.eigh(rows.T @ rows)
        return values, rows @ vectors, (x[test] - mean) @ vectors
    block = gram[:, train] - gram[np.ix_(train, train)].mean(0)
    block -= block.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(block[train])
    keep = values > 1e-12 * values[-1]
    values, vectors = values[keep], vectors[:, keep]
    return values, vectors * np.sqrt(values), block[test] @ vectors / np.sqrt(values)


def _fold(target: np.ndarray, axes, train: np.ndarray, test: np.ndarray, alphas: Sequence[float]) -> np.ndarray:
    values, own, other = axes
    seen = target[train] - target[train].mean(0)
    loadings, squares = own.T @ seen, own * own

    def error(alpha: float) -> float:
        residuals = seen - own @ (loadings / (values + alpha)[:, None])
        return np.vecdot(residuals, residuals) @ (1 - 1 / len(train) - squares @ (1 / (values + alpha))) ** -2.0

    guess, truth = centred(other @ (loadings / (values + min(alphas, key=error))[:, None])), centred(target[test])
    return (guess * truth).sum(0) / norm(guess, axis=0) / norm(truth, axis=0)


def correlations(targets, predictors: np.ndarray, alphas: Sequence[float] | None = None, folds: int = 5) -> list:
    """For each target, its held-out correlations: folds × columns."""
    x, targets = centred(predictors, np.float64), [centred(y, np.float64) for y in targets]
    alphas = np.vdot(x, x) * np.logspace(-9, 2, 12) if alphas is None else alphas
    gram = x @ x.T if x.shape[1] >= len(x) else None
    by_fold = []
    for test in np.array_split(np.arange(len(x)), folds):
        train = np.delete(np.arange(len(x)), test)
        axes = _axes(x, gram, train, test)
        by_fold.append([_fold(y, axes, train, test, alphas) for y in targets])
    return [np.array(each) for each in zip(*by_fold, strict=True)]


def predictivity(a, b, **options) -> np.ndarray:
    return np.array([[np.median(each, axis=1).mean() for each in correlations(a, x, **options)] for x in b]).T
